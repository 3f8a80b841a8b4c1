//! What only some stores promise, and the traps of each.

pub mod clients;
mod databases;
mod etcd_and_zookeeper;
mod memcached_connections;
mod redis_and_memcached;

use std::time::Duration;

use diesel_lock::named::Locks;
use diesel_lock_tests::Relay;

use crate::fixture::{Backing, Fixture, PATIENCE};

fn unfenced(backing: Backing) -> Fixture {
    let mut fixture = Fixture::new(backing, crate::sqlite_sync::CONNECTIONS);
    fixture.setup.fenced = false;
    fixture
}

/// The round trips of an uncontended acquire and release, once connections and statements are in place.
fn round_trips(target: &str, locks: impl FnOnce(&str) -> Locks) -> usize {
    // The delay keeps requests that are sent together from counting twice.
    let relay = Relay::new(target, Duration::from_millis(5));
    let locks = locks(&relay.url);
    let cycle = |_| {
        let before = relay.round_trips();
        locks.acquire("job", PATIENCE).unwrap().release().unwrap();
        relay.round_trips() - before
    };
    (0..10).map(cycle).min().unwrap()
}
