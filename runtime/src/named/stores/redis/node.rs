//! One Redis server: its two connections and the commands of a lock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures_lite::StreamExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, RedisResult, Script};
use tokio::sync::OnceCell;
use tokio::task::JoinHandle;

use crate::named::notifier::Notifier;
use crate::named::{Claim, locked, name};

static CLAIM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("claim.lua")));
static RENEW: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("renew.lua")));
static RELEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("release.lua")));

pub(super) struct Node {
    client: Client,
    /// Where this process hears the ids of its waiters whose turn has come.
    channel: String,
    notifier: Notifier,
    link: Mutex<Arc<Link>>,
}

/// The connections, each opened when it is first needed. When one fails, both are replaced.
#[derive(Default)]
struct Link {
    commands: OnceCell<MultiplexedConnection>,
    /// `None` if the server does not let us subscribe.
    subscription: OnceCell<Option<Subscription>>,
}

struct Subscription {
    reader: JoinHandle<()>,
    notifier: Notifier,
    /// Set before the waiters are interrupted, so that none of them goes back to sleep on a dead connection.
    ended: Arc<AtomicBool>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.reader.abort();
        self.notifier.interrupt();
    }
}

/// Replaces the link when it is dropped, unless the server has answered. That covers a request that is given up,
/// whose connection may be dead without knowing it.
struct InUse<'a> {
    node: &'a Node,
    link: Arc<Link>,
    answered: bool,
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        if !self.answered {
            let mut current = locked(&self.node.link);
            if Arc::ptr_eq(&current, &self.link) {
                *current = Arc::default();
            }
        }
    }
}

impl InUse<'_> {
    async fn commands(&self) -> RedisResult<MultiplexedConnection> {
        // The client's default of half a second would end requests before our own limits do.
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let connect = || Box::pin(self.node.client.get_multiplexed_async_connection_with_config(&config));
        self.link.commands.get_or_try_init(connect).await.cloned()
    }

    /// Any error replaces the connections, because after a failover they may lead to a replica that refuses writes.
    fn conclude<T>(mut self, result: RedisResult<T>) -> RedisResult<T> {
        self.answered = result.is_ok();
        result
    }
}

/// What a release does for the first waiter.
#[derive(Clone, Copy)]
pub(super) enum NextWaiter {
    Grant,
    Wake,
    Leave,
}

/// What one request says about its claim.
pub(super) struct Bid<'a> {
    pub claim: &'a Claim,
    /// What the lock's key holds while it is ours.
    pub value: &'a str,
    /// Whether the claim joins the line, or may be in it.
    pub in_line: bool,
}

impl Bid<'_> {
    /// The braces keep a name's keys in one slot of a cluster.
    fn key(&self, kind: &str) -> String {
        format!("diesel-lock:{{{}}}:{kind}", self.claim.key())
    }
}

impl Node {
    pub fn new(client: Client, notifier: Notifier) -> Self {
        Self {
            client,
            channel: format!("diesel-lock:{}", name::random_id()),
            notifier,
            link: Mutex::default(),
        }
    }

    fn link(&self) -> InUse<'_> {
        InUse { node: self, link: locked(&self.link).clone(), answered: false }
    }

    /// Takes the lock if it is free.
    pub async fn set(&self, bid: &Bid<'_>) -> RedisResult<bool> {
        let (link, mut set) = (self.link(), redis::cmd("SET"));
        set.arg(bid.key("lock")).arg(bid.value).arg("NX").arg("PX").arg(bid.claim.lease_millis());
        let result = set.query_async(&mut link.commands().await?).await;
        link.conclude(result)
    }

    /// Takes the lock if it is free or ours. Otherwise gives the holder's time to live.
    pub async fn claim(&self, bid: &Bid<'_>) -> RedisResult<Option<Duration>> {
        let ttl: i64 = self.run(&CLAIM, bid, "").await?;
        Ok(ttl.try_into().ok().map(Duration::from_millis))
    }

    pub async fn renew(&self, bid: &Bid<'_>) -> RedisResult<bool> {
        self.run(&RENEW, bid, "").await
    }

    pub async fn release(&self, bid: &Bid<'_>, next: NextWaiter) -> RedisResult<bool> {
        let next = match next {
            NextWaiter::Grant => "grant",
            NextWaiter::Wake => "wake",
            NextWaiter::Leave => "leave",
        };
        self.run(&RELEASE, bid, next).await
    }

    async fn run<T: FromRedisValue>(&self, script: &Script, bid: &Bid<'_>, extra: &str) -> RedisResult<T> {
        let lease = bid.claim.lease_millis();
        let entry =
            if bid.in_line { format!("{} {lease} {}", bid.claim.id(), self.channel) } else { String::new() };
        let (link, mut call) = (self.link(), script.key(bid.key("lock")));
        call.key(bid.key("line")).arg(bid.value).arg(lease).arg(entry).arg(extra);
        let result = call.invoke_async(&mut link.commands().await?).await;
        link.conclude(result)
    }

    /// Says whether our waiters can be woken.
    pub async fn subscribe(&self) -> RedisResult<bool> {
        loop {
            let link = self.link();
            match link.link.subscription.get_or_try_init(|| Box::pin(self.listen())).await? {
                Some(subscription) if subscription.ended.load(SeqCst) => {}
                subscription => {
                    let subscribed = subscription.is_some();
                    return link.conclude(Ok(subscribed));
                }
            }
        }
    }

    async fn listen(&self) -> RedisResult<Option<Subscription>> {
        let mut subscriber = self.client.get_async_pubsub().await?;
        match subscriber.subscribe(&self.channel).await {
            Err(refusal) if refusal.code().is_some() => return Ok(None),
            result => result?,
        }
        let (mut messages, notifier) = (subscriber.into_on_message(), self.notifier.clone());
        let ended = Arc::new(AtomicBool::new(false));
        let has_ended = ended.clone();
        let reader = tokio::spawn(async move {
            while let Some(message) = messages.next().await {
                notifier.notify(&String::from_utf8_lossy(message.get_payload_bytes()));
            }
            has_ended.store(true, SeqCst);
            notifier.interrupt();
        });
        Ok(Some(Subscription { reader, notifier: self.notifier.clone(), ended }))
    }
}
