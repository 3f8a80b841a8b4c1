//! The proof of holding a lock.

use std::sync::Arc;

use super::acquire::Hold;
use super::background;
use crate::driver::blocking::LockConnection;
use crate::model::policy::Policy;
use crate::ops::body::Work;
#[cfg(feature = "async")]
use crate::ops::body::asynchronous::SendFn;
use crate::ops::transaction;
use crate::session::closure_error::TransactionError;
use crate::types::error::Error;

/// Holds a named lock, whose lease is renewed in the background until this is dropped.
///
/// Dropping a guard from a blocking call waits for the release. Dropping one from an async call leaves the release
/// to the background; call `release_async` to wait for it.
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard(pub(super) Arc<Hold>);

impl Guard {
    /// Runs `work` in a transaction that commits only if no later holder of the lock has begun. Otherwise it fails
    /// with [`Error::LockLost`] before `work` runs. A later holder waits until the transaction ends,
    /// or on another node of a Galera cluster aborts it.
    ///
    /// It is the short form of `Policy::new().fenced_by(&guard).transaction(..)`, where an isolation level can be set.
    /// `conn` must lead to the database that the [`Locks`](super::Locks) were made with. In all else this is
    /// [`transaction`](crate::transaction): it runs `work` again after a deadlock or a stale version. So `work`
    /// cannot keep anything from an attempt that was undone:
    ///
    /// ```compile_fail,E0594
    /// fn keep(guard: &diesel_lock::named::Guard, conn: &mut impl diesel_lock::LockConnection, mut version: i64) {
    ///     let _ = guard.transaction(conn, |_| Ok::<_, diesel_lock::Error>(version += 1));
    /// }
    /// ```
    pub fn transaction<C: LockConnection, T, E: From<Error> + TransactionError<Kind>, Kind>(
        &self,
        conn: &mut C,
        work: impl Fn(&mut C) -> Result<T, E>,
    ) -> Result<T, E> {
        let (options, work) =
            (Policy::new().fenced_by(self).into_transaction_options(), Work::<_, Kind, false>::new(work));
        run!(blocking, FENCED, "", conn, options, transaction::run, work = work)
    }

    /// The async twin of [`transaction`](Self::transaction). The closure is cloned for each attempt.
    #[cfg(feature = "async")]
    pub fn transaction_async<
        C: crate::driver::asynchronous::AsyncLockConnection,
        F,
        T: Send,
        E: From<Error> + TransactionError<Kind> + Send,
        Kind,
    >(
        &self,
        conn: &mut C,
        work: F,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        for<'r> F: AsyncFnOnce(&'r mut C) -> Result<T, E> + SendFn<&'r mut C, Result<T, E>> + Clone + Send,
    {
        let (options, work) =
            (Policy::new().fenced_by(self).into_transaction_options(), Work::<_, Kind, false>::new(work));
        run!(asynchronous, FENCED, "", conn, options, transaction::run, work = work)
    }

    /// Whether someone else may have the lock by now: the store has said so, or has confirmed no renewal in time.
    /// It asks only the local clock. A lock that is lost stays lost.
    pub fn is_lost(&self) -> bool {
        self.0.lease.remaining().is_zero()
    }

    /// Blocks until the lock [is lost](Self::is_lost) or `timeout` has passed, and says whether it is lost.
    pub fn wait_until_lost(&self, timeout: std::time::Duration) -> bool {
        background::block_on(background::within(timeout, self.0.lease.lost())).is_some()
    }

    /// The async twin of [`wait_until_lost`](Self::wait_until_lost). Race it against the work that it should stop.
    #[cfg(feature = "async")]
    pub async fn wait_until_lost_async(&self, timeout: std::time::Duration) -> bool {
        background::within(timeout, self.0.lease.lost()).await.is_some()
    }

    /// Gives the lock up, unless its owner has another guard of it.
    ///
    /// It fails with [`Error::LockLost`] if the lock was not ours to the end. After [`Error::Store`], the release
    /// goes on in the background.
    pub fn release(self) -> Result<(), Error> {
        background::block_on(self.leave())
    }

    /// The async twin of [`release`](Self::release).
    #[cfg(feature = "async")]
    pub async fn release_async(self) -> Result<(), Error> {
        self.leave().await
    }

    pub(super) async fn leave(self) -> Result<(), Error> {
        let lost = self.is_lost();
        match Arc::into_inner(self.0) {
            Some(mut last) => last.release().await,
            None if lost => Err(Error::LockLost),
            None => Ok(()),
        }
    }
}

const FENCED: &str = "fenced_transaction";

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guard")
            .field("key", &self.0.lease.claim.key())
            .field("lost", &self.is_lost())
            .finish()
    }
}
