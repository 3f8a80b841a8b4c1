//! etcd and ZooKeeper.

use std::io::{Read, Write};
use std::sync::Mutex;

use diesel_lock::Error;
use diesel_lock_supervisor::eventually;
use diesel_lock_tests::block_on;
use etcd_client::{DeleteOptions, GetOptions};

use super::clients::{etcd_client, zookeeper};
use super::*;
use crate::fixture::{LEASE, assert_fails};

/// Each waiter starts when the one before it is seen in line.
fn assert_served_in_order(fixture: &Fixture, in_line: impl Fn() -> usize, all_waiting: impl FnOnce()) {
    let (guard, order) = (fixture.hold(&fixture.locks(), "job"), &Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for index in 0..5 {
            let locks = fixture.locks();
            let note = move |_: &_| Ok::<_, Error>(order.lock().map(|mut order| order.push(index)).is_ok());
            scope.spawn(move || assert!(locks.run("job", PATIENCE, note).unwrap()));
            eventually("it is in line", || in_line() == index + 2);
        }
        all_waiting();
        let released = std::time::Instant::now();
        drop(guard);
        eventually("all are served", || order.lock().unwrap().len() == 5);
        assert!(released.elapsed() < PATIENCE / 2, "the waiters were not woken");
    });
    assert_eq!((&order.lock().unwrap()[..], in_line()), (&[0, 1, 2, 3, 4][..], 0));
}

#[test]
fn etcd_serves_in_order() {
    let fixture = unfenced(Backing::Etcd);
    let client = etcd_client(&fixture.addresses);
    let line = || block_on(client.kv_client().get("diesel-lock/job/", Some(GetOptions::new().with_prefix())));
    assert_served_in_order(&fixture, || line().unwrap().kvs().len(), || {});
}

#[test]
fn etcd_writes_twice_per_lock_and_notices_a_deleted_key() {
    let fixture = unfenced(Backing::Etcd);
    let (locks, mut client) = (fixture.locks(), etcd_client(&fixture.addresses));
    let mut count = || {
        let revision = block_on(client.get("none", None)).unwrap().header().unwrap().revision();
        (revision, block_on(client.leases()).unwrap().leases().len())
    };
    fixture.hold(&locks, "job").release().unwrap();
    let (revision, leases) = count();
    (0..10).for_each(|_| fixture.hold(&locks, "job").release().unwrap());
    assert_eq!(count(), (revision + 20, leases));

    let guard = fixture.hold(&locks.lease(LEASE), "job");
    block_on(client.delete("diesel-lock/", Some(DeleteOptions::new().with_prefix()))).unwrap();
    assert!(guard.wait_until_lost(PATIENCE));
}

#[test]
fn etcd_keeps_holder_and_waiter_when_its_leader_is_killed() {
    let mut fixture = Fixture::new(Backing::Etcd, crate::sqlite_sync::CONNECTIONS).with_lease(LEASE * 3);
    let (guard, theirs) = (fixture.hold(&fixture.locks(), "job"), fixture.locks());
    let waiter = std::thread::spawn(move || theirs.acquire("job", PATIENCE * 2));
    let leader = fixture.addresses.chunks(1).position(|member| {
        let status = block_on(etcd_client(member).status()).unwrap();
        status.leader() == status.header().unwrap().member_id()
    });
    fixture.servers[leader.unwrap()].stop();
    assert!(!guard.wait_until_lost(fixture.lease));
    assert!(!waiter.is_finished());
    fixture.add(&guard).unwrap();
    drop(guard);
    fixture.add(&waiter.join().unwrap().unwrap()).unwrap();
}

#[test]
fn zookeeper_serves_in_order_with_one_watch_per_node() {
    let fixture = unfenced(Backing::ZooKeeper);
    let client = block_on(zookeeper_client::Client::connect(&fixture.addresses[0])).unwrap();
    let watched_nodes = || {
        let (mut stream, mut report) =
            (std::net::TcpStream::connect(&fixture.addresses[0]).unwrap(), String::new());
        stream.write_all(b"wchp").and_then(|()| stream.read_to_string(&mut report)).unwrap();
        report.matches("/diesel-lock/job/").count()
    };
    let in_line = || block_on(client.list_children("/diesel-lock/job")).unwrap().len();
    assert_served_in_order(&fixture, in_line, || {
        eventually("each watches another node", || watched_nodes() == 5)
    });
}

#[test]
fn zookeeper_takes_two_round_trips_and_notices_a_deleted_node() {
    let fixture = unfenced(Backing::ZooKeeper).with_lease(LEASE);
    assert_eq!(round_trips(&fixture.addresses[0], |address| Locks::unfenced(zookeeper(address))), 2);
    let client = block_on(zookeeper_client::Client::connect(&fixture.addresses[0])).unwrap();
    let guard = fixture.hold(&fixture.locks(), "job");
    let nodes = block_on(client.list_children("/diesel-lock/job")).unwrap();
    block_on(client.delete(&format!("/diesel-lock/job/{}", nodes[0]), None)).unwrap();
    assert!(guard.wait_until_lost(PATIENCE));

    let nowhere = Locks::unfenced(zookeeper(&format!("{}/missing", fixture.addresses[0])));
    assert_fails!(nowhere.try_acquire("job"), Error::Store(_));
}

/// Curator 1193: a release failed while the connection was down, and the node outlived it with its session.
#[test]
fn zookeeper_finishes_a_release_after_an_outage() {
    let mut fixture = unfenced(Backing::ZooKeeper);
    let ours = fixture.locks();
    let guard = fixture.hold(&ours, "job");
    fixture.servers[0].stop();
    assert_fails!(guard.release(), Error::Store(_));
    fixture.servers[0].start().unwrap();
    fixture.hold(&fixture.locks(), "job").release().unwrap();
}
