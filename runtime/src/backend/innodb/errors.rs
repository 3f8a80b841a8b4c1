//! Tells lock errors apart. They share the SQLSTATE `HY000`, and Diesel drops their code.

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
const MUST_PREPARE_AGAIN: i32 = 1615;
const MARIADB_STATEMENT_TIMEOUT: i32 = 1969;
const MYSQL_STATEMENT_TIMEOUT: i32 = 3024;
const MYSQL_NOWAIT: i32 = 3572;

/// The errors that a busy service meets, as the servers word them by default. For these we need not ask for the code.
const USUAL_MESSAGES: [(&str, i32); 6] = [
    ("Deadlock found when trying to get lock; try restarting transaction", DEADLOCK),
    ("Record has changed since last read in table", RECORD_CHANGED),
    ("Lock wait timeout exceeded; try restarting transaction", LOCK_WAIT_TIMEOUT),
    ("Query execution was interrupted (max_statement_time exceeded)", MARIADB_STATEMENT_TIMEOUT),
    ("Query execution was interrupted, maximum statement execution time exceeded", MYSQL_STATEMENT_TIMEOUT),
    ("Statement aborted because lock(s) could not be acquired immediately", MYSQL_NOWAIT),
];

/// MySQL gives an error's code to a prepared statement only by way of user variables, which pin a session in a proxy.
/// So this is the last resort. The error can be the first condition, with notes after it, or the last, with warnings
/// before it.
const COPY_CODES: &str = "/*M! DO 0*/ /*!80000 GET DIAGNOSTICS @diesel_lock_count = NUMBER*/; \
    /*M! DO 0*/ /*!80000 GET DIAGNOSTICS CONDITION @diesel_lock_count @diesel_lock_last = MYSQL_ERRNO*/; \
    /*M! DO 0*/ /*!80000 GET DIAGNOSTICS CONDITION 1 @diesel_lock_first = MYSQL_ERRNO*/";
const READ_CODES: &str = "/*M! SHOW ERRORS*/ /*!80000 \
    SELECT '', CAST(IF(@diesel_lock_count > 0, @diesel_lock_first, 0) AS SIGNED) UNION ALL \
    SELECT '', CAST(IF(@diesel_lock_count > 0, @diesel_lock_last, 0) AS SIGNED)*/";

impl Errors for InnoDb {
    /// A deadlock has the standard SQLSTATE, and no other lock error can be told without asking the server. A missing
    /// privilege shares its state with syntax errors.
    fn cause(&self, error: &DieselError) -> Option<Cause> {
        let is_denied = has_state(error, "42000") && error.to_string().contains(" command denied to user ");
        (is_denied || error.to_string().starts_with("CHECK OPTION failed")).then_some(Cause::Refusal)
    }

    fn is_embedded(&self) -> bool {
        false
    }

    /// The savepoint has gone with the transaction.
    fn was_rolled_back(&self, error: &DieselError) -> bool {
        has_state(error, "42000")
    }

    /// MySQL 8.4 keeps the collation of a bound value when that of its column changes.
    fn may_be_outdated(&self, error: &DieselError) -> bool {
        error.to_string().starts_with("Illegal mix of collations")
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
                    let codes = error_codes(conn, &source, context, is_mariadb).await;
                    interpret(conn, source, &codes, context).await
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
    fn is_in_sync<'a>(&self, conn: &'a mut dyn Executor) -> Reply<'a, bool> {
        Reply::of(async {
            conn.labelled_integers("SELECT 'in sync', 1")
                .get()
                .await
                .is_ok_and(|rows| rows == [("in sync".into(), 1)])
        })
    }
}

/// The codes of the errors that the statement may have failed with.
async fn error_codes(
    conn: &mut dyn Executor,
    error: &DieselError,
    context: Context,
    is_mariadb: bool,
) -> Vec<i32> {
    let message = error.to_string();
    if let Some(&(_, code)) = USUAL_MESSAGES.iter().find(|(usual, _)| message.starts_with(usual)) {
        return vec![code];
    }
    let errors = match context.closure_depth {
        // When a conflict ends the transaction under one of Diesel's savepoints, Diesel reports only that it is gone.
        _ if message.contains("diesel_savepoint_") => return vec![DEADLOCK],
        Some(depth) if Mark::OriginUnknown.is_on(error) => {
            let is_conflict = may_be_translated_conflict(conn, depth).await;
            return if is_conflict { vec![DEADLOCK] } else { Vec::new() };
        }
        // Diesel gives MySQL's conflicts a kind of their own, except in a script, so there this is not worth a user
        // variable.
        _ if Mark::CodeHidden.is_on(error) => ask_mariadb(conn).await,
        _ if !has_state(error, "HY000") && !has_state(error, "70100") => return Vec::new(),
        _ if is_mariadb => ask_mariadb(conn).await,
        _ => ask_either_server(conn).await,
    };
    errors.into_iter().flatten().map(|(_, code)| code).collect()
}

/// MySQL refuses to prepare this.
async fn ask_mariadb(conn: &mut dyn Executor) -> QueryResult<Vec<(String, i32)>> {
    conn.labelled_integers("SHOW ERRORS").get().await
}

async fn ask_either_server(conn: &mut dyn Executor) -> QueryResult<Vec<(String, i32)>> {
    conn.script(COPY_CODES).get().await?;
    conn.labelled_integers(READ_CODES).get().await
}

/// After `roll_back_unless_failed` the server no longer has the error's code. In English its message would have shown a
/// conflict. In any other language the best sign of one is that the closure's savepoint has gone with the transaction.
async fn may_be_translated_conflict(conn: &mut dyn Executor, depth: u32) -> bool {
    let language = conn.labelled_integers("SELECT @@lc_messages, 0").get().await.unwrap_or_default();
    if language.iter().all(|(language, _)| language.starts_with("en_")) {
        return false;
    }
    let probe = conn.script(&format!("ROLLBACK TO SAVEPOINT diesel_lock_{depth}")).get().await;
    probe.is_err_and(|error| has_state(&error, "42000"))
}

async fn interpret(
    conn: &mut dyn Executor,
    source: DieselError,
    codes: &[i32],
    context: Context,
) -> Diagnosis {
    let raised = |wanted: &[i32]| wanted.iter().any(|code| codes.contains(code));
    let is_our_timeout = context.has_timeout && raised(&[MYSQL_STATEMENT_TIMEOUT, MARIADB_STATEMENT_TIMEOUT]);
    let (error, ended_transaction) = if raised(&[RECORD_CHANGED, DEADLOCK]) {
        (Error::conflict(source), true)
    } else if raised(&[LOCK_WAIT_TIMEOUT]) {
        (Error::LockUnavailable(source), rolls_back_on_timeout(conn).await)
    } else if raised(&[MYSQL_NOWAIT]) || is_our_timeout {
        (Error::LockUnavailable(source), false)
    } else if raised(&[MUST_PREPARE_AGAIN]) {
        conn.renew_statement_cache();
        (Error::conflict(source), false)
    } else if raised(&[ERROR_DURING_COMMIT]) {
        (Error::OutcomeUnknown(source), false)
    } else {
        (Error::Database(source), raised(&[LOCK_TABLE_FULL]))
    };
    Diagnosis { error, ended_transaction }
}

/// If the server does not answer, the transaction is taken for lost.
async fn rolls_back_on_timeout(conn: &mut dyn Executor) -> bool {
    let rows = conn.labelled_integers("SELECT '', CAST(@@innodb_rollback_on_timeout AS SIGNED)").get().await;
    !matches!(rows.as_deref(), Ok([(_, 0)]))
}
