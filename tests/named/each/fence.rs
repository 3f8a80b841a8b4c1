//! Fences, pruning and the tables, on each kind of connection.

use std::sync::mpsc;

use super::*;
use crate::custom_store::Forgetful;

/// Only the fence stands between two holders of these.
fn forgetful(db: &Database) -> Locks {
    Locks::with_store(new_pool(&db.url, 4), Forgetful::default())
}

#[scenario]
async fn only_the_latest_holder_commits() {
    let db = database();
    let locks = forgetful(&db);
    let (first, other) =
        (locks.try_acquire_async("job").await.unwrap(), locks.try_acquire_async("Job").await.unwrap());
    connect_and_add(&db.url, &first).await.unwrap();
    let second = locks.try_acquire_async("job").await.unwrap();
    assert!(!first.is_lost());
    assert_fails!(connect_and_add(&db.url, &first).await, Error::LockLost);
    assert!(first.is_lost());
    connect_and_add(&db.url, &second).await.unwrap();
    connect_and_add(&db.url, &other).await.unwrap();
    second.release_async().await.unwrap();
    assert_fails!(connect_and_add(&db.url, &first).await, Error::LockLost);
    assert_eq!(connect_and_tally(&db.url).await, 3);
}

#[scenario]
async fn a_successor_waits_for_an_open_transaction() {
    let db = database();
    let (locks, url) = (forgetful(&db), db.url.clone());
    let first = locks.try_acquire_async("job").await.unwrap();
    let ((inside, is_inside), (resume, resumed)) = (mpsc::channel(), mpsc::sync_channel::<()>(0));
    let resumed = std::sync::Arc::new(std::sync::Mutex::new(resumed));
    let writer = spawn(async move || {
        let work = async move |conn: &mut Conn| {
            inside.send(()).unwrap();
            resumed.lock().unwrap().recv().unwrap();
            increment(conn).await
        };
        first.transaction_async(&mut connect(&url).await, work).await.unwrap();
        first
    });
    is_inside.recv().unwrap();
    match locks.acquire_async("job", Duration::from_millis(100)).await {
        Err(Error::Store(_)) if KIND == Kind::Sqlite => {}
        other => assert_fails!(other, Error::Busy),
    }
    resume.send(()).unwrap();
    // The successor that gave up has left no stamp waiting.
    let first = writer.join().unwrap();
    connect_and_add(&db.url, &first).await.unwrap();
    let _second = locks.acquire_async("job", PATIENCE).await.unwrap();
    assert_eq!(connect_and_tally(&db.url).await, 2);
}

#[scenario]
async fn holders_that_overlap_lose_no_write() {
    let db = database();
    let workers = [(); 4].map(|()| {
        let (locks, url) = (forgetful(&db), db.url.clone());
        spawn(async move || {
            let (mut conn, mut added) = (connect(&url).await, 0);
            while added < 10 {
                let guard = locks.acquire_async("job", PATIENCE).await.unwrap();
                // Read outside the transaction: the fence must cover all that follows the acquisition.
                let n = number(&mut conn, "SELECT n FROM tally").await;
                let write = async move |conn: &mut Conn| {
                    Ok(diesel::update(tally::table).set(tally::n.eq(n + 1)).execute(conn).await?)
                };
                match guard.transaction_async(&mut conn, write).await {
                    Ok(_) => added += 1,
                    other => assert_fails!(other, Error::LockLost),
                }
            }
        })
    });
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    assert_eq!(connect_and_tally(&db.url).await, 40);
}

#[scenario]
async fn an_old_snapshot_does_not_hide_a_later_holder() {
    let db = database();
    let (locks, mut conn) = (forgetful(&db), connect(&db.url).await);
    let first = locks.try_acquire_async("job").await.unwrap();
    let result = conn.transaction(async |conn| {
        if KIND == Kind::Postgres {
            conn.batch_execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
        }
        number(conn, "SELECT COUNT(*) FROM diesel_lock_fences").await;
        let _second = locks.try_acquire_async("job").await?;
        first.transaction_async(conn, increment).await
    });
    assert_fails!(result.await, Error::LockLost | Error::Conflict(_) | Error::LockUnavailable(_));
    assert_eq!(connect_and_tally(&db.url).await, 0);
}

