//! etcd: a key per claim, and the oldest key of a name holds the lock.
//!
//! etcd's own Lock call is not used: before 3.5 it can grant a lock to a waiter whose lease has expired.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use etcd_client::{
    Client, GetOptions, GetResponse, PutOptions, Txn, TxnOp, TxnOpResponse, WatchFilterType, WatchOptions,
};

use crate::named::store::poll_pause;
use crate::named::{Answer, Claim, Store, StoreError, background, locked};

/// Keeps each claim as a key with a lease. Waiters are served in order, and each watches the one before it.
///
/// The lease is cut to whole seconds, and etcd raises it to its minimum, by default two.
pub struct Etcd {
    client: Client,
    /// Leases whose keys are gone. Using one again saves granting it, which would be a third write per lock.
    spare: Mutex<Vec<Grant>>,
}

/// One of etcd's leases, used by one claim at a time.
#[derive(Clone, Copy)]
struct Grant {
    id: i64,
    asked_for: Duration,
    ttl: Duration,
    refreshed: Instant,
}

impl Grant {
    fn remaining(&self) -> Duration {
        self.ttl.saturating_sub(self.refreshed.elapsed())
    }

    fn is_fresh(&self) -> bool {
        self.remaining() > self.ttl * 2 / 3
    }
}

/// A claim's place in line.
#[derive(Default)]
pub struct Place {
    grant: Option<Grant>,
    in_line: bool,
    /// Whether a write got no answer, and so may still arrive.
    unsure: bool,
    /// The key before ours, and its `create_revision`.
    ahead: Option<(Vec<u8>, i64)>,
}

fn prefix(claim: &Claim) -> String {
    format!("diesel-lock/{}/", claim.key())
}

/// Named after the lease and not the claim: etcd's index keeps each deleted key until it is compacted, and every
/// read of the line would have to pass them all.
fn key(claim: &Claim, grant: &Grant) -> String {
    format!("{}{:x}", prefix(claim), grant.id)
}

impl Etcd {
    /// Uses the client's endpoints.
    pub fn new(client: Client) -> Self {
        Self { client, spare: Mutex::default() }
    }

    async fn grant(&self, lease: Duration) -> Result<Grant, StoreError> {
        // A spare lease that does not fit is dropped from the list, and expires by itself.
        let spare = std::iter::from_fn(|| locked(&self.spare).pop())
            .find(|grant| !grant.remaining().is_zero() && grant.asked_for == lease);
        if let Some(mut grant) = spare {
            let is_alive = self.refresh_if_old(&mut grant).await?;
            if is_alive {
                return Ok(grant);
            }
        }
        let refreshed = Instant::now();
        let granted = self.client.lease_client().grant(lease.as_secs().try_into()?, None).await?;
        Ok(Grant {
            id: granted.id(),
            asked_for: lease,
            ttl: Duration::from_secs(granted.ttl().try_into()?),
            refreshed,
        })
    }

    async fn refresh_if_old(&self, grant: &mut Grant) -> Result<bool, StoreError> {
        if grant.is_fresh() { Ok(true) } else { self.refresh(grant).await }
    }

