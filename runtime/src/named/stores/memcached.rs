//! Memcached, which is also the smallest example of a [`Store`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use memcache::{Client, CommandError, MemcacheError};

use crate::named::background::Threads;
use crate::named::{Answer, Claim, Store, StoreError, name};

/// The server's clock moves in whole seconds and now and then skips one, so an item can go this much early.
const EARLY: u32 = 2;
/// An expiry above 30 days is a date, and this one is in 1970. The client's `delete` could not check the holder.
const EXPIRED: u32 = 30 * 24 * 60 * 60 + 1;

/// Keeps each lock as an item, taken with `add` and changed with `cas`. Waiters poll.
///
/// Memcached forgets a lock when it restarts or evicts. The lease is cut to whole seconds, and is at least four.
pub struct Memcached {
    client: Client,
    threads: Threads,
    /// Whether `add` is known to report a refusal. The client hides it in the text protocol.
    add_reports: Arc<AtomicBool>,
}

impl Memcached {
    /// Uses the client's servers, which must all be spoken to in the same protocol.
    pub fn new(client: Client) -> Self {
        Self { client, threads: Threads::new(), add_reports: Arc::default() }
    }

    async fn call<T: Send + 'static>(
        &self,
        claim: &Claim,
        call: impl FnOnce(Item) -> Result<T, MemcacheError> + Send + 'static,
    ) -> Result<T, StoreError> {
        // A key may have 250 bytes, which is too few for a name.
        let digest: String = name::digest(claim.key()).iter().map(|byte| format!("{byte:02x}")).collect();
        let seconds = u32::try_from(claim.lease().as_secs())?.max(2 * EARLY);
        let key = format!("diesel-lock:{digest}");
        let item = Item { client: self.client.clone(), key, holder: claim.id().into(), seconds };
        Ok(self.threads.run(|| call(item)).await??)
    }
}

struct Item {
    client: Client,
    key: String,
    holder: String,
    seconds: u32,
}

impl Item {
    fn add(&self) -> Result<bool, MemcacheError> {
        match self.client.add(&self.key, &*self.holder, self.seconds) {
            Err(MemcacheError::CommandError(CommandError::KeyExists)) => Ok(false),
            added => added.map(|()| true),
        }
    }

    /// Sets the expiry if the item is ours. The `cas` number is read afresh: after a restart they are given out again.
    fn expire(&self, expiry: u32) -> Result<bool, MemcacheError> {
        match self.client.get::<(Vec<u8>, u32, Option<u64>)>(&self.key)? {
            Some((holder, _, Some(cas))) if holder == self.holder.as_bytes() => {
                self.client.cas(&self.key, &*self.holder, expiry, cas)
            }
            _ => Ok(false),
        }
    }

    fn validity(&self) -> Duration {
        Duration::from_secs((self.seconds - EARLY).into())
    }
}

impl Store for Memcached {
    type State = ();

    async fn acquire(&self, claim: &Claim, (): &mut ()) -> Result<Answer, StoreError> {
        let add_reports = self.add_reports.clone();
        self.call(claim, move |item| {
            let added = item.add()?;
            if !add_reports.load(Relaxed) && !item.add()? {
                add_reports.store(true, Relaxed);
            }
            let ours = (added && add_reports.load(Relaxed)) || item.expire(item.seconds)?;
            Ok(if ours { Answer::Granted(item.validity()) } else { Answer::Busy })
        })
        .await
    }

    async fn renew(&self, claim: &Claim, (): &mut ()) -> Result<Option<Duration>, StoreError> {
        self.call(claim, |item| Ok(item.expire(item.seconds)?.then(|| item.validity()))).await
    }

    async fn release(&self, claim: &Claim, (): &mut ()) -> Result<bool, StoreError> {
        self.call(claim, |item| item.expire(EXPIRED)).await
    }
}
