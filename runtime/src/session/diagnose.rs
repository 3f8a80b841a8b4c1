//! Asks the database what an error meant, where Diesel does not say.

use diesel::deserialize;
use diesel::result::{DatabaseErrorKind, Error as DieselError};
use diesel::row::Row;
use diesel::sql_types::Untyped;

use super::Session;
use crate::dialect::{Backend, Family};
use crate::driver::{Decode, Driver};
use crate::sql::{ByText, Sql};
use crate::{Error, cause};

const RECORD_CHANGED: i32 = 1020;
const ERROR_DURING_COMMIT: i32 = 1180;
const LOCK_WAIT_TIMEOUT: i32 = 1205;
const LOCK_TABLE_FULL: i32 = 1206;
const DEADLOCK: i32 = 1213;
const NO_SUCH_SAVEPOINT: i32 = 1305;
const MARIADB_STATEMENT_TIMEOUT: i32 = 1969;
const MYSQL_STATEMENT_TIMEOUT: i32 = 3024;
const MYSQL_NOWAIT: i32 = 3572;

/// The error can be the first condition, with notes after it, or the last, with warnings before it.
const READ_CONDITIONS: &str = "GET DIAGNOSTICS @diesel_lock_conditions = NUMBER; \
    GET DIAGNOSTICS CONDITION @diesel_lock_conditions @diesel_lock_last = MYSQL_ERRNO; \
    GET DIAGNOSTICS CONDITION 1 @diesel_lock_first = MYSQL_ERRNO";
/// This overflows if there were any, and so ends its script.
const FAIL_ON_CONDITIONS: &str = "SET @diesel_lock_check = 18446744073709551615 + @diesel_lock_conditions";
const SELECT_CONDITIONS: &str = "SELECT CAST(IF(@diesel_lock_conditions > 0, @diesel_lock_first, 0) AS SIGNED), \
    CAST(IF(@diesel_lock_conditions > 0, @diesel_lock_last, 0) AS SIGNED), CAST(@@innodb_rollback_on_timeout AS SIGNED)";

impl<D: Driver> Session<D> {
    /// Names the error of a statement, ours or the caller's, and makes that statement fit to run again. It must run
    /// before any rollback.
    pub async fn diagnose(&mut self, error: Error) -> Error {
        let can_end_a_read = matches!(
            error,
            Error::Conflict(_) | Error::Database(DieselError::DatabaseError(DatabaseErrorKind::Unknown, _))
        );
        let error = self.classify(error).await;
        if Self::FAMILY == Family::InnoDb && can_end_a_read {
            // Galera reports a lost transaction to whichever statement comes next.
            self.lost |= self.driver.renew_statements().is_err_and(|error| cause::has_state(&error, "40001"));
        }
        error
    }

    /// Tells InnoDB's lock errors apart by number, which Diesel drops.
    pub(super) async fn classify(&mut self, error: Error) -> Error {
        if Self::FAMILY != Family::InnoDb {
            return error;
        }
        let source = match error {
            Error::Database(source @ DieselError::DatabaseError(DatabaseErrorKind::Unknown, _))
                if !cause::has_state(&source, "2") =>
            {
                source
            }
            error => {
                self.lost |= matches!(error, Error::Conflict(_));
                return error;
            }
        };
        let conditions = match std::mem::take(&mut self.conditions_kept) {
            true => self.kept_conditions().await,
            false => self.conditions().await,
        };
        let Some([first, last, rolls_back_on_timeout]) = conditions else {
            return Error::Database(source);
        };
        let raised = |codes: &[i32]| codes.contains(&first) || codes.contains(&last);
        // When a conflict ends the transaction under one of Diesel's savepoints, Diesel reports only that.
        let hidden = raised(&[NO_SUCH_SAVEPOINT]) && source.to_string().contains("diesel_savepoint_");
        let timed = self.lock_timeout().is_some();
        if hidden || raised(&[RECORD_CHANGED, DEADLOCK]) {
            self.lost = true;
            Error::conflict(source)
        } else if raised(&[LOCK_WAIT_TIMEOUT, MYSQL_NOWAIT])
            || (timed && raised(&[MYSQL_STATEMENT_TIMEOUT, MARIADB_STATEMENT_TIMEOUT]))
        {
            self.lost |= rolls_back_on_timeout != 0 && raised(&[LOCK_WAIT_TIMEOUT]);
            Error::LockUnavailable(source)
        } else if raised(&[ERROR_DURING_COMMIT]) {
            Error::OutcomeUnknown(source)
        } else {
            self.lost |= raised(&[LOCK_TABLE_FULL]);
            Error::Database(source)
        }
    }

    /// Runs `rollback` in one script with the question whether InnoDB's last statement failed, and only if it did not.
    /// Says whether it ran. A refusal that merely looks like a database's error thus costs no further round trip.
    pub(super) async fn roll_back_unless_failed(&mut self, rollback: &str) -> bool {
        let script = format!("{READ_CONDITIONS}; {FAIL_ON_CONDITIONS}; {rollback}");
        let result = self.driver.script(&script).get().await;
        self.conditions_kept = result.as_ref().is_err_and(|error| cause::has_state(error, "22003"));
        result.is_ok()
    }

    /// Whether the transaction is still there after the error that was last diagnosed.
    pub fn survived(&self) -> bool {
        !self.lost
    }

    /// Whether the next reply is that to the next statement. Only InnoDB's async driver can lose its place.
    pub(super) async fn is_in_step(&mut self) -> bool {
        Self::FAMILY != Family::InnoDb || self.conditions().await.is_some()
    }

    async fn conditions(&mut self) -> Option<[i32; 3]> {
        self.driver.script(READ_CONDITIONS).get().await.ok()?;
        self.kept_conditions().await
    }

    async fn kept_conditions(&mut self) -> Option<[i32; 3]> {
        self.driver
            .load(Sql::from_text(SELECT_CONDITIONS).identify::<ByText, Untyped>(), Conditions)
            .get()
            .await
            .ok()?
            .pop()
    }

    /// Whether the SQLite transaction has read something. If so, waiting for the write lock cannot help: its
    /// holder either outdates our snapshot or waits for our read to end.
    ///
    /// SQLite refuses a checkpoint inside such a transaction, in every journal mode.
    pub(super) async fn holds_snapshot(&mut self) -> bool {
        Self::FAMILY == Family::Sqlite
            && (self.driver.script("PRAGMA wal_checkpoint(NOOP)").get().await)
                .is_err_and(|error| error.to_string().starts_with("database table is locked"))
    }
}

struct Conditions;

impl<DB: Backend> Decode<DB> for Conditions {
    type Output = [i32; 3];

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<[i32; 3]> {
        Ok([DB::integer(row, 0)?, DB::integer(row, 1)?, DB::integer(row, 2)?])
    }
}
