//! `modify` and its kin.

use diesel_lock::matching;

use super::*;

#[flavor]
async fn buy(
    conn: &mut Conn,
    strategy: Strategy,
    order: i64,
    amount: i32,
    read: Meeting,
) -> Result<Item, ShopError> {
    let purchase =
        Item::policy().strategy(strategy).modify_in_transaction_async(conn, 1, async move |conn, item| {
            // Buyers who lock cannot both be here.
            if strategy == Strategy::Optimistic {
                read.attend();
            }
            if item.stock < amount {
                return Err(ShopError::SoldOut);
            }
            item.stock -= amount;
            Ok(insert_order(conn, order).await?)
        });
    purchase.await.map(|(item, ())| item)
}

#[scenario]
async fn two_buyers_cannot_both_take_the_last_of_the_stock() {
    for strategy in STRATEGIES {
        for (stock, amount) in [(1, 1), (100, 60)] {
            let (db, read) = (shop(1, stock), Meeting::of(2));
            let results =
                race(&db, 2, async move |conn, index| buy(conn, strategy, index as i64, amount, read).await)
                    .await;
            let winner = results.iter().position(Result::is_ok).unwrap();
            assert_matches!(results[1 - winner], Err(ShopError::SoldOut));
            let conn = &mut connect(&db.url).await;
            assert_eq!(order_ids(conn).await, [winner as i64]);
            assert_eq!(load(conn, 1).await, Item { version: 2, ..Item::new(1, stock - amount) });
        }
    }
}

#[scenario]
async fn no_increment_is_lost_when_strategies_mix() {
    let db = shop(1, 0);
    let versions = race(&db, 10, async |conn, index| {
        let (policy, mut versions) = (Item::policy().strategy(STRATEGIES[index % 3]), Vec::new());
        for _ in 0..10 {
            versions.push(policy.modify_async(conn, 1, |item| item.stock += 1).await.unwrap().version);
        }
        versions
    });
    let mut versions = versions.await.concat();
    versions.sort_unstable();
    assert_eq!(versions, (2..=101).collect::<Vec<_>>());
    assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 100);
}

#[scenario]
async fn with_the_defaults_64_writers_on_one_row_all_succeed() {
    let db = shop(1, 0);
    race(&db, 64, async |conn, _| {
        for _ in 0..3 {
            Item::modify_async(conn, 1, |item| item.stock += 1).await.unwrap();
        }
    })
    .await;
    assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 192);
}

#[scenario(only(sqlite))]
async fn sqlite_needs_no_busy_timeout_in_any_journal_mode() {
    for (journal, strategy) in
        ["WAL", "DELETE"].into_iter().flat_map(|journal| STRATEGIES.map(|it| (journal, it)))
    {
        let db = shop(1, 0);
        db.run(&format!("PRAGMA journal_mode = {journal}"));
        race(&db, 2, async move |conn, _| {
            for _ in 0..100 {
                Item::policy()
                    .strategy(strategy)
                    .modify_async(conn, 1, |item| item.stock += 1)
                    .await
                    .unwrap();
            }
        })
        .await;
        assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 200);
    }
}

#[scenario]
async fn a_refusal_is_not_retried_and_stores_nothing() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    for strategy in STRATEGIES {
        let mut runs = 0;
        let refused = Item::policy().strategy(strategy).try_modify_async(conn, 1, |item| {
            (item.stock, runs) = (0, runs + 1);
            // Even an error that would be retried if it came from the database.
            Err(Error::from(DatabaseError(DatabaseErrorKind::SerializationFailure, Box::new(String::new()))))
        });
        assert_matches!(refused.await, Err(Error::Conflict(_)));
        assert_eq!(runs, 1);
    }
    assert_matches!(Item::modify_async(conn, 9, |_| {}).await, Err(Error::NotFound { .. }));
    assert_eq!(load(conn, 1).await, Item::new(1, 10));
}

#[scenario]
async fn a_closure_may_not_change_the_key_or_the_version() {
    let db = shop(2, 10);
    let conn = &mut connect(&db.url).await;
    assert_matches!(
        Item::modify_async(conn, 1, |item| item.id = 2).await,
        Err(Error::ProtectedColumn { column: "id", .. })
    );
    let rewound = Item::modify_in_transaction_async(conn, 1, async |conn, item| {
        item.version = 0;
        Ok::<_, Error>(insert_order(conn, 1).await?)
    });
    assert_matches!(rewound.await, Err(Error::ProtectedColumn { column: "version", .. }));
    assert_eq!(
        (all_items(conn).await, order_ids(conn).await),
        (vec![Item::new(1, 10), Item::new(2, 10)], vec![])
    );
}

