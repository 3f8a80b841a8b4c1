//! What every store must do while nothing fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use diesel_lock::Error;
use diesel_lock::named::{Guard, MAX_NAME_BYTES};
use diesel_lock_tests::block_on;

use crate::child_process::Child;
use crate::fixture::{Fixture, LEASE, PATIENCE, assert_fails};

pub fn one_holder_at_a_time(fixture: Fixture) {
    let (ours, theirs) = (fixture.locks(), fixture.locks());
    let guard = fixture.hold(&ours, "job");
    fixture.assert_busy(&theirs, "job");
    fixture.assert_busy(&ours, "job");
    let (start, timeout) = (Instant::now(), Duration::from_millis(200));
    assert_fails!(fixture.acquire(&theirs, "job", timeout), Error::Busy);
    assert!(start.elapsed() >= timeout);
    fixture.add(&guard).unwrap();
    guard.release().unwrap();

    // Nothing is left of the waiter that gave up, and a blocking guard is released when its drop returns.
    drop(ours.try_acquire("job").unwrap());
    assert!(
        catch_unwind(AssertUnwindSafe(
            || theirs.run("job", Duration::ZERO, |_| -> Result<(), Error> { panic!() })
        ))
        .is_err()
    );
    assert_fails!(
        ours.run("job", Duration::ZERO, |_| Err::<(), _>(Error::NegativeAmount)),
        Error::NegativeAmount
    );
    drop(block_on(theirs.try_acquire_async("job")).unwrap());
    ours.run("job", Duration::MAX, |guard| fixture.add(guard)).unwrap();
    assert_eq!(fixture.tally(), 2);
}

pub fn names_never_collide(fixture: Fixture) {
    let (ours, theirs) = (fixture.locks(), fixture.locks());
    let longest = ["a", "/"].map(|filler| ["b", "c"].map(|last| filler.repeat(MAX_NAME_BYTES - 1) + last));
    let odd = [
        "a",
        "A",
        "a ",
        " a",
        "a/b",
        "a/",
        "/a",
        "a%2Fb",
        "{a}",
        "{a}b",
        "{}",
        "a}:line",
        ".",
        "..",
        "*",
        "%",
        "_",
        "\0",
        "a\0",
        "é",
        "e\u{301}",
        "🔒",
        "a\r\nget a",
        "'; DROP TABLE tally; --",
        "{name}",
        "\\",
    ];
    let names: Vec<&str> = odd.into_iter().chain(longest.iter().flatten().map(|name| &**name)).collect();
    let guards: Vec<Guard> = names.iter().map(|name| ours.try_acquire(name).expect(name)).collect();
    for (name, guard) in names.iter().zip(guards) {
        fixture.assert_busy(&theirs, name);
        fixture.add(&guard).expect(name);
        guard.release().expect(name);
    }
}

/// Three owners try, re-enter and release two names.
pub fn random_steps_match_a_model(fixture: Fixture) {
    let (locks, mut random) = (fixture.locks(), fastrand::Rng::with_seed(6));
    let owners = [locks.owner(), locks.owner(), fixture.locks().owner()];
    let (mut held, mut added): ([Vec<(usize, Guard)>; 2], _) = (Default::default(), 0);
    for _ in 0..120 {
        let (name, owner) = (random.usize(..2), random.usize(..3));
        let guards = &mut held[name];
        if guards.is_empty() || random.u8(..5) < 3 {
            let allowed = guards.first().is_none_or(|(holder, _)| *holder == owner);
            match fixture.acquire(&owners[owner].clone(), &name.to_string(), Duration::ZERO) {
                Ok(guard) if allowed => guards.push((owner, guard)),
                Err(Error::Busy) if !allowed => {}
                other => panic!("allowed: {allowed}, but {other:?}"),
            }
        } else {
            let (_, guard) = guards.swap_remove(random.usize(..guards.len()));
            fixture.add(&guard).unwrap();
            added += 1;
            guard.release().unwrap();
        }
    }
    assert_eq!(fixture.tally(), added);
}

/// The waiter, too, is there for longer than a lease.
pub fn renewal_outlasts_the_lease(fixture: Fixture) {
    let fixture = fixture.with_lease(LEASE);
    let (guard, theirs, setup) = (fixture.hold(&fixture.locks(), "job"), fixture.locks(), &fixture.setup);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| setup.acquire(&theirs, "job", PATIENCE));
        assert!(!guard.wait_until_lost(LEASE * 5 / 4));
        assert!(!waiter.is_finished());
        fixture.add(&guard).unwrap();
        guard.release().unwrap();
        fixture.add(&waiter.join().unwrap().unwrap()).unwrap();
    });
}

/// pglock 175: a release met a renewal, and matched nothing.
pub fn a_release_may_race_a_renewal(fixture: Fixture) {
    let fixture = fixture.with_lease(LEASE);
    let (ours, theirs) = (fixture.locks(), fixture.locks());
    // A renewal is due after a third of what the store has promised: all of the lease, two thirds or half.
    let moments = [LEASE / 3, LEASE * 2 / 9, LEASE / 6].into_iter();
    let moments = moments.flat_map(|due| (0..4).map(move |late| due + Duration::from_millis(late)));
    std::thread::scope(|scope| {
        for (index, moment) in moments.enumerate() {
            let (name, asked, theirs) = (index.to_string(), Instant::now(), &theirs);
            let guard = fixture.hold(&ours, &name);
            scope.spawn(move || {
                std::thread::sleep(moment.saturating_sub(asked.elapsed()));
                guard.release().unwrap();
                theirs.acquire(&name, LEASE / 4).unwrap().release().unwrap();
            });
        }
    });
}

pub fn eight_processes_lose_no_increment(fixture: Fixture) {
    let counter = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&counter, "0").unwrap();
    let mut children: Vec<_> = (0..8).map(|_| Child::new(&fixture)).collect();
    children.iter_mut().for_each(|child| child.tell(&format!("count {} 12", counter.path().display())));
    children.iter_mut().for_each(|child| assert_eq!(child.reply(), "Ok(())"));
    assert_eq!(std::fs::read_to_string(&counter).unwrap(), "96");
}

pub fn held_locks_take_no_thread_or_connection_each(fixture: Fixture) {
    hold_many(&fixture, 200);
}

pub fn hold_many(fixture: &Fixture, count: u32) {
    let mut child = Child::new(fixture);
    let before: u32 = child.ask("resources").parse().unwrap();
    assert_eq!(child.ask(&format!("hold-many {count}")), "Ok(())");
    let after: u32 = child.ask("resources").parse().unwrap();
    assert!(after < before + 40, "threads and open files went from {before} to {after}");
    fixture.assert_busy(&fixture.locks(), "many-0");
    assert_eq!(child.ask("check"), "Ok(())");
}
