//! Saves and deletes of many rows.

use diesel_lock::Rejection;

use super::locks::can_lock;
use super::*;

/// Ten rows in a shuffled order, of which positions 2 and 7 are stale and position 4 is deleted.
#[flavor]
async fn spoiled(db: &Database, conn: &mut Conn) -> Vec<Item> {
    db.run("UPDATE item SET version = 4 WHERE id IN (1, 10); DELETE FROM item WHERE id = 9");
    assert_eq!(all_items(conn).await.len(), 9);
    [5, 3, 10, 2, 9, 8, 4, 1, 7, 6].map(|id| Item::new(id, id as i32)).into()
}

fn summary<'a>(rejected: impl IntoIterator<Item = &'a Rejection>) -> Vec<(usize, Option<i64>)> {
    rejected.into_iter().map(|row| (row.position, row.found.as_ref().and_then(|tag| tag.version()))).collect()
}

const SPOILED: [(usize, Option<i64>); 3] = [(2, Some(4)), (4, None), (7, Some(4))];

#[scenario]
async fn a_batch_names_every_stale_and_missing_row_and_writes_nothing() {
    let db = shop(10, 0);
    let conn = &mut connect(&db.url).await;
    let rows = spoiled(&db, conn).await;
    let before = all_items(conn).await;
    let check = conn.transaction(async |conn| {
        let error = Item::update_all_optimistic_async(conn, rows.clone()).await.unwrap_err();
        assert_matches!(error, Error::Stale { batch, .. } if summary(batch) == SPOILED);
        assert!(error.to_string().contains("2 stale and 1 missing"), "{error}");
        QueryResult::Ok(())
    });
    check.await.unwrap();
    assert_matches!(Item::delete_all_optimistic_async(conn, rows.clone()).await, Err(Error::Stale { batch, .. }) if summary(batch) == SPOILED);
    assert_matches!(Item::update_all_optimistic_async(conn, rows[3..5].into()).await, Err(Error::NotFound { batch, .. }) if summary(batch) == [(1, None)]);
    assert_matches!(Item::update_all_optimistic_async(conn, rows[2..3].into()).await, Err(Error::Stale { batch, .. }) if summary(batch) == [(0, Some(4))]);
    let missing = Item::delete_all_optimistic_async(conn, rows[4..5].into()).await.unwrap_err();
    assert!(missing.to_string().contains("no row for 1 of the keys, the first at position 0"), "{missing}");
    assert_matches!(diesel::result::Error::from(missing).into(), Error::NotFound { batch, .. } if summary(batch) == [(0, None)]);
    let repeated = vec![rows[0].clone(), rows[1].clone(), rows[0].clone()];
    assert_matches!(
        Item::update_all_optimistic_async(conn, repeated).await,
        Err(Error::RepeatedKey { positions: [0, 2], .. })
    );
    assert_eq!(Item::update_all_optimistic_async(conn, vec![]).await.unwrap(), []);
    assert_eq!(all_items(conn).await, before);
}

#[scenario]
async fn the_second_mode_keeps_the_good_rows_and_returns_the_rest() {
    let db = shop(10, 0);
    let conn = &mut connect(&db.url).await;
    let rows = spoiled(&db, conn).await;
    let saved = Item::update_each_optimistic_async(conn, rows.clone()).await.unwrap();
    assert_eq!(
        saved.written,
        [5, 3, 2, 8, 4, 7, 6].map(|id| Item { version: 2, ..Item::new(id, id as i32) })
    );
    assert_eq!(summary(saved.rejected.iter().map(|(_, why)| why)), SPOILED);
    assert!(saved.rejected.iter().all(|(row, why)| *row == rows[why.position]));

    let deleted =
        Item::delete_each_optimistic_async(conn, [&saved.written[1..], &rows[..1]].concat()).await.unwrap();
    assert_eq!((deleted.written.len(), deleted.rejected.len()), (6, 1));
    assert_eq!(ids(&all_items(conn).await), [1, 5, 10]);
}

