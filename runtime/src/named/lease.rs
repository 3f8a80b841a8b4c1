//! One claim's life in its store: the requests, the local deadline and the renewals.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use event_listener::Event;

use super::store::{Answer, Claim, ErasedStore, StoreError, StoreReply};
use super::timer::Timer;
use super::{background, locked};
use crate::session::retry::backoff;

/// The longest wait for one answer of a store.
const REQUEST_LIMIT: Duration = Duration::from_secs(3);
/// How long a store may keep failing before a caller who would wait longer is told.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Lease {
    pub claim: Claim,
    /// Held during each request, which keeps them in order.
    store: tokio::sync::Mutex<Box<dyn ErasedStore>>,
    status: Mutex<Status>,
    ended: Event,
}

enum Status {
    Asking,
    Held { deadline: Instant, _renewal: Timer },
    Over,
}

impl Lease {
    pub fn new(claim: Claim, store: Box<dyn ErasedStore>) -> Arc<Self> {
        Arc::new(Self { claim, store: store.into(), status: Status::Asking.into(), ended: Event::new() })
    }

    /// Asks for the lock once. After a grant the lease is kept alive until it ends.
    pub async fn ask(self: &Arc<Self>) -> Result<Answer, StoreError> {
        let sent = Instant::now();
        let answer = self.request(self.claim.lease(), |store, claim| store.acquire(claim)).await?;
        let Answer::Granted(valid) = answer else { return Ok(answer) };
        let is_alive = self.extend(sent, valid);
        if is_alive { Ok(answer) } else { Err("the lease had run out when the store's answer came".into()) }
    }

    pub async fn wait(&self) {
        let limit = self.claim.patience().min(self.claim.lease() / 4);
        background::within(limit, async { self.store.lock().await.wait(&self.claim).await }).await;
    }

    /// Makes a request to something other than the store, such as the fence's database. This claim's release waits for
    /// it.
    pub async fn in_order<T: 'static>(
        self: &Arc<Self>,
        request: StoreReply<'static, T>,
    ) -> Result<T, StoreError> {
        let lease = self.clone();
        background::request(REQUEST_LIMIT, async move {
            let _in_order = lease.store.lock().await;
            request.await
        })
        .await
    }

    async fn request<T: 'static>(
        self: &Arc<Self>,
        limit: Duration,
        call: for<'a> fn(&'a mut dyn ErasedStore, &'a Claim) -> StoreReply<'a, T>,
    ) -> Result<T, StoreError> {
        let lease = self.clone();
        let request = async move { call(&mut **lease.store.lock().await, &lease.claim).await };
        background::request(limit.min(REQUEST_LIMIT), request).await
    }

    /// How long the lock is sure to be ours. Once this is zero after a grant, it stays zero.
    pub fn remaining(&self) -> Duration {
        match &*locked(&self.status) {
            Status::Held { deadline, .. } => deadline.saturating_duration_since(Instant::now()),
            Status::Asking | Status::Over => Duration::ZERO,
        }
    }

    pub async fn lost(&self) {
        loop {
            let ended = self.ended.listen();
            let remaining = self.remaining();
            if remaining.is_zero() {
                return;
            }
            background::within(remaining, ended).await;
        }
    }

    /// Stops renewing.
    pub fn end(&self) {
        *locked(&self.status) = Status::Over;
        self.ended.notify(usize::MAX);
    }

    /// Moves the deadline and plans the next renewal, and says whether it could: a lease that has run out stays lost.
    fn extend(self: &Arc<Self>, sent: Instant, valid: Duration) -> bool {
        // The store's clock may run a little faster than ours, and count in whole milliseconds.
        let valid = valid.min(self.claim.lease());
        let deadline = sent + valid.saturating_sub(valid / 100 + Duration::from_millis(2));
        let mut status = locked(&self.status);
        let now = Instant::now();
        let alive = match *status {
            Status::Asking => now < deadline,
            Status::Held { deadline, .. } => now < deadline,
            Status::Over => false,
        };
        if alive {
            let lease = self.clone();
            let _renewal = Timer::new(sent + valid / 3, || background::spawn(lease.renew()));
            *status = Status::Held { deadline, _renewal };
        }
        alive
    }

    fn renew(self: Arc<Self>) -> super::Boxed<'static, ()> {
        Box::pin(async move {
            let mut outage = Outage::new();
            while !self.remaining().is_zero() {
                let sent = Instant::now();
                // A request that hangs must leave time for another.
                match self.request(self.claim.lease() / 3, |store, claim| store.renew(claim)).await {
                    Ok(Some(valid)) => {
                        let is_alive = self.extend(sent, valid);
                        if is_alive {
                            return;
                        }
                        break;
                    }
                    Ok(None) => break,
                    Err(_) => outage.pause(self.remaining() / 4).await,
                }
            }
            self.end();
        })
    }

    /// Tells the store, and goes on after failures for at most `patience`. Says whether the lock was still ours.
    pub async fn release(self: &Arc<Self>, patience: Duration) -> Result<bool, StoreError> {
        let mut outage = Outage::new();
        loop {
            match self.request(self.claim.lease(), |store, claim| store.release(claim)).await {
                // A request that failed may have been the one that freed it.
                Ok(held) => return Ok(held || outage.failures > 0),
                Err(error) if outage.since.elapsed() >= patience && !outage.may_be_transient() => {
                    return Err(error);
                }
                Err(_) => outage.pause(Duration::MAX).await,
            }
        }
    }
}

/// A run of failed requests.
pub(super) struct Outage {
    since: Instant,
    failures: u32,
}

impl Outage {
    pub fn new() -> Self {
        Self { since: Instant::now(), failures: 0 }
    }

    /// Whether to try again for a caller with this much patience.
    pub fn allows_retry(&self, patience: Duration) -> bool {
        self.may_be_transient() || (!patience.is_zero() && self.since.elapsed() < OUTAGE_LIMIT)
    }

    /// A connection that had gone stale fails at once, so even a caller who will not wait gets three tries.
    fn may_be_transient(&self) -> bool {
        self.failures < 2 && self.since.elapsed() < Duration::from_millis(500)
    }

    pub async fn pause(&mut self, limit: Duration) {
        self.failures = self.failures.saturating_add(1);
        background::sleep(backoff(self.failures.saturating_add(3), limit.min(Duration::from_millis(500))))
            .await;
    }
}