    /// Says whether the lease still exists.
    async fn refresh(&self, grant: &mut Grant) -> Result<bool, StoreError> {
        let sent = Instant::now();
        match self.client.lease_client().keep_alive(grant.id).await {
            Ok(_) => grant.refreshed = sent,
            Err(error) if is_unknown_lease(&error) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }

    async fn exists(&self, key: impl Into<Vec<u8>>) -> Result<bool, StoreError> {
        Ok(self.client.kv_client().get(key, Some(GetOptions::new().with_count_only())).await?.count() > 0)
    }

    /// Joins the line if need be, and reads it.
    async fn line(&self, claim: &Claim, place: &mut Place, grant: Grant) -> Result<GetResponse, StoreError> {
        let all = Some(GetOptions::new().with_prefix().with_keys_only());
        if place.in_line {
            return Ok(self.client.kv_client().get(prefix(claim), all).await?);
        }
        // Writing a key again keeps its `create_revision`, and so its place.
        let join = TxnOp::put(key(claim, &grant), claim.id(), Some(PutOptions::new().with_lease(grant.id)));
        let was_unsure = std::mem::replace(&mut place.unsure, true);
        let done =
            self.client.kv_client().txn(Txn::new().and_then([join, TxnOp::get(prefix(claim), all)])).await;
        if done.as_ref().is_err_and(is_unknown_lease) {
            // If the cluster has lost its data, the spare leases are gone too.
            place.grant = None;
            locked(&self.spare).clear();
        }
        let done = done?;
        (place.in_line, place.unsure) = (true, was_unsure);
        match done.op_responses().pop() {
            Some(TxnOpResponse::Get(line)) => Ok(line),
            _ => Err("etcd answered a transaction without its read".into()),
        }
    }

    async fn deleted(&self, key: &[u8], created: i64) -> Result<(), StoreError> {
        // Watching from a past revision would be simpler, but etcd serves such watches only every 100 ms.
        let deletions = WatchOptions::new().with_filters([WatchFilterType::NoPut]);
        let mut watch = self.client.watch_client().watch(key, Some(deletions)).await?;
        if watch.message().await?.is_none_or(|reply| reply.canceled()) {
            return Err("etcd refused a watch".into());
        }
        // Its holder may have released and come back under the same key, which is then behind us.
        let now = self.client.kv_client().get(key, Some(GetOptions::new().with_keys_only())).await?;
        if now.kvs().first().is_some_and(|entry| entry.create_revision() == created) {
            watch.message().await?;
        }
        Ok(())
    }
}

fn is_unknown_lease(error: &etcd_client::Error) -> bool {
    // The client makes the first text and the server the second; neither is translated.
    match error {
        etcd_client::Error::LeaseKeepAliveError(text) => text == "lease not found",
        etcd_client::Error::GRpcStatus(status) => status.message().ends_with("requested lease not found"),
        _ => false,
    }
}

impl Store for Etcd {
    type State = Place;

    async fn acquire(&self, claim: &Claim, place: &mut Place) -> Result<Answer, StoreError> {
        if let Some(grant) = &mut place.grant {
            let is_alive = self.refresh_if_old(grant).await?;
            if !is_alive {
                (place.grant, place.in_line) = (None, false);
            }
        }
        let grant = match place.grant {
            Some(grant) => grant,
            None => *place.grant.insert(self.grant(claim.lease()).await?),
        };
        let (line, key) = (self.line(claim, place, grant).await?, key(claim, &grant));
        let Some(ours) = line.kvs().iter().find(|entry| entry.key() == key.as_bytes()) else {
            place.in_line = false;
            return Err("the place in line at etcd expired or was deleted".into());
        };
        let earlier = line.kvs().iter().filter(|entry| entry.create_revision() < ours.create_revision());
        let ahead = earlier.max_by_key(|entry| entry.create_revision());
        place.ahead = ahead.map(|entry| (entry.key().into(), entry.create_revision()));
        Ok(if place.ahead.is_none() { Answer::Granted(grant.remaining()) } else { Answer::Queued })
    }

    async fn renew(&self, claim: &Claim, place: &mut Place) -> Result<Option<Duration>, StoreError> {
        let Some(grant) = &mut place.grant else { return Ok(None) };
        let is_alive = self.refresh(grant).await?;
        if !is_alive {
            return Ok(None);
        }
        Ok(self.exists(key(claim, grant)).await?.then(|| grant.remaining()))
    }

    async fn release(&self, claim: &Claim, place: &mut Place) -> Result<bool, StoreError> {
        let Some(grant) = place.grant else { return Ok(false) };
        let was_unsure = std::mem::replace(&mut place.unsure, true);
        let held = self.client.kv_client().delete(key(claim, &grant), None).await?.deleted() > 0;
        place.grant = None;
        if was_unsure {
            // A write that arrives late must not create or delete the key of the lease's next user.
            drop(self.client.lease_client().revoke(grant.id).await);
        } else if held {
            locked(&self.spare).push(grant);
        }
        Ok(held)
    }

    async fn wait(&self, _: &Claim, place: &mut Place) {
        let Some((key, created)) = &place.ahead else { return };
        let watched = self.deleted(key, *created).await;
        if watched.is_err() {
            background::sleep(poll_pause()).await;
        }
    }
}
