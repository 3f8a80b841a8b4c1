//! Locking reads.

use diesel_lock::Lock;

use super::*;

/// Whether another connection can lock the item at once.
#[flavor]
pub async fn can_lock(conn: &mut Conn, lock: Lock<Item>, id: i64) -> bool {
    match conn.transaction(async |conn| lock.nowait().find_async(conn, id).await).await {
        Err(Error::LockUnavailable(_)) => false,
        other => other.map(|_| true).unwrap(),
    }
}

#[scenario]
async fn a_lock_outside_a_transaction_is_refused() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let row = load(conn, 1).await;
    assert_matches!(Item::find_for_update_async(conn, 1).await, Err(Error::NotInTransaction));
    assert_matches!(Item::lock().find_all_async(conn, [1]).await, Err(Error::NotInTransaction));
    assert_matches!(Item::lock().filter(item::id.eq(1)).load_async(conn).await, Err(Error::NotInTransaction));
    assert_matches!(
        Item::find_or_insert_for_update_async(conn, 2, Item::new(2, 0)).await,
        Err(Error::NotInTransaction)
    );
    assert_matches!(row.lock_current_async(conn).await, Err(Error::NotInTransaction));
    assert_matches!(row.assert_current_async(conn).await, Err(Error::NotInTransaction));
}

#[scenario]
async fn a_lock_lets_reads_through_and_makes_locks_wait_for_the_write() {
    let db = shop(1, 10);
    let (locked, asked) = (Meeting::of(2), Meeting::of(2));
    let seen = race(&db, 2, async move |conn, index| {
        if index == 1 {
            locked.attend();
            assert_eq!(load(conn, 1).await.stock, 10);
            assert!(!can_lock(conn, Item::lock(), 1).await);
            asked.attend();
            return conn.transaction(async |conn| Item::find_for_update_async(conn, 1).await).await.unwrap();
        }
        let write = conn.transaction(async |conn| {
            let row = Item::find_for_update_async(conn, 1).await?;
            locked.attend();
            asked.attend();
            Item { stock: 3, ..row }.update_optimistic_async(conn).await
        });
        write.await.unwrap()
    });
    let seen = seen.await;
    assert_eq!((seen[1].stock, &seen[0]), (3, &seen[1]));
}

