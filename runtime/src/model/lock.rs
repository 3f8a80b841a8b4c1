//! The options of a locking read.

use std::time::Duration;

use diesel::sql_types::BoolOrNullableBool;
use diesel::{AppearsOnTable, JoinTo};

use super::Versioned;
use super::filters::{Filtered, Tables};
use super::policy::{Join, Policy};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum LockMode {
    Exclusive,
    /// Exclusive, except that others may insert rows which refer to the locked one.
    NoKey,
    Shared,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Locking {
    pub mode: LockMode,
    pub skip_locked: bool,
    /// Whether it keeps to the model's `base_query` and the call's scope.
    pub is_scoped: bool,
}

impl Locking {
    pub const EXCLUSIVE: Self = Self { mode: LockMode::Exclusive, skip_locked: false, is_scoped: true };
    pub const SHARED: Self = Self { mode: LockMode::Shared, ..Self::EXCLUSIVE };
    /// The lock that an UPDATE takes. The database strengthens it by itself if a unique column then changes.
    pub const FOR_WRITE: Self = Self { mode: LockMode::NoKey, skip_locked: false, is_scoped: true };
}

/// A locking read of the model `M`, started by [`Versioned::lock`] or [`Policy::lock`]. By default it is exclusive and
/// waits.
///
/// A mode that a backend lacks becomes a stronger one. On SQLite every mode is the database's write lock.
#[derive(Debug)]
#[must_use = "a lock is taken by `find`, `find_all`, `first` or `load`"]
pub struct Lock<M, S = (), T = (), O = ()> {
    pub(crate) policy: Policy<M, S, T>,
    pub(crate) locking: Locking,
    pub(crate) order: Option<O>,
    pub(crate) limit: Option<u32>,
}

impl<M, S, T> Lock<M, S, T> {
    pub(super) fn new(policy: Policy<M, S, T>) -> Self {
        Self { policy, locking: Locking::EXCLUSIVE, order: None, limit: None }
    }
}

impl<M: Versioned, S, T, O> Lock<M, S, T, O> {
    /// Lets others read-lock the rows too, but not change them.
    pub fn shared(mut self) -> Self {
        self.locking.mode = LockMode::Shared;
        self
    }

    /// On PostgreSQL, lets others insert rows that refer to these (`FOR NO KEY UPDATE`). Elsewhere exclusive.
    pub fn no_key(mut self) -> Self {
        self.locking.mode = LockMode::NoKey;
        self
    }

    /// Fails at once if a row is locked: a timeout of zero.
    pub fn nowait(self) -> Self {
        self.timeout(Duration::ZERO)
    }

    /// Treats locked rows as absent. SQLite has no row locks, and waits for its write lock.
    pub fn skip_locked(mut self) -> Self {
        self.locking.skip_locked = true;
        self
    }

    /// Fails with [`Error::LockUnavailable`](crate::Error::LockUnavailable) after waiting this long, rounded up to a
    /// millisecond. The transaction stays usable.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.settings.lock_timeout = Some(timeout);
        self
    }

    /// Chooses rows by a Diesel condition, as [`Policy::filter`] does.
    ///
    /// InnoDB locks every row that it scans, so give the conditions and the order an index.
    pub fn filter<F>(self, filter: F) -> Lock<M, Filtered<S, F>, T, O>
    where
        S: Tables<M::Table>,
        F: AppearsOnTable<S::Source, SqlType: BoolOrNullableBool>,
    {
        self.map(|policy| policy.filter(filter))
    }

    /// Chooses rows through another table, whose columns later filters can use. Only the model's rows are locked, and
    /// the others are read as a plain query would read them.
    pub fn inner_join<Other>(self, other: Other) -> Lock<M, Join<M, S, Other>, T, O>
    where
        M::Table: JoinTo<Other>,
        Join<M, S, Other>: Tables<M::Table>,
        <M::Table as JoinTo<Other>>::OnClause:
            AppearsOnTable<<Join<M, S, Other> as Tables<M::Table>>::Source>,
    {
        self.map(|policy| policy.join(other, false))
    }

    /// Sets the order in which `load` and `first` lock and return rows. By default it is that of the key.
    pub fn order<By: AppearsOnTable<M::Table>>(self, order: By) -> Lock<M, S, T, By> {
        Lock { policy: self.policy, locking: self.locking, order: Some(order), limit: self.limit }
    }

    /// Makes `load` lock at most this many rows.
    pub fn limit(mut self, limit: u32) -> Self {
        self.limit = Some(limit);
        self
    }

    fn map<Next>(self, next: impl FnOnce(Policy<M, S, T>) -> Policy<M, Next, T>) -> Lock<M, Next, T, O> {
        Lock { policy: next(self.policy), locking: self.locking, order: self.order, limit: self.limit }
    }
}
