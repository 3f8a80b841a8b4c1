//! Retrying transactions, and what is left after a failure.

use std::panic::AssertUnwindSafe;

use diesel_lock::{Isolation, Policy, bounds::TransactionError};
use diesel_lock_tests::Relay;

use super::*;

#[flavor]
async fn bump(conn: &mut Conn, id: i64) -> QueryResult<()> {
    diesel::update(item::table.find(id)).set(item::stock.eq(item::stock + 1)).execute(conn).await.map(drop)
}

/// Two transactions update two rows in opposite orders with plain Diesel, and fail with `E`.
#[flavor]
async fn deadlock_is_retried<
    E: From<Error> + TransactionError<Marker> + std::fmt::Debug + Send + 'static,
    Marker: 'static,
>(
    wrap: fn(diesel::result::Error) -> E,
) {
    let (db, halfway) = (shop(2, 0), Meeting::of(2));
    let meeting = halfway.clone();
    race(&db, 2, async move |conn, index| {
        speak_german(conn).await;
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            bump(conn, 1 + index as i64).await.map_err(wrap)?;
            meeting.attend();
            bump(conn, 2 - index as i64).await.map_err(wrap)
        });
        work.await.unwrap();
    })
    .await;
    assert!(halfway.arrivals() > 2);
    assert_eq!(all_items(&mut connect(&db.url).await).await, [Item::new(1, 2), Item::new(2, 2)]);
}

#[scenario(except(sqlite))]
async fn a_deadlock_of_the_callers_statement_is_retried_inside_any_error_type() {
    #[derive(Debug, thiserror::Error)]
    enum Wrapping {
        #[error("locking failed")]
        Lock(#[from] Error),
        #[error("the query failed")]
        Diesel(#[from] diesel::result::Error),
        #[error(transparent)]
        Other(#[from] anyhow::Error),
    }

    deadlock_is_retried::<ShopError, _>(ShopError::Diesel).await;
    deadlock_is_retried::<ShopError, _>(|error| ShopError::Lock(error.into())).await;
    deadlock_is_retried::<Wrapping, _>(Wrapping::Diesel).await;
    deadlock_is_retried::<Wrapping, _>(|error| Wrapping::Other(error.into())).await;
    deadlock_is_retried::<anyhow::Error, _>(|error| anyhow::Error::from(error).context("while bumping"))
        .await;
    deadlock_is_retried::<Box<dyn std::error::Error + Send + Sync>, _>(|error| {
        ShopError::Diesel(error).into()
    })
    .await;
}

#[scenario]
async fn a_stale_save_inside_the_closure_is_retried_unless_its_version_is_fixed() {
    let (db, read) = (shop(1, 0), Meeting::of(2));
    race(&db, 2, async move |conn, _| {
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            let row = load(conn, 1).await;
            if KIND != Kind::Sqlite {
                read.attend();
            }
            Ok::<_, ShopError>(Item { stock: row.stock + 1, ..row }.update_optimistic_async(conn).await?)
        });
        work.await.unwrap();
    })
    .await;
    let conn = &mut connect(&db.url).await;
    let from_client = diesel_lock::transaction_async(conn, async |conn| {
        Ok::<_, ShopError>(Item::patch_async(conn, 1, 1, item::stock.eq(50)).await?)
    });
    assert_matches!(from_client.await, Err(ShopError::Lock(Error::Stale { .. })));
    assert_eq!(load(conn, 1).await.stock, 2);
}

#[scenario]
async fn write_skew_is_prevented_at_the_serializable_level() {
    let (db, read) = (shop(2, 1), Meeting::of(2));
    let left = race(&db, 2, async move |conn, index| {
        speak_german(conn).await;
        let work =
            Policy::new().isolation(Isolation::Serializable).transaction_async(conn, async move |conn| {
                let on_call: i64 = item::table.filter(item::stock.eq(1)).count().get_result(conn).await?;
                if KIND != Kind::Sqlite {
                    read.attend();
                }
                if on_call == 2 {
                    bump(conn, 1 + index as i64).await?;
                }
                Ok::<_, Error>(on_call == 2)
            });
        work.await.unwrap()
    });
    assert_eq!(left.await.iter().filter(|&&left| left).count(), 1);
}

#[scenario(only(postgres))]
async fn a_failure_at_the_commit_is_retried_or_reported_as_what_it_is() {
    let db = shop(1, 0);
    db.run(
        "CREATE SEQUENCE commits;
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF nextval('commits') = 1 THEN RAISE serialization_failure; END IF;
             IF NEW.id = 2 THEN RAISE check_violation; END IF;
             IF NEW.id = 3 THEN RAISE syntax_error_or_access_rule_violation; END IF;
             RETURN NULL;
         END $$;
         CREATE CONSTRAINT TRIGGER t AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION f()",
    );
    let conn = &mut connect(&db.url).await;
    diesel_lock::transaction_async(conn, async |conn| insert_order(conn, 1).await).await.unwrap();
    let refused = diesel_lock::transaction_async(conn, async |conn| insert_order(conn, 2).await).await;
    assert_matches!(refused, Err(DatabaseError(DatabaseErrorKind::CheckViolation, _)));
    assert_eq!((order_ids(conn).await, ask(conn, "currval('commits')").await), (vec![1], "3".into()));
    // On InnoDB this SQLSTATE would mean that the transaction had been rolled back.
    let refused = diesel_lock::transaction_async(conn, async |conn| Ok(insert_order(conn, 3).await?)).await;
    assert_matches!(refused, Err(Error::Database(_)));
}

#[scenario]
async fn only_the_outermost_transaction_sets_an_isolation_level_and_only_for_itself() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let level = KIND.pick("''", "current_setting('transaction_isolation')", "@@autocommit");
    let before = ask(conn, level).await;
    let policy = Policy::new().isolation(Isolation::Serializable);
    let nested = policy
        .transaction_async(conn, async move |conn| policy.transaction_async(conn, async |_| Ok(())).await);
    assert_matches!(nested.await, Err(Error::Invalid(_)));
    assert_eq!(ask(conn, level).await, before);
}

