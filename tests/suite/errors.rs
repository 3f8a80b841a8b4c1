//! What survives when an error is converted or wrapped.

use std::error::Error as _;

use diesel::result::Error as DieselError;
use diesel_lock::Error;

#[test]
fn an_error_shows_its_cause_as_its_source() {
    let cause = || DieselError::SerializationError("the cause".into());
    let wrappers = [Error::LockUnavailable, Error::Conflict, Error::OutcomeUnknown];
    let boxed = [Error::Pool, Error::Store].map(|wrap| wrap("the cause".into()));
    // `Database` shows the message of Diesel's error, so its source is the one behind that.
    let transparent = Error::Database(DieselError::SerializationError(Box::new(Error::Conflict(cause()))));
    for error in wrappers.map(|wrap| wrap(cause())).into_iter().chain(boxed).chain([transparent]) {
        assert_eq!(error.source().map(ToString::to_string).as_deref(), Some("the cause"), "{error:?}");
    }
}

#[test]
fn an_error_comes_back_from_diesels_as_it_was() {
    assert_eq!(DieselError::from(Error::from(DieselError::NotFound)), DieselError::NotFound);
    let unknown = Error::OutcomeUnknown(DieselError::NotFound);
    assert!(matches!(DieselError::from(unknown).into(), Error::OutcomeUnknown(DieselError::NotFound)));
}

#[test]
fn a_test_can_build_each_error_and_reach_diesels_inside_it() {
    let rejected = diesel_lock::Rejection { position: 2, expected: 1.into(), found: Some(5.into()) };
    assert!(
        matches!(Error::rejected("t", vec![rejected]), Error::Stale { found, batch, .. } if found == 5 && batch.len() == 1)
    );
    let exhausted = Error::RetriesExhausted { attempts: 3, last: Box::new(diesel_lock::testing::conflict()) };
    assert!(matches!(exhausted.as_diesel(), Some(DieselError::DatabaseError(..))));
    assert_eq!(Error::not_found("t").as_diesel(), Some(&DieselError::NotFound));
    assert_eq!(Error::stale("t", 1, 2).as_diesel(), None);
}
