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

/// A pool that `checks` its connections spends a round trip on that before each command.
pub fn memcached(address: &str, options: &str, checks: bool) -> Memcached {
    let url = format!("memcache://{address}?tcp_nodelay=true&timeout=3{options}");
    let manager = memcache::ConnectionManager::new(url.parse().unwrap());
    let pool = memcache::Pool::builder().max_size(2).test_on_check_out(checks).build(manager).unwrap();
    Memcached::new(memcache::Client::with_pool(pool).unwrap())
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
