//! Inserts and upserts.

use crate::model::policy::Policy;
use crate::model::values::{NewRow, Values};
use crate::model::{HasVersion, Versioned};
use crate::ops::{insert, insert_new, upsert};
use crate::types::tag::Tag;

macro_rules! inserts {
    ($declare:ident, $M:ident) => { $declare! {
        /// Inserts the row through its `Insertable` and returns it as stored. Its versions are replaced. Mark a key that
        /// the database generates `#[diesel(skip_insertion)]`.
        fn insert_versioned / insert_versioned_async [] on row [] () -> $M
        where [$M: HasVersion + Values<$M::Table, C::Backend>] { insert::insert, row = row }

        /// Inserts a row from a struct of its own, such as a `NewProduct`, or from a tuple of `eq`, and returns it as
        /// stored. `values` must leave the versions out.
        fn insert_new / insert_new_async [V: Send] (values: V) -> $M
        where [$M: NewRow<V, C::Backend>] { insert_new::one, values = values }

        /// As `insert_new`, for many rows. It inserts all or none, and returns them in the order given.
        fn insert_all_new / insert_all_new_async [V: Send] (rows: impl IntoIterator<Item = V> + Send) -> Vec<$M>
        where [$M: NewRow<V, C::Backend>] { insert_new::many, rows = Vec::from_iter(rows) }

        /// Inserts the row as `insert_versioned` does, or overwrites the one with its key and advances the stored
        /// versions. The versions in the struct are ignored.
        fn upsert_versioned / upsert_versioned_async [] on row [] () -> $M
        where [$M: HasVersion + Clone + Values<$M::Table, C::Backend>] { upsert::upsert, expected = None, row = row }

        /// As `upsert_versioned`, where a row that exists must have the versions in the struct. If it has others, the
        /// call fails with [`Error::Stale`](crate::Error::Stale).
        fn upsert_optimistic / upsert_optimistic_async [] on row [] () -> $M
        where [$M: HasVersion + Clone + Values<$M::Table, C::Backend>] {
            upsert::upsert, expected = Some(Tag::of(&row)), row = row
        }
    }};
}

/// # Inserting
///
/// A new row's integer version starts at a random value, so that a copy of an earlier row with the same key is stale.
impl<M: Versioned, S, T> Policy<M, S, T> {
    inserts!(chained, M);
}
