//! The one place that reads a caller's error as text.
//!
//! `#[error(transparent)]` hides Diesel's error from `source`, and so its type and its code. `Display` still shows its
//! message. `Debug` shows its kind, or through `anyhow::Error` only the message again.

use diesel::result::DatabaseErrorKind;

use crate::backend::errors::is_conflict_message;
use crate::types::error::Error;
use crate::types::mark::{Mark, database_error};

/// An error of ours for the last error in a chain of sources, which may be a database's in disguise.
pub(super) fn guess(error: &dyn std::error::Error) -> Error {
    let (debug, message) = (format!("{error:?}"), error.to_string());
    let copy = database_error(DatabaseErrorKind::Unknown, &*message);
    let mark = if debug.contains("DatabaseError(SerializationFailure,") {
        return Error::conflict(copy);
    } else if debug.contains("DatabaseError(Unknown,") {
        Mark::CodeHidden
    } else if debug.contains(&format!("({message}")) {
        Mark::OriginUnknown
    } else {
        return Error::refusal();
    };
    if is_conflict_message(&message) { Error::conflict(copy) } else { mark.put_on(copy).into() }
}
