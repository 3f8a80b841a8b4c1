//! Tells lock errors apart. They share the SQLSTATE `HY000`, and Diesel drops their number.

use diesel::QueryResult;
use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::InnoDb;
use crate::backend::errors::{Cause, Context, Diagnosis, Errors, cause, has_state};
use crate::backend::executor::Executor;
use crate::types::error::Error;
use crate::types::mark::Mark;
use crate::types::reply::Reply;

const RECORD_CHANGED: i32 = 1020;
const ERROR_DURING_COMMIT: i32 = 1180;
const LOCK_WAIT_TIMEOUT: i32 = 1205;
const LOCK_TABLE_FULL: i32 = 1206;
const DEADLOCK: i32 = 1213;
const MARIADB_STATEMENT_TIMEOUT: i32 = 1969;
const MYSQL_STATEMENT_TIMEOUT: i32 = 3024;
const MYSQL_NOWAIT: i32 = 3572;

/// The errors that a busy service meets, as the servers word them by default. For these we need not ask for the number.
const USUAL_MESSAGES: [(&str, i32); 5] = [
    ("Record has changed since last read in table", RECORD_CHANGED),
    ("Lock wait timeout exceeded; try restarting transaction", LOCK_WAIT_TIMEOUT),
    ("Query execution was interrupted (max_statement_time exceeded)", MARIADB_STATEMENT_TIMEOUT),
    ("Query execution was interrupted, maximum statement execution time exceeded", MYSQL_STATEMENT_TIMEOUT),
    ("Statement aborted because lock(s) could not be acquired immediately", MYSQL_NOWAIT),
];

/// MySQL gives an error's number to a prepared statement only by way of user variables, which pin a session in a proxy.
/// So this is the last resort. The error can be the first condition, with notes after it, or the last, with warnings
/// before it.
const COPY_NUMBERS: &str = "/*M! DO 0*/ /*!80000 GET DIAGNOSTICS @diesel_lock_count = NUMBER*/; \
    /*M! DO 0*/ /*!80000 GET DIAGNOSTICS CONDITION @diesel_lock_count @diesel_lock_last = MYSQL_ERRNO*/; \
    /*M! DO 0*/ /*!80000 GET DIAGNOSTICS CONDITION 1 @diesel_lock_first = MYSQL_ERRNO*/";
const READ_NUMBERS: &str = "/*M! SHOW ERRORS*/ /*!80000 \
    SELECT '', CAST(IF(@diesel_lock_count > 0, @diesel_lock_first, 0) AS SIGNED) UNION ALL \
    SELECT '', CAST(IF(@diesel_lock_count > 0, @diesel_lock_last, 0) AS SIGNED)*/";

impl Errors for InnoDb {
    /// A deadlock has the standard SQLSTATE, and no other lock error can be told without asking the server.
    fn cause(&self, _: &DieselError) -> Option<Cause> {
        None
    }

    fn is_embedded(&self) -> bool {
        false
    }

    /// The savepoint has gone with the transaction.
    fn was_rolled_back(&self, error: &DieselError) -> bool {
        has_state(error, "42000")
    }

    /// The subquery of `unless_present` has more than one row.
    fn means_row_exists(&self, error: &DieselError) -> bool {
        has_state(error, "21000")
    }