/// Makes the connection the victim of a deadlock on InnoDB, which picks the smaller transaction.
#[flavor]
pub async fn against_a_larger_rival<T: Send + 'static>(
    db: &Database,
    victim: impl AsyncFnOnce(&mut Conn, Meeting) -> T + Clone + Send + 'static,
) -> T {
    let halfway = Meeting::of(2);
    let both = race(db, 2, async move |conn, index| {
        if index == 1 {
            return Some(victim(conn, halfway).await);
        }
        let rival = conn.transaction(async |conn| {
            for id in 2..=20 {
                bump(conn, id).await?;
            }
            halfway.attend();
            bump(conn, 1).await
        });
        rival.await.map(|()| None).unwrap()
    });
    both.await.into_iter().flatten().next().unwrap()
}

#[scenario(only(mysql, mariadb))]
async fn an_ignored_deadlock_of_a_nested_call_fails_the_callers_transaction() {
    for call in 0..3 {
        let db = shop(20, 0);
        let result = against_a_larger_rival(&db, async move |conn, halfway| {
            let outer = conn.transaction(async |conn| {
                insert_order(conn, 1).await?;
                bump(conn, 1).await?;
                halfway.attend();
                let ignored = match call {
                    0 => Item::modify_async(conn, 2, |_| {}).await,
                    1 => Item::find_for_update_async(conn, 2).await,
                    _ => Item::new(2, 0).update_optimistic_async(conn).await,
                };
                assert_matches!(ignored, Err(Error::Conflict(_)));
                drop(insert_order(conn, 2).await);
                QueryResult::Ok(())
            });
            outer.await
        });
        assert!(result.await.is_err());
        assert_eq!(order_ids(&mut connect(&db.url).await).await, [0; 0]);
    }
}

