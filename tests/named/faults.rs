//! What every store must do when a process, a connection or the store itself fails.

use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use diesel_lock::Error;
use diesel_lock_supervisor::{Server, eventually};
use diesel_lock_tests::{Kind, Relay, block_on};

use crate::child_process::Child;
use crate::fixture::{Backing, Fixture, LEASE, LEASE_AND_MARGIN, PATIENCE, Setup, assert_fails};

pub fn a_killed_holder_frees_its_lock(fixture: Fixture) {
    let fixture = fixture.with_lease(LEASE);
    let (mut holder, locks) = (Child::new(&fixture), fixture.locks());
    assert_eq!(holder.ask("hold job 20"), "Ok(())");
    drop(holder);
    fixture.assert_busy(&locks, "job");
    fixture.add(&fixture.acquire(&locks, "job", LEASE_AND_MARGIN).unwrap()).unwrap();
}

/// Also etcd 22082: a stale release deleted a newer hold.
pub fn a_stopped_holder_can_neither_write_nor_release(fixture: Fixture) {
    let fixture = fixture.with_lease(LEASE);
    let mut holder = Child::new(&fixture);
    assert_eq!([holder.ask("hold job 20"), holder.ask("add")], ["Ok(())"; 2]);
    holder.pause();
    let guard = fixture.hold(&fixture.locks(), "job");
    holder.resume();
    assert_eq!(["add", "check", "release"].map(|command| holder.ask(command)), ["Err(LockLost)"; 3]);
    assert_eq!(holder.ask("hold job 0"), "Err(Busy)");
    fixture.add(&guard).unwrap();
    guard.release().unwrap();
    assert_eq!(fixture.tally(), 2);
}

/// etcd 11456: a waiter whose lease had expired in line was told that it had the lock. Also Curator 1121: a client
/// with a new session took its old node for its own.
pub fn a_waiter_stopped_past_its_lease_gets_no_guard(fixture: Fixture) {
    let fixture = fixture.with_lease(LEASE);
    let (locks, mut waiter) = (fixture.locks(), Child::new(&fixture));
    let first = fixture.hold(&locks, "job");
    assert_eq!(waiter.ask("hold job 0"), "Err(Busy)");
    waiter.tell("hold job 7");
    // Long enough to be in line. If it is not yet, the test proves less but still passes.
    assert!(!first.wait_until_lost(Duration::from_millis(500)));
    waiter.pause();
    first.release().unwrap();
    let second = fixture.hold(&locks, "job");
    waiter.resume();
    // It is `Store` if the time is up before the waiter has found a new place in line.
    let reply = waiter.reply();
    assert!(reply == "Err(Busy)" || reply.starts_with("Err(Store("), "{reply}");
    fixture.add(&second).unwrap();
}

/// Polls a future at most this often, and drops it.
fn cancel_after<T>(polls: usize, call: impl Future<Output = T>) -> Option<T> {
    let (mut call, mut left) = (pin!(call), polls);
    let limited = std::future::poll_fn(|context| match call.as_mut().poll(context) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending if left == 1 => Poll::Ready(None),
        Poll::Pending => {
            left -= 1;
            Poll::Pending
        }
    });
    block_on(async { tokio::time::timeout(Duration::from_millis(500), limited).await.ok().flatten() })
}

/// Redisson 2714: an interrupted acquire left a lock that was renewed and that nobody held.
pub fn a_cancelled_call_frees_the_lock(fixture: Fixture) {
    let (ours, theirs) = (fixture.locks(), fixture.locks());
    for polls in 1.. {
        let done = cancel_after(polls, ours.run_async("job", PATIENCE, async |_| Ok::<_, Error>(())));
        fixture.hold(&theirs, "job").release().unwrap();
        if done.is_some() {
            break;
        }
    }
    for polls in [1, 2, 3, 5, 50] {
        let guard = fixture.hold(&theirs, "job");
        assert!(cancel_after(polls, ours.acquire_async("job", PATIENCE)).is_none());
        guard.release().unwrap();
    }
    fixture.hold(&theirs, "job").release().unwrap();
}

/// Curator 3 and 1193: after a lost reply to a create or a delete, a node stayed and blocked everyone.
pub fn a_dropped_reply_leaks_nothing(fixture: Fixture) {
    if fixture.backing == Backing::Table && fixture.connections.kind == Kind::Sqlite {
        fail_behind_a_write_lock(&fixture);
    } else {
        drop_each_reply(&fixture);
    }
}

