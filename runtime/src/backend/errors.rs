//! What a database's errors mean.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::DIALECTS;
use super::executor::Executor;
use crate::types::error::Error;
use crate::types::reply::Reply;

/// The methods with a body are for quirks that most databases do not have.
pub trait Errors {
    /// What the error says by itself. This is asked of every dialect, so it must not match another's errors.
    fn cause(&self, error: &DieselError) -> Option<Cause>;

    /// Whether the database runs inside this process, so that there is no connection to lose.
    fn is_embedded(&self) -> bool;

    /// Whether a commit failed because its transaction had been rolled back already.
    fn was_rolled_back(&self, error: &DieselError) -> bool;

    /// Whether this is the message of a conflict to which Diesel gives no kind. It is the last resort for a caller's
    /// error type that hides the code, and is asked of every dialect.
    fn is_conflict_message(&self, _message: &str) -> bool {
        false
    }

    /// Whether a migration can cause this error in a statement that would work if it were prepared again.
    fn may_be_outdated(&self, _error: &DieselError) -> bool {
        false
    }

    /// Whether this is how an insert that leaves an existing row alone says that it found one.
    fn means_row_exists(&self, _error: &DieselError) -> bool {
        false
    }

    /// Finds out what an error meant where Diesel does not say, and makes the connection fit for the next attempt. It
    /// runs before any rollback.
    fn diagnose<'a>(
        &self,
        _conn: &'a mut dyn Executor,
        error: Error,
        _context: Context,
    ) -> Reply<'a, Diagnosis> {
        Reply::Ready(Diagnosis { error, ended_transaction: false })
    }

    /// For an error of unknown origin: if the database can tell that the caller's last statement did not fail, runs
    /// `rollback` in the same round trip. Says whether it ran.
    fn roll_back_unless_failed<'a>(
        &self,
        _conn: &'a mut dyn Executor,
        _rollback: &'a str,
    ) -> Reply<'a, bool> {
        Reply::Ready(false)
    }

    /// Whether the next reply will be that to the next statement, after a call on this connection was cancelled.
    fn is_in_sync<'a>(&self, _conn: &'a mut dyn Executor) -> Reply<'a, bool> {
        Reply::Ready(true)
    }

    /// Whether a trigger has raised this error, where its code does not tell.
    fn is_raised_by_trigger<'a>(&self, _conn: &'a mut dyn Executor, _message: &'a str) -> Reply<'a, bool> {
        Reply::Ready(false)
    }

    /// Whether the open transaction can never get the lock that it has just failed to get.
    fn can_never_get_lock<'a>(&self, _conn: &'a mut dyn Executor) -> Reply<'a, bool> {
        Reply::Ready(false)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// A deadlock or a serialization failure.
    Conflict,
    /// A lock for which the database does not wait, so that we poll for it.
    Busy,
    LockTimeout,
    /// A trigger, a row policy or a missing privilege has refused the statement.
    Refusal,
    /// A commit that failed in this way may have been stored. A proxy or a cluster node that has lost its peer reports
    /// that as an error, and may keep our connection.
    InDoubt,
}

/// What the session knows about a failed statement.
#[derive(Clone, Copy)]
pub struct Context {
    /// Whether it had a lock timeout of ours.
    pub has_timeout: bool,
    pub is_commit: bool,
    /// If a closure ran it, the depth outside that closure's transaction or savepoint.
    pub closure_depth: Option<u32>,
}

pub struct Diagnosis {
    pub error: Error,
    /// Whether the database has rolled back the whole transaction, and would commit further statements one by one.
    pub ended_transaction: bool,
}

/// What an error's code says, whichever database it came from.
pub(crate) fn cause(error: &DieselError) -> Option<Cause> {
    let DieselError::DatabaseError(kind, _) = error else { return None };
    // These states are those of the SQL standard: a serialization failure, a broken connection, and an unknown outcome.
    if *kind == DatabaseErrorKind::SerializationFailure || has_state(error, "40001") {
        Some(Cause::Conflict)
    } else if has_state(error, "08") || has_state(error, "40003") {
        Some(Cause::InDoubt)
    } else if has_state(error, "45000") || has_state(error, "44000") {
        // These are an exception that a trigger has signalled, and the CHECK OPTION of a view.
        Some(Cause::Refusal)
    } else {
        DIALECTS.iter().find_map(|dialect| dialect.cause(error))
    }
}

pub(crate) fn is_conflict_message(message: &str) -> bool {
    DIALECTS.iter().any(|dialect| dialect.is_conflict_message(message))
}

/// Whether a statement named something that does not exist, or that the account may not use.
pub(crate) fn is_inaccessible(error: &DieselError) -> bool {
    has_state(error, "42")
}

/// Whether a statement was refused for its values: as bad data, by a constraint, or by a trigger.
pub(crate) fn is_about_the_row(error: &DieselError) -> bool {
    let is_check = matches!(error, DieselError::DatabaseError(DatabaseErrorKind::CheckViolation, _));
    is_check || has_state(error, "22") || has_state(error, "23") || cause(error) == Some(Cause::Refusal)
}

/// Whether a statement may have been written for another kind of table or server.
pub(crate) fn is_misfit(error: &DieselError) -> bool {
    let message = error.to_string();
    ["RETURNING", "ON CONFLICT", "UPSERT", "innodb_snapshot_isolation"]
        .iter()
        .any(|word| message.contains(word))
}

/// Whether the server gave a SQLSTATE that begins with `prefix`.
pub(super) fn has_state(error: &DieselError, prefix: &str) -> bool {
    matches!(error, DieselError::DatabaseError(_, details)
        if details.sqlstate().is_some_and(|state| state.as_str().starts_with(prefix)))
}

impl Error {
    /// Whether this is a lock for which we poll.
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::LockUnavailable(source) if cause(source) == Some(Cause::Busy))
    }
}

impl From<DieselError> for Error {
    fn from(error: DieselError) -> Self {
        match (cause(&error), error) {
            (Some(Cause::Conflict), error) => Self::conflict(error),
            (Some(Cause::Busy | Cause::LockTimeout), error) => Self::LockUnavailable(error),
            (_, DieselError::NotFound) => Self::NotFound { table: None, batch: Vec::new() },
            (_, DieselError::NotInTransaction) => Self::NotInTransaction,
            (_, DieselError::TransactionRolledBackByDatabase) => Self::RolledBack,
            (_, DieselError::QueryBuilderError(inner)) => match inner.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Database(DieselError::QueryBuilderError(other)),
            },
            (_, error) => Self::Database(error),
        }
    }
}
