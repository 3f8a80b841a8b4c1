//! One Redis server.

mod node;
pub(in crate::named) mod redlock;

use std::time::{Duration, Instant};

use self::node::{Bid, NextWaiter, Node};
use crate::named::notifier::{Notifier, Subscriber};
use crate::named::store::poll_pause;
use crate::named::{Answer, Claim, Store, StoreError};

/// Keeps each lock as a key with a time to live. A release passes it straight to a waiter, and tells only that one.
///
/// It opens one connection, and a second once there has been a wait. Redis forgets a lock when it restarts without
/// persistence, evicts, or fails over.
pub struct Redis {
    node: Node,
    notifier: Notifier,
}

impl Redis {
    /// Uses the client's server.
    pub fn new(client: redis::Client) -> Self {
        let notifier = Notifier::default();
        Self { node: Node::new(client, notifier.clone()), notifier }
    }
}

/// A claim's place in line.
#[derive(Default)]
pub struct Place {
    has_asked: bool,
    in_line: bool,
    /// The subscriber, and the time after which to ask without a notification.
    waiting: Option<(Subscriber, Duration)>,
    /// When the claim joined the line, if it has not asked since. A notification then proves a grant that is younger
    /// than this. Later, a notification could be the late news of a grant that has already expired.
    joined: Option<Instant>,
    was_notified: bool,
}

impl Place {
    fn bid<'a>(&self, claim: &'a Claim) -> Bid<'a> {
        Bid { claim, value: claim.id(), in_line: self.in_line }
    }
}

impl Store for Redis {
    type State = Place;

    async fn acquire(&self, claim: &Claim, place: &mut Place) -> Result<Answer, StoreError> {
        place.waiting = None;
        let joined = place.joined.take();
        if let Some(joined) = joined.filter(|_| place.was_notified) {
            place.in_line = false;
            return Ok(Answer::Granted(claim.lease().saturating_sub(joined.elapsed())));
        }
        if !place.has_asked {
            place.has_asked = true;
            let is_set = self.node.set(&place.bid(claim)).await?;
            if is_set {
                return Ok(Answer::Granted(claim.lease()));
            } else if claim.patience().is_zero() {
                return Ok(Answer::Busy);
            }
        }
        let subscriber = self.notifier.subscribe(claim.id());
        let woken = if claim.patience().is_zero() { false } else { self.node.subscribe().await? };
        let joined = (woken && !place.in_line).then(Instant::now);
        place.in_line |= woken;
        let Some(ttl) = self.node.claim(&place.bid(claim)).await? else {
            return Ok(Answer::Granted(claim.lease()));
        };
        // No notification comes when a lock expires, so a waiter asks again after its time to live.
        (place.waiting, place.joined) = (Some((subscriber, if woken { ttl } else { poll_pause() })), joined);
        place.was_notified = false;
        Ok(if place.in_line { Answer::Queued } else { Answer::Busy })
    }

    async fn renew(&self, claim: &Claim, place: &mut Place) -> Result<Option<Duration>, StoreError> {
        Ok(self.node.renew(&place.bid(claim)).await?.then(|| claim.lease()))
    }

    async fn release(&self, claim: &Claim, place: &mut Place) -> Result<bool, StoreError> {
        Ok(self.node.release(&place.bid(claim), NextWaiter::Grant).await?)
    }

    async fn wait(&self, _: &Claim, place: &mut Place) {
        if let Some((subscriber, limit)) = &mut place.waiting {
            place.was_notified = subscriber.wait(*limit).await;
        }
    }
}
