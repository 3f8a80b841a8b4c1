//! The settings of the chain on every kind of call, the support for tests, and the calls that follow Diesel's habits.

use diesel_lock::{Guarded, Isolation, Policy, testing};

use super::*;

#[scenario]
async fn every_call_keeps_to_the_lock_timeout_of_its_chain() {
    let db = shop(2, 10);
    let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    holder
        .batch_execute("BEGIN; UPDATE item SET stock = 5; INSERT INTO item VALUES (3, '', '', 0, '', 1)")
        .await
        .unwrap();
    let (brief, start) = (Item::policy().lock_timeout(Duration::from_millis(40)), Instant::now());
    let results = [
        brief.update_optimistic_async(conn, Item::new(1, 0)).await.map(drop),
        brief.delete_optimistic_async(conn, Item::new(1, 0)).await,
        brief.patch_async(conn, 1, 1, item::stock.eq(0)).await.map(drop),
        brief.take_async(conn, 1, item::stock, 1, 0..).await.map(drop),
        brief.update_all_optimistic_async(conn, vec![Item::new(1, 0), Item::new(2, 0)]).await.map(drop),
        brief.update_where_async(conn, item::id.gt(0), item::stock.eq(0)).await.map(drop),
        brief.upsert_versioned_async(conn, Item::new(1, 0)).await.map(drop),
        brief.insert_versioned_async(conn, Item::new(3, 0)).await.map(drop),
    ];
    for (number, result) in results.iter().enumerate() {
        assert!(matches!(result, Err(Error::LockUnavailable(_))), "{number}: {result:?}");
    }
    // Without the timeout each would wait for 30 seconds or more.
    assert!(start.elapsed() < Duration::from_secs(25));
    holder.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(brief.update_optimistic_async(conn, Item::new(1, 0)).await.unwrap().version, 2);
}

#[scenario]
async fn a_test_can_make_the_next_call_meet_a_conflict_inside_its_own_transaction() {
    let db = shop(1, 10);
    let (conn, runs) = (&mut connect(&db.url).await, &AtomicUsize::new(0));
    conn.begin_test_transaction().await.unwrap();
    let stale = || Error::stale("item", 1, 2);
    testing::fail_next_async(conn, stale()).await;
    assert_matches!(Item::new(1, 0).update_optimistic_async(conn).await, Err(Error::Stale { found, .. }) if *found == 2);
    assert_eq!(load(conn, 1).await, Item::new(1, 10));

    let sale = async move |conn: &mut Conn| {
        runs.fetch_add(1, SeqCst);
        Item::take_async(conn, 1, item::stock, 1, 0..).await
    };
    let serializable = Policy::new().isolation(Isolation::Serializable);
    for (policy, expected_runs) in [(serializable, 3), (serializable.retries(1), 2)] {
        testing::fail_next_async(conn, testing::conflict()).await;
        testing::fail_next_async(conn, stale()).await;
        let result = policy.transaction_async(conn, sale).await;
        assert_eq!((result.is_ok(), runs.swap(0, SeqCst)), (expected_runs == 3, expected_runs), "{result:?}");
        assert_eq!(load(conn, 1).await.stock, 9);
    }
    // Deeper inside, production too would get the conflict back, and have the level refused.
    testing::fail_next_async(conn, testing::conflict()).await;
    assert_matches!(conn.transaction(sale).await, Err(Error::Conflict(_)));
    let nested = conn.transaction(async |conn| serializable.transaction_async(conn, sale).await);
    assert_matches!(nested.await, Err(Error::Invalid(_)));
}

#[scenario]
async fn a_marked_test_transaction_takes_an_isolation_level_and_the_mark_ends_with_it() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let strict = Item::policy().isolation(Isolation::Serializable);
    let test = conn.test_transaction(async |conn| {
        testing::mark_test_transaction_async(conn).await?;
        strict.touch_async(conn, Item::new(1, 10)).await
    });
    assert_eq!((test.await.version, load(conn, 1).await.version), (2, 1));
    let production = conn.transaction(async |conn| strict.touch_async(conn, Item::new(1, 10)).await);
    assert_matches!(production.await, Err(Error::Invalid(_)));
    assert_matches!(strict.touch_async(conn, Item::new(1, 10)).await, Ok(Item { version: 2, .. }));
}

