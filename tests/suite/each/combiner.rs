//! The write combiner, on r2d2 in the blocking modules and on deadpool in the async ones.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::mpsc;

use diesel_lock::{Combiner, Inserts, Model, bounds::IntoKey};
use diesel_lock_tests::{Mishap, Relay, block_on};
use futures_lite::future::poll_once;

use super::*;
use crate::derive_models::{Category, Event};

type Shop = Combiner<Item, Db>;
type Call = Pin<Box<dyn Future<Output = Result<Item, ShopError>>>>;

fn sell(order: i64, amount: i32) -> impl FnMut(&mut Item, &mut Inserts<Db>) -> Result<(), ShopError> {
    move |item, inserts| {
        inserts.push(orders::table, Order { id: order, item_id: item.id, amount });
        item.stock -= amount;
        if item.stock < 0 { Err(ShopError::SoldOut) } else { Ok(()) }
    }
}

/// Puts a call into the queue without waiting for it.
fn submit(
    shop: &Shop,
    id: i64,
    change: impl FnMut(&mut Item, &mut Inserts<Db>) -> Result<(), ShopError> + Send + 'static,
) -> Call {
    let shop = shop.clone();
    let mut call: Call = Box::pin(async move { shop.modify_and_insert_async(id, change).await });
    match block_on(poll_once(&mut call)) {
        Some(result) => Box::pin(std::future::ready(result)),
        None => call,
    }
}

