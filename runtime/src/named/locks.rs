//! The calls that take a lock.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::acquire::{Hold, Owned};
use super::database::table::Table;
use super::database::{Database, Pooled};
use super::guard::Guard;
use super::lease::Lease;
use super::store::{Claim, ErasedStore, Store};
use super::{background, locked, name};
use crate::driver::pool::Pool;
#[cfg(feature = "async")]
use crate::ops::body::asynchronous::SendFn;
use crate::types::error::Error;

const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(24 * 60 * 60);

/// Hands out named locks. Make one per process and clone it; nothing connects before the first call.
#[derive(Clone)]
pub struct Locks {
    store_for_claim: Arc<dyn Fn() -> Box<dyn ErasedStore> + Send + Sync>,
    fence: Option<Arc<dyn Database>>,
    lease: Duration,
    owner: Option<Arc<Owned>>,
}

impl Locks {
    /// Keeps the locks and their fences in the pool's database, which needs the tables of
    /// [migration](crate::migration::lock_tables).
    ///
    /// A renewal needs a connection, so use a pool that the work under the locks cannot exhaust.
    pub fn new(pool: impl Pool) -> Self {
        Self::with_store(pool.clone(), Table::new(pool))
    }

    /// Keeps the locks in `store`, and their fences in the pool's database.
    pub fn with_store(pool: impl Pool, store: impl Store) -> Self {
        Self { fence: Some(Pooled::erased(pool)), ..Self::unfenced(store) }
    }

    /// Keeps the locks in `store`, with no fence and so without [`Guard::transaction`]. Two holders can then
    /// overlap unchecked, so this is for work that is only wasteful when it is done twice.
    pub fn unfenced<S: Store>(store: S) -> Self {
        let store = Arc::new(store);
        let store_for_claim =
            Arc::new(move || Box::new((store.clone(), S::State::default())) as Box<dyn ErasedStore>);
        Self { store_for_claim, fence: None, lease: Duration::from_secs(30), owner: None }
    }

    /// How long a lock outlives a holder that has died: from one second to one day. The default is 30 seconds.
    #[must_use = "the setting applies to the value that is returned"]
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// A new owner, which can re-enter: while it holds a name, it and its clones get further guards of that lock at
    /// once, and the last guard releases it. Without an owner, every acquisition excludes every other.
    #[must_use = "only the value that is returned can re-enter"]
    pub fn owner(&self) -> Self {
        Self { owner: Some(Arc::default()), ..self.clone() }
    }

    /// Waits up to `timeout` for the lock. It fails with [`Error::Busy`] if someone else kept it, and with
    /// [`Error::Store`] if the store could not say.
    pub fn acquire(&self, name: &str, timeout: Duration) -> Result<Guard, Error> {
        background::block_on(self.enter(name, timeout, true))
    }

    /// [`acquire`](Self::acquire) without waiting.
    pub fn try_acquire(&self, name: &str) -> Result<Guard, Error> {
        self.acquire(name, Duration::ZERO)
    }

    /// Acquires the lock, runs `work` and releases it.
    ///
    /// If `work` succeeds but the lock was lost meanwhile, the result is [`Error::LockLost`]. Transactions that
    /// `work` has committed stay committed.
    pub fn run<T, E: From<Error>>(
        &self,
        name: &str,
        timeout: Duration,
        work: impl FnOnce(&Guard) -> Result<T, E>,
    ) -> Result<T, E> {
        let guard = self.acquire(name, timeout)?;
        let result = work(&guard);
        conclude(result, guard.release())
    }

    async fn enter(&self, name: &str, timeout: Duration, blocking: bool) -> Result<Guard, Error> {
        let key = name::key(name)?;
        if !LEASES.contains(&self.lease) {
            return Err(Error::Invalid("the lease of a lock must be from one second to one day"));
        }
        background::runtime()?;
        let start = std::time::Instant::now();
        let _one_at_a_time = match &self.owner {
            Some(owner) => Some(
                background::within(timeout, owner.key_lock(&key).lock_owned()).await.ok_or(Error::Busy)?,
            ),
            None => None,
        };
        let timeout = timeout.saturating_sub(start.elapsed());
        let held =
            self.owner.as_ref().and_then(|owner| locked(&owner.held).get(&key).and_then(Weak::upgrade));
        if let Some(guard) = held.map(Guard) {
            return if guard.is_lost() { Err(Error::LockLost) } else { Ok(guard) };
        }
        let lease = Lease::new(Claim::new(key, self.lease, timeout), (self.store_for_claim)());
        let mut hold = Hold::acquire(lease, self.fence.as_ref()).await?;
        (hold.blocking, hold.owner) = (blocking, self.owner.clone());
        let hold = Arc::new(hold);
        if let Some(owner) = &self.owner {
            locked(&owner.held).insert(hold.lease.claim.key().into(), Arc::downgrade(&hold));
        }
        Ok(Guard(hold))
    }
}

/// The async twins, for a Tokio runtime. Cancelling one frees whatever it had taken.
#[cfg(feature = "async")]
impl Locks {
    /// The async twin of [`acquire`](Self::acquire).
    pub async fn acquire_async(&self, name: &str, timeout: Duration) -> Result<Guard, Error> {
        if tokio::runtime::Handle::try_current().is_err() {
            return Err(Error::Invalid(
                "an async named lock needs a Tokio runtime; make this call inside one",
            ));
        }
        self.enter(name, timeout, false).await
    }

    /// The async twin of [`try_acquire`](Self::try_acquire).
    pub async fn try_acquire_async(&self, name: &str) -> Result<Guard, Error> {
        self.acquire_async(name, Duration::ZERO).await
    }

    /// The async twin of [`run`](Self::run).
    pub fn run_async<F, T: Send, E: From<Error> + Send>(
        &self,
        name: &str,
        timeout: Duration,
        work: F,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        for<'g> F: AsyncFnOnce(&'g Guard) -> Result<T, E> + SendFn<&'g Guard, Result<T, E>> + Send,
    {
        self.run_sendable(name, timeout, work)
    }

    /// With `AsyncFnOnce` in scope, calling `work` would give a future that is not known to be `Send`.
    async fn run_sendable<F, T, E: From<Error>>(&self, name: &str, timeout: Duration, work: F) -> Result<T, E>
    where
        for<'g> F: SendFn<&'g Guard, Result<T, E>>,
    {
        let guard = self.acquire_async(name, timeout).await?;
        let result = work(&guard).await;
        conclude(result, guard.leave().await)
    }
}

/// The result of `run`. A failed release does not spoil it, unless that shows that the lock had been lost.
fn conclude<T, E: From<Error>>(result: Result<T, E>, released: Result<(), Error>) -> Result<T, E> {
    match (result, released) {
        (Ok(_), Err(lost @ Error::LockLost)) => Err(lost.into()),
        (result, _) => result,
    }
}

impl std::fmt::Debug for Locks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fenced = self.fence.is_some();
        f.debug_struct("Locks").field("lease", &self.lease).field("fenced", &fenced).finish_non_exhaustive()
    }
}