#[scenario]
async fn new_rows_get_first_versions_and_come_back_in_order_or_not_at_all() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let one = Item::insert_new_async(conn, NewItem::new(2)).await.unwrap();
    assert!(one == load(conn, 2).await && one.version > 1);
    let rows = (3..140).rev().map(|id| NewItem {
        note: (id % 3 == 0).then_some("third"),
        stock: id as i32,
        ..NewItem::new(id)
    });
    let mut many = Item::insert_all_new_async(conn, rows).await.unwrap();
    many.reverse();
    assert_eq!(many, all_items(conn).await[2..]);
    assert!(many.iter().all(|row| i64::from(row.stock) == row.id && row.note.is_some() == (row.id % 3 == 0)));
    assert!(many.windows(2).all(|pair| pair[0].version != pair[1].version));

    let error = Item::insert_all_new_async(conn, [200, 201, 1].map(NewItem::new)).await.unwrap_err();
    assert_matches!(error.as_diesel(), Some(DatabaseError(DatabaseErrorKind::UniqueViolation, _)));
    assert_matches!(
        Item::insert_new_async(conn, Item::new(300, 0)).await,
        Err(Error::ProtectedColumn { column: "version", .. })
    );
    assert_eq!(all_items(conn).await.len(), 139);
}

#[scenario]
async fn a_new_row_can_leave_its_key_to_the_database() {
    let key = KIND.pick("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY", "BIGINT AUTO_INCREMENT PRIMARY KEY");
    let db = Database::new(KIND, &TABLES.replacen("BIGINT PRIMARY KEY", key, 1));
    let conn = &mut connect(&db.url).await;
    let new = |stock| (item::name.eq("x"), item::stock.eq(stock), item::status.eq("new"));
    let mut rows = vec![Item::insert_new_async(conn, new(1)).await.unwrap()];
    rows.extend(Item::insert_all_new_async(conn, [2, 3].map(new)).await.unwrap());
    assert_eq!((ids(&rows), rows), (vec![1, 2, 3], all_items(conn).await));
}

#[scenario]
async fn of_the_upserts_that_hold_one_version_one_wins() {
    let db = shop(1, 0);
    for id in [1, 2] {
        let upsert = async move |conn: &mut Conn, stock| {
            Item::new(id, stock as i32).upsert_optimistic_async(conn).await
        };
        let (won, lost): (Vec<_>, Vec<_>) = race(&db, 4, upsert).await.into_iter().partition(Result::is_ok);
        assert_matches!(won[..], [Ok(row)] if *row == load(&mut connect(&db.url).await, id).await);
        assert!(lost.iter().all(|result| matches!(result, Err(Error::Stale { .. }))), "{lost:?}");
    }
}

#[scenario]
async fn further_changes_are_written_with_a_guarded_write_or_not_at_all_and_see_the_old_row() {
    let db = shop(1, 5);
    let conn = &mut connect(&db.url).await;
    let paid =
        Item::transition_with_async(conn, 1, item::status, ["new"], "paid", item::name.eq(item::status));
    let paid = Item {
        name: "new".into(),
        status: "paid".into(),
        version: 2,
        ..paid.await.map(|_| Item::new(1, 5)).unwrap()
    };
    let mut take = async |amount| {
        Item::take_with_async(conn, 1, item::stock, amount, 0.., item::name.eq("sold")).await.unwrap()
    };
    assert_eq!(take(6).await, Guarded::Refused(paid.clone()));
    assert_eq!(take(5).await, Guarded::Applied(Item { name: "sold".into(), stock: 0, version: 3, ..paid }));
    assert_matches!(
        Item::add_with_async(conn, 1, item::stock, 1, .., item::stock.eq(9)).await,
        Err(Error::Invalid(_))
    );
}
