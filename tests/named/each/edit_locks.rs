//! Locks that outlive a request, and jobs that run once in a period.

use std::sync::{Arc, Barrier};
use std::time::SystemTime;

use diesel_lock::named::EditLock;
use diesel_lock::prelude::*;
use diesel_lock::{Isolation, Policy};

use super::*;

const LONG: Duration = Duration::from_secs(600);
/// As if the time of every claim had passed.
const EXPIRE: &str = "UPDATE diesel_lock_fences SET stamped_at = 2";

diesel::table! { docs { id -> BigInt, team -> BigInt, title -> Text, version -> BigInt } }

#[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
struct Doc {
    id: i64,
    #[tenant]
    team: i64,
    title: String,
    version: i64,
}

#[flavor]
async fn save(conn: &mut Conn, lock: &EditLock, token: &str) -> Result<i64, Error> {
    let fenced = Doc::for_tenant(7).fenced_by(lock.with_token(token));
    Ok(fenced.patch_async(conn, 1, diesel_lock::Expected::Any, docs::title.eq("new")).await?.version)
}

#[scenario]
async fn an_edit_lock_fences_saves_from_any_connection_and_leaves_the_version_alone() {
    let db = database();
    db.run(
        "CREATE TABLE docs (id BIGINT PRIMARY KEY, team BIGINT, title TEXT, version BIGINT);
        INSERT INTO docs VALUES (1, 7, '', 1), (2, 7, '', 1)",
    );
    let (conn, other) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    assert_fails!(Doc::for_tenant(8).edit_lock_async(conn, 1).await, Error::NotFound { .. });
    let lock = Doc::for_tenant(7).edit_lock_async(conn, 1).await.unwrap();
    assert_eq!(Doc::all_tenants().edit_lock_async(other, 1).await.unwrap(), lock);
    assert_eq!(lock.holder_async(conn).await.unwrap(), None);

    let owner = "Zoë 100%/'\0".repeat(16);
    let first = lock.take_async(conn, &owner, Duration::from_secs(60)).await.unwrap();
    assert_fails!(lock.take_async(other, &owner, LONG).await, Error::Busy);
    lock.renew_async(other, &first, LONG).await.unwrap();
    // The time for which it was first taken has passed, and pruning must keep its owner.
    db.run("UPDATE diesel_lock_leases SET expires_at = 0");
    assert_eq!(named::prune_async(conn, Duration::ZERO).await.unwrap(), 0);
    let holder = lock.holder_async(other).await.unwrap().unwrap();
    let left = holder.until.duration_since(SystemTime::now()).unwrap();
    assert!(holder.owner == owner && left.abs_diff(LONG) < Duration::from_secs(30), "{holder:?}");
    assert_eq!(save(other, &lock, &first).await.unwrap(), 2);

    let second = lock.take_over_async(other, "b", LONG).await.unwrap();
    let foreign =
        Doc::for_tenant(7).edit_lock_async(conn, 2).await.unwrap().take_async(conn, "c", LONG).await.unwrap();
    for token in [&first, &foreign, &second.to_uppercase(), "", "\0"] {
        assert_fails!(save(conn, &lock, token).await, Error::LockLost);
        assert_fails!(lock.renew_async(conn, token, LONG).await, Error::LockLost);
        assert_fails!(lock.release_async(conn, token).await, Error::LockLost);
    }
    assert_eq!(lock.holder_async(conn).await.unwrap().unwrap().owner, "b");
    assert_eq!(save(conn, &lock, &second).await.unwrap(), 3);
    lock.release_async(conn, &second).await.unwrap();
    assert_fails!(save(conn, &lock, &second).await, Error::LockLost);

    let unchanged = Doc::for_tenant(7).fenced_by(lock.with_token(&second)).modify_async(conn, 1, |_| {});
    assert_fails!(unchanged.await, Error::LockLost);

    let third = lock.take_async(conn, "b", LONG).await.unwrap();
    db.run(EXPIRE);
    assert_fails!(save(conn, &lock, &third).await, Error::LockLost);
    assert_fails!(lock.renew_async(conn, &third, LONG).await, Error::LockLost);
    assert_eq!(lock.holder_async(conn).await.unwrap(), None);
}