#[scenario]
async fn optimistic_retries_run_out_and_adaptive_locks_instead() {
    // Collisions are counted for all databases of the process together, so each connection module has a key of its own.
    let id = 7_000 + CONNECTION.bytes().fold(0, |id, letter| (31 * id + i64::from(letter)) % 1_000_003);
    let db = shop(1, 0);
    db.run(&format!("UPDATE item SET id = {id}"));
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let mut runs = 0;
    let mut interfere = |item: &mut Item| {
        (item.stock, runs) = (item.stock + 1, runs + 1);
        let rival = Item::policy().strategy(Strategy::Pessimistic).lock_timeout(Duration::ZERO);
        drop(wait_for(async || rival.modify_async(b, id, |item| item.stock += 1).await));
    };
    let optimistic =
        Item::policy().strategy(Strategy::Optimistic).retries(3).modify_async(a, id, &mut interfere).await;
    assert_matches!(optimistic, Err(Error::RetriesExhausted { attempts: 4, .. }));
    assert_eq!(Item::modify_async(a, id, &mut interfere).await.unwrap().version, 9);
    // The row is hot by now, so this call loses one attempt and not three.
    assert_eq!(Item::modify_async(a, id, &mut interfere).await.unwrap().version, 11);
    assert_eq!(runs, 10);
}

#[scenario]
async fn a_turn_never_deadlocks_with_a_nested_call_on_the_same_key_elsewhere() {
    let (first, second) = (shop(2, 0), shop(2, 0));
    let other = second.url.clone();
    race(&first, 6, async move |conn, index| {
        let other = &mut connect(&other).await;
        for round in 0..15 {
            let change = Item::modify_async(conn, 2, |item| {
                item.stock += 1;
                if index == 0 && round % 5 == 4 {
                    wait_for(async || Item::modify_async(other, 2, |item| item.stock = round).await).unwrap();
                }
            });
            change.await.unwrap();
        }
    })
    .await;
    assert_eq!(load(&mut connect(&first.url).await, 2).await.stock, 90);
    assert_eq!(load(&mut connect(&second.url).await, 2).await.stock, 14);
}

#[scenario]
async fn a_row_chosen_by_an_unindexed_filter_locks_no_other() {
    let db = shop(3, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let policy = Item::policy().strategy(Strategy::Pessimistic);
    let changed = policy.modify_async(a, matching(item::name.eq("item 2")), |item| {
        item.stock = 0;
        for id in [1, 2, 3] {
            let rival =
                wait_for(async || policy.lock_timeout(Duration::ZERO).modify_async(b, id, |_| {}).await);
            assert_eq!(rival.is_ok(), id != 2 && KIND != Kind::Sqlite, "{rival:?}");
        }
    });
    assert_eq!(changed.await.unwrap(), Item { version: 2, ..Item::new(2, 0) });
    assert_matches!(
        Item::modify_async(a, matching(item::stock.eq(10)), |_| {}).await,
        Err(Error::Ambiguous { .. })
    );
    assert_matches!(
        Item::modify_async(a, matching(item::stock.eq(11)), |_| {}).await,
        Err(Error::NotFound { .. })
    );
}

#[scenario]
async fn a_filter_still_holds_when_its_row_is_changed() {
    for strategy in STRATEGIES {
        let db = shop(1, 0);
        let claims = race(&db, 6, async move |conn, _| {
            let claim = |item: &mut Item| (item.status, item.stock) = ("taken".into(), item.stock + 1);
            Item::policy()
                .strategy(strategy)
                .modify_async(conn, matching(item::status.eq("new")), claim)
                .await
        });
        assert_eq!(
            claims.await.iter().filter(|claim| matches!(claim, Err(Error::NotFound { .. }))).count(),
            5
        );
        assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 1);
    }
}