#[scenario]
async fn each_mode_excludes_at_least_what_it_promises() {
    let db = shop(2, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let row_locks = KIND != Kind::Sqlite;
    for (held, shares) in
        [(Item::lock(), false), (Item::lock().no_key(), false), (Item::lock().shared(), row_locks)]
    {
        let check = a.transaction(async |a| {
            held.find_async(a, 1).await?;
            assert!(!can_lock(b, Item::lock(), 1).await && !can_lock(b, Item::lock().no_key(), 1).await);
            assert_eq!(can_lock(b, Item::lock().shared(), 1).await, shares);
            assert_eq!(can_lock(b, Item::lock(), 2).await, row_locks);
            Ok::<_, Error>(())
        });
        check.await.unwrap();
        assert!(can_lock(b, Item::lock(), 1).await);
    }
}

#[scenario]
async fn a_timeout_bounds_the_wait_in_any_language_and_changes_no_setting() {
    let db = shop(2, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    speak_german(b).await;
    b.batch_execute(KIND.pick("SELECT 1", "SET lock_timeout = '7s'", "SET innodb_lock_wait_timeout = 7"))
        .await
        .unwrap();
    let setting = KIND.pick(
        "SELECT * FROM pragma_busy_timeout",
        "current_setting('lock_timeout')",
        "@@innodb_lock_wait_timeout",
    );
    let before = ask(b, setting).await;
    let check = a.transaction(async |a| {
        Item::find_for_update_async(a, 1).await?;
        for timeout in [Duration::ZERO, Duration::from_micros(400), Duration::from_millis(200)] {
            let waits = b.transaction(async |b| {
                let start = Instant::now();
                assert_matches!(
                    Item::lock().timeout(timeout).find_async(b, 1).await,
                    Err(Error::LockUnavailable(_))
                );
                assert!(
                    (timeout..Duration::from_secs(5)).contains(&start.elapsed()),
                    "{:?}",
                    start.elapsed()
                );
                if KIND != Kind::Sqlite {
                    assert_eq!(Item::lock().timeout(timeout).find_async(b, 2).await?.id, 2);
                }
                assert_eq!(ask(b, setting).await, before);
                Ok::<_, Error>(())
            });
            waits.await?;
            for strategy in STRATEGIES {
                let policy = Item::policy().strategy(strategy).lock_timeout(timeout);
                assert_matches!(
                    policy.modify_async(b, 1, |item| item.stock = 0).await,
                    Err(Error::LockUnavailable(_))
                );
            }
        }
        Ok::<_, Error>(())
    });
    check.await.unwrap();
    assert_eq!(ask(b, setting).await, before);
    assert_eq!(
        Item::policy()
            .lock_timeout(Duration::MAX)
            .modify_async(b, 1, |item| item.stock = 0)
            .await
            .unwrap()
            .version,
        2
    );
}

#[scenario]
async fn many_keys_come_back_in_the_order_given_and_none_is_dropped_silently() {
    let db = shop(5, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let check = a.transaction(async |a| {
        let rows = Item::lock().find_all_async(a, [4, 1, 3]).await?;
        assert_eq!(ids(&rows), [4, 1, 3]);
        assert!(!can_lock(b, Item::lock(), 3).await);
        assert_eq!(can_lock(b, Item::lock(), 2).await, KIND != Kind::Sqlite);
        assert_matches!(Item::lock().find_all_async(a, [1, 9]).await, Err(Error::NotFound { batch, .. }) if batch[0].position == 1);
        assert_matches!(Item::lock().find_all_async(a, [1, 2, 1]).await, Err(Error::RepeatedKey { positions: [0, 2], .. }));
        assert_eq!(Item::lock().find_all_async(a, Vec::<i64>::new()).await?, []);
        assert_matches!(Item::find_for_update_async(a, 9).await, Err(Error::NotFound { .. }));
        Ok::<_, Error>(())
    });
    check.await.unwrap();
}

#[scenario]
async fn opposite_orders_above_the_chunk_size_do_not_deadlock() {
    const ROWS: i64 = 2_500;
    let db = shop(ROWS, 10);
    let counts = race(&db, 2, async |conn, index| {
        let keys: Vec<_> = (1..=ROWS).map(|id| if index == 0 { id } else { ROWS + 1 - id }).collect();
        let mut count = 0;
        for _ in 0..3 {
            count += conn
                .transaction(async |conn| Item::lock().find_all_async(conn, &keys).await)
                .await
                .unwrap()
                .len();
        }
        count
    });
    assert_eq!(counts.await, [7_500; 2]);
}

#[scenario]
async fn workers_claim_each_job_once() {
    let db = shop(30, 0);
    db.run("CREATE INDEX item_status ON item (status, id)");
    let claimed = race(&db, 3, async |conn, _| {
        let mut claimed = Vec::new();
        loop {
            let jobs = diesel_lock::transaction_async(conn, async |conn| {
                let next =
                    Item::lock().skip_locked().filter(item::status.eq("new")).order(item::id.desc()).limit(4);
                let jobs =
                    next.load_async(conn).await?.into_iter().map(|job| Item { status: "done".into(), ..job });
                Item::update_all_optimistic_async(conn, jobs.collect()).await
            });
            let jobs = ids(&jobs.await.unwrap());
            assert!(jobs.len() <= 4 && jobs.is_sorted_by(|a, b| a > b));
            if jobs.is_empty() {
                return claimed;
            }
            claimed.extend(jobs);
        }
    });
    let mut claimed = claimed.await.concat();
    claimed.sort_unstable();
    assert_eq!(claimed, (1..=30).collect::<Vec<_>>());
}

#[scenario(except(sqlite))]
async fn skip_locked_passes_over_held_rows() {
    let db = shop(3, 0);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let check = a.transaction(async |a| {
        Item::find_for_update_async(a, 2).await?;
        let skip = b.transaction(async |b| {
            assert_eq!(ids(&Item::lock().skip_locked().filter(item::id.gt(0)).load_async(b).await?), [1, 3]);
            assert_eq!(ids(&Item::lock().shared().skip_locked().find_all_async(b, [3, 2, 1]).await?), [3, 1]);
            Ok::<_, Error>(())
        });
        skip.await
    });
    check.await.unwrap();
}

#[scenario]
async fn all_who_lock_a_missing_key_hold_its_one_row_in_turn() {
    let db = shop(1, 0);
    let step = Arc::new(Barrier::new(4));
    race(&db, 4, async move |conn, _| {
        for id in 10..20 {
            step.wait();
            let turn = conn.transaction(async |conn| {
                let row = Item::find_or_insert_for_update_async(conn, id, Item::new(id, 0)).await?;
                diesel::update(item::table.find(id)).set(item::stock.eq(row.stock + 1)).execute(conn).await?;
                Ok::<_, Error>(())
            });
            turn.await.unwrap();
        }
    })
    .await;
    assert_eq!(
        all_items(&mut connect(&db.url).await).await[1..],
        (10..20).map(|id| Item::new(id, 4)).collect::<Vec<_>>()
    );
}

#[scenario]
async fn lock_or_insert_names_a_wrong_key_and_another_unique_column() {
    let db = shop(1, 0);
    db.run("CREATE UNIQUE INDEX item_name ON item (name)");
    let conn = &mut connect(&db.url).await;
    let check = conn.transaction(async |conn| {
        assert_matches!(
            Item::find_or_insert_for_update_async(conn, 2, Item::new(3, 0)).await,
            Err(Error::Invalid(_))
        );
        let clash = Item::find_or_insert_for_update_async(conn, 2, Item { id: 2, ..Item::new(1, 0) }).await;
        assert_matches!(clash, Err(Error::Database(DatabaseError(DatabaseErrorKind::UniqueViolation, _))));
        Ok::<_, Error>(())
    });
    check.await.unwrap();
    assert_eq!(all_items(conn).await, [Item::new(1, 0)]);
}

#[scenario]
async fn a_checked_row_stays_current_until_the_commit() {
    let db = shop(1, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let (old, new) = (load(a, 1).await, Item::modify_async(b, 1, |item| item.stock = 0).await.unwrap());
    let check = a.transaction(async |a| {
        new.assert_current_async(a).await?;
        assert!(!can_lock(b, Item::lock().no_key(), 1).await);
        assert_eq!(can_lock(b, Item::lock().shared(), 1).await, KIND != Kind::Sqlite);
        new.lock_current_async(a).await?;
        assert!(!can_lock(b, Item::lock().shared(), 1).await);
        assert_matches!(old.assert_current_async(a).await, Err(Error::Stale { .. }));
        assert_matches!(old.lock_current_async(a).await, Err(Error::Stale { .. }));
        Ok::<_, Error>(())
    });
    check.await.unwrap();
}

#[scenario(only(mysql, mariadb))]
async fn our_calls_do_not_fix_the_callers_snapshot() {
    let db = shop(3, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let check = a.transaction(async |a| {
        Item::lock().find_all_async(a, [1, 2]).await?;
        Item::modify_async(a, 1, |_| {}).await?;
        drop(Item::take_async(a, 2, item::stock, 1, 0..).await?);
        Item::modify_async(b, 3, |item| item.stock = 0).await?;
        Ok::<_, Error>(load(a, 3).await.stock)
    });
    assert_eq!(check.await.unwrap(), 0);
}

#[scenario]
async fn lock_or_insert_keeps_to_the_models_timeout() {
    let db = shop(1, 0);
    let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; INSERT INTO item VALUES (2, 'x', NULL, 0, 'new', 1)").await.unwrap();
    let setting = KIND.pick("0", "current_setting('lock_timeout')", "@@innodb_lock_wait_timeout");
    let (before, start) = (ask(conn, setting).await, Instant::now());
    let lock = conn
        .transaction(async |conn| Impatient::find_or_insert_for_update_async(conn, 2, Item::new(2, 0)).await);
    assert_matches!(lock.await, Err(Error::LockUnavailable(_)));
    assert!(start.elapsed() < Duration::from_secs(20));
    assert_eq!(ask(conn, setting).await, before);
}

#[scenario]
async fn only_a_held_lock_is_waited_for_until_the_timeout() {
    let db = Database::new(KIND, "SELECT 1");
    let (conn, start) = (&mut connect(&db.url).await, Instant::now());
    let no_table = conn
        .transaction(async |conn| Item::lock().timeout(Duration::from_secs(20)).find_async(conn, 1).await);
    assert_matches!(no_table.await, Err(Error::Database(_)));
    assert!(start.elapsed() < Duration::from_secs(20));
}

#[scenario]
async fn a_call_that_writes_nothing_takes_no_lock() {
    let db = shop(2, 0);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let check = a.transaction(async |a| {
        let row = Item::find_for_update_async(a, 1).await?;
        drop(Item::update_changed_async(b, &row, &row, diesel_lock::OnConflict::Report).await?);
        let stale = Item { version: 7, ..Item::new(2, 0) }.update_optimistic_async(a).await;
        assert_matches!(stale, Err(Error::Stale { .. }));
        // InnoDB's UPDATE locks a row that does not match.
        assert_eq!(can_lock(b, Item::lock(), 2).await, KIND == Kind::Postgres);
        Ok::<_, Error>(())
    });
    check.await.unwrap();
}

#[scenario]
async fn lock_or_insert_adds_no_row_with_another_key_beside_an_existing_one() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let found =
        conn.transaction(async |conn| Item::find_or_insert_for_update_async(conn, 1, Item::new(9, 5)).await);
    assert_eq!(found.await.unwrap(), Item::new(1, 0));
    assert_eq!(ids(&all_items(conn).await), [1]);
}
