//! A primary with a standby. `tests/run faults standby` starts them and runs these.

use diesel_lock::schema::Problem;

use super::*;

#[flavor]
async fn until(conn: &mut Conn, condition: &str) {
    let start = Instant::now();
    while ask(conn, condition).await != "true" {
        assert!(start.elapsed() < Duration::from_secs(30), "waited in vain for {condition}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A shop, and a connection to the primary and to the standby, which has caught up.
#[flavor]
async fn replicated() -> (Database, Conn, Conn) {
    let db = shop(1, 10);
    let mut primary = connect(&db.url).await;
    let mut standby = connect(&db.url_on(&std::env::var("STANDBY_URL").unwrap())).await;
    let position = ask(&mut primary, "pg_current_wal_lsn()").await;
    until(&mut standby, &format!("pg_last_wal_replay_lsn() >= '{position}'")).await;
    (db, primary, standby)
}

#[scenario]
#[ignore = "needs a standby"]
async fn a_copy_from_a_lagging_standby_is_stale_on_the_primary() {
    let (_db, mut primary, mut standby) = replicated().await;
    standby.batch_execute("SELECT pg_wal_replay_pause()").await.unwrap();
    until(&mut standby, "pg_get_wal_replay_pause_state() = 'paused'").await;
    Item::modify_async(&mut primary, 1, |item| item.stock = 3).await.unwrap();
    let outdated = load(&mut standby, 1).await;
    standby.batch_execute("SELECT pg_wal_replay_resume()").await.unwrap();

    let error = outdated.update_optimistic_async(&mut primary).await.unwrap_err();
    assert_matches!(error, Error::Stale { expected, found, .. } if (expected, found) == (&1.into(), &2.into()));
    assert_eq!(load(&mut primary, 1).await.stock, 3);
}

#[scenario]
#[ignore = "needs a standby"]
async fn a_write_on_a_standby_fails_at_once_and_the_schema_check_says_why() {
    let (_db, _, mut standby) = replicated().await;
    for strategy in STRATEGIES {
        let mut runs = 0;
        let result = Item::policy()
            .strategy(strategy)
            .modify_async(&mut standby, 1, |item| (item.stock, runs) = (0, runs + 1))
            .await;
        assert_matches!(
            result,
            Err(Error::Database(DatabaseError(DatabaseErrorKind::ReadOnlyTransaction, _)))
        );
        assert_eq!(runs, usize::from(strategy != Strategy::Pessimistic));
    }
    let report = Item::check_schema_async(&mut standby).await.unwrap();
    assert!(report.problems().any(|problem| *problem == Problem::ReadOnly), "{report}");
}
