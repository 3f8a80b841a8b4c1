//! Saves and deletes of many rows.

use crate::model::policy::Policy;
use crate::model::{HasVersion, Versioned};
use crate::ops::batch::{self, Action};
use crate::types::outcome::Partial;

macro_rules! batches {
    ($declare:ident, $M:ident) => { $declare! {
        /// Saves every row or none, and returns them as stored, in the order given.
        ///
        /// The `batch` field of the error names every stale and missing row.
        fn update_all_optimistic / update_all_optimistic_async [] (rows: Vec<$M>) -> Vec<$M>
        where [$M: HasVersion, $M::Id: Ord] { batch::update_all, rows = rows }

        /// Deletes every row or none. Fails as `update_all_optimistic` does.
        fn delete_all_optimistic / delete_all_optimistic_async [] (rows: Vec<$M>) -> ()
        where [$M: HasVersion, $M::Id: Ord] { batch::delete_all, rows = rows }

        /// Saves the rows that are current, and returns the others.
        fn update_each_optimistic / update_each_optimistic_async [] (rows: Vec<$M>) -> Partial<$M>
        where [$M: HasVersion, $M::Id: Ord] { batch::run, rows = rows, action = Action::Save, partial = true }

        /// Deletes the rows that are current, and returns the others.
        fn delete_each_optimistic / delete_each_optimistic_async [] (rows: Vec<$M>) -> Partial<$M>
        where [$M: HasVersion, $M::Id: Ord] { batch::run, rows = rows, action = Action::Delete, partial = true }
    }};
}

/// # Batches
///
/// These are optimistic writes of many rows, in few statements and one transaction. Rows are locked in key order, so
/// overlapping batches do not deadlock. A repeated key is refused.
impl<M: Versioned, S, T> Policy<M, S, T> {
    batches!(chained, M);
}
