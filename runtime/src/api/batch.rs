//! Saves and deletes of many rows.

use crate::model::{HasVersion, Versioned};
use crate::ops::batch::{self, Action};
use crate::types::outcome::Partial;

traits! {
    /// Optimistic writes of many rows in few statements and one transaction.
    ///
    /// Rows are locked in key order, so overlapping batches do not deadlock. A repeated key is refused.
    pub trait BatchDsl / AsyncBatchDsl {
        /// Saves every row or none, and returns them as stored, in the order given.
        ///
        /// The `batch` field of the error names every stale and missing row.
        fn update_all_optimistic / update_all_optimistic_async [] (conn: &mut C, rows: Vec<Self>) -> Vec<Self>
        where [Self: HasVersion + Versioned<Id: Ord>] {
            conn, Self::LAYOUT.settings, batch::update_all, rows = rows
        }

        /// Deletes every row or none. Fails as `update_all_optimistic` does.
        fn delete_all_optimistic / delete_all_optimistic_async [] (conn: &mut C, rows: Vec<Self>) -> ()
        where [Self: HasVersion + Versioned<Id: Ord>] {
            conn, Self::LAYOUT.settings, batch::delete_all, rows = rows
        }

        /// Saves the rows that are current, and returns the others.
        fn update_each_optimistic / update_each_optimistic_async [] (conn: &mut C, rows: Vec<Self>) -> Partial<Self>
        where [Self: HasVersion + Versioned<Id: Ord>] {
            conn, Self::LAYOUT.settings, batch::run, rows = rows, action = Action::Save, partial = true
        }

        /// Deletes the rows that are current, and returns the others.
        fn delete_each_optimistic / delete_each_optimistic_async [] (conn: &mut C, rows: Vec<Self>) -> Partial<Self>
        where [Self: HasVersion + Versioned<Id: Ord>] {
            conn, Self::LAYOUT.settings, batch::run, rows = rows, action = Action::Delete, partial = true
        }
    }
}
