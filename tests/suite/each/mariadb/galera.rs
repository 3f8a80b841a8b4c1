//! Two nodes of a Galera cluster. `tests/run faults galera` starts it and runs these.

use diesel_lock::named::Locks;

use super::*;

/// Waits until a node has applied all that was committed on the others.
#[flavor]
async fn catch_up(url: &str) {
    connect(url).await.batch_execute("SET wsrep_sync_wait = 1; BEGIN; COMMIT").await.unwrap();
}

/// A shop with one unit left, and its URL on the second node.
#[flavor]
async fn cluster() -> (Database, String) {
    let (db, node) = (shop(1, 1), std::env::var("NODE2_URL").unwrap());
    db.run(&diesel_lock::migration::lock_tables(KIND.database()).up);
    catch_up(&node).await;
    let elsewhere = db.url_on(&node);
    (db, elsewhere)
}

#[scenario]
#[ignore = "needs a Galera cluster"]
async fn a_lock_stays_on_its_node_and_the_last_unit_still_sells_once() {
    let (db, elsewhere) = cluster().await;
    let (both_hold_the_lock, urls) = (Meeting::of(2), [db.url.clone(), elsewhere]);
    let meeting = both_hold_the_lock.clone();
    let sales = race(&db, 2, async move |_, index| {
        let conn = &mut connect(&urls[index]).await;
        let pessimistic = Item::policy().strategy(Strategy::Pessimistic);
        let sale = pessimistic.modify_in_transaction_async(conn, 1, async move |conn, item| {
            insert_order(conn, index as i64).await?;
            meeting.attend();
            item.stock -= 1;
            if item.stock < 0 { Err(ShopError::SoldOut) } else { Ok(()) }
        });
        sale.await
    })
    .await;
    assert_matches!(sales[..], [Ok(_), Err(ShopError::SoldOut)] | [Err(ShopError::SoldOut), Ok(_)]);
    assert!(both_hold_the_lock.arrivals() > 2, "the loser was not run again");
    catch_up(&db.url).await;
    let conn = &mut connect(&db.url).await;
    assert_eq!((load(conn, 1).await.stock, order_ids(conn).await.len()), (0, 1));
}

#[scenario]
#[ignore = "needs a Galera cluster"]
async fn the_fence_refuses_a_holder_whose_node_has_not_yet_applied_the_next_stamp() {
    let (db, elsewhere) = cluster().await;
    let (here, there) = (Locks::new(new_pool(&db.url, 1)), Locks::new(new_pool(&elsewhere, 1)));
    let guard = here.try_acquire_async("job").await.unwrap();
    catch_up(&elsewhere).await;
    let (conn, elsewhere, there) = (&mut connect(&db.url).await, &elsewhere, &there);
    let late = guard.transaction_async(conn, async move |conn| {
        insert_order(conn, 1).await?;
        // The store forgets the lock, in a commit that takes our node long to apply.
        let forget = "BEGIN; DELETE FROM diesel_lock_leases; \
            INSERT INTO item SELECT seq, '', '', 0, '', 1 FROM seq_2_to_50000; COMMIT";
        connect(elsewhere).await.batch_execute(forget).await?;
        there.try_acquire_async("job").await.map(drop)
    });
    assert_matches!(late.await, Err(Error::LockLost));
    assert!(order_ids(conn).await.is_empty());
}

#[scenario]
#[ignore = "needs a Galera cluster"]
async fn a_transaction_that_is_rolled_back_in_silence_while_it_prepares_is_run_again() {
    const CALLS: i32 = 500;
    let (db, elsewhere) = cluster().await;
    let urls = [db.url.clone(), elsewhere];
    race(&db, 2, async move |_, index| {
        let conn = &mut connect(&urls[index]).await;
        conn.set_prepared_statement_cache_size(diesel::connection::CacheSize::Disabled);
        let patient = Item::policy().retries(u32::MAX).max_backoff(Duration::ZERO);
        for _ in 0..CALLS {
            // One writes and then reads, and the other reads and then writes.
            if index == 0 {
                while let Err(error) = Item::add_async(conn, 1, item::stock, 1, ..).await {
                    assert_matches!(error, Error::RetriesExhausted { .. });
                }
            } else {
                let locking = patient.strategy(Strategy::Pessimistic);
                locking.modify_async(conn, 1, |item| item.stock += 1).await.unwrap();
            }
        }
    })
    .await;
    catch_up(&db.url).await;
    assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 1 + 2 * CALLS);
}