#[scenario(except(sqlite))]
async fn the_outermost_wrapper_retries_the_deadlock_of_a_nested_call() {
    let (db, halfway) = (shop(2, 0), Meeting::of(2));
    race(&db, 2, async move |conn, index| {
        speak_german(conn).await;
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            Item::modify_async(conn, 1 + index as i64, |item| item.stock += 1).await?;
            halfway.attend();
            Ok::<_, ShopError>(Item::modify_async(conn, 2 - index as i64, |item| item.stock += 1).await?)
        });
        work.await.unwrap();
        insert_order(conn, index as i64).await.unwrap();
    })
    .await;
    let conn = &mut connect(&db.url).await;
    assert_eq!(
        (load(conn, 1).await.stock, load(conn, 2).await.stock, order_ids(conn).await),
        (2, 2, vec![0, 1])
    );
}

#[scenario(only(mariadb))]
async fn mariadb_snapshot_isolation_is_retried_from_the_top() {
    for shape in 0..3 {
        let db = shop(1, 0);
        let (conn, url, runs) = (&mut connect(&db.url).await, db.url.as_str(), &AtomicUsize::new(0));
        speak_german(conn).await;
        conn.batch_execute("SET innodb_snapshot_isolation = ON").await.unwrap();
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            insert_order(conn, 1).await?;
            load(conn, 1).await;
            if runs.fetch_add(1, SeqCst) == 0 {
                bump(&mut connect(url).await, 1).await?;
            }
            match shape {
                0 => bump(conn, 1).await?,
                1 => conn.transaction(async |conn| bump(conn, 1).await).await?,
                _ => drop(Item::modify_async(conn, 1, |item| item.stock += 1).await?),
            }
            Ok::<_, ShopError>(())
        });
        work.await.unwrap();
        assert_eq!((runs.load(SeqCst), load(conn, 1).await.stock, order_ids(conn).await), (2, 2, vec![1]));
    }
}

#[scenario]
async fn an_ignored_failure_stores_all_or_nothing() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let work = diesel_lock::transaction_async(conn, async |conn| {
        insert_order(conn, 1).await?;
        assert!(insert_order(conn, 1).await.is_err());
        drop(insert_order(conn, 2).await);
        Ok::<_, Error>(())
    });
    match (work.await, order_ids(conn).await) {
        (Err(Error::RolledBack), stored) if KIND == Kind::Postgres => assert_eq!(stored, [0; 0]),
        (result, stored) => assert_eq!((result.unwrap(), stored), ((), vec![1, 2])),
    }
    if KIND == Kind::Sqlite {
        let rolled_back = diesel_lock::transaction_async(conn, async |conn| {
            insert_order(conn, 3).await?;
            assert!(conn.batch_execute("INSERT OR ROLLBACK INTO orders VALUES (1, 1, 1)").await.is_err());
            drop(insert_order(conn, 4).await);
            Ok::<_, Error>(())
        });
        assert_matches!(rolled_back.await, Err(Error::RolledBack));
        assert_eq!(order_ids(conn).await, [1, 2]);
    }
}

#[scenario(only(mysql, mariadb))]
async fn writes_after_an_ignored_deadlock_do_not_autocommit() {
    let db = shop(20, 0);
    let result = against_a_larger_rival(&db, async |conn, halfway| {
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            bump(conn, 1).await?;
            halfway.attend();
            assert!(bump(conn, 2).await.is_err());
            Ok::<_, Error>(insert_order(conn, 1).await?)
        });
        (work.await, insert_order(conn, 2).await)
    });
    assert_matches!(result.await, (Err(Error::RolledBack), Ok(())));
    assert_eq!(order_ids(&mut connect(&db.url).await).await, [2]);
}