#[scenario]
async fn batches_of_every_size_keep_their_order_and_their_values() {
    let db = shop(2_300, 0);
    let (conn, mut random) = (&mut connect(&db.url).await, fastrand::Rng::with_seed(3));
    for size in [1, 2, 3, 129, 257, 1_025, 2_300] {
        let mut rows = all_items(conn).await;
        random.shuffle(&mut rows);
        let untouched = rows.split_off(size);
        for row in &mut rows {
            row.stock = random.i32(0..);
            row.note =
                random.bool().then(|| (0..random.usize(..40)).map(|_| random.char('!'..='😀')).collect());
        }
        let saved = Item::update_all_optimistic_async(conn, rows.clone()).await.unwrap();
        assert_eq!(
            saved,
            rows.into_iter().map(|row| Item { version: row.version + 1, ..row }).collect::<Vec<_>>()
        );
        let mut expected = [saved, untouched].concat();
        expected.sort_by_key(|row| row.id);
        assert_eq!(all_items(conn).await, expected);
    }
    let rows = all_items(conn).await;
    Item::delete_all_optimistic_async(conn, rows[1..].into()).await.unwrap();
    assert_eq!(all_items(conn).await, rows[..1]);
}

#[scenario(only(mariadb))]
async fn large_values_are_chunked_under_the_packet_limit() {
    let db = shop(40, 0);
    db.run("ALTER TABLE item MODIFY note LONGTEXT");
    let conn = &mut connect(&db.url).await;
    let rows: Vec<_> =
        (1..=40).map(|id| Item { note: Some("x".repeat(500_000)), ..Item::new(id, 0) }).collect();
    Item::update_all_optimistic_async(conn, rows).await.unwrap();
    assert_eq!(ask(conn, "SELECT SUM(LENGTH(note)) FROM item").await, "20000000");
}

#[scenario(except(sqlite))]
async fn lists_lock_in_key_order_however_the_rows_are_stored() {
    for call in 0..3 {
        let db = shop(1, 0);
        let descending: Vec<_> = (2..=40).rev().map(|id| format!("({id}, '', '', 0, '', 1)")).collect();
        db.run(&format!("INSERT INTO item VALUES {}", descending.join(", ")));
        let (held, url) = (Meeting::of(2), db.url.clone());
        let in_order = race(&db, 2, async move |conn, index| {
            if index == 0 {
                conn.batch_execute(KIND.pick("", "ANALYZE item; SET enable_indexscan = off", "DO 0"))
                    .await
                    .unwrap();
                let rows: Vec<_> = [6, 4, 2, 3, 5].map(|id| Item::new(id, 1)).into();
                held.attend();
                let done = match call {
                    0 => Item::update_all_optimistic_async(conn, rows).await.map(drop),
                    1 => Item::delete_all_optimistic_async(conn, rows).await,
                    _ => conn
                        .transaction(async |conn| Item::lock().find_all_async(conn, ids(&rows)).await)
                        .await
                        .map(drop),
                };
                return done.is_ok();
            }
            conn.batch_execute("BEGIN; UPDATE item SET stock = 1 WHERE id = 4").await.unwrap();
            held.attend();
            let (probe, patience) = (&mut connect(&url).await, Instant::now() + Duration::from_secs(20));
            while can_lock(probe, Item::lock(), 3).await
                && can_lock(probe, Item::lock(), 5).await
                && Instant::now() < patience
            {}
            let in_order = !can_lock(probe, Item::lock(), 2).await && can_lock(probe, Item::lock(), 6).await;
            conn.batch_execute("ROLLBACK").await.unwrap();
            in_order
        });
        assert_eq!(in_order.await, [true, true], "call {call}");
    }
}

