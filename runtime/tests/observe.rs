//! The spans, events and metrics that docs/observability.md lists.

#![allow(missing_docs, reason = "`table!` declares public items")]

use std::collections::BTreeMap;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool};
use diesel_lock::Combiner;
use diesel_lock::prelude::*;
use futures_lite::future::{block_on, poll_once};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

table! {
    account {
        id -> Text,
        owner -> Text,
        version -> BigInt,
    }
}

#[derive(Debug, Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = account)]
struct Account {
    id: String,
    owner: String,
    version: i64,
}

/// A save, a stale save, a lock, a `modify` that is overtaken until it changes its strategy, and a combined one.
fn work() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("db").display().to_string();
    let connect = || SqliteConnection::establish(&path).unwrap();
    let (conn, other) = (&mut connect(), &mut connect());
    conn.batch_execute(
        "CREATE TABLE account (id TEXT PRIMARY KEY, owner TEXT, version BIGINT);
        INSERT INTO account VALUES ('secret key', 'secret owner', 1)",
    )
    .unwrap();
    let copy = Account { id: "secret key".into(), owner: "secret edit".into(), version: 1 };
    copy.clone().update_optimistic(conn).unwrap();
    copy.update_optimistic(conn).unwrap_err();
    conn.transaction(|conn| Account::find_for_update(conn, "secret key")).unwrap();
    for _ in 0..3 {
        // This fails while the call holds the lock.
        Account::modify(conn, "secret key", |account| {
            account.owner.push('?');
            drop(other.batch_execute("UPDATE account SET version = version + 1"))
        })
        .unwrap();
    }
    let pool = Pool::builder().max_size(1).build(ConnectionManager::<SqliteConnection>::new(&path)).unwrap();
    let combiner = Combiner::<Account, _>::new(pool).unwrap();
    combiner.modify("secret key", |account| account.owner.push('!')).unwrap();
    combiner.shutdown();
}

/// Four combined calls on a table whose trigger must see each. The pool is empty until all have arrived.
fn work_that_cannot_fold() {
    let pool =
        Pool::builder().max_size(1).build(ConnectionManager::<SqliteConnection>::new(":memory:")).unwrap();
    let mut held = pool.get().unwrap();
    held.batch_execute(
        "CREATE TABLE account (id TEXT PRIMARY KEY, owner TEXT, version BIGINT); INSERT INTO account VALUES ('', '', 1);
        CREATE TRIGGER t BEFORE UPDATE ON account BEGIN SELECT RAISE(ABORT, 'too long') WHERE length(NEW.owner) > 9; END",
    )
    .unwrap();
    let combiner = Combiner::<Account, _>::new(pool).unwrap();
    let mut calls = [(); 4].map(|()| Box::pin(combiner.modify_async("", |account| account.owner.push('!'))));
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    drop(held);
    assert!(calls.into_iter().all(|call| block_on(call).is_ok()));
}

/// One test, because a process has one subscriber and one recorder.
#[test]
fn calls_are_reported_by_table_and_without_row_values() {
    let (log, recorder) = (tempfile::NamedTempFile::new().unwrap(), DebuggingRecorder::new());
    tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(log.reopen().unwrap()).init();
    let snapshotter = recorder.snapshotter();
    recorder.install().unwrap();
    work();

    let log = std::fs::read_to_string(log.path()).unwrap();
    for (operation, event) in [
        ("update_optimistic", "an attempt met another writer cause=\"stale\""),
        ("find_for_update", "a wait for a lock ended seconds="),
        ("modify", "a row changed its strategy to="),
    ] {
        let span = format!("diesel_lock{{db.operation.name=\"{operation}\" db.collection.name=\"account\"}}");
        assert!(log.contains(&format!("{span}: diesel_lock: {event}")), "{event} is not in:\n{log}");
    }

    let mut counts = BTreeMap::new();
    for (key, _, _, value) in snapshotter.snapshot().into_vec() {
        let labels: String =
            key.key().labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        let count = match value {
            DebugValue::Counter(count) => count as usize,
            DebugValue::Histogram(values) => values.len(),
            DebugValue::Gauge(_) => panic!("no gauge is documented"),
        };
        counts.insert(format!("{}{labels}", key.key().name()), count);
    }
    let total =
        |start: &str| -> usize { counts.iter().filter(|it| it.0.starts_with(start)).map(|it| it.1).sum() };
    let stale = total("diesel_lock_conflicts_total table=account cause=stale");
    assert_eq!(stale, log.matches("cause=\"stale\"").count());
    // Each of the six calls that succeeded made one attempt that met nobody.
    assert_eq!(total("diesel_lock_attempts_total table=account"), stale + 6, "{counts:?}");
    assert_eq!(total("diesel_lock_wait_duration_seconds table=account"), log.matches("seconds=").count());
    assert_eq!(total("diesel_lock_strategy_switches_total table=account to="), log.matches(" to=").count());
    assert_eq!(total("diesel_lock_combiner_batch_size table=account"), 1);
    assert!(log.contains("changes were combined into one write size=1"), "{log}");
    assert!(!format!("{log} {counts:?}").contains("secret"), "{log} {counts:?}");

    work_that_cannot_fold();
    let metrics = snapshotter.snapshot().into_vec();
    let (key, .., value) =
        metrics.iter().find(|it| it.0.key().name() == "diesel_lock_combiner_unfolded_total").unwrap();
    assert!(key.key().labels().map(|label| label.value()).eq(["account", "trigger"]));
    assert!(matches!(value, DebugValue::Counter(2..=3)), "{value:?}");
}