#[scenario(only(postgres))]
async fn a_pessimistic_modify_lets_children_be_inserted() {
    let db = shop(1, 10);
    db.run("ALTER TABLE orders ADD FOREIGN KEY (item_id) REFERENCES item");
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    b.batch_execute("SET lock_timeout = '2s'").await.unwrap();
    let parent = Item::policy().strategy(Strategy::Pessimistic);
    parent.modify_async(a, 1, |_| wait_for(async || insert_order(b, 1).await).unwrap()).await.unwrap();
    assert_eq!(order_ids(a).await, [1]);
}

#[scenario]
async fn a_model_without_a_version_is_locked_whatever_the_call_asks() {
    let db = shop(1, 0);
    db.run("INSERT INTO orders VALUES (1, 1, 0)");
    race(&db, 4, async |conn, _| {
        for _ in 0..10 {
            Order::policy()
                .strategy(Strategy::Optimistic)
                .modify_async(conn, 1, |order| order.amount += 1)
                .await
                .unwrap();
        }
    })
    .await;
    assert_eq!(Order::modify_async(&mut connect(&db.url).await, 1, |_| {}).await.unwrap().amount, 40);
}

#[scenario]
async fn an_old_snapshot_leads_to_a_locking_reread_or_a_prompt_error() {
    for strategy in STRATEGIES {
        let db = shop(1, 0);
        let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
        let mut runs = 0;
        let is_isolated =
            KIND == Kind::Mariadb && ask(a, "SELECT @@innodb_snapshot_isolation + 0").await == "1";
        let rereads = KIND.is_innodb() && (!is_isolated || strategy == Strategy::Optimistic);
        let nested = a.transaction(async |a| {
            if KIND == Kind::Postgres {
                a.batch_execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
            }
            load(a, 1).await;
            Item::modify_async(b, 1, |item| item.stock += 10).await?;
            Item::policy()
                .strategy(strategy)
                .modify_async(a, 1, |item| (item.stock, runs) = (item.stock + 1, runs + 1))
                .await
        });
        match rereads {
            true => assert_eq!(nested.await.unwrap().stock, 11),
            false => assert_matches!(nested.await, Err(Error::Conflict(_))),
        }
        assert!(runs <= 2);
    }
}

#[scenario]
async fn the_wrappers_work_on_a_pool_and_inside_a_test_transaction() {
    let db = shop(1, 10);
    let pool = new_pool(&db.url, 1);
    let conn = &mut pool.get().await.unwrap();
    let inside = conn.test_transaction(async |conn| {
        let row =
            Item::modify_async(conn, 1, |item| item.stock -= 1).await?.update_optimistic_async(conn).await?;
        let refused = Item::modify_in_transaction_async(conn, row.id, async |conn, _| {
            insert_order(conn, 1).await?;
            Err::<(), _>(ShopError::SoldOut)
        });
        assert_matches!(refused.await, Err(ShopError::SoldOut));
        diesel_lock::transaction_async(conn, async |conn| Ok::<_, Error>(insert_order(conn, 2).await?))
            .await?;
        Ok::<_, Error>((Item::find_for_update_async(conn, 1).await?, order_ids(conn).await))
    });
    assert_eq!(inside.await, (Item { version: 3, ..Item::new(1, 9) }, vec![2]));
    assert_eq!((load(conn, 1).await, order_ids(conn).await), (Item::new(1, 10), vec![]));
}

#[scenario]
async fn inside_a_transaction_an_optimistic_modify_holds_no_lock_and_fails_alone() {
    let db = shop(1, 0);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let rival = Item::policy().strategy(Strategy::Pessimistic).lock_timeout(Duration::ZERO);
    let mut got_through = Vec::new();
    let work = a.transaction(async |a| {
        let optimistic = Item::policy().strategy(Strategy::Optimistic);
        let change = optimistic.modify_async(a, 1, |_| {
            got_through
                .push(wait_for(async || rival.modify_async(b, 1, |item| item.stock += 1).await).is_ok());
        });
        change.await?;
        let broken = optimistic.modify_async(a, 1, |item| item.stock = -5_000).await;
        assert_matches!(broken, Err(Error::Database(_)));
        Ok::<_, Error>(insert_order(a, 1).await?)
    });
    work.await.unwrap();
    assert_eq!(got_through, if KIND == Kind::Sqlite { vec![false] } else { vec![true, false] });
    assert_eq!(order_ids(b).await, [1]);
}
