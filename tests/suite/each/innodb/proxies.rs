//! Proxies and compatible servers, which pin a session or accept a statement without doing it.

use diesel_lock::{Combiner, Policy};
use diesel_lock_tests::Relay;

use super::*;

#[flavor]
async fn user_variables(conn: &mut Conn) -> String {
    let mysql = "performance_schema.user_variables_by_thread WHERE thread_id = PS_CURRENT_THREAD_ID()";
    let table = if KIND == Kind::Mysql { mysql } else { "information_schema.user_variables" };
    ask(conn, &format!("SELECT COUNT(*) FROM {table}")).await
}

#[scenario]
async fn transactions_timeouts_and_refusals_set_no_user_variable() {
    #[derive(Debug, thiserror::Error)]
    enum Wrapping {
        #[error(transparent)]
        Lock(#[from] Error),
        #[error(transparent)]
        Other(anyhow::Error),
    }
    let db = shop(2, 0);
    let (pool, holder) = (new_pool(&db.url, 1), &mut connect(&db.url).await);
    let combiner = Combiner::<Item, Db>::new(pool.clone()).unwrap();
    combiner.modify_async(1, |item| item.stock += 1).await.unwrap();
    combiner.shutdown_async().await;
    let conn = &mut *pool.get().await.unwrap();
    holder.batch_execute("BEGIN; UPDATE item SET stock = 1 WHERE id = 2").await.unwrap();
    let work = Policy::new().lock_timeout(Duration::from_millis(20)).transaction_async(conn, async |conn| {
        assert_matches!(Item::find_for_update_async(conn, 2).await, Err(Error::LockUnavailable(_)));
        assert_matches!(Item::lock().nowait().find_async(conn, 2).await, Err(Error::LockUnavailable(_)));
        assert!(Item::modify_async(conn, 1, |item| item.stock = -5_000).await.is_err());
        Err::<(), _>(Wrapping::Other(anyhow::anyhow!("sold out")))
    });
    assert_eq!(work.await.unwrap_err().to_string(), "sold out");
    let hidden =
        diesel_lock::transaction_async(conn, async |conn| Ok(conn.batch_execute("DO nothing()").await?));
    assert_matches!(hidden.await, Err(ShopError::Diesel(_)));
    assert_eq!(user_variables(conn).await, "0");
    conn.batch_execute("SET @own = 1").await.unwrap();
    assert_eq!(user_variables(conn).await, "1");
}

#[scenario(only(mariadb))]
async fn mariadb_names_a_lock_error_in_any_language_without_a_user_variable() {
    let db = shop(1, 0);
    let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    speak_german(conn).await;
    holder.batch_execute("BEGIN; UPDATE item SET stock = 1").await.unwrap();
    let at_once = Item::policy().lock_timeout(Duration::ZERO);
    assert_matches!(
        at_once.modify_async(conn, 1, |item| item.stock = 2).await,
        Err(Error::LockUnavailable(_))
    );
    assert_eq!(user_variables(conn).await, "0");
}

#[scenario]
async fn a_transaction_leaves_autocommit_on() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    for succeeds in [true, false] {
        let work = diesel_lock::transaction_async(conn, async |conn| insert_order(conn, 1).await);
        assert_eq!((work.await.is_ok(), &*ask(conn, "@@autocommit + 0").await), (succeeds, "1"));
        let stock = if succeeds { 1 } else { -5_000 };
        let change =
            Item::policy().strategy(Strategy::Pessimistic).modify_async(conn, 1, |item| item.stock = stock);
        assert_eq!((change.await.is_ok(), &*ask(conn, "@@autocommit + 0").await), (succeeds, "1"));
    }
}

/// Some servers accept `COMMIT AND CHAIN` and begin no transaction.
#[scenario]
async fn locks_hold_without_chaining() {
    let db = shop(1, 0);
    let relay = Relay::new(&db.url, Duration::ZERO);
    relay.rewrite("COMMIT AND CHAIN", "COMMIT");
    let conn = &mut connect(&relay.url).await;
    for _ in 0..3 {
        let change = Item::policy().strategy(Strategy::Pessimistic).modify_async(conn, 1, |item| {
            let rival = "SELECT 1 FROM item WHERE id = 1 FOR UPDATE NOWAIT";
            assert!(wait_for(async || connect(&db.url).await.batch_execute(rival).await).is_err());
            item.stock += 1;
        });
        change.await.unwrap();
    }
    assert_eq!(
        (load(&mut connect(&db.url).await, 1).await.stock, relay.rewritten("COMMIT AND CHAIN")),
        (3, 0)
    );
}

#[scenario]
async fn a_locking_change_begins_in_one_round_trip_once_the_connection_is_warm() {
    let db = shop(1, 0);
    let relay = Relay::new(&db.url, Duration::ZERO);
    let conn = &mut connect(&relay.url).await;
    let change = async |conn: &mut Conn| {
        let locking = Item::policy().strategy(Strategy::Pessimistic);
        locking.modify_async(conn, 1, |item| item.stock += 1).await.unwrap();
    };
    // They begin the transaction, lock the row, write it and commit.
    assert_eq!(fewest(conn, || relay.round_trips(), change).await, 4);
}
