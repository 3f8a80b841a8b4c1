//! What a store must do, and nothing of when to do it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Boxed, background, name};

/// Whatever a store's client failed with.
pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

/// Decides who holds a name.
///
/// [`Locks`](super::Locks) does the timing, retrying, renewing, re-entry and fencing. It makes the calls for one
/// claim one at a time, inside a Tokio runtime, and drops a call that takes too long. The calls must not block.
///
/// An error means that the outcome is unknown, so each call may be repeated.
pub trait Store: Send + Sync + 'static {
    /// What the store remembers about one claim between calls.
    type State: Default + Send + 'static;

    /// Takes the lock if it is free, and grants it again if this claim already has it.
    fn acquire(
        &self,
        claim: &Claim,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Answer, StoreError>> + Send;

    /// Extends the lease, and says how long it is now sure to last, counted from the start of this call. Gives
    /// `None`, and takes nothing, if the claim no longer has the lock.
    fn renew(
        &self,
        claim: &Claim,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<Option<Duration>, StoreError>> + Send;

    /// Removes what the store has of this claim, and of no other. Says whether the claim still had the lock.
    fn release(
        &self,
        claim: &Claim,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// Ends when it is worth asking again. It is cut short after a quarter of the lease.
    ///
    /// The default pauses for a random time of up to 50 ms.
    fn wait(&self, _claim: &Claim, _state: &mut Self::State) -> impl Future<Output = ()> + Send {
        background::sleep(poll_pause())
    }
}

pub(super) fn poll_pause() -> Duration {
    Duration::from_micros(crate::types::random::generator().u64(1_000..50_000))
}

/// A store's answer to a request for a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    /// The claim has the lock for at least this long, counted from the start of the call.
    Granted(Duration),
    /// Another claim has it, and the store keeps nothing of this one.
    Busy,
    /// Another claim has it, and this one keeps a place in line until it is released.
    Queued,
}

/// One acquisition of one lock, from the first request to the release.
#[derive(Debug, Clone)]
pub struct Claim {
    key: String,
    id: String,
    lease: Duration,
    /// `None` is beyond the clock's range.
    gives_up_at: Option<Instant>,
}

impl Claim {
    pub(super) fn new(key: String, lease: Duration, timeout: Duration) -> Self {
        Self { key, id: name::random_id(), lease, gives_up_at: Instant::now().checked_add(timeout) }
    }

    /// The lock's name, percent-encoded: at most 765 ASCII letters, digits, `-`, `_`, `:` and `%`. Case matters.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// 32 random hexadecimal digits that no other claim has.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// How long the store should keep the lock without a renewal.
    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// How much longer the caller will wait for the lock.
    pub fn patience(&self) -> Duration {
        self.gives_up_at.map_or(Duration::MAX, |time| time.saturating_duration_since(Instant::now()))
    }

    /// Rounded up, so that the store keeps the lock for no less than the lease.
    pub(super) fn lease_millis(&self) -> i64 {
        crate::types::settings::whole_millis(self.lease).try_into().unwrap_or(i64::MAX)
    }
}

/// A store together with its state for one claim. It keeps the store's type out of `Locks` and `Guard`.
pub(super) trait ErasedStore: Send {
    fn acquire<'a>(&'a mut self, claim: &'a Claim) -> StoreReply<'a, Answer>;
    fn renew<'a>(&'a mut self, claim: &'a Claim) -> StoreReply<'a, Option<Duration>>;
    fn release<'a>(&'a mut self, claim: &'a Claim) -> StoreReply<'a, bool>;
    fn wait<'a>(&'a mut self, claim: &'a Claim) -> Boxed<'a, ()>;
}

pub(super) type StoreReply<'a, T> = Boxed<'a, Result<T, StoreError>>;

impl<S: Store> ErasedStore for (Arc<S>, S::State) {
    fn acquire<'a>(&'a mut self, claim: &'a Claim) -> StoreReply<'a, Answer> {
        Box::pin(self.0.acquire(claim, &mut self.1))
    }

    fn renew<'a>(&'a mut self, claim: &'a Claim) -> StoreReply<'a, Option<Duration>> {
        Box::pin(self.0.renew(claim, &mut self.1))
    }

    fn release<'a>(&'a mut self, claim: &'a Claim) -> StoreReply<'a, bool> {
        Box::pin(self.0.release(claim, &mut self.1))
    }

    fn wait<'a>(&'a mut self, claim: &'a Claim) -> Boxed<'a, ()> {
        Box::pin(self.0.wait(claim, &mut self.1))
    }
}