#[scenario]
async fn a_row_whose_id_another_tenant_may_have_has_no_edit_lock() {
    let table =
        "CREATE TABLE docs (id BIGINT, team BIGINT, title TEXT, version BIGINT, PRIMARY KEY (team, id));
        INSERT INTO docs VALUES (1, 7, '', 1)";
    let db = Database::new(KIND, table);
    assert_fails!(
        Doc::for_tenant(7).edit_lock_async(&mut connect(&db.url).await, 1).await,
        Error::Invalid(_)
    );
}

#[scenario]
async fn a_take_over_waits_for_a_save_under_the_old_token() {
    let db = database();
    let (conn, lock, inside) =
        (&mut connect(&db.url).await, EditLock::named("doc").unwrap(), Arc::new(Barrier::new(2)));
    let token = lock.take_async(conn, "a", LONG).await.unwrap();
    let (mut other, started, same) = (connect(&db.url).await, inside.clone(), lock.clone());
    let successor = spawn(async move || {
        started.wait();
        same.take_over_async(&mut other, "b", LONG).await.unwrap();
        number(&mut other, "SELECT n FROM tally").await
    });
    let fenced = Policy::new().isolation(Isolation::ReadCommitted).fenced_by(lock.with_token(&token));
    let saves = fenced.transaction_async(conn, async move |conn| {
        inside.wait();
        for _ in 0..100 {
            increment(conn).await?;
        }
        Ok::<_, Error>(())
    });
    saves.await.unwrap();
    assert_eq!(successor.join().unwrap(), 100);
}

#[scenario]
async fn of_those_that_ask_at_once_one_gets_an_edit_lock_and_one_a_period() {
    let db = database();
    // The first round finds no rows, and the second finds rows whose time has passed.
    for _ in 0..2 {
        let (start, mut callers) = (Arc::new(Barrier::new(5)), Vec::new());
        for _ in 0..5 {
            let (mut conn, start) = (connect(&db.url).await, start.clone());
            callers.push(spawn(async move || {
                start.wait();
                let taken = EditLock::named("x").unwrap().take_async(&mut conn, "a", LONG).await;
                assert!(matches!(taken, Ok(_) | Err(Error::Busy)), "{taken:?}");
                let year = Duration::from_secs(366 * 86_400);
                [taken.is_ok(), named::claim_period_async(&mut conn, "x", year).await.unwrap()]
            }));
        }
        let wins: Vec<_> = callers.into_iter().map(|caller| caller.join().unwrap()).collect();
        assert_eq!([0, 1].map(|kind| wins.iter().filter(|won| won[kind]).count()), [1, 1]);
        db.run(EXPIRE);
    }
}

#[scenario]
async fn a_period_ends_on_its_boundary_and_a_rollback_gives_it_back() {
    let db = database();
    let (conn, year) = (&mut connect(&db.url).await, Duration::from_secs(366 * 86_400));
    let failed = diesel_lock::transaction_async(conn, async move |conn| {
        assert!(named::claim_period_async(conn, "job", year).await?);
        Err::<(), _>(Error::NegativeAmount)
    });
    assert_fails!(failed.await, Error::NegativeAmount);
    assert!(named::claim_period_async(conn, "job", year).await.unwrap());
    named::prune_async(conn, Duration::ZERO).await.unwrap();
    assert!(!named::claim_period_async(conn, "job", year).await.unwrap());
    assert_eq!(number(conn, "SELECT stamped_at FROM diesel_lock_fences").await % year.as_millis() as i64, 0);

    assert_fails!(named::claim_period_async(conn, "job", Duration::ZERO).await, Error::Invalid(_));
    db.run("DROP TABLE diesel_lock_fences");
    let missing = EditLock::named("x").unwrap().take_async(conn, "a", LONG).await.unwrap_err();
    assert!(missing.to_string().contains("diesel-lock lock-tables"), "{missing}");
}
