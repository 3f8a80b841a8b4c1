//! Connections whose state or settings could make `Ok` false.

use diesel_lock::{Combiner, Isolation, Policy};

use super::*;

/// The errors of calls that write row 1 in each kind of transaction of ours.
#[flavor]
async fn wrapped_writes(conn: &mut Conn) -> Vec<String> {
    let serializable = Policy::new().isolation(Isolation::Serializable);
    let results = [
        diesel_lock::transaction_async(conn, async |conn| Ok(insert_order(conn, 9).await?)).await,
        serializable.transaction_async(conn, async |conn| Ok(insert_order(conn, 9).await?)).await,
        Item::policy()
            .strategy(Strategy::Pessimistic)
            .modify_async(conn, 1, |item| item.stock = 9)
            .await
            .map(drop),
        Item::update_all_optimistic_async(conn, vec![Item::new(1, 9), Item::new(2, 9)]).await.map(drop),
    ];
    results.map(|result: Result<(), Error>| result.unwrap_err().to_string()).into()
}

#[scenario]
async fn a_raw_transaction_is_refused_and_left_as_it_was() {
    let db = shop(2, 0);
    let (conn, other) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    for (start, end, stored) in
        [("BEGIN", "ROLLBACK", 0), ("BEGIN; INSERT INTO orders VALUES (1, 1, 1)", "COMMIT", 1)]
    {
        conn.batch_execute(start).await.unwrap();
        let errors = wrapped_writes(conn).await;
        assert!(errors.iter().all(|error| error.contains("raw BEGIN")), "{errors:?}");
        assert_eq!(order_ids(other).await, [0; 0]);
        conn.batch_execute(end).await.unwrap();
        assert_eq!((order_ids(other).await.len(), load(other, 1).await.version), (stored, 1));
    }
}

#[scenario(only(mysql, mariadb))]
async fn a_setting_under_which_a_write_would_stay_uncommitted_is_refused() {
    for (setting, name) in [("autocommit = 0", "autocommit"), ("completion_type = 1", "completion_type")] {
        let db = shop(2, 0);
        let (conn, other) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
        // The facts about the table are fresh when the setting changes.
        let row = Item::new(1, 0).update_optimistic_async(conn).await.unwrap();
        conn.batch_execute(&format!("SET {setting}")).await.unwrap();
        let mut errors = vec![row.clone().update_optimistic_async(conn).await.unwrap_err().to_string()];
        errors.push(row.clone().delete_optimistic_async(conn).await.unwrap_err().to_string());
        errors.push(
            Item::update_where_async(conn, item::id.gt(0), item::stock.eq(9)).await.unwrap_err().to_string(),
        );
        errors.push(Item::new(3, 0).insert_versioned_async(conn).await.unwrap_err().to_string());
        errors.extend(wrapped_writes(conn).await);
        assert!(errors.iter().all(|error| error.contains(name)), "{errors:?}");
        conn.batch_execute("COMMIT").await.unwrap();
        assert_eq!(all_items(other).await, [row.clone(), Item::new(2, 0)]);
        // Diesel's own transaction commits under either.
        conn.transaction(async |conn| row.update_optimistic_async(conn).await).await.unwrap();
        assert_eq!(load(other, 1).await.version, 3);

        let pool = new_pool(&db.url, 1);
        pool.get().await.unwrap().batch_execute(&format!("SET {setting}")).await.unwrap();
        let combiner = Combiner::<Item, Db>::new(pool).unwrap();
        assert_matches!(combiner.modify_async(2, |item| item.stock = 9).await, Err(Error::Invalid(why)) if why.contains(name));
        combiner.shutdown_async().await;
    }
}

#[scenario(only(mysql, mariadb))]
async fn a_connection_that_reads_uncommitted_rows_is_refused() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    conn.batch_execute("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").await.unwrap();
    assert_matches!(Item::new(1, 9).update_optimistic_async(conn).await, Err(Error::Invalid(why)) if why.contains("UNCOMMITTED"));
}

