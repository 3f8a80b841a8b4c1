//! Memcached, which is also the smallest example of a [`Store`].

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use memcache::{Client, CommandError, ConnectionManager, MemcacheError, Pool, Url};

use crate::named::background::Threads;
use crate::named::{Answer, Claim, Store, StoreError, locked, name};

/// The server's clock moves in whole seconds and now and then skips one, so an item can go this much early.
const EARLY: u32 = 2;
/// An expiry above 30 days is a date, and this one is in 1970. The client's `delete` could not check the holder.
const EXPIRED: u32 = 30 * 24 * 60 * 60 + 1;
/// The wait for a connection, and for a reply if the URL sets no `timeout`.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Keeps each lock as an item, taken with `add` and changed with `cas`. Waiters poll.
///
/// Memcached forgets a lock when it restarts or evicts. The lease is cut to whole seconds, and is at least four.
pub struct Memcached {
    cluster: Arc<Cluster>,
    threads: Threads,
}

impl Memcached {
    /// Uses the client's URLs and hash function, but opens connections of its own, up to eight for each server.
    ///
    /// They wait for a reply as long as the URL's `timeout` says, or else for three seconds.
    pub fn new(client: Client) -> Self {
        let cluster = Arc::new(Cluster { client, servers: OnceLock::new() });
        // The client's connections may be dead by the first call. If this fails, that call tries again.
        let early = cluster.clone();
        drop(std::thread::Builder::new().spawn(move || drop(early.servers())));
        Self { cluster, threads: Threads::new() }
    }

    async fn call<T: Send + 'static>(
        &self,
        claim: &Claim,
        call: impl FnOnce(Item<'_>) -> Result<T, MemcacheError> + Send + 'static,
    ) -> Result<T, StoreError> {
        // A key may have 250 bytes, which is too few for a name.
        let digest: String = name::digest(claim.key()).iter().map(|byte| format!("{byte:02x}")).collect();
        let seconds = u32::try_from(claim.lease().as_secs())?.max(2 * EARLY);
        let (key, holder) = (format!("diesel-lock:{digest}"), claim.id().to_owned());
        let cluster = self.cluster.clone();
        let request = move || {
            let server = cluster.server_of(&key)?;
            server.with_connection(|client| {
                call(Item { client, is_text: server.is_text, key, holder, seconds })
            })
        };
        Ok(self.threads.run(request).await??)
    }
}

/// The caller's client is only asked where its servers are. It uses a connection again after a read has timed out,
/// and from then on gives each request the reply to an earlier one, so a refused `add` can read as a grant.
struct Cluster {
    client: Client,
    servers: OnceLock<Vec<Server>>,
}

impl Cluster {
    fn servers(&self) -> Result<&[Server], MemcacheError> {
        if let Some(servers) = self.servers.get() {
            return Ok(servers);
        }
        // No other call gives the URLs. They come from the client itself, so a shifted reply cannot falsify them.
        let versions = self.client.version()?;
        let servers = versions.iter().map(|(url, _)| Server::new(url)).collect::<Result<_, _>>()?;
        Ok(self.servers.get_or_init(|| servers))
    }

    /// Chooses a key's server as the caller's client would.
    fn server_of(&self, key: &str) -> Result<&Server, MemcacheError> {
        let servers = self.servers()?;
        let index = ((self.client.hash_function)(key) as usize).checked_rem(servers.len());
        index
            .map(|index| &servers[index])
            .ok_or_else(|| MemcacheError::BadURL("the client has no server".into()))
    }
}

struct Server {
    url: Url,
    timeout: Duration,
    is_text: bool,
    /// Each has one connection, on which every request has had its reply.
    idle: Mutex<Vec<Client>>,
}

impl Server {
    fn new(url: &str) -> Result<Self, MemcacheError> {
        let mut url = Url::parse(url)?;
        let is_text = url.query_pairs().any(|(name, value)| name == "protocol" && value == "ascii");
        let timeout = url
            .query_pairs()
            .find(|(name, _)| name == "timeout")
            .and_then(|(_, seconds)| Duration::try_from_secs_f64(seconds.parse().ok()?).ok())
            .unwrap_or(TIMEOUT);
        // Only the URL can limit the wait for a handshake or a login.
        url.query_pairs_mut().append_pair("timeout", &timeout.as_secs_f64().to_string());
        Ok(Self { url, timeout, is_text, idle: Mutex::default() })
    }

    /// Lends a connection that no other call is using, and closes it after a failure.
    fn with_connection<T>(
        &self,
        call: impl FnOnce(&Client) -> Result<T, MemcacheError>,
    ) -> Result<T, MemcacheError> {
        let idle = locked(&self.idle).pop();
        let client = idle.map_or_else(|| self.open(), Ok)?;
        // The client applies a URL's timeout only to TCP.
        let result = client
            .set_read_timeout(Some(self.timeout))
            .and_then(|()| client.set_write_timeout(Some(self.timeout)))
            .and_then(|()| call(&client));
        match result {
            // After a pool's error no reply is outstanding, and the pool goes on trying to connect.
            Ok(_) | Err(MemcacheError::PoolError(_)) => locked(&self.idle).push(client),
            // After a restart the others are dead too, and each would cost the caller a try.
            Err(_) => locked(&self.idle).clear(),
        }
        result
    }

    fn open(&self) -> Result<Client, MemcacheError> {
        let pool = Pool::builder().max_size(1).test_on_check_out(false).connection_timeout(TIMEOUT);
        Client::with_pool(pool.build_unchecked(ConnectionManager::new(self.url.clone())))
    }
}

struct Item<'a> {
    client: &'a Client,
    is_text: bool,
    key: String,
    holder: String,
    seconds: u32,
}

impl Item<'_> {
    /// Says whether the item is known to be added. In the text protocol the client hides a refusal.
    fn add(&self) -> Result<bool, MemcacheError> {
        match self.client.add(&self.key, &*self.holder, self.seconds) {
            Err(MemcacheError::CommandError(CommandError::KeyExists)) => Ok(false),
            added => added.map(|()| !self.is_text),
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
        self.call(claim, |item| {
            let ours = item.add()? || item.expire(item.seconds)?;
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