#[scenario(only(sqlite))]
async fn sqlites_busy_error_from_the_callers_statement_is_waited_out() {
    let db = shop(1, 0);
    let (conn, rival) = (&mut connect(&db.url).await, std::sync::Mutex::new(Some(connect(&db.url).await)));
    let mut holder = rival.lock().unwrap().take().unwrap();
    holder.batch_execute("BEGIN IMMEDIATE").await.unwrap();
    *rival.lock().unwrap() = Some(holder);
    let (rival, policy) = (&rival, Item::policy().strategy(Strategy::Optimistic).retries(0));
    let work = policy.modify_in_transaction_async(conn, 1, async move |conn, _| {
        // Closing the rival's connection frees its lock.
        Ok::<_, ShopError>(insert_order(conn, 1).await.inspect_err(|_| drop(rival.lock().unwrap().take()))?)
    });
    work.await.unwrap();
    assert!(rival.lock().unwrap().is_none());
}

#[scenario(except(sqlite))]
async fn a_lost_reply_gives_an_unknown_outcome_only_at_the_commit() {
    let db = shop(1, 0);
    let direct = &mut connect(&db.url).await;
    let (policy, mut met_commit) = (Item::policy().strategy(Strategy::Pessimistic), false);
    // A driver may send two messages together or apart, so a sweep can meet the commit twice or miss it.
    for passed in (0..40).cycle().take(200) {
        let relay = Relay::new(&db.url, Duration::ZERO);
        let (conn, before) = (&mut connect(&relay.url).await, load(direct, 1).await.stock);
        relay.cut_after(passed);
        let result = policy.modify_async(conn, 1, |item| item.stock += 1).await;
        let added =
            direct.transaction(async |conn| Item::find_for_update_async(conn, 1).await).await.unwrap().stock
                - before;
        match result {
            Ok(_) if met_commit => return assert_eq!(added, 1),
            Ok(_) => assert_eq!(added, 1),
            Err(Error::OutcomeUnknown(_)) => {
                assert!((0..=1).contains(&added));
                met_commit |= added == 1;
            }
            Err(error) => assert_eq!(added, 0, "{error:?}"),
        }
    }
    panic!("no sweep lost the reply to a commit and then got through");
}

/// The triggers stand in for a proxy or a cluster node that has lost its peer and keeps the connection.
#[scenario(except(sqlite))]
async fn a_commit_that_the_server_cannot_vouch_for_is_an_unknown_outcome() {
    let db = shop(1, 0);
    let postgres = "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE USING ERRCODE = NEW.name; END $$;
        CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON item INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()";
    let innodb = "CREATE TRIGGER fail AFTER UPDATE ON item FOR EACH ROW CASE NEW.name
        WHEN '08006' THEN SIGNAL SQLSTATE '08006'; WHEN '40003' THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1180;
        ELSE SIGNAL SQLSTATE '45000'; END CASE";
    db.run(KIND.pick("", postgres, innodb));
    let conn = &mut connect(&db.url).await;
    // Only PostgreSQL can run a trigger at COMMIT.
    for strategy in &STRATEGIES[..if KIND == Kind::Postgres { 2 } else { 1 }] {
        for (state, unknown) in [("08006", true), ("40003", true), ("45000", false)] {
            let result = Item::policy()
                .strategy(*strategy)
                .modify_async(conn, 1, |item| item.name = state.into())
                .await;
            match unknown {
                true => assert_matches!(result, Err(Error::OutcomeUnknown(_))),
                false => assert_matches!(result, Err(Error::Refused { .. })),
            }
        }
    }
}

#[scenario]
async fn a_panic_leaves_no_lock_and_no_open_transaction() {
    let db = shop(1, 0);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let panicking = AssertUnwindSafe(|| {
        wait_for(async || {
            let work = Item::policy().strategy(Strategy::Pessimistic).modify_in_transaction_async(
                a,
                1,
                async |conn, _| {
                    insert_order(conn, 1).await?;
                    conn.transaction(async |_| -> Result<(), Error> {
                        std::panic::resume_unwind(Box::new("on purpose"))
                    })
                    .await
                },
            );
            work.await
        })
    });
    assert_eq!(std::panic::catch_unwind(panicking).unwrap_err().downcast_ref(), Some(&"on purpose"));
    Item::policy().lock_timeout(Duration::ZERO).modify_async(b, 1, |_| {}).await.unwrap();
    insert_order(a, 2).await.unwrap();
    a.transaction(async |a| insert_order(a, 3).await).await.unwrap();
    assert_eq!(order_ids(b).await, [2, 3]);
}

