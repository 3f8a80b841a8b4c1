//! The clients that a user would pass in.

use diesel_lock::named::{Etcd, Memcached, Redis, Redlock, ZooKeeper};
use diesel_lock_tests::block_on;

pub fn redis_client(address: &str) -> redis::Client {
    redis::Client::open(format!("redis://{address}")).unwrap()
}

pub fn redis(address: &str) -> Redis {
    Redis::new(redis_client(address))
}

pub fn redlock(addresses: &[String]) -> Redlock {
    Redlock::new(addresses.iter().map(|address| redis_client(address))).unwrap()
}

/// It has one connection, as with `memcache::connect`. A pool that `checks` tries it before each command.
pub fn memcached_client(address: &str, options: &str, checks: bool) -> memcache::Client {
    // Of two timeouts the first counts.
    let url = format!("memcache://{address}?{options}&timeout=3");
    let manager = memcache::ConnectionManager::new(url.parse().unwrap());
    let pool = memcache::Pool::builder().max_size(1).test_on_check_out(checks).build(manager).unwrap();
    memcache::Client::with_pool(pool).unwrap()
}

pub fn memcached(address: &str, options: &str, checks: bool) -> Memcached {
    Memcached::new(memcached_client(address, options, checks))
}

pub fn etcd_client(addresses: &[String]) -> etcd_client::Client {
    block_on(etcd_client::Client::connect(addresses, None)).unwrap()
}

pub fn etcd(addresses: &[String]) -> Etcd {
    Etcd::new(etcd_client(addresses))
}

pub fn zookeeper(address: &str) -> ZooKeeper {
    ZooKeeper::new(zookeeper_client::Client::connector(), address)
}
