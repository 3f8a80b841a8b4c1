//! Finds the retryable cause in an error, also inside the caller's own error type.

use std::error::Error as StdError;
use std::ops::Deref;

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use crate::error::Outdated;
use crate::{Error, Tag};

/// What an error's code says, or on SQLite its fixed message.
pub(crate) enum Cause {
    Conflict,
    Busy,
    LockTimeout,
}

pub(crate) fn of_diesel(error: &DieselError) -> Option<Cause> {
    let DieselError::DatabaseError(kind, details) = error else { return None };
    match details.sqlstate().as_ref().map(|state| state.as_str()) {
        _ if *kind == DatabaseErrorKind::SerializationFailure => Some(Cause::Conflict),
        Some("40P01") => Some(Cause::Conflict),
        Some("55P03") => Some(Cause::LockTimeout),
        None if SQLITE_BUSY.iter().any(|text| details.message().starts_with(text)) => Some(Cause::Busy),
        _ => None,
    }
}

pub(crate) fn is_sqlite_busy(error: &DieselError) -> bool {
    matches!(of_diesel(error), Some(Cause::Busy))
}

/// Whether a commit that failed in this way may have been stored. A proxy or a cluster node that has lost its peer
/// reports that as an error, and may keep our connection.
pub(crate) fn is_in_doubt(error: &DieselError) -> bool {
    // A broken connection, "statement completion unknown", a shutdown, and a failure of the server itself.
    ["08", "40003", "57P", "58", "XX"].iter().any(|state| has_state(error, state))
}

/// Whether the server gave a SQLSTATE that begins with `prefix`.
pub(crate) fn has_state(error: &DieselError, prefix: &str) -> bool {
    matches!(error, DieselError::DatabaseError(_, details)
        if details.sqlstate().is_some_and(|state| state.as_str().starts_with(prefix)))
}

pub(crate) fn database_error(kind: DatabaseErrorKind, message: impl Into<String>) -> DieselError {
    DieselError::DatabaseError(kind, Box::new(message.into()))
}

const SQLITE_BUSY: [&str; 3] =
    ["database is locked", "database table is locked", "database schema is locked"];

/// PostgreSQL's message for a deadlock, in each language of its catalogue. Only `#[error(transparent)]` makes
/// us read it: that form hides the code, and the server cannot be asked for it afterwards.
const POSTGRES_DEADLOCK: [&str; 13] = [
    "deadlock detected",
    "Verklemmung (Deadlock) entdeckt",
    "se ha detectado un deadlock",
    "interblocage (deadlock) détecté",
    "rilevato deadlock",
    "デッドロックを検出しました",
    "ნაპოვნია ურთიერთბლოკირება",
    "deadlock 발생했음",
    "обнаружена взаимоблокировка",
    "deadlock upptäckt",
    "виявлено взаємне блокування",
    "检测到死锁",
    "發現死結",
];

/// An error type that a retrying transaction can look into.
///
/// It is implemented for every [`std::error::Error`], for `anyhow::Error` and for boxed errors; the compiler
/// infers `Marker`. For any other type, implement it with the default marker.
#[diagnostic::on_unimplemented(
    message = "a retrying transaction cannot look inside `{Self}`",
    note = "implement `std::error::Error` for it, for instance with thiserror, or `diesel_lock::TransactionError`"
)]
pub trait TransactionError<Marker = ()>: From<Error> {
    /// The error whose chain of sources may hold one of ours or of Diesel's.
    fn as_error(&self) -> Option<&(dyn StdError + 'static)>;
}

pub struct Plain;
pub struct Boxed;
pub struct BoxedSendSync;

impl<E: StdError + From<Error> + 'static> TransactionError<Plain> for E {
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self)
    }
}

impl<E: Deref<Target = dyn StdError> + From<Error>> TransactionError<Boxed> for E {
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&**self)
    }
}

impl<E: Deref<Target = dyn StdError + Send + Sync> + From<Error>> TransactionError<BoxedSendSync> for E {
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&**self)
    }
}

/// Stands for an error of the caller that is never retried.
pub(crate) fn refusal() -> Error {
    Error::Database(DieselError::RollbackTransaction)
}

/// An error of ours that is rolled back and retried as the caller's `error` should be.
pub(crate) fn stand_in(error: Option<&(dyn StdError + 'static)>) -> Error {
    let (mut next, mut outer) = (error, None);
    while let Some(error) = next {
        // A call of ours that gives this error has already waited as long as it was told to.
        let waited = || outer.is_some_and(|outer| format!("{outer:?}").contains("LockUnavailable("));
        if let Some(Error::OutcomeUnknown(_)) = error.downcast_ref() {
            return refusal();
        } else if let Some(&copy) = error.downcast_ref::<Outdated>() {
            return Error::Stale {
                table: "",
                expected: Tag::default(),
                found: Tag::default(),
                batch: Vec::new(),
                copy,
            };
        } else if let Some(diesel @ DieselError::DatabaseError(kind, details)) = error.downcast_ref() {
            return match of_diesel(diesel) {
                Some(Cause::Conflict) => Error::conflict(database_error(*kind, "")),
                _ if waited() => refusal(),
                _ => database_error(*kind, details.message()).into(),
            };
        } else if let Some(Error::Database(source)) = error.downcast_ref() {
            next = Some(source);
        } else if let Some(source) = error.source() {
            next = Some(source);
        } else {
            return behind_transparent(error);
        }
        outer = Some(error);
    }
    refusal()
}

/// `#[error(transparent)]` hides Diesel's error from `source`, but `Display` still shows its message. `Debug`
/// shows its kind, or through `anyhow::Error` the bare message.
fn behind_transparent(error: &dyn StdError) -> Error {
    let (debug, message) = (format!("{error:?}"), error.to_string());
    let hidden = debug.contains("DatabaseError(Unknown,") || debug.contains(&format!("({message}"));
    let deadlock = hidden && POSTGRES_DEADLOCK.iter().any(|text| message.ends_with(text));
    if deadlock || debug.contains("DatabaseError(SerializationFailure,") {
        Error::conflict(database_error(DatabaseErrorKind::Unknown, ""))
    } else if hidden {
        database_error(DatabaseErrorKind::Unknown, message).into()
    } else {
        refusal()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_that_is_not_send_shows_its_cause() {
        let busy: Box<dyn StdError> = database_error(DatabaseErrorKind::Unknown, SQLITE_BUSY[0]).into();
        assert!(stand_in(busy.as_error()).is_sqlite_busy());
    }
}
