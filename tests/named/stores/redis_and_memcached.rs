use std::io::{BufRead, BufReader, Write};

use diesel_lock::Error;
use diesel_lock::named::{Redis, Redlock};
use diesel_lock_supervisor::{Server, eventually};

use super::clients::{memcached, redis, redis_client};
use super::*;
use crate::fixture::{LEASE, assert_fails};

fn ask<T: redis::FromRedisValue>(server: &Server, command: &str) -> T {
    let words: Vec<_> = command.split(' ').collect();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut redis_client(&server.address)).unwrap()
}

fn await_line(server: &Server, length: usize) {
    eventually("the line has its length", || ask::<usize>(server, "ZCARD diesel-lock:{job}:line") == length);
}

#[test]
fn redis_takes_two_round_trips_and_keeps_the_documented_key() {
    let server = Server::redis("").unwrap();
    assert_eq!(round_trips(&server.address, |address| Locks::unfenced(redis(address))), 2);
    let guard = Locks::unfenced(redis(&server.address)).try_acquire("a{b}").unwrap();
    assert_eq!(ask::<Vec<String>>(&server, "KEYS *"), ["diesel-lock:{a%7Bb%7D}:lock"]);
    drop(guard);
    assert_eq!(ask::<usize>(&server, "DBSIZE"), 0);
}

#[test]
fn redis_passes_the_lock_to_a_live_waiter_that_sends_nothing_meanwhile() {
    let fixture = unfenced(Backing::Redis);
    let (server, relay) = (&fixture.servers[0], Relay::new(&fixture.addresses[0], Duration::ZERO));
    let (locks, mut dead) = (fixture.locks(), crate::child_process::Child::new(&fixture));
    let guard = fixture.hold(&locks, "job");
    dead.tell("hold job 60");
    await_line(server, 1);
    drop(dead);
    let waiter = Locks::unfenced(redis(&relay.url)).lease(fixture.lease);
    let waiter = std::thread::spawn(move || waiter.acquire("job", PATIENCE));
    await_line(server, 2);
    assert!(!guard.wait_until_lost(Duration::from_millis(200)));
    let before = relay.round_trips();
    assert!(!guard.wait_until_lost(Duration::from_millis(300)));
    guard.release().unwrap();
    fixture.assert_busy(&locks, "job");
    let _guard = waiter.join().unwrap().unwrap();
    assert_eq!(relay.round_trips(), before);
}

#[test]
fn redis_waiters_survive_flushed_scripts_a_cut_subscription_and_a_ban_on_channels() {
    let server = Server::redis("").unwrap();
    ask::<()>(&server, "ACL SETUSER plain on >secret ~* resetchannels +@all");
    for user in ["", "plain:secret@"] {
        let locks = Locks::unfenced(Redis::new(redis_client(&format!("{user}{}", server.address))));
        let (locks, guard) =
            (locks.lease(crate::fixture::LONG_LEASE), Locks::unfenced(redis(&server.address)));
        let guard = guard.try_acquire("job").unwrap();
        assert_fails!(locks.acquire("job", Duration::from_millis(50)), Error::Busy);
        let waiter = std::thread::spawn(move || locks.acquire("job", Duration::MAX).map(drop));
        await_line(&server, user.is_empty().into());
        ask::<()>(&server, "SCRIPT FLUSH");
        ask::<()>(&server, "CLIENT KILL TYPE pubsub");
        guard.release().unwrap();
        let released = std::time::Instant::now();
        waiter.join().unwrap().unwrap();
        assert!(released.elapsed() < PATIENCE, "the waiter slept through the release");
    }
}

#[test]
fn ten_thousand_locks_take_no_thread_or_connection_each() {
    crate::conformance::hold_many(&unfenced(Backing::Redis), 10_000);
}

#[test]
fn redlock_works_without_two_of_five_nodes_and_fails_without_three() {
    let mut fixture = Fixture::new(Backing::Redlock, crate::sqlite_sync::CONNECTIONS).with_lease(LEASE);
    let (ours, theirs) = (fixture.locks(), fixture.locks());
    let guard = fixture.hold(&ours, "job");
    eventually("all have voted", || fixture.servers.iter().all(|server| ask::<usize>(server, "DBSIZE") == 1));
    fixture.servers[0].stop();
    fixture.servers[1].pause();
    assert!(!guard.wait_until_lost(LEASE));
    fixture.assert_busy(&theirs, "job");
    guard.release().unwrap();
    let guard = fixture.hold(&theirs, "job");
    fixture.add(&guard).unwrap();

    fixture.servers[2].stop();
    assert_fails!(ours.try_acquire("other"), Error::Store(_));
    assert!(guard.wait_until_lost(LEASE));
    assert_eq!(ask::<usize>(&fixture.servers[3], "EXISTS diesel-lock:{other}:lock"), 0);
}

#[test]
fn redlock_gives_back_a_minority_of_votes() {
    let fixture = unfenced(Backing::Redlock);
    fixture.servers[..3].iter().for_each(|server| ask(server, "SET diesel-lock:{job}:lock another"));
    fixture.assert_busy(&fixture.locks(), "job");
    assert!(
        fixture.servers[3..].iter().all(|server| ask::<usize>(server, "EXISTS diesel-lock:{job}:lock") == 0)
    );
    ask::<()>(&fixture.servers[0], "DEL diesel-lock:{job}:lock");
    fixture.locks().try_acquire("job").unwrap().release().unwrap();
    assert_eq!(ask::<String>(&fixture.servers[1], "GET diesel-lock:{job}:lock"), "another");
}

#[test]
fn redlock_needs_three_different_servers() {
    for ports in [&[][..], &[1, 2], &[1, 2, 3, 1]] {
        let clients = ports.iter().map(|port| redis_client(&format!("127.0.0.1:{port}")));
        assert_fails!(Redlock::new(clients).map(drop), Error::Invalid(_));
    }
}

#[test]
fn memcached_takes_three_round_trips() {
    let server = Server::memcached().unwrap();
    assert_eq!(round_trips(&server.address, |address| Locks::unfenced(memcached(address, "", false))), 3);
}

/// There the client's `add` reports success whether or not it stored anything.
#[test]
fn memcached_excludes_in_the_text_protocol_and_keeps_the_documented_key() {
    let server = Server::memcached().unwrap();
    let locks = Locks::unfenced(memcached(&server.address, "&protocol=ascii", true));
    let guard = locks.try_acquire("abc").unwrap();
    assert_fails!(locks.try_acquire("abc"), Error::Busy);
    let mut stream = std::net::TcpStream::connect(&server.address).unwrap();
    let sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    stream.write_all(format!("get diesel-lock:{sha256_of_abc}\r\n").as_bytes()).unwrap();
    assert!(BufReader::new(stream).lines().next().unwrap().unwrap().starts_with("VALUE"));
    guard.release().unwrap();
    locks.try_acquire("abc").unwrap().release().unwrap();
}
