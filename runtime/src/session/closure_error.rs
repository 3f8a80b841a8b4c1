//! Finds out whether the error of a caller's closure is one to retry.

use std::error::Error as StdError;
use std::ops::Deref;

use diesel::result::Error as DieselError;

use super::hidden_error;
use crate::types::error::{Error, Outdated};
use crate::types::mark::{self, Mark};
use crate::types::tag::Tag;

/// An error type that a retrying transaction can look into.
///
/// It is implemented for every [`std::error::Error`], for `anyhow::Error` and for boxed errors; the compiler
/// infers `Marker`. For any other type, implement it with the default marker.
#[diagnostic::on_unimplemented(
    message = "a retrying transaction cannot look inside `{Self}`",
    note = "implement `std::error::Error` for it, for instance with thiserror, or `diesel_lock::bounds::TransactionError`"
)]
pub trait TransactionError<Marker = ()> {
    /// The error whose chain of sources may hold one of ours or of Diesel's.
    fn as_error(&self) -> Option<&(dyn StdError + 'static)>;
}

pub struct Plain;
pub struct Boxed;
pub struct BoxedSendSync;

impl<E: StdError + 'static> TransactionError<Plain> for E {
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self)
    }
}

impl<E: Deref<Target = dyn StdError>> TransactionError<Boxed> for E {
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&**self)
    }
}

impl<E: Deref<Target = dyn StdError + Send + Sync>> TransactionError<BoxedSendSync> for E {
    fn as_error(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&**self)
    }
}

/// An error of ours that is rolled back and retried as the caller's `error` should be. It goes by the first error in
/// the chain of sources that is ours or Diesel's.
pub(crate) fn stand_in(error: Option<&(dyn StdError + 'static)>) -> Error {
    let (mut next, mut tags) = (error, <(Tag, Tag)>::default());
    while let Some(error) = next {
        if let Some(&copy) = error.downcast_ref::<Outdated>() {
            let (expected, found) = tags;
            let stale = Error::Stale { table: copy.table, expected, found, batch: Vec::new(), copy };
            return if copy.is_final { Error::refusal() } else { stale };
        }
        if let Some(diesel @ DieselError::DatabaseError(..)) = error.downcast_ref() {
            return if Mark::Final.is_on(diesel) { Error::refusal() } else { mark::copy(diesel).into() };
        }
        next = match error.downcast_ref() {
            Some(Error::OutcomeUnknown(_)) => return Error::refusal(),
            Some(Error::Database(source)) => Some(source),
            Some(Error::Stale { expected, found, copy, .. }) => {
                tags = (expected.clone(), found.clone());
                Some(copy)
            }
            _ if error.source().is_none() => return hidden_error::guess(error),
            _ => error.source(),
        };
    }
    Error::refusal()
}

#[cfg(test)]
mod tests {
    use diesel::result::DatabaseErrorKind;

    use super::*;

    #[test]
    fn a_box_that_is_not_send_shows_its_cause() {
        let busy: Box<dyn StdError> =
            mark::database_error(DatabaseErrorKind::Unknown, "database is locked").into();
        assert!(stand_in(busy.as_error()).is_busy());
    }
}
