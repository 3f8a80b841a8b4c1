//! Locking reads.

use diesel::query_builder::QueryFragment;

use crate::model::filters::{Filters, NamesTenant};
use crate::model::key::{self, IntoKey};
use crate::model::lock::{Lock, Locking};
use crate::model::policy::Policy;
use crate::model::values::{Clause, Values};
use crate::model::{HasVersion, Versioned};
use crate::ops::{lock, upsert};
use crate::types::tag::Tag;

macro_rules! locks {
    ($declare:ident, $M:ident) => { $declare! {
        /// Locks a row exclusively and returns it.
        fn find_for_update / find_for_update_async [] (key: impl IntoKey<$M::Key>) -> $M
        where [] { lock::find, id = key::id::<M>(key), locking = Locking::EXCLUSIVE }

        /// Locks a row exclusively and returns it, after inserting `values` if it does not exist.
        ///
        /// `values` must hold the same key. A new row's version is that of `values`, or the column's default.
        fn find_or_insert_for_update / find_or_insert_for_update_async [] (
            key: impl IntoKey<$M::Key>,
            values: impl Values<$M::Table, C::Backend>,
        ) -> $M
        where [] { upsert::find_or_insert, id = key::id::<M>(key), insert = values.insert() }

        /// Locks this row exclusively, and fails if it has changed since it was loaded.
        fn lock_current / lock_current_async [] on row [&] () -> ()
        where [$M: HasVersion] { lock::current::<M, _>, id = M::id_of(row), tag = Tag::of(row), locking = Locking::EXCLUSIVE }

        /// Fails if this row has changed since it was loaded. A shared lock keeps it so until the commit.
        fn assert_current / assert_current_async [] on row [&] () -> ()
        where [$M: HasVersion] { lock::current::<M, _>, id = M::id_of(row), tag = Tag::of(row), locking = Locking::SHARED }
    }};
}

/// # Locking
///
/// A lock lasts until the caller's transaction ends. Outside one each of these calls fails with
/// [`Error::NotInTransaction`](crate::Error::NotInTransaction). On SQLite each takes the database's write lock.
/// [`lock`](Self::lock) has more options.
impl<M: Versioned, S, T> Policy<M, S, T> {
    locks!(chained, M);
}

impl<M: Versioned, S, T, O> Lock<M, S, T, O> {
    methods! { M,
        /// Locks one row and returns it.
        pub fn find / find_async [] (self, conn: &mut C, key: impl IntoKey<M::Key>) -> M
        where [S: Filters<C::Backend>, T: NamesTenant<M::Tenant>] {
            conn, self.policy.into_options(), lock::find, id = key::id::<M>(key), locking = self.locking
        }

        /// Locks many rows in key order, so that two such calls cannot deadlock, and returns them in the order given.
        ///
        /// A repeated key is an error. So is a missing row, unless locked rows are skipped.
        pub fn find_all / find_all_async [K: IntoKey<M::Key>] (self, conn: &mut C, keys: impl IntoIterator<Item = K> + Send) -> Vec<M>
        where [S: Filters<C::Backend>, T: NamesTenant<M::Tenant>, M::Id: Ord] {
            conn, self.policy.into_options(), lock::find_all,
            ids = keys.into_iter().map(key::id::<M>).collect::<Vec<_>>(), locking = self.locking
        }

        /// Finds and locks the rows that meet the filters, in one statement.
        pub fn load / load_async [] (self, conn: &mut C) -> Vec<M>
        where [S: Filters<C::Backend>, T: NamesTenant<M::Tenant>, O: QueryFragment<C::Backend> + Send] {
            conn, self.policy.into_options(), lock::load,
            order = self.order.map(|order| Box::new(order) as Clause<_>), limit = self.limit, locking = self.locking
        }

        /// As `load`, for the first of those rows. If there is none, it fails with
        /// [`Error::NotFound`](crate::Error::NotFound).
        pub fn first / first_async [] (self, conn: &mut C) -> M
        where [S: Filters<C::Backend>, T: NamesTenant<M::Tenant>, O: QueryFragment<C::Backend> + Send] {
            conn, self.policy.into_options(), lock::first,
            order = self.order.map(|order| Box::new(order) as Clause<_>), locking = self.locking
        }
    }
}
