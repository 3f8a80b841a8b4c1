//! Locking reads.

use diesel::query_builder::QueryFragment;

use crate::model::key::{self, IntoKey};
use crate::model::lock::{Filtered, Lock, Locking};
use crate::model::values::{Clause, Filter, Values};
use crate::model::{HasVersion, Versioned};
use crate::ops::{lock, upsert};
use crate::types::tag::Tag;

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
            conn, Self::LAYOUT.settings, upsert::find_or_insert, id = key::id::<Self>(key), insert = values.insert()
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

impl<M: Versioned> Lock<M> {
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
