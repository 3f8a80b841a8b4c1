//! Every wait ends: for retries, for locks inside a transaction, and behind DDL.

use diesel_lock::Policy;

use super::*;

const SHORT: Duration = Duration::from_millis(200);

/// The settings that limit a connection's waits.
#[flavor]
async fn limits(conn: &mut Conn) -> String {
    let innodb = "CONCAT(@@innodb_lock_wait_timeout, ' ', @@lock_wait_timeout)";
    ask(conn, KIND.pick("''", "current_setting('lock_timeout')", innodb)).await
}

#[scenario]
async fn retries_end_at_the_deadline_with_their_last_cause_and_no_outer_wrapper_starts_over() {
    let db = shop(9, 0);
    db.run("UPDATE item SET version = 2");
    let (conn, runs) = (&mut connect(&db.url).await, &AtomicUsize::new(0));
    let outer = diesel_lock::transaction_async(conn, async move |conn| {
        let inner = Policy::new().deadline(Duration::ZERO).transaction_async(conn, async move |conn| {
            let stale = Item::new(1 + runs.fetch_add(1, SeqCst) as i64, 0);
            Ok::<_, ShopError>(stale.update_optimistic_async(conn).await?)
        });
        inner.await
    });
    assert_matches!(
        outer.await,
        Err(ShopError::Lock(Error::RetriesExhausted { attempts: 4, last, .. })) if matches!(**last, Error::Stale { table: "item", .. })
    );
    assert_eq!(runs.load(SeqCst), 4);
}

#[scenario]
async fn a_client_without_a_usable_tag_is_stale_at_once_inside_a_transaction() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let patch = diesel_lock::transaction_async(conn, async |conn| {
        Item::patch_async(conn, 1, diesel_lock::Expected::OneOf(Vec::new()), item::stock.eq(1)).await
    });
    assert_matches!(patch.await, Err(Error::Stale { .. }));
}

#[scenario]
async fn a_transactions_lock_timeout_bounds_each_wait_inside_it_and_ends_with_it() {
    let db = shop(1, 10);
    let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let before = limits(conn).await;
    holder.batch_execute("BEGIN; UPDATE item SET stock = 5").await.unwrap();
    let mut quickest = Duration::MAX;
    for call in 0..6 {
        let start = Instant::now();
        let work = Policy::new().lock_timeout(SHORT).transaction_async(conn, async move |conn| match call {
            0 => Item::find_for_update_async(conn, 1).await.map(drop),
            1 => Item::lock().timeout(Duration::MAX).find_async(conn, 1).await.map(drop),
            2 => Item::modify_async(conn, 1, |item| item.stock = 0).await.map(drop),
            3 => Item::new(1, 0).update_optimistic_async(conn).await.map(drop),
            4 => Item::new(1, 0).delete_optimistic_async(conn).await,
            _ => Ok(conn.batch_execute("UPDATE item SET stock = 0").await?),
        });
        match work.await {
            Err(Error::LockUnavailable(_)) => {}
            // Diesel does not name InnoDB's error in the caller's own statement.
            other => assert_matches!(other, Err(Error::Database(_)) if call == 5 && KIND.is_innodb()),
        }
        assert!((SHORT..Duration::from_secs(9)).contains(&start.elapsed()), "{call}: {:?}", start.elapsed());
        quickest = quickest.min(start.elapsed());
    }
    assert!(quickest < Duration::from_secs(1), "the timeout was rounded up to {quickest:?}");
    holder.batch_execute("COMMIT").await.unwrap();
    let nested = Policy::new().lock_timeout(Duration::from_secs(7)).transaction_async(conn, async |conn| {
        let outer = limits(conn).await;
        Item::policy().lock_timeout(SHORT).modify_async(conn, 1, |item| item.stock = 0).await?;
        Ok::<_, Error>(outer == limits(conn).await)
    });
    assert!(nested.await.unwrap());
    assert_eq!(limits(conn).await, before);
}

#[scenario(except(sqlite))]
async fn nowait_and_timeouts_hold_behind_ddl() {
    let db = shop(1, 10);
    let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let alter = if KIND == Kind::Postgres {
        "BEGIN; ALTER TABLE item ADD more INT"
    } else {
        "LOCK TABLES item WRITE"
    };
    holder.batch_execute(alter).await.unwrap();
    for timeout in [Duration::ZERO, SHORT] {
        let lock = move || Item::lock().timeout(timeout);
        let work = conn.transaction(async |conn| {
            assert_matches!(lock().find_async(conn, 1).await, Err(Error::LockUnavailable(_)));
            assert_matches!(
                lock().skip_locked().find_all_async(conn, [1, 2]).await,
                Err(Error::LockUnavailable(_))
            );
            assert_matches!(
                lock().shared().filter(item::id.eq(1)).load_async(conn).await,
                Err(Error::LockUnavailable(_))
            );
            insert_order(conn, timeout.subsec_millis().into()).await
        });
        work.await.unwrap();
    }
    for strategy in STRATEGIES {
        let change = Item::policy()
            .strategy(strategy)
            .lock_timeout(SHORT)
            .modify_async(conn, 1, |item| item.stock = 0);
        assert_matches!(change.await, Err(Error::LockUnavailable(_)));
    }
    assert_eq!(order_ids(conn).await, [0, 200]);
}

#[scenario]
async fn the_manuals_recipes_do_not_deadlock_on_a_foreign_key() {
    let db = Database::new(
        KIND,
        &TABLES.replace("amount INTEGER NOT NULL", "amount INT, FOREIGN KEY (item_id) REFERENCES item (id)"),
    );
    db.run("INSERT INTO item VALUES (1, '', NULL, 0, '', 1), (2, '', NULL, 0, '', 1)");
    race(&db, 6, async |conn, index| {
        for order in (0..10).map(|round| 100 * index as i64 + 2 * round) {
            let sale =
                Item::policy().retries(0).modify_in_transaction_async(conn, 1, async move |conn, item| {
                    item.stock += 1;
                    Ok::<_, Error>(insert_order(conn, order).await?)
                });
            sale.await.unwrap();
            let transfer = Policy::new().retries(0).transaction_async(conn, async move |conn| {
                let pair = Item::lock()
                    .no_key()
                    .find_all_async(conn, [1 + index as i64 % 2, 2 - index as i64 % 2])
                    .await?;
                insert_order(conn, order + 1).await?;
                Item::update_all_optimistic_async(conn, pair).await
            });
            transfer.await.unwrap();
        }
    })
    .await;
    assert_eq!(order_ids(&mut connect(&db.url).await).await.len(), 120);
}

#[scenario(only(sqlite))]
async fn sqlites_busy_error_is_waited_out_under_our_own_error_type() {
    let db = shop(1, 0);
    race(&db, 8, async |conn, index| {
        for order in (0..25).map(|round| 100 * index as i64 + round) {
            let policy = Item::policy().strategy(STRATEGIES[index % 3]);
            let sale = policy.modify_in_transaction_async(conn, 1, async move |conn, item| {
                item.stock += 1;
                Ok::<_, Error>(insert_order(conn, order).await?)
            });
            sale.await.unwrap();
        }
    })
    .await;
    assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 200);
}