    fn diagnose<'a>(
        &self,
        conn: &'a mut dyn Executor,
        error: Error,
        context: Context,
    ) -> Reply<'a, Diagnosis> {
        let is_mariadb = self.is_mariadb;
        Reply::of(async move {
            let mut diagnosis = match error {
                Error::Conflict(_) => Diagnosis { error, ended_transaction: true },
                Error::Database(source @ DieselError::DatabaseError(DatabaseErrorKind::Unknown, _)) => {
                    let numbers = numbers(conn, &source, context, is_mariadb).await;
                    interpret(conn, source, &numbers, context).await
                }
                error => return Diagnosis { error, ended_transaction: false },
            };
            // If a SELECT fails among its rows, libmariadb waits for the rest of them for ever when it is next run.
            if !context.is_commit {
                let cleared = conn.clear_statement_cache();
                // Galera reports a lost transaction to whichever statement comes next.
                diagnosis.ended_transaction |=
                    cleared.is_err_and(|error| cause(&error) == Some(Cause::Conflict));
            }
            diagnosis
        })
    }

    fn roll_back_unless_failed<'a>(&self, conn: &'a mut dyn Executor, rollback: &'a str) -> Reply<'a, bool> {
        // After an error the sum overflows, which ends the script.
        let script = format!("SELECT 18446744073709551615 + @@error_count; {rollback}");
        Reply::of(async move { conn.script(&script).get().await.is_ok() })
    }

    /// The async driver can lose its place.
    fn is_in_step<'a>(&self, conn: &'a mut dyn Executor) -> Reply<'a, bool> {
        Reply::of(async {
            conn.numbered("SELECT 'in step', 1").get().await.is_ok_and(|rows| rows == [("in step".into(), 1)])
        })
    }
}

/// The numbers of the errors that the statement may have failed with.
async fn numbers(
    conn: &mut dyn Executor,
    error: &DieselError,
    context: Context,
    is_mariadb: bool,
) -> Vec<i32> {
    let message = error.to_string();
    if let Some(&(_, number)) = USUAL_MESSAGES.iter().find(|(usual, _)| message.starts_with(usual)) {
        return vec![number];
    }
    let is_hidden = Mark::CodeHidden.is_on(error) || Mark::OriginUnknown.is_on(error);
    let is_conflict = match context.closure_depth {
        // When a conflict ends the transaction under one of Diesel's savepoints, Diesel reports only that it is gone.
        _ if has_state(error, "42000") => message.contains("diesel_savepoint_"),
        // A closure's error needs no name. If the transaction has gone with it, it was a conflict.
        Some(depth) if is_hidden => {
            let probe = conn.script(&format!("ROLLBACK TO SAVEPOINT diesel_lock_{depth}")).get().await;
            probe.is_err_and(|error| has_state(&error, "42000"))
        }
        _ if has_state(error, "HY000") || has_state(error, "70100") => {
            let errors = ask_for_numbers(conn, is_mariadb).await.unwrap_or_default();
            return errors.into_iter().map(|(_, number)| number).collect();
        }
        _ => false,
    };
    if is_conflict { vec![DEADLOCK] } else { Vec::new() }
}

async fn ask_for_numbers(conn: &mut dyn Executor, is_mariadb: bool) -> QueryResult<Vec<(String, i32)>> {
    if is_mariadb {
        return conn.numbered("SHOW ERRORS").get().await;
    }
    conn.script(COPY_NUMBERS).get().await?;
    conn.numbered(READ_NUMBERS).get().await
}

async fn interpret(
    conn: &mut dyn Executor,
    source: DieselError,
    numbers: &[i32],
    context: Context,
) -> Diagnosis {
    let raised = |wanted: &[i32]| wanted.iter().any(|number| numbers.contains(number));
    let is_our_timeout = context.has_timeout && raised(&[MYSQL_STATEMENT_TIMEOUT, MARIADB_STATEMENT_TIMEOUT]);
    let (error, ended_transaction) = if raised(&[RECORD_CHANGED, DEADLOCK]) {
        (Error::conflict(source), true)
    } else if raised(&[LOCK_WAIT_TIMEOUT]) {
        (Error::LockUnavailable(source), rolls_back_on_timeout(conn).await)
    } else if raised(&[MYSQL_NOWAIT]) || is_our_timeout {
        (Error::LockUnavailable(source), false)
    } else if raised(&[ERROR_DURING_COMMIT]) {
        (Error::OutcomeUnknown(source), false)
    } else {
        (Error::Database(source), raised(&[LOCK_TABLE_FULL]))
    };
    Diagnosis { error, ended_transaction }
}

/// If the server does not answer, the transaction is taken for lost.
async fn rolls_back_on_timeout(conn: &mut dyn Executor) -> bool {
    let rows = conn.numbered("SELECT '', CAST(@@innodb_rollback_on_timeout AS SIGNED)").get().await;
    !matches!(rows.as_deref(), Ok([(_, 0)]))
}
