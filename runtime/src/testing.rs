//! Helps to test code that uses this crate. Turn the feature `testing` on in `dev-dependencies`.

#[cfg(feature = "async")]
use crate::driver::asynchronous::{Async, AsyncLockConnection};
use crate::driver::blocking::{Blocking, LockConnection};
use crate::driver::{Driver, events};
use crate::session::injected::Injected;
use crate::types::error::Error;
use crate::types::mark::database_error;

/// The error of a deadlock or a serialization failure.
pub fn conflict() -> Error {
    database_error(
        diesel::result::DatabaseErrorKind::SerializationFailure,
        "a test has asked for this conflict",
    )
    .into()
}

/// Makes the next call on this connection meet `error`, such as [`conflict`] or [`Error::stale`].
///
/// The call does its work, which is then undone, and goes on as it would after that error: a retry wrapper runs its
/// closure again. Each use of this fails one more attempt of the same call. It replaces an instrumentation that you have
/// set on the connection.
pub fn fail_next<C: LockConnection>(conn: &mut C, error: Error) {
    if let Some(injected) = Injected::add(conn.instrumentation(), error) {
        conn.set_instrumentation(injected);
    }
}

/// The async twin of [`fail_next`].
#[cfg(feature = "async")]
pub async fn fail_next_async<C: AsyncLockConnection>(conn: &mut C, error: Error) {
    if let Some(injected) = Injected::add(conn.instrumentation(), error) {
        conn.set_instrumentation(injected);
    }
}

/// Says that the open transaction is that of Diesel's `test_transaction`, which looks like any other. A call directly
/// inside it may then ask for an isolation level, which is ignored. `begin_test_transaction` needs no such help.
pub fn mark_test_transaction<C: LockConnection>(conn: &mut C) -> Result<(), Error> {
    mark(Blocking(conn))
}

/// The async twin of [`mark_test_transaction`].
#[cfg(feature = "async")]
pub async fn mark_test_transaction_async<C: AsyncLockConnection>(conn: &mut C) -> Result<(), Error> {
    mark(Async::new(conn))
}

fn mark<D: Driver>(mut driver: D) -> Result<(), Error> {
    driver.finish();
    if driver.status().transaction_depth()?.map(u32::from) != Some(1) {
        return Err(Error::Invalid("mark a test transaction directly inside its closure"));
    }
    *driver.status() = events::test_transaction::<D::Backend>()?;
    Ok(())
}