#[scenario]
async fn a_transaction_needs_a_fence_and_rolls_back_on_error() {
    let db = database();
    let unfenced = Locks::unfenced(Forgetful::default()).try_acquire_async("job").await.unwrap();
    assert_fails!(connect_and_add(&db.url, &unfenced).await, Error::Invalid(_));
    let (guard, mut conn) = (forgetful(&db).try_acquire_async("job").await.unwrap(), connect(&db.url).await);
    let refuse = async |conn: &mut Conn| increment(conn).await.and(Err::<(), _>(Error::NegativeAmount));
    assert_fails!(guard.transaction_async(&mut conn, refuse).await, Error::NegativeAmount);
    assert_eq!(connect_and_tally(&db.url).await, 0);
}

#[scenario]
async fn a_long_transaction_does_not_hold_up_its_own_renewal() {
    let db = database();
    let locks = Locks::new(new_pool(&db.url, 2)).lease(Duration::from_secs(2));
    let (guard, mut conn) = (locks.acquire_async("job", PATIENCE).await.unwrap(), connect(&db.url).await);
    let guard = &guard;
    let work = async move |conn: &mut Conn| {
        let lost = guard.wait_until_lost_async(Duration::from_millis(2200)).await;
        increment(conn).await.map(|()| lost)
    };
    // SQLite has one writer at a time. There the lease runs out, but no successor can begin before the commit.
    assert_eq!(guard.transaction_async(&mut conn, work).await.unwrap(), KIND == Kind::Sqlite);
}

#[scenario]
async fn pruning_spares_what_is_held_and_lets_no_old_holder_back() {
    let db = database();
    let (locks, mut conn) = (Locks::new(new_pool(&db.url, 2)), connect(&db.url).await);
    let old_rows: Vec<_> = (0..450).map(|index| format!("('old-{index}', '', 1)")).collect();
    db.run(&format!("INSERT INTO diesel_lock_fences VALUES {}", old_rows.join(", ")));
    let stale = forgetful(&db).try_acquire_async("done").await.unwrap();
    locks.try_acquire_async("done").await.unwrap().release_async().await.unwrap();
    let held = locks.try_acquire_async("held").await.unwrap();

    assert_eq!(named::prune_async(&mut conn, Duration::MAX).await.unwrap(), 1);
    assert_eq!(named::prune_async(&mut conn, Duration::from_secs(3600)).await.unwrap(), 450);
    assert_eq!(named::prune_async(&mut conn, Duration::ZERO).await.unwrap(), 1);
    connect_and_add(&db.url, &held).await.unwrap();
    assert_fails!(connect_and_add(&db.url, &stale).await, Error::LockLost);
    let _again = locks.try_acquire_async("done").await.unwrap();
    assert_fails!(connect_and_add(&db.url, &stale).await, Error::LockLost);
}

#[scenario]
async fn the_rows_are_as_documented_and_the_migration_reverts() {
    let db = database();
    let (locks, mut conn) = (Locks::new(new_pool(&db.url, 2)), connect(&db.url).await);
    let guard = locks.try_acquire_async("a/b").await.unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let expires = number(&mut conn, "SELECT expires_at FROM diesel_lock_leases WHERE name = 'a%2Fb'").await;
    let stamped = number(&mut conn, "SELECT stamped_at FROM diesel_lock_fences WHERE name = 'a%2Fb'").await;
    assert!((expires - now - 30_000).abs() < 5_000 && (stamped - now).abs() < 5_000);
    guard.release_async().await.unwrap();

    db.run(&diesel_lock::migration::lock_tables(KIND.database()).down);
    let error = anyhow::Error::from(locks.try_acquire_async("job").await.unwrap_err());
    assert!(format!("{error:#}").contains("diesel_lock_leases"), "{error:#}");
    db.run(&diesel_lock::migration::lock_tables(KIND.database()).up);
}

#[scenario]
async fn an_owners_simultaneous_acquisitions_share_the_lock() {
    let db = database();
    let (owner, start) =
        (Locks::new(new_pool(&db.url, 2)).owner(), std::sync::Arc::new(std::sync::Barrier::new(3)));
    let threads = [(); 3].map(|()| {
        let (owner, start) = (owner.clone(), start.clone());
        spawn(async move || {
            start.wait();
            owner.acquire_async("job", PATIENCE).await.unwrap()
        })
    });
    for guard in threads.map(|thread| thread.join().unwrap()) {
        connect_and_add(&db.url, &guard).await.unwrap();
        guard.release_async().await.unwrap();
    }
}
