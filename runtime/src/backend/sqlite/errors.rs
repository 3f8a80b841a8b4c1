//! Diesel passes on no code of SQLite's, but its messages are fixed and never translated.

use diesel::result::Error as DieselError;

use super::Sqlite;
use crate::backend::errors::{Cause, Errors};
use crate::backend::executor::Executor;
use crate::model::layout::TableName;
use crate::types::reply::Reply;

const TABLE_LOCKED: &str = "database table is locked";
const BUSY: [&str; 3] = ["database is locked", TABLE_LOCKED, "database schema is locked"];

impl Errors for Sqlite {
    fn cause(&self, error: &DieselError) -> Option<Cause> {
        BUSY.iter().any(|message| has_message(error, message)).then_some(Cause::Busy)
    }

    fn is_embedded(&self) -> bool {
        true
    }

    /// Diesel has an error of its own for that.
    fn was_rolled_back(&self, _: &DieselError) -> bool {
        false
    }

    fn is_raised_by_trigger<'a>(&self, conn: &'a mut dyn Executor, message: &'a str) -> Reply<'a, bool> {
        const QUERY: &str = "SELECT 'yes' FROM sqlite_master WHERE type = 'trigger' AND instr(sql, quote({table})) AND sql LIKE '%RAISE%'";
        let rows = conn.strings(QUERY, TableName { schema: None, name: message });
        Reply::of(async { rows.get().await.is_ok_and(|rows| !rows.is_empty()) })
    }

    /// If the transaction has read something, the holder of the write lock either outdates its snapshot or waits for
    /// its read to end. SQLite refuses a checkpoint inside just such a transaction, in every journal mode.
    fn can_never_get_lock<'a>(&self, conn: &'a mut dyn Executor) -> Reply<'a, bool> {
        Reply::of(async {
            let checkpoint = conn.script("PRAGMA wal_checkpoint(NOOP)").get().await;
            checkpoint.is_err_and(|error| has_message(&error, TABLE_LOCKED))
        })
    }
}

/// Whether an error is SQLite's, and begins with `message`.
pub(super) fn has_message(error: &DieselError, message: &str) -> bool {
    matches!(error, DieselError::DatabaseError(_, details)
        if details.sqlstate().is_none() && details.message().starts_with(message))
}
