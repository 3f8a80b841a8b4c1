//! Redlock: a majority of independent Redis servers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::StreamExt;
use futures_util::stream::FuturesUnordered;
use redis::RedisResult;

use super::node::{Bid, NextWaiter, Node};
use crate::named::notifier::{Notifier, Subscriber};
use crate::named::{Answer, Claim, Store, StoreError, background};
use crate::session::retry::backoff;
use crate::types::error::Error;

/// The longest wait for one node. A silent one must leave time for the others.
const NODE_LIMIT: Duration = Duration::from_millis(500);
/// The longest pause of a waiter. It must poll, because no notification comes if rivals split the votes and all give
/// up.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How often a claim that does not wait asks for votes while it gets some but too few.
const SPLIT_ROUNDS: u32 = 5;

/// Holds a lock while a majority of independent Redis servers say so.
///
/// A server that restarts without its data should stay away for one lease, or the lock can be granted twice.
pub struct Redlock {
    nodes: Vec<Arc<Node>>,
    notifier: Notifier,
}

/// A claim's rounds of voting.
#[derive(Default)]
pub struct Rounds {
    /// Part of the stored value, so that the late undoing of one round cannot take a vote from the next.
    count: u32,
    in_line: bool,
    subscriber: Option<Subscriber>,
}

#[derive(Clone, Copy)]
enum Request {
    Acquire,
    Undo,
    Renew,
    Release,
}

#[derive(Default)]
struct Votes {
    yes: usize,
    no: usize,
    failure: Option<StoreError>,
}

impl Redlock {
    /// Uses one client for each server. It takes at least three, and five can lose two.
    pub fn new(clients: impl IntoIterator<Item = redis::Client>) -> Result<Self, Error> {
        let clients: Vec<_> = clients.into_iter().collect();
        let servers: HashSet<_> =
            clients.iter().map(|client| client.get_connection_info().addr().to_string()).collect();
        if servers.len() < clients.len().max(3) {
            return Err(Error::Invalid("Redlock needs three or more Redis servers, each named once"));
        }
        let notifier = Notifier::default();
        Ok(Self {
            nodes: clients.into_iter().map(|client| Node::new(client, notifier.clone()).into()).collect(),
            notifier,
        })
    }

    fn majority(&self) -> usize {
        self.nodes.len() / 2 + 1
    }

    /// Asks all nodes at once. When a majority has agreed, the rest finish in the background.
    async fn vote(&self, request: Request, claim: &Claim, rounds: &Rounds) -> Votes {
        let shared = Arc::new((claim.clone(), format!("{}.{}", claim.id(), rounds.count)));
        let (in_line, limit) = (rounds.in_line, NODE_LIMIT.min(claim.lease() / 4));
        let ask = |node: &Arc<Node>| {
            let (node, shared) = (node.clone(), shared.clone());
            async move {
                let bid = Bid { claim: &shared.0, value: &shared.1, in_line };
                background::within(limit, send(request, &node, bid)).await
            }
        };
        let (mut replies, mut votes) =
            (self.nodes.iter().map(ask).collect::<FuturesUnordered<_>>(), Votes::default());
        while votes.yes < self.majority() {
            match replies.next().await {
                Some(Some(Ok(true))) => votes.yes += 1,
                Some(Some(Ok(false))) => votes.no += 1,
                Some(Some(Err(error))) => votes.failure = Some(error.into()),
                Some(None) => votes.failure = Some(background::silence(limit)),
                None => return votes,
            }
        }
        // The other nodes have usually answered by now, and then no background task is needed to wait for them.
        while let Some(Some(_)) = futures_lite::future::poll_once(replies.next()).await {}
        if !replies.is_empty() {
            tokio::spawn(replies.for_each(drop));
        }
        votes
    }

    /// Whether a majority holds the claim. Fails if that depends on nodes that did not answer.
    fn verdict(&self, votes: Votes) -> Result<bool, StoreError> {
        match votes.failure {
            _ if votes.yes >= self.majority() => Ok(true),
            Some(failure) if self.nodes.len() - votes.no >= self.majority() => Err(failure),
            _ => Ok(false),
        }
    }
}

async fn send(request: Request, node: &Node, bid: Bid<'_>) -> RedisResult<bool> {
    match request {
        Request::Acquire if bid.in_line => {
            node.subscribe().await?;
            Ok(node.claim(&bid).await?.is_none())
        }
        Request::Acquire => node.set(&bid).await,
        // No waiter is woken: it would win the same minority of the votes, give them up, and wake the next one for
        // ever.
        Request::Undo => node.release(&Bid { in_line: false, ..bid }, NextWaiter::Leave).await,
        Request::Renew => node.renew(&bid).await,
        // Each node has a line of its own, so granting to its first waiter could split the votes.
        Request::Release => node.release(&bid, NextWaiter::Wake).await,
    }
}

impl Store for Redlock {
    type State = Rounds;

    async fn acquire(&self, claim: &Claim, rounds: &mut Rounds) -> Result<Answer, StoreError> {
        rounds.in_line |= rounds.count > 0 && !claim.patience().is_zero();
        rounds.subscriber = rounds.in_line.then(|| self.notifier.subscribe(claim.id()));
        let (start, mut tries) = (Instant::now(), 0);
        let votes = loop {
            (rounds.count, tries) = (rounds.count.wrapping_add(1), tries + 1);
            let votes = self.vote(Request::Acquire, claim, rounds).await;
            if votes.yes >= self.majority() {
                rounds.subscriber = None;
                return Ok(Answer::Granted(claim.lease()));
            }
            if votes.no < self.nodes.len() {
                self.vote(Request::Undo, claim, rounds).await;
            }
            // If rivals that do not wait split the votes and all gave up, nobody would get a free lock.
            let split = votes.yes > 0 && claim.patience().is_zero();
            if !split || tries == SPLIT_ROUNDS || start.elapsed() > NODE_LIMIT {
                break votes;
            }
            background::sleep(backoff(tries + 4, LONGEST_PAUSE)).await;
        };
        match votes.failure {
            Some(failure) if votes.yes + votes.no < self.majority() => Err(failure),
            _ => Ok(if rounds.in_line { Answer::Queued } else { Answer::Busy }),
        }
    }

    async fn renew(&self, claim: &Claim, rounds: &mut Rounds) -> Result<Option<Duration>, StoreError> {
        Ok(self.verdict(self.vote(Request::Renew, claim, rounds).await)?.then(|| claim.lease()))
    }

    async fn release(&self, claim: &Claim, rounds: &mut Rounds) -> Result<bool, StoreError> {
        self.verdict(self.vote(Request::Release, claim, rounds).await)
    }

    async fn wait(&self, _: &Claim, rounds: &mut Rounds) {
        if let Some(subscriber) = &mut rounds.subscriber {
            let pause = backoff(rounds.count.saturating_add(3), LONGEST_PAUSE);
            let rest = background::sleep(pause);
            // A node that fails each round interrupts the subscriber each time, which must not end the pause.
            let was_notified = subscriber.wait(pause).await;
            if !was_notified {
                rest.await;
            }
        }
    }
}
