//! A store and a database of their own for each test.

use std::any::Any;
use std::time::Duration;

use diesel_lock::named::{Guard, Locks, Store, Table};
use diesel_lock::{Error, Pool};
use diesel_lock_supervisor::{Server, eventually};
use diesel_lock_tests::{Database, Kind, block_on};

/// For tests that see a lease run out. Memcached takes none that is shorter.
pub const LEASE: Duration = Duration::from_secs(4);
/// Enough for a lease to run out, with a margin for a busy machine.
pub const LEASE_AND_MARGIN: Duration = Duration::from_secs(7);
/// For tests in which a lock must be freed by something other than its lease.
pub const LONG_LEASE: Duration = Duration::from_secs(100);
/// For what should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(20);

macro_rules! assert_fails {
    ($result:expr, $error:pat) => {
        match $result {
            Err($error) => {}
            other => panic!("expected {}, got {other:?}", stringify!($error)),
        }
    };
}
pub(crate) use assert_fails;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    Table,
    Redis,
    Redlock,
    Memcached,
    Etcd,
    ZooKeeper,
}

/// What depends on the type of the connection.
#[derive(Clone, Copy)]
pub struct Connections {
    pub name: &'static str,
    pub kind: Kind,
    pub is_async: bool,
    pub tables: fn() -> String,
    pub locks: fn(&Setup) -> Locks,
    /// Adds one to the tally in a fenced transaction.
    pub add: fn(&str, &Guard) -> Result<(), Error>,
    pub tally: fn(&str) -> i64,
    /// Makes writes to the lease table hang until the result is dropped.
    pub lock_leases: fn(&str) -> Box<dyn Any>,
}

/// How to reach a fixture, also from another process.
#[derive(Clone)]
pub struct Setup {
    pub backing: Backing,
    pub connections: Connections,
    pub url: String,
    pub addresses: Vec<String>,
    pub lease: Duration,
    pub fenced: bool,
}

impl Setup {
    pub fn to_line(&self) -> String {
        let Self { backing, connections: Connections { name, .. }, url, addresses, lease, fenced } = self;
        format!("{backing:?}|{name}|{url}|{}|{}|{fenced}", addresses.join(","), lease.as_secs())
    }

    pub fn from_line(line: &str) -> Self {
        use Backing::*;
        let [backing, connections, url, addresses, lease, fenced] = line.split('|').collect::<Vec<_>>()[..]
        else {
            panic!("not a setup: {line}")
        };
        let (backings, kinds) = ([Table, Redis, Redlock, Memcached, Etcd, ZooKeeper], crate::CONNECTIONS);
        Self {
            backing: backings.into_iter().find(|each| format!("{each:?}") == backing).unwrap(),
            connections: *kinds.iter().find(|each| each.name == connections).unwrap(),
            url: url.into(),
            addresses: addresses.split(',').map(Into::into).collect(),
            lease: Duration::from_secs(lease.parse().unwrap()),
            fenced: fenced.parse().unwrap(),
        }
    }

    /// With connections of their own, as another process would have.
    pub fn locks(&self) -> Locks {
        (self.connections.locks)(self).lease(self.lease)
    }

    pub fn locks_on(&self, pool: impl Pool) -> Locks {
        #[cfg(feature = "stores")]
        use crate::stores::clients::*;
        match self.backing {
            Backing::Table => self.assemble(pool.clone(), Table::new(pool)),
            #[cfg(feature = "stores")]
            Backing::Redis => self.assemble(pool, redis(&self.addresses[0])),
            #[cfg(feature = "stores")]
            Backing::Redlock => self.assemble(pool, redlock(&self.addresses)),
            #[cfg(feature = "stores")]
            Backing::Memcached => self.assemble(pool, memcached(&self.addresses[0], "", true)),
            #[cfg(feature = "stores")]
            Backing::Etcd => self.assemble(pool, etcd(&self.addresses)),
            #[cfg(feature = "stores")]
            Backing::ZooKeeper => self.assemble(pool, zookeeper(&self.addresses[0])),
            #[cfg(not(feature = "stores"))]
            other => panic!("{other:?} needs the feature `stores`"),
        }
    }

    fn assemble(&self, pool: impl Pool, store: impl Store) -> Locks {
        if self.fenced { Locks::with_store(pool, store) } else { Locks::unfenced(store) }
    }

    /// Through the blocking call or its twin, as the connections are.
    pub fn acquire(&self, locks: &Locks, name: &str, timeout: Duration) -> Result<Guard, Error> {
        if self.connections.is_async {
            block_on(locks.acquire_async(name, timeout))
        } else {
            locks.acquire(name, timeout)
        }
    }

    pub fn add(&self, guard: &Guard) -> Result<(), Error> {
        (self.connections.add)(&self.url, guard)
    }

    pub fn tally(&self) -> i64 {
        (self.connections.tally)(&self.url)
    }
}

pub struct Fixture {
    pub setup: Setup,
    pub servers: Vec<Server>,
    pub database: Database,
}

impl std::ops::Deref for Fixture {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl Fixture {
    pub fn new(backing: Backing, connections: Connections) -> Self {
        // Each write reaches the file before its reply, which is enough to survive a kill.
        let redis = || Server::redis("--appendonly yes --appendfsync no").unwrap();
        let servers = match backing {
            Backing::Table => Vec::new(),
            Backing::Redis => vec![redis()],
            Backing::Redlock => (0..5).map(|_| redis()).collect(),
            Backing::Memcached => vec![Server::memcached().unwrap()],
            Backing::Etcd => Server::etcd_cluster().unwrap(),
            Backing::ZooKeeper => vec![Server::zookeeper().unwrap()],
        };
        let database = Database::new(connections.kind, &(connections.tables)());
        let (url, addresses) =
            (database.url.clone(), servers.iter().map(|server| server.address.clone()).collect());
        let setup = Setup { backing, connections, url, addresses, lease: LONG_LEASE, fenced: true };
        // An open port does not yet mean that a cluster has a leader.
        let locks = Setup { fenced: false, ..setup.clone() }.locks();
        eventually("the store works", || locks.run("ready", PATIENCE, |_| Ok::<_, Error>(())).is_ok());
        Self { setup, servers, database }
    }

    pub fn with_lease(mut self, lease: Duration) -> Self {
        self.setup.lease = lease;
        self
    }

    /// Takes a lock that should be free, or about to be.
    #[track_caller]
    pub fn hold(&self, locks: &Locks, name: &str) -> Guard {
        self.acquire(locks, name, PATIENCE).unwrap()
    }

    #[track_caller]
    pub fn assert_busy(&self, locks: &Locks, name: &str) {
        assert_fails!(self.acquire(locks, name, Duration::ZERO), Error::Busy);
    }
}
