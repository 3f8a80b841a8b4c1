//! Locking reads.

use std::marker::PhantomData;
use std::time::Duration;

use diesel::expression::AppearsOnTable;
use diesel::query_builder::QueryFragment;

use super::policy::Settings;
use crate::model::key;
use crate::ops::read::{Locking, Mode};
use crate::ops::{insert, lock};
use crate::sql::Clause;
use crate::{Filter, HasVersion, IntoKey, Tag, Values, Versioned};

traits! {
    /// Locks that last until the caller's transaction ends.
    ///
    /// Outside a transaction each call fails with [`Error::NotInTransaction`](crate::Error::NotInTransaction). On
    /// SQLite each takes the database's write lock. [`Versioned::lock`] has more options.
    pub trait LockDsl / AsyncLockDsl {
        /// Locks a row exclusively and returns it.
        fn find_for_update / find_for_update_async [] (conn: &mut C, key: impl IntoKey<Self::Key>) -> Self
        where [] {
            conn, Self::LAYOUT.settings, lock::find, id = key::id::<Self>(key), locking = Locking::EXCLUSIVE
        }

        /// Locks a row exclusively and returns it, after inserting `values` if it does not exist.
        ///
        /// `values` must hold the same key. A new row's version is that of `values`, or the column's default.
        fn find_or_insert_for_update / find_or_insert_for_update_async [] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            values: impl Values<Self::Table, C::Backend>,
        ) -> Self
        where [] {
            conn, Self::LAYOUT.settings, insert::find_or_insert, id = key::id::<Self>(key), insert = values.insert()
        }

        /// Locks this row exclusively, and fails if it has changed since it was loaded.
        fn lock_current / lock_current_async [] (&self, conn: &mut C) -> ()
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, lock::current::<Self, _>,
            id = Self::id_of(self), tag = Tag::of(self), locking = Locking::EXCLUSIVE
        }

        /// Fails if this row has changed since it was loaded. A shared lock keeps it so until the commit.
        fn assert_current / assert_current_async [] (&self, conn: &mut C) -> ()
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, lock::current::<Self, _>,
            id = Self::id_of(self), tag = Tag::of(self), locking = Self::lock().shared().locking
        }
    }
}

/// A locking read of the model `M`, started by [`Versioned::lock`]. By default it is exclusive and waits.
///
/// A mode that a backend lacks becomes a stronger one. On SQLite every mode is the database's write lock.
#[derive(Debug)]
#[must_use = "a lock is taken by `find`, `find_all` or `load`"]
pub struct Lock<M, Rows = ()> {
    settings: Settings,
    locking: Locking,
    rows: Rows,
    model: PhantomData<fn() -> M>,
}

/// The rows of a [`Lock`] that has a filter.
#[derive(Debug)]
pub struct Filtered<F, O> {
    filter: F,
    order: Option<O>,
    limit: Option<u32>,
}

impl<M, Rows> Lock<M, Rows> {
    /// Lets others read-lock the rows too, but not change them.
    pub fn shared(mut self) -> Self {
        self.locking.mode = Mode::Shared;
        self
    }

    /// On PostgreSQL, lets others insert rows that refer to these (`FOR NO KEY UPDATE`). Elsewhere exclusive.
    pub fn no_key(mut self) -> Self {
        self.locking.mode = Mode::NoKey;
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

    methods! { M,
        /// Locks one row and returns it.
        pub fn find / find_async [] (self, conn: &mut C, key: impl IntoKey<M::Key>) -> M
        where [] {
            conn, self.settings, lock::find, id = key::id::<M>(key), locking = self.locking
        }

        /// Locks many rows in key order, so that two such calls cannot deadlock, and returns them in the order given.
        ///
        /// A repeated key is an error. So is a missing row, unless locked rows are skipped.
        pub fn find_all / find_all_async [K: IntoKey<M::Key>] (self, conn: &mut C, keys: impl IntoIterator<Item = K> + Send) -> Vec<M>
        where [M::Id: Ord] {
            conn, self.settings, lock::find_all, ids = keys.into_iter().map(key::id::<M>).collect::<Vec<_>>(), locking = self.locking
        }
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

    methods! { M,
        /// Finds and locks the rows in one statement.
        pub fn load / load_async [] (self, conn: &mut C) -> Vec<M>
        where [F: Filter<M, C::Backend>, O: QueryFragment<C::Backend> + Send] {
            conn, self.settings, lock::matching,
            filter = Box::new(self.rows.filter) as Clause<_>,
            order = self.rows.order.map(|order| Box::new(order) as Clause<_>),
            limit = self.rows.limit,
            locking = self.locking
        }
    }
}