#[scenario]
async fn overlapping_batches_do_not_deadlock() {
    let db = shop(300, 0);
    let written = race(&db, 3, async |conn, index| {
        let (mut random, mut written) = (fastrand::Rng::with_seed(index as u64), 0);
        for _ in 0..6 {
            let mut rows: Vec<_> =
                all_items(conn).await.into_iter().map(|row| Item { stock: row.stock + 1, ..row }).collect();
            random.shuffle(&mut rows);
            rows.truncate(200);
            // Inside a transaction a deadlock would surface, and not be retried.
            written += conn
                .transaction(async |conn| Item::update_each_optimistic_async(conn, rows).await)
                .await
                .unwrap()
                .written
                .len();
        }
        written
    });
    let written: usize = written.await.iter().sum();
    assert_eq!(
        all_items(&mut connect(&db.url).await).await.iter().map(|row| row.stock as usize).sum::<usize>(),
        written
    );
}

#[scenario(only(mysql, mariadb))]
async fn a_batch_inside_an_innodb_transaction_makes_no_attempt_that_it_would_undo() {
    let db = shop(2, 0);
    db.run("UPDATE item SET version = 2 WHERE id = 1");
    let (conn, updates) = (&mut connect(&db.url).await, Arc::new(AtomicUsize::new(0)));
    let seen = updates.clone();
    conn.set_instrumentation(move |event: diesel::connection::InstrumentationEvent<'_>| {
        if let diesel::connection::InstrumentationEvent::StartQuery { query, .. } = event {
            seen.fetch_add(usize::from(query.to_string().contains(" SET `item`")), SeqCst);
        }
    });
    let rows = vec![Item::new(1, 0), Item::new(2, 0)];
    let batch = conn.transaction(async |conn| Item::update_all_optimistic_async(conn, rows).await);
    assert_matches!(batch.await, Err(Error::Stale { .. }));
    assert_eq!(updates.load(SeqCst), 0);
}

#[scenario]
async fn a_batch_may_hold_rows_that_a_cascade_deletes_with_their_parent() {
    let db = shop(3, 0);
    db.run(KIND.pick(
        "ALTER TABLE item ADD parent BIGINT REFERENCES item (id) ON DELETE CASCADE",
        "ALTER TABLE item ADD parent BIGINT REFERENCES item (id) ON DELETE CASCADE",
        "ALTER TABLE item ADD parent BIGINT, ADD FOREIGN KEY (parent) REFERENCES item (id) ON DELETE CASCADE",
    ));
    db.run("UPDATE item SET parent = 1 WHERE id = 2");
    let conn = &mut connect(&db.url).await;
    conn.batch_execute(KIND.pick("PRAGMA foreign_keys = ON", "SELECT 1", "SELECT 1")).await.unwrap();
    let deleted = Item::delete_each_optimistic_async(conn, [1, 2, 9].map(|id| Item::new(id, 0)).into()).await;
    assert_eq!((ids(&deleted.unwrap().written), ids(&all_items(conn).await)), (vec![1, 2], vec![3]));
}

/// InnoDB's triggers can refuse only with an error.
#[scenario(except(mysql, mariadb))]
async fn a_row_that_a_trigger_keeps_is_rejected_and_not_reported_as_deleted() {
    let db = shop(3, 10);
    let veto =
        KIND.pick("SELECT RAISE(IGNORE) WHERE OLD.id = 2", "IF OLD.id = 2 THEN RETURN NULL; END IF", "");
    db.run(&KIND.trigger("t", "BEFORE DELETE ON item", veto));
    let conn = &mut connect(&db.url).await;
    let rows = all_items(conn).await;
    assert_matches!(
        Item::delete_all_optimistic_async(conn, rows.clone()).await,
        Err(Error::Refused { batch, .. }) if batch.len() == 1 && batch[0].position == 1 && batch[0].is_refused()
    );
    assert_eq!(all_items(conn).await, rows);
    let outcome = Item::delete_each_optimistic_async(conn, rows).await.unwrap();
    assert_eq!((ids(&outcome.written), outcome.rejected.len(), outcome.rejected[0].0.id), (vec![1, 3], 1, 2));
    assert_eq!(ids(&all_items(conn).await), [2]);
}
