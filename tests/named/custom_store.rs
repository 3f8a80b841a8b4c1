//! A store written against the public trait, and what it shows of the logic that all stores share.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use diesel_lock::Error;
use diesel_lock::named::{Answer, Claim, Locks, Store, StoreError};
use diesel_lock_supervisor::eventually;
use diesel_lock_tests::block_on;

use crate::fixture::{PATIENCE, assert_fails};

/// Grants every request, like a store that forgets each lock at once.
#[derive(Clone, Default)]
pub struct Forgetful(Arc<Knobs>);

#[derive(Default)]
struct Knobs {
    calls: Mutex<Vec<&'static str>>,
    /// How many of the next calls fail.
    failures: AtomicUsize,
    /// How long each answer takes.
    delay: Mutex<Duration>,
}

impl Forgetful {
    async fn answer<T>(&self, call: &'static str, answer: T) -> Result<T, StoreError> {
        let delay = *self.0.delay.lock().unwrap();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.0.calls.lock().unwrap().push(call);
        match self.0.failures.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => Err("out of order".into()),
            Err(_) => Ok(answer),
        }
    }

    fn calls(&self) -> Vec<&'static str> {
        self.0.calls.lock().unwrap().clone()
    }
}

impl Store for Forgetful {
    type State = ();

    async fn acquire(&self, claim: &Claim, (): &mut ()) -> Result<Answer, StoreError> {
        let valid = if claim.key() == "too-late" { Duration::ZERO } else { claim.lease() };
        self.answer("acquire", Answer::Granted(valid)).await
    }

    async fn renew(&self, claim: &Claim, (): &mut ()) -> Result<Option<Duration>, StoreError> {
        self.answer("renew", (claim.key() != "taken-away").then(|| claim.lease())).await
    }

    async fn release(&self, _: &Claim, (): &mut ()) -> Result<bool, StoreError> {
        self.answer("release", true).await
    }
}

fn forgetful() -> (Forgetful, Locks) {
    let store = Forgetful::default();
    (store.clone(), Locks::unfenced(store))
}

#[test]
fn bad_input_is_refused_before_the_store_is_asked() {
    let (store, locks) = forgetful();
    assert_fails!(locks.try_acquire(""), Error::Invalid(_));
    assert_fails!(locks.try_acquire(&"a".repeat(256)), Error::Invalid(_));
    for lease in [Duration::ZERO, Duration::from_millis(999), Duration::MAX] {
        assert_fails!(locks.clone().lease(lease).try_acquire("job"), Error::Invalid(_));
    }
    assert_fails!(futures_lite::future::block_on(locks.try_acquire_async("job")), Error::Invalid(_));
    assert!(store.calls().is_empty());
}

#[test]
fn re_entry_asks_the_store_nothing() {
    let (store, locks) = forgetful();
    let owner = locks.owner();
    let (outer, inner) = (owner.try_acquire("job").unwrap(), owner.try_acquire("job").unwrap());
    outer.release().unwrap();
    assert_eq!((store.calls(), inner.is_lost()), (vec!["acquire"], false));
    drop(inner);
    assert_eq!(store.calls(), ["acquire", "release"]);
}

#[test]
fn a_lost_lock_fails_its_closure_and_cannot_be_re_entered() {
    let owner = forgetful().1.lease(Duration::from_secs(1)).owner();
    let result = owner.run("taken-away", Duration::ZERO, |guard| {
        assert!(guard.wait_until_lost(PATIENCE));
        assert_fails!(owner.try_acquire("taken-away"), Error::LockLost);
        Ok(())
    });
    assert_fails!(result, Error::LockLost);
    assert!(!owner.try_acquire("taken-away").unwrap().is_lost());
}

#[test]
fn a_grant_that_has_run_out_gives_no_guard() {
    let (store, locks) = forgetful();
    assert_fails!(locks.try_acquire("too-late"), Error::Store(_));
    eventually("it is released", || store.calls().last() == Some(&"release"));
}

#[test]
fn a_failure_keeps_its_cause() {
    let (store, locks) = forgetful();
    store.0.failures.store(usize::MAX, SeqCst);
    let error = locks.lease(Duration::from_secs(1)).try_acquire("job").unwrap_err();
    assert_eq!(std::error::Error::source(&error).unwrap().to_string(), "out of order");
}

#[test]
fn a_release_is_repeated_until_the_store_answers() {
    let (store, locks) = forgetful();
    let guard = locks.try_acquire("job").unwrap();
    store.0.failures.store(5, SeqCst);
    assert_fails!(guard.release(), Error::Store(_));
    eventually("a release succeeds", || store.calls().len() == 7);
}

#[test]
fn a_release_does_not_overtake_a_cancelled_request() {
    let (store, locks) = forgetful();
    *store.0.delay.lock().unwrap() = Duration::from_millis(200);
    block_on(async {
        let mut call = Box::pin(locks.try_acquire_async("job"));
        assert!(futures_lite::future::poll_once(&mut call).await.is_none());
        *store.0.delay.lock().unwrap() = Duration::ZERO;
    });
    eventually("both arrive", || store.calls().len() == 2);
    assert_eq!(store.calls(), ["acquire", "release"]);
}

#[test]
fn renewal_survives_failures_and_the_end_of_the_callers_runtime() {
    let (store, locks) = forgetful();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let guard = runtime.block_on(locks.lease(Duration::from_secs(2)).try_acquire_async("job")).unwrap();
    drop(runtime);
    store.0.failures.store(2, SeqCst);
    assert!(!guard.wait_until_lost(Duration::from_millis(2500)));
}

#[test]
fn blocking_calls_work_inside_a_task() {
    let (store, locks) = forgetful();
    let task = async move { (0..300).for_each(|_| drop(locks.try_acquire("job").unwrap())) };
    block_on(diesel_lock_tests::RUNTIME.spawn(task)).unwrap();
    assert_eq!(store.calls().len(), 600);
}

#[test]
#[cfg(all(feature = "sqlite", feature = "async"))]
fn a_fenced_job_can_be_spawned() {
    use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
    use diesel_async::{AsyncConnection, SimpleAsyncConnection};

    let fixture =
        crate::fixture::Fixture::new(crate::fixture::Backing::Table, crate::sqlite_async::CONNECTIONS);
    let (locks, url) = (fixture.locks(), fixture.url.clone());
    let job = async move {
        let mut conn = SyncConnectionWrapper::<diesel::SqliteConnection>::establish(&url).await?;
        let work = async |guard: &diesel_lock::named::Guard| {
            guard
                .transaction_async(&mut conn, async |conn| {
                    anyhow::Ok(conn.batch_execute("UPDATE tally SET n = 7").await?)
                })
                .await
        };
        locks.run_async("job", PATIENCE, work).await
    };
    block_on(diesel_lock_tests::RUNTIME.spawn(job)).unwrap().unwrap();
    assert_eq!(fixture.tally(), 7);
}
