//! Locks that end with their transaction, on each kind of connection.

use super::*;

#[flavor]
async fn try_elsewhere(url: &str, name: &'static str) -> Result<(), Error> {
    let mut conn = connect(url).await;
    conn.transaction(async |conn| named::lock_for_transaction_async(conn, name, Duration::ZERO).await).await
}

#[scenario]
async fn it_needs_a_transaction_and_a_name() {
    let db = database();
    let mut conn = connect(&db.url).await;
    assert_fails!(
        named::lock_for_transaction_async(&mut conn, "job", PATIENCE).await,
        Error::NotInTransaction
    );
    assert_fails!(try_elsewhere(&db.url, "").await, Error::Invalid(_));
}

/// with_advisory_lock 14: after a failed statement the unlock failed too, and hid the error.
#[scenario]
async fn it_ends_with_a_commit_or_a_failure() {
    let db = database();
    let mut conn = connect(&db.url).await;
    // Advisory locks belong to the whole PostgreSQL database, which the tests share.
    let [name, other] = ["a", "A"].map(|name| &*format!("{name} {} {CONNECTION}", std::process::id()).leak());
    for statement in ["SELECT 1", "SELECT missing_column FROM tally"] {
        let result = conn.transaction(async |conn| {
            named::lock_for_transaction_async(conn, name, PATIENCE).await?;
            named::lock_for_transaction_async(conn, name, Duration::ZERO).await?;
            assert_fails!(try_elsewhere(&db.url, name).await, Error::Busy);
            assert_eq!(try_elsewhere(&db.url, other).await.is_ok(), KIND != Kind::Sqlite);
            Ok::<_, Error>(conn.batch_execute(statement).await?)
        });
        assert_eq!(
            result.await.is_err_and(|error| error.to_string().contains("missing_column")),
            statement != "SELECT 1"
        );
        try_elsewhere(&db.url, name).await.unwrap();
    }
}

#[scenario]
async fn a_timeout_leaves_the_transaction_and_its_settings_alone() {
    let db = database();
    let (mut holder, mut waiter) = (connect(&db.url).await, connect(&db.url).await);
    let name = &format!("timeout {} {CONNECTION}", std::process::id());
    let setting = KIND.pick(
        "SELECT timeout FROM pragma_busy_timeout",
        "SELECT CAST(setting AS bigint) FROM pg_settings WHERE name = 'lock_timeout'",
        "SELECT CAST(@@innodb_lock_wait_timeout AS SIGNED)",
    );
    let before = number(&mut waiter, setting).await;
    let result = holder.transaction(async |holder| {
        named::lock_for_transaction_async(holder, name, PATIENCE).await?;
        let wait = async |waiter: &mut Conn| {
            let (start, timeout) = (std::time::Instant::now(), Duration::from_millis(150));
            assert_fails!(named::lock_for_transaction_async(waiter, name, timeout).await, Error::Busy);
            assert!(start.elapsed() >= timeout);
            Ok::<_, Error>(number(waiter, setting).await)
        };
        waiter.transaction(wait).await
    });
    assert_eq!(result.await.unwrap(), before);
}

#[scenario]
async fn it_guards_a_read_and_a_write() {
    let db = database();
    let workers = [(); 4].map(|()| {
        let url = db.url.clone();
        spawn(async move || {
            let mut conn = connect(&url).await;
            for _ in 0..15 {
                let added = conn.transaction(async |conn| {
                    named::lock_for_transaction_async(conn, "tally", PATIENCE).await?;
                    increment(conn).await
                });
                added.await.unwrap();
            }
        })
    });
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    assert_eq!(connect_and_tally(&db.url).await, 60);
}
