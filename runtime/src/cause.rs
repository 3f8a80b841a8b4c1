//! Finds the retryable cause in an error, also inside the caller's own error type.

use std::error::Error as StdError;
use std::ops::Deref;

use diesel::result::{DatabaseErrorInformation, DatabaseErrorKind, Error as DieselError, SqlState};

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

/// A note of ours on a database's error. It travels as the error's hint, where it survives any conversion.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// A call of ours has given up after this error.
    Final,
    /// Only a message was visible, and it may be that of the caller's own refusal.
    Guessed,
}

impl Mark {
    fn hint(self) -> &'static str {
        match self {
            Self::Final => "diesel-lock has stopped waiting and retrying.",
            Self::Guessed => "diesel-lock saw only the message of this error.",
        }
    }

    pub fn put_on(self, error: DieselError) -> DieselError {
        match error {
            DieselError::DatabaseError(kind, details) => {
                DieselError::DatabaseError(kind, Box::new(Marked(details, self)))
            }
            other => other,
        }
    }

    pub fn is_on(self, error: &DieselError) -> bool {
        matches!(error, DieselError::DatabaseError(_, details) if details.hint() == Some(self.hint()))
    }
}

struct Marked(Box<dyn DatabaseErrorInformation + Send + Sync>, Mark);

macro_rules! pass_on {
    ($($method:ident: $output:ty),*) => {$(
        fn $method(&self) -> $output {
            self.0.$method()
        }
    )*};
}

impl DatabaseErrorInformation for Marked {
    pass_on! {
        message: &str, details: Option<&str>, table_name: Option<&str>, column_name: Option<&str>,
        constraint_name: Option<&str>, statement_position: Option<i32>, sqlstate: Option<SqlState>
    }

    fn hint(&self) -> Option<&str> {
        Some(self.1.hint())
    }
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
    let (mut next, mut tags) = (error, <(Tag, Tag)>::default());
    while let Some(error) = next {
        if let Some(Error::Stale { expected, found, .. }) = error.downcast_ref() {
            tags = (expected.clone(), found.clone());
        }
        if let Some(Error::OutcomeUnknown(_)) = error.downcast_ref() {
            return refusal();
        } else if let Some(&copy) = error.downcast_ref::<Outdated>() {
            let stale =
                Error::Stale { table: copy.table, expected: tags.0, found: tags.1, batch: Vec::new(), copy };
            return if copy.is_final { refusal() } else { stale };
        } else if let Some(diesel @ DieselError::DatabaseError(kind, details)) = error.downcast_ref() {
            let copy = database_error(*kind, details.message());
            return match of_diesel(diesel) {
                _ if Mark::Final.is_on(diesel) => refusal(),
                Some(Cause::Conflict) => Error::conflict(copy),
                _ => copy.into(),
            };
        } else if let Some(Error::Database(source)) = error.downcast_ref() {
            next = Some(source);
        } else if let Some(source) = error.source() {
            next = Some(source);
        } else {
            return behind_transparent(error);
        }
    }
    refusal()
}

/// `#[error(transparent)]` hides Diesel's error from `source`, but `Display` still shows its message. `Debug`
/// shows its kind, or through `anyhow::Error` the bare message.
fn behind_transparent(error: &dyn StdError) -> Error {
    let (debug, message) = (format!("{error:?}"), error.to_string());
    let shown = debug.contains("DatabaseError(Unknown,");
    let hidden = shown || debug.contains(&format!("({message}"));
    let deadlock = hidden && POSTGRES_DEADLOCK.iter().any(|text| message.ends_with(text));
    let copy = database_error(DatabaseErrorKind::Unknown, message);
    if deadlock || debug.contains("DatabaseError(SerializationFailure,") {
        Error::conflict(copy)
    } else if shown {
        copy.into()
    } else if hidden {
        Mark::Guessed.put_on(copy).into()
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
