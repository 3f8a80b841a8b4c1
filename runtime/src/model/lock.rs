//! The options of a locking read.

use std::marker::PhantomData;
use std::time::Duration;

use diesel::expression::AppearsOnTable;

use super::Versioned;
use crate::types::settings::Settings;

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
    /// Whether it keeps to the model's `base_query`.
    pub is_scoped: bool,
}

impl Locking {
    pub const EXCLUSIVE: Self = Self { mode: LockMode::Exclusive, skip_locked: false, is_scoped: true };
    /// The lock that an UPDATE takes. The database strengthens it by itself if a unique column then changes.
    pub const FOR_WRITE: Self = Self { mode: LockMode::NoKey, skip_locked: false, is_scoped: true };
}

/// A locking read of the model `M`, started by [`Versioned::lock`]. By default it is exclusive and waits.
///
/// A mode that a backend lacks becomes a stronger one. On SQLite every mode is the database's write lock.
#[derive(Debug)]
#[must_use = "a lock is taken by `find`, `find_all` or `load`"]
pub struct Lock<M, Rows = ()> {
    pub(crate) settings: Settings,
    pub(crate) locking: Locking,
    pub(crate) rows: Rows,
    model: PhantomData<fn() -> M>,
}

/// The rows of a [`Lock`] that has a filter.
#[derive(Debug)]
pub struct Filtered<F, O> {
    pub(crate) filter: F,
    pub(crate) order: Option<O>,
    pub(crate) limit: Option<u32>,
}

impl<M, Rows> Lock<M, Rows> {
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
        self.settings.lock_timeout = Some(timeout);
        self
    }

    fn of<Other>(self, rows: impl FnOnce(Rows) -> Other) -> Lock<M, Other> {
        Lock { settings: self.settings, locking: self.locking, rows: rows(self.rows), model: PhantomData }
    }
}

impl<M: Versioned> Lock<M> {
    pub(crate) fn new() -> Self {
        Self { settings: M::LAYOUT.settings, locking: Locking::EXCLUSIVE, rows: (), model: PhantomData }
    }

    /// Chooses rows by a Diesel condition, in key order unless `order` says otherwise.
    ///
    /// InnoDB locks every row that it scans, so give the condition and the order an index.
    pub fn filter<F: AppearsOnTable<M::Table>>(self, filter: F) -> Lock<M, Filtered<F, ()>> {
        self.of(|()| Filtered { filter, order: None, limit: None })
    }
}

impl<M: Versioned, F, O> Lock<M, Filtered<F, O>> {
    /// Sets the order in which rows are locked and returned.
    pub fn order<By: AppearsOnTable<M::Table>>(self, order: By) -> Lock<M, Filtered<F, By>> {
        self.of(|rows| Filtered { filter: rows.filter, order: Some(order), limit: rows.limit })
    }

    /// Locks at most this many rows.
    pub fn limit(mut self, limit: u32) -> Self {
        self.rows.limit = Some(limit);
        self
    }
}
