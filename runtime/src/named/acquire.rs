//! Takes a lock and its fence, and gives both up again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::database::{Database, fence};
use super::lease::{Lease, Outage};
use super::store::Answer;
use super::{background, locked};
use crate::types::error::Error;

/// One owner's locks, by key.
#[derive(Default)]
pub(super) struct Owned {
    pub held: Mutex<HashMap<String, Weak<Hold>>>,
    key_locks: Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

impl Owned {
    /// The mutex that lets the owner's acquisitions of a key run one at a time, so that none waits for another's lock.
    pub fn key_lock(&self, key: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut key_locks = locked(&self.key_locks);
        if key_locks.len() == key_locks.capacity() {
            key_locks.retain(|_, key_lock| key_lock.strong_count() > 0);
        }
        let key_lock = key_locks.get(key).and_then(Weak::upgrade).unwrap_or_default();
        key_locks.insert(key.into(), Arc::downgrade(&key_lock));
        key_lock
    }
}

/// Owns a claim from before its first request, so that a cancelled acquisition is released like any other.
pub(super) struct Hold {
    pub lease: Arc<Lease>,
    pub stamp: Option<fence::Stamp>,
    /// Whether dropping this waits for the store.
    pub blocking: bool,
    pub owner: Option<Arc<Owned>>,
    /// Whether the store may have something of the claim.
    stored: bool,
}

impl Hold {
    pub async fn acquire(lease: Arc<Lease>, database: Option<&Arc<dyn Database>>) -> Result<Self, Error> {
        let mut hold = Self { lease, stamp: None, blocking: false, owner: None, stored: false };
        let mut result = hold.take().await;
        if let (Ok(()), Some(database)) = (&result, database) {
            result = hold.fence(database).await;
        }
        if matches!(result, Err(Error::Busy)) && hold.stored {
            drop(hold.release().await);
        }
        result.map(|()| hold)
    }

    async fn take(&mut self) -> Result<(), Error> {
        let (mut outage, mut unsure) = (Outage::new(), false);
        loop {
            self.stored = true;
            let patience = match self.lease.ask().await {
                Ok(Answer::Granted(_)) => return Ok(()),
                Ok(answer) => {
                    self.stored = unsure || answer == Answer::Queued;
                    self.lease.claim.patience()
                }
                Err(error) => {
                    unsure = true;
                    self.pause_or_fail(&mut outage, Error::Store(error)).await?;
                    continue;
                }
            };
            if patience.is_zero() {
                return Err(Error::Busy);
            }
            self.lease.wait().await;
            outage = Outage::new();
        }
    }

    /// Shuts out all earlier holders. This waits for any transaction of theirs that is still open.
    async fn fence(&mut self, database: &Arc<dyn Database>) -> Result<(), Error> {
        let (mut outage, mut refusals) = (Outage::new(), 0);
        while !self.lease.remaining().is_zero() {
            if self.stamp.is_some() {
                return Ok(());
            }
            let stamp = fence::stamp(database.clone(), self.lease.claim.key().into());
            match self.lease.in_order(Box::pin(stamp)).await {
                Ok(Some(stamp)) => self.stamp = Some(stamp),
                // Pruning holds the row for a moment too, so one refusal does not mean that someone has the lock.
                Ok(None) if refusals > 1 && self.lease.claim.patience().is_zero() => {
                    return Err(Error::Busy);
                }
                Ok(None) => {
                    refusals += 1;
                    background::sleep(super::store::poll_pause()).await;
                    outage = Outage::new();
                }
                Err(error) => self.pause_or_fail(&mut outage, Error::Store(error)).await?,
            }
        }
        Err(Error::Store("the lease ran out before the fence was in place".into()))
    }

    /// Waits before another request, unless the store has been failing for too long.
    async fn pause_or_fail(&self, outage: &mut Outage, error: Error) -> Result<(), Error> {
        let patience = self.lease.claim.patience();
        if !outage.allows_retry(patience) {
            return Err(error);
        }
        outage.pause(patience).await;
        Ok(())
    }

    pub async fn release(&mut self) -> Result<(), Error> {
        let lost = self.lease.remaining().is_zero();
        self.lease.end();
        self.blocking = false;
        let held = self.lease.release(Duration::ZERO).await;
        self.stored = held.is_err();
        if lost || !held.map_err(Error::Store)? { Err(Error::LockLost) } else { Ok(()) }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(owner) = &self.owner {
            let (mut owned, key) = (locked(&owner.held), self.lease.claim.key());
            if owned.get(key).is_some_and(|hold| hold.strong_count() == 0) {
                owned.remove(key);
            }
        }
        if self.stored && self.blocking {
            drop(background::block_on(self.release()));
        }
        if self.stored {
            let lease = self.lease.clone();
            lease.end();
            // After one lease the store has let go by itself.
            background::spawn(async move { drop(lease.release(lease.claim.lease()).await) });
        }
    }
}