/// Holds the worker inside a closure on `id` until the sender is dropped, so that later calls form one batch.
fn stall(shop: &Shop, id: i64) -> (mpsc::Sender<()>, Call) {
    let ((entered, has_entered), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
    let call = submit(shop, id, move |_, _| {
        let _ = entered.send(());
        let _ = tokio::task::block_in_place(|| resumed.recv());
        Err(ShopError::SoldOut)
    });
    has_entered.recv().unwrap();
    (resume, call)
}

#[scenario]
async fn a_sale_stays_right_beside_another_combiner_and_plain_writers() {
    let db = shop(2, 120);
    let shops = [(); 2].map(|()| Shop::new(new_pool(&db.url, 1)).unwrap());
    let versions = race(&db, 12, async move |conn, index| {
        let mut versions = Vec::new();
        for round in 0..25 {
            let (id, order) = (1 + round % 2, index as i64 * 100 + round);
            let sold = match shops.get(index % 3) {
                Some(shop) => shop.modify_and_insert_async(id, sell(order, 1)).await,
                None => {
                    let plain = Item::modify_in_transaction_async(conn, id, async move |conn, item| {
                        item.stock -= 1;
                        if item.stock < 0 {
                            Err(ShopError::SoldOut)
                        } else {
                            Ok(insert_order(conn, order).await?)
                        }
                    });
                    plain.await.map(|(item, ())| item)
                }
            };
            match sold {
                Err(ShopError::SoldOut) => {}
                sold => versions.push(sold.map(|item| (item.id, item.version, item.stock)).unwrap()),
            }
        }
        versions
    });
    let mut versions = versions.await.concat();
    versions.sort_unstable();
    assert_eq!(
        versions,
        [1, 2]
            .into_iter()
            .flat_map(|id| (1..=120).map(move |n| (id, 1 + i64::from(n), 120 - n)))
            .collect::<Vec<_>>()
    );
    assert_eq!(order_ids(&mut connect(&db.url).await).await.len(), 240);
}

#[scenario]
async fn each_failure_is_its_callers_alone_and_a_refusal_is_decided_again() {
    let db = shop(2, 10);
    db.run("INSERT INTO orders VALUES (1, 1, 0)");
    let shop = Shop::new(new_pool(&db.url, 1)).unwrap();
    let (resume, _first) = stall(&shop, 1);
    let calls = [
        submit(&shop, 1, sell(2, 3)),
        submit(&shop, 1, sell(3, 50)),
        submit(&shop, 9, sell(4, 1)),
        // Takes the rest of the stock, but its order exists already.
        submit(&shop, 1, sell(1, 7)),
        submit(&shop, 1, sell(5, 2)),
        submit(&shop, 2, |item, inserts| sell(6, 1)(item, inserts).map(|()| item.version = 0)),
        submit(&shop, 2, sell(7, 4)),
    ];
    let panicking =
        submit(&shop, 2, |item, inserts| sell(8, 1)(item, inserts).map(|()| resume_unwind(Box::new(8))));
    drop(resume);
    let [first, sold_out, missing, duplicate, second, rewound, other] = calls.map(block_on);
    assert_eq!(
        [first, second, other].map(|item| item.map(|it| (it.stock, it.version)).unwrap()),
        [(7, 2), (5, 3), (6, 2)]
    );
    assert_matches!(sold_out, Err(ShopError::SoldOut));
    assert_matches!(missing, Err(ShopError::Lock(Error::NotFound { .. })));
    assert_matches!(
        duplicate,
        Err(ShopError::Lock(Error::Database(DatabaseError(DatabaseErrorKind::UniqueViolation, _))))
    );
    assert_matches!(rewound, Err(ShopError::Lock(Error::ProtectedColumn { .. })));
    assert_eq!(catch_unwind(AssertUnwindSafe(|| block_on(panicking))).unwrap_err().downcast_ref(), Some(&8));
    let conn = &mut connect(&db.url).await;
    assert_eq!(
        all_items(conn).await,
        [Item { version: 3, ..Item::new(1, 5) }, Item { version: 2, ..Item::new(2, 6) }]
    );
    assert_eq!(order_ids(conn).await, [1, 2, 5, 7]);
}

#[scenario(except(sqlite))]
async fn a_row_that_is_locked_elsewhere_does_not_stall_the_others() {
    let db = shop(2, 10);
    let (shop, holder) = (Shop::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; UPDATE item SET stock = 5, version = 2 WHERE id = 1").await.unwrap();
    let blocked = [submit(&shop, 1, sell(1, 4)), submit(&shop, 1, sell(2, 2))];
    for stock in (0..10).rev() {
        assert_eq!(shop.modify_async(2, |item| item.stock -= 1).await.unwrap().stock, stock);
    }
    holder.batch_execute("COMMIT").await.unwrap();
    assert_matches!(blocked.map(block_on), [Ok(Item { stock: 1, version: 3, .. }), Err(ShopError::SoldOut)]);
}

#[scenario]
async fn a_row_that_stays_locked_fails_at_the_models_lock_timeout() {
    let db = shop(1, 10);
    let (shop, holder) =
        (Combiner::<Impatient, _>::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; UPDATE item SET stock = 5").await.unwrap();
    assert_matches!(shop.modify_async(1, |_| {}).await, Err(Error::LockUnavailable(_)));
    holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(shop.modify_async(1, |item| item.stock = 0).await.unwrap().version, 2);
}

#[scenario]
async fn a_full_queue_pushes_back_a_dropped_call_is_skipped_and_shutdown_finishes_the_rest() {
    let db = shop(1, 10);
    let shop = Shop::with_capacity(new_pool(&db.url, 1), 3).unwrap();
    let (resume, _first) = stall(&shop, 1);
    let [dropped, accepted, beyond] = [1, 2, 3].map(|order| submit(&shop, 1, sell(order, 1)));
    drop(dropped);
    assert!(!begins_and_ends(&shop));
    assert_matches!(block_on(beyond), Err(ShopError::Lock(Error::Closed)));
    drop(resume);
    shop.shutdown_async().await;
    assert_eq!(order_ids(&mut connect(&db.url).await).await, [2]);
    assert_eq!(block_on(accepted).unwrap().stock, 9);
    assert_matches!(shop.modify_async(1, |_| {}).await, Err(Error::Closed));
}

/// Starts a shutdown, and says whether it was over at once.
fn begins_and_ends(shop: &Shop) -> bool {
    block_on(poll_once(shop.shutdown_async())).is_some()
}

#[scenario]
async fn a_closure_that_calls_the_combiner_is_refused_and_does_not_hang() {
    let db = shop(1, 10);
    let shop = Shop::new(new_pool(&db.url, 1)).unwrap();
    let inner = shop.clone();
    assert_matches!(
        shop.try_modify_async(1, move |_| Shop::modify(&inner, 1, |_| {}).map(drop)).await,
        Err(Error::Invalid(_))
    );
}

#[scenario(except(sqlite))]
async fn a_lost_connection_stores_each_call_at_most_once_and_the_combiner_goes_on() {
    let db = shop(2, 1_000);
    let relay = Relay::new(&db.url, Duration::ZERO);
    let (shop, conn) = (Shop::new(new_pool(&relay.url, 1)).unwrap(), &mut connect(&db.url).await);
    for passed in 0..14 {
        let (resume, _first) = stall(&shop, 1);
        let calls = [0, 1].map(|n| (2 * passed + n, submit(&shop, 1 + n, sell(2 * passed + n, 1))));
        relay.cut_after(passed as usize);
        drop(resume);
        for (order, result) in calls.map(|(order, call)| (order, block_on(call))) {
            match result {
                Err(ShopError::Lock(Error::OutcomeUnknown(_))) => {}
                result => assert_eq!(order_ids(conn).await.contains(&order), result.is_ok(), "{result:?}"),
            }
        }
        relay.cut_after(1 << 20);
    }
    // Replies can come together or apart, so the sweep may have missed that to the commit.
    relay.spoil_commit(Mishap::Dropped);
    assert_matches!(block_on(submit(&shop, 1, sell(99, 1))), Err(ShopError::Lock(Error::OutcomeUnknown(_))));
    let stock: i32 = all_items(conn).await.iter().map(|item| item.stock).sum();
    let orders = order_ids(conn).await;
    assert_eq!((stock as usize + orders.len(), orders.last()), (2_000, Some(&99)));
}

#[scenario(except(sqlite))]
async fn calls_that_wait_for_a_locked_row_do_not_fill_the_queue() {
    let db = shop(2, 10);
    let (shop, holder) = (Shop::with_capacity(new_pool(&db.url, 1), 2).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; UPDATE item SET stock = 5 WHERE id = 1").await.unwrap();
    let blocked = [1, 2].map(|order| submit(&shop, 1, sell(order, 1)));
    assert_eq!(shop.modify_async(2, |item| item.stock = 0).await.unwrap().version, 2);
    assert_matches!(shop.modify_async(1, |_| {}).await, Err(Error::LockUnavailable(_)));
    holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(blocked.map(|call| block_on(call).unwrap().stock), [4, 3]);
}

#[scenario(except(sqlite))]
async fn an_insert_that_waits_for_a_lock_holds_up_only_its_own_call() {
    let db = shop(1, 10);
    let (shop, holder) = (Shop::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; INSERT INTO orders VALUES (1, 1, 1)").await.unwrap();
    let (resume, _first) = stall(&shop, 1);
    let [waiting, free] = [1, 2].map(|order| submit(&shop, 1, sell(order, 1)));
    drop(resume);
    assert_eq!(block_on(free).unwrap().stock, 9);
    holder.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(block_on(waiting).unwrap().stock, 8);
}

#[scenario]
async fn a_trigger_that_always_adds_one_gives_no_two_callers_the_same_version() {
    let db = shop(1, 10);
    db.run(KIND.pick(
        "CREATE TRIGGER t AFTER UPDATE OF stock ON item BEGIN UPDATE item SET version = OLD.version + 1; END",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.version := OLD.version + 1; RETURN NEW; END $$;
         CREATE TRIGGER t BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION f()",
        "CREATE TRIGGER t BEFORE UPDATE ON item FOR EACH ROW SET NEW.version = OLD.version + 1",
    ));
    let shop = Shop::new(new_pool(&db.url, 1)).unwrap();
    let (resume, _first) = stall(&shop, 1);
    let calls = [1, 2, 3].map(|order| submit(&shop, 1, sell(order, 1)));
    drop(resume);
    assert_eq!(calls.map(|call| block_on(call).unwrap().version), [2, 3, 4]);
    assert_eq!(load(&mut connect(&db.url).await, 1).await, Item { version: 4, ..Item::new(1, 7) });
}

#[scenario]
async fn calls_that_arrive_together_run_once_and_a_trigger_sees_each() {
    let db = shop(3, 10);
    let log = "INSERT INTO orders VALUES (10 * NEW.id + NEW.version, 0, 0)";
    db.run(&KIND.trigger("t", "AFTER UPDATE ON item", log));
    let (shop, runs) = (Shop::new(new_pool(&db.url, 1)).unwrap(), Arc::new(AtomicUsize::new(0)));
    let (resume, _first) = stall(&shop, 1);
    let calls = [3, 1, 2, 1, 3, 3].map(|id| {
        let runs = runs.clone();
        submit(&shop, id, move |_, _| {
            runs.fetch_add(1, SeqCst);
            Ok(())
        })
    });
    drop(resume);
    assert_eq!(calls.map(|call| block_on(call).unwrap().version), [2, 2, 2, 3, 3, 4]);
    assert_eq!(
        (runs.load(SeqCst), order_ids(&mut connect(&db.url).await).await),
        (6, vec![12, 13, 22, 32, 33, 34])
    );
}

/// Makes the calls while the pool is empty, so that they form two batches at most.
#[flavor]
async fn together<M: Model<Db, Id: Ord> + Clone + Send + Sync, const N: usize>(
    db: &Database,
    keys: [impl IntoKey<M::Key>; N],
) -> [M; N] {
    let pool = new_pool(&db.url, 1);
    let (held, combiner) = (pool.get().await.unwrap(), Combiner::<M, Db>::new(pool).unwrap());
    queue_then(&combiner, keys, || drop(held))
}

fn queue_then<M: Model<Db, Id: Ord> + Clone + Send + Sync, const N: usize>(
    combiner: &Combiner<M, Db>,
    keys: [impl IntoKey<M::Key>; N],
    then: impl FnOnce(),
) -> [M; N] {
    let mut calls =
        keys.map(|key| Box::pin(combiner.modify_and_insert_async(key, |_, _| Ok::<_, Error>(()))));
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    then();
    calls.map(|call| block_on(call).unwrap())
}

#[scenario(only(mysql, mariadb))]
async fn keys_that_a_collation_makes_equal_share_a_row_in_a_commit() {
    let db = Database::new(
        KIND,
        "CREATE TABLE `Select` (type VARCHAR(9) COLLATE utf8mb4_unicode_ci, code INT, `my order` TEXT, revision SMALLINT,
            PRIMARY KEY (type, code));
        INSERT INTO `Select` VALUES ('b', 1, 'x', 1)",
    );
    let rows: [Category; 3] = together(&db, [("b", 1), ("B", 1), ("b", 1)]).await;
    assert_eq!(rows.map(|row| row.revision.0), [2, 3, 4]);
}

#[scenario]
async fn each_caller_gets_a_timestamp_that_was_stored() {
    let column = KIND.pick("TEXT", "TIMESTAMP(0)", "DATETIME(0)");
    let db = Database::new(
        KIND,
        &format!(
            "CREATE TABLE events (id INT PRIMARY KEY, hits INT, at {column});
            INSERT INTO events VALUES (1, 0, '2100-01-01 00:00:00')"
        ),
    );
    let rows: [Event<chrono::NaiveDateTime>; 3] = together(&db, [1; 3]).await;
    assert!(rows.is_sorted_by(|a, b| a.at < b.at), "{rows:?}");
    let whole_seconds = rows.iter().all(|row| row.at.and_utc().timestamp_subsec_nanos() == 0);
    assert!(whole_seconds || KIND == Kind::Sqlite, "{rows:?}");
}

#[scenario]
async fn inserted_rows_keep_their_values_and_defaults_in_lists_of_any_length() {
    #[derive(diesel::Insertable)]
    #[diesel(table_name = item)]
    struct NewItem {
        id: i64,
        name: String,
        note: Option<String>,
        stock: i32,
        status: String,
        version: i64,
    }
    let db = Database::new(KIND, &TABLES.replace("note TEXT", "note VARCHAR(9) DEFAULT 'default'"));
    db.run("INSERT INTO item VALUES (0, '', '', 0, '', 1)");
    let row = |id: i64| NewItem {
        id,
        name: format!("*/ ?, {id}"),
        note: (id % 100 > 2).then(|| id.to_string()),
        stock: id as i32,
        status: "new".into(),
        version: 1,
    };
    let shop = Shop::new(new_pool(&db.url, 1)).unwrap();
    let many = submit(&shop, 0, move |_, inserts| {
        (1..=300).for_each(|id| inserts.push(item::table, row(id)));
        Ok(())
    });
    block_on(many).unwrap();
    let expected = (1..=300).map(row).map(|NewItem { id, name, note, stock, .. }| Item {
        name,
        note: note.or(Some("default".into())),
        ..Item::new(id, stock)
    });
    assert_eq!(all_items(&mut connect(&db.url).await).await[1..], expected.collect::<Vec<_>>());
}

#[scenario(except(sqlite))]
async fn inserts_that_wait_for_a_locked_parent_let_others_pass_and_all_follow_its_release() {
    let db = shop(3, 1_000);
    db.run("ALTER TABLE orders ADD FOREIGN KEY (item_id) REFERENCES item (id)");
    let (shop, holder) = (Shop::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; SELECT id FROM item WHERE id = 3 FOR UPDATE").await.unwrap();
    let (resume, _first) = stall(&shop, 1);
    let under_the_parent = |id| {
        submit(&shop, 1, move |_, inserts| {
            inserts.push(orders::table, Order { id, item_id: 3, amount: 1 });
            Ok(())
        })
    };
    let (waiting, beside) =
        ((0..20).map(under_the_parent).collect::<Vec<_>>(), submit(&shop, 2, sell(99, 1)));
    drop(resume);
    // The waiting calls have 30 seconds. They succeed only if these others are not made to wait with them.
    block_on(beside).unwrap();
    for order in 100..200 {
        shop.modify_and_insert_async(2, sell(order, 1)).await.unwrap();
    }
    holder.batch_execute("COMMIT").await.unwrap();
    // Nor may steady traffic starve them. With one retry in each pause, they would need several times this much.
    let (released, conn) = (Instant::now(), &mut connect(&db.url).await);
    while order_ids(conn).await.iter().filter(|&&id| id < 20).count() < 20 {
        assert!(released.elapsed() < Duration::from_secs(5));
        shop.modify_async(2, |item| item.stock += 1).await.unwrap();
    }
    assert!(waiting.into_iter().all(|call| block_on(call).is_ok()));
}

#[scenario]
async fn an_insert_that_stays_blocked_fails_at_the_models_lock_timeout() {
    let db = shop(1, 10);
    let (shop, holder) =
        (Combiner::<Impatient, _>::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; INSERT INTO orders VALUES (1, 1, 1)").await.unwrap();
    let duplicate = shop.modify_and_insert_async(1, |_, inserts| {
        inserts.push(orders::table, Order { id: 1, item_id: 1, amount: 1 });
        Ok(())
    });
    assert_matches!(duplicate.await, Err(Error::LockUnavailable(_)));
}

#[scenario]
async fn a_call_that_holds_the_pools_last_connection_fails_and_does_not_hang() {
    let db = shop(1, 10);
    let pool = new_pool(&db.url, 1);
    let (held, shop) = (pool.get().await.unwrap(), Combiner::<Impatient, _>::new(pool).unwrap());
    assert_matches!(shop.modify_async(1, |item| item.stock = 0).await, Err(Error::Pool(why)) if why.to_string().contains("in use"));
    drop(held);
    assert_eq!(shop.modify_async(1, |item| item.stock -= 1).await.unwrap().stock, 9);
}

#[scenario]
async fn a_closure_can_shut_its_combiner_down() {
    let db = shop(1, 10);
    let shop = Shop::new(new_pool(&db.url, 1)).unwrap();
    let inner = shop.clone();
    let last = shop.modify_async(1, move |item| {
        Shop::shutdown(&inner);
        item.stock = 0;
    });
    assert_eq!(last.await.unwrap().stock, 0);
    assert_matches!(shop.modify_async(1, |_| {}).await, Err(Error::Closed));
}

#[test]
fn blocking_calls_do_not_hang_on_the_only_thread_of_the_workers_runtime() {
    let db = shop(1, 10);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let shop = Shop::new(new_pool(&db.url, 1)).unwrap();
        // A worker on r2d2 has a thread of its own.
        match shop.modify(1, |item| item.stock = 0) {
            Err(Error::Invalid(why)) => assert!(IS_ASYNC && why.contains("_async")),
            saved => assert_eq!((IS_ASYNC, saved.unwrap().stock), (false, 0)),
        }
        let other = shop.clone();
        let elsewhere = tokio::task::spawn_blocking(move || other.modify(1, |item| item.stock = 5));
        assert_eq!(elsewhere.await.unwrap().unwrap().stock, 5);
        shop.shutdown();
        assert!(matches!(shop.modify_async(1, |_| {}).await, Err(Error::Closed)));
        shop.shutdown_async().await;
    });
}

#[scenario(only(mysql, mariadb))]
async fn a_write_behind_a_gap_lock_fails_no_call_beside_it() {
    let db = shop(100, 10);
    let (shop, holder) = (Shop::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; SELECT id FROM orders FOR UPDATE").await.unwrap();
    let (resume, _first) = stall(&shop, 1);
    let waiting = submit(&shop, 1, sell(1, 1));
    let others: Vec<_> = (2..=100).map(|id| submit(&shop, id, |_, _| Ok(()))).collect();
    drop(resume);
    assert!(others.into_iter().all(|call| block_on(call).is_ok()));
    holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(block_on(waiting).unwrap().stock, 9);
}