#[scenario(only(mysql, mariadb))]
async fn batches_work_with_safe_updates() {
    let db = shop(3, 0);
    let conn = &mut connect(&db.url).await;
    conn.batch_execute("SET sql_safe_updates = 1").await.unwrap();
    let rows = all_items(conn).await;
    let rows = Item::update_all_optimistic_async(conn, rows).await.unwrap();
    let nested = conn.transaction(async |conn| {
        let rows = Item::update_all_optimistic_async(conn, rows).await?;
        Item::delete_all_optimistic_async(conn, rows).await
    });
    nested.await.unwrap();
    assert_eq!(all_items(conn).await, []);
}

#[scenario(only(mariadb))]
async fn under_snapshot_isolation_a_stale_copy_is_stale_and_its_transaction_goes_on() {
    let db = shop(2, 0);
    let (conn, other) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    conn.batch_execute("SET innodb_snapshot_isolation = ON").await.unwrap();
    let work = conn.transaction(async |conn| {
        let rows = all_items(conn).await;
        insert_order(conn, 1).await?;
        Item::modify_async(other, 1, |item| item.stock = 5).await?;
        let row = || rows[0].clone();
        let results = [
            row().update_optimistic_async(conn).await.map(drop),
            row().delete_optimistic_async(conn).await,
            row().touch_async(conn).await.map(drop),
            row().assert_current_async(conn).await,
            Item::patch_async(conn, 1, 1, item::stock.eq(9)).await.map(drop),
            Item::update_all_optimistic_async(conn, rows.clone()).await.map(drop),
        ];
        results.iter().for_each(
            |result| assert_matches!(result, Err(Error::Stale { found, .. }) if found.to_string() == "2"),
        );
        rows[1].clone().update_optimistic_async(conn).await
    });
    assert_eq!((work.await.unwrap().version, order_ids(other).await), (2, vec![1]));
}

#[scenario(only(mysql, mariadb))]
async fn a_timestamp_version_is_now_in_any_time_zone() {
    diesel::table! { stamps { id -> BigInt, version -> Timestamp } }
    #[derive(Debug, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned)]
    struct Stamp {
        id: i64,
        version: chrono::NaiveDateTime,
    }
    let db =
        Database::new(KIND, "CREATE TABLE stamps (id BIGINT PRIMARY KEY, version TIMESTAMP(6) NOT NULL)");
    let conn = &mut connect(&db.url).await;
    for (id, zone) in [(1, "+05:30"), (2, "-08:00")] {
        conn.batch_execute(&format!("SET time_zone = '{zone}'")).await.unwrap();
        let off = format!(
            "SELECT ABS(UNIX_TIMESTAMP(version) - UNIX_TIMESTAMP()) > 60 FROM stamps WHERE id = {id}"
        );
        let row = Stamp { id, version: Default::default() }.insert_versioned_async(conn).await.unwrap();
        assert_eq!(ask(conn, &off).await, "0");
        row.update_optimistic_async(conn).await.unwrap();
        assert_eq!(ask(conn, &off).await, "0");
    }
}

/// A relay takes `CLIENT_FOUND_ROWS` out of the handshake, as a connection made with `try_from` lacks it.
#[scenario(only(mysql, mariadb))]
async fn a_write_that_changes_nothing_succeeds_where_only_changed_rows_are_counted() {
    let db = shop(1, 0);
    db.run("INSERT INTO orders VALUES (1, 1, 1), (2, 1, 1)");
    let relay = diesel_lock_tests::Relay::new(&db.url, Duration::ZERO);
    relay.count_only_changed_rows();
    let conn = &mut connect(&relay.url).await;
    assert_eq!(diesel::update(orders::table).set(orders::amount.eq(1)).execute(conn).await, Ok(0));
    let work = Order::modify_in_transaction_async(conn, 1, async |conn, _| {
        Ok::<_, Error>(insert_order(conn, 3).await?)
    });
    assert_eq!((work.await.unwrap().0.amount, order_ids(conn).await), (1, vec![1, 2, 3]));
    let combiner = Combiner::<Order, Db>::new(new_pool(&relay.url, 1)).unwrap();
    assert_eq!(combiner.modify_and_insert_async(2, |_, _| Ok::<_, Error>(())).await.unwrap().amount, 1);
    combiner.shutdown_async().await;
}