#[scenario(only(mysql, mariadb))]
async fn our_outermost_transaction_keeps_its_connection_when_a_deadlock_is_disguised() {
    let db = shop(20, 0);
    let result = against_a_larger_rival(&db, async |conn, halfway| {
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            bump(conn, 1).await?;
            halfway.attend();
            Item::find_for_update_async(conn, 2).await.map_err(|_| ShopError::SoldOut)
        });
        (work.await, insert_order(conn, 1).await)
    });
    assert_matches!(result.await, (Err(ShopError::SoldOut), Ok(())));
    assert_eq!(order_ids(&mut connect(&db.url).await).await, [1]);
}

#[scenario]
async fn races_lost_on_different_rows_at_one_version_are_all_retried() {
    let db = shop(9, 0);
    db.run("UPDATE item SET version = 2 WHERE id < 9");
    let (conn, runs) = (&mut connect(&db.url).await, &AtomicUsize::new(1));
    let work = diesel_lock::transaction_async(conn, async move |conn| {
        Ok::<_, ShopError>(
            Item::new(runs.fetch_add(1, SeqCst) as i64, 0).update_optimistic_async(conn).await?,
        )
    });
    assert_eq!(work.await.unwrap().id, 9);
}

#[scenario]
async fn a_lock_that_was_told_not_to_wait_is_not_retried() {
    let db = shop(2, 0);
    let (conn, holder, runs) =
        (&mut connect(&db.url).await, &mut connect(&db.url).await, &AtomicUsize::new(0));
    holder.batch_execute("BEGIN; UPDATE item SET stock = 1 WHERE id = 2").await.unwrap();
    let work = Item::policy().strategy(Strategy::Optimistic).modify_in_transaction_async(
        conn,
        1,
        async move |conn, _| {
            runs.fetch_add(1, SeqCst);
            Ok::<_, ShopError>(Item::lock().nowait().find_async(conn, 2).await?)
        },
    );
    assert_matches!(work.await, Err(ShopError::Lock(Error::LockUnavailable(_))));
    assert_eq!(runs.load(SeqCst), 1);
}

#[scenario]
async fn a_refusal_behind_a_transparent_error_costs_no_more_than_any_other() {
    #[derive(Debug, thiserror::Error)]
    enum Wrapping {
        #[error("sold out")]
        SoldOut,
        #[error(transparent)]
        Lock(#[from] Error),
        #[error(transparent)]
        Other(anyhow::Error),
    }
    let db = shop(1, 0);
    let (conn, events) = (&mut connect(&db.url).await, Arc::new(AtomicUsize::new(0)));
    Item::modify_in_transaction_async(conn, 1, async |conn, _| Ok::<_, Error>(insert_order(conn, 1).await?))
        .await
        .unwrap();
    let (counter, mut counts) = (events.clone(), Vec::new());
    conn.set_instrumentation(move |_: diesel::connection::InstrumentationEvent<'_>| {
        _ = counter.fetch_add(1, SeqCst)
    });
    for transparent in [false, false, true, false] {
        let refused = Item::modify_in_transaction_async(conn, 1, async move |conn, _| {
            insert_order(conn, 2).await.map_err(Error::from)?;
            Err::<(), _>(if transparent {
                Wrapping::Other(anyhow::anyhow!("sold out"))
            } else {
                Wrapping::SoldOut
            })
        });
        assert_eq!(refused.await.unwrap_err().to_string(), "sold out");
        counts.push(events.swap(0, SeqCst));
    }
    assert_eq!((counts[2], counts[3], order_ids(conn).await), (counts[1], counts[1], vec![1]));
}
