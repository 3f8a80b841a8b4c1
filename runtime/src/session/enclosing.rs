//! Tells a call the lock timeout of the transaction that it runs in.
//!
//! Where the database's own setting has whole seconds only, our nested calls must know the timeout to keep to it. A
//! connection has no room for data of ours. While a call borrows it, though, it cannot move, so the address of Diesel's
//! record of its transaction identifies it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::driver::Driver;

/// The open transactions that have a lock timeout, the innermost last.
static LIMITS: Mutex<Vec<(usize, Duration)>> = Mutex::new(Vec::new());
/// Their number, which spares most calls the mutex.
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn limits() -> MutexGuard<'static, Vec<(usize, Duration)>> {
    LIMITS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn address(driver: &mut impl Driver) -> usize {
    std::ptr::from_mut(driver.status()).addr()
}

/// The lock timeout of the innermost transaction on this connection that has one.
pub(super) fn lock_timeout(driver: &mut impl Driver) -> Option<Duration> {
    let connection = (COUNT.load(Relaxed) > 0).then(|| address(driver))?;
    limits().iter().rfind(|(other, _)| *other == connection).map(|(_, limit)| *limit)
}

/// Shows a transaction's lock timeout to the calls inside it, until this is dropped.
pub(super) struct Registration(usize);

impl Registration {
    pub fn new(driver: &mut impl Driver, limit: Duration) -> Self {
        let connection = address(driver);
        limits().push((connection, limit));
        COUNT.fetch_add(1, Relaxed);
        Self(connection)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut limits = limits();
        if let Some(index) = limits.iter().rposition(|(connection, _)| *connection == self.0) {
            limits.remove(index);
            COUNT.fetch_sub(1, Relaxed);
        }
    }
}