/// SQLite has no replies to drop. Its way of failing is a write lock that someone else keeps.
fn fail_behind_a_write_lock(fixture: &Fixture) {
    let (locks, theirs) = (fixture.locks(), fixture.locks());
    let guard = fixture.hold(&locks, "job");
    let write_lock = (fixture.connections.lock_leases)(&fixture.url);
    fixture.assert_busy(&theirs, "job");
    assert_fails!(guard.release(), Error::Store(_));
    drop(write_lock);
    drop(fixture.hold(&theirs, "job"));
}

fn drop_each_reply(fixture: &Fixture) {
    let (mut setup, theirs) = (fixture.setup.clone(), fixture.locks());
    let targets = if fixture.backing == Backing::Table {
        std::slice::from_mut(&mut setup.url)
    } else {
        &mut setup.addresses
    };
    let relays: Vec<_> = targets.iter().map(|target| Relay::new(target, Duration::ZERO)).collect();
    targets.iter_mut().zip(&relays).for_each(|(target, relay)| target.clone_from(&relay.url));
    let ours = setup.locks();
    for passed in 0..6 {
        // The first round replaces the connections that were cut.
        fixture.hold(&ours, "job").release().unwrap();
        relays.iter().for_each(|relay| relay.cut_after(passed));
        let guard = fixture.hold(&ours, "job");
        fixture.assert_busy(&theirs, "job");
        fixture.add(&guard).unwrap();
        let released = guard.release();
        assert!(matches!(released, Ok(()) | Err(Error::Store(_))), "{released:?}");
        // A release that is still being repeated must not touch the next hold.
        let next = fixture.hold(&theirs, "job");
        assert_fails!(
            fixture.acquire(&ours, "job", Duration::from_millis(50)),
            Error::Busy | Error::Store(_)
        );
        next.release().unwrap();
        relays.iter().for_each(|relay| relay.cut_after(usize::MAX / 2));
    }
}

/// pglock 18: the renewals had stopped, and the holder still reported that it had the lock.
pub fn a_silent_store_is_a_failure_and_a_loss(fixture: Fixture) {
    let fixture = fixture.with_lease(LEASE);
    let locks = fixture.locks();
    fixture.hold(&locks, "other").release().unwrap();
    let guard = fixture.hold(&locks, "job");
    fixture.servers.iter().for_each(Server::pause);
    let hung = (fixture.backing == Backing::Table).then(|| (fixture.connections.lock_leases)(&fixture.url));
    let silent_since = Instant::now();
    assert_fails!(fixture.acquire(&locks, "other", Duration::ZERO), Error::Store(_));
    assert!(
        block_on(guard.wait_until_lost_async(LEASE.saturating_sub(silent_since.elapsed())))
            || guard.is_lost()
    );

    drop(hung);
    fixture.servers.iter().for_each(Server::resume);
    assert_fails!(fixture.add(&guard), Error::LockLost);
    assert_fails!(guard.release(), Error::LockLost);
    fixture.add(&fixture.hold(&locks, "job")).unwrap();
}

pub fn a_restart_lets_no_old_holder_write(mut fixture: Fixture) {
    // Long enough for a cluster to come back. ZooKeeper's client gives up on a forgotten session only after this.
    fixture.setup.lease = LEASE * if fixture.backing == Backing::Etcd { 5 } else { 3 };
    let restart = |fixture: &mut Fixture, start: fn(&mut Server) -> anyhow::Result<()>| {
        fixture.servers.iter_mut().for_each(Server::stop);
        fixture.servers.iter_mut().for_each(|server| start(server).unwrap());
    };
    let (ours, setup) = (fixture.locks(), Setup::clone(&fixture));
    let guard = fixture.hold(&ours, "job");
    if fixture.backing != Backing::Memcached {
        restart(&mut fixture, Server::start);
        let theirs = setup.locks();
        eventually("the store is back", || theirs.try_acquire("other").is_ok());
        fixture.assert_busy(&theirs, "job");
    }
    fixture.add(&guard).unwrap();

    restart(&mut fixture, Server::start_empty);
    if fixture.backing == Backing::Table {
        fixture.database.run("DELETE FROM diesel_lock_leases");
    }
    // The store now grants the lock a second time, and the first holder may not have heard.
    let second = fixture.hold(&setup.locks(), "job");
    assert_fails!(fixture.add(&guard), Error::LockLost);
    fixture.add(&second).unwrap();
    assert_eq!(fixture.tally(), 2);
    assert!(guard.wait_until_lost(fixture.lease));
    assert_fails!(guard.release(), Error::LockLost);
    second.release().unwrap();
    eventually("the old client works again", || ours.try_acquire("job").is_ok());
}
