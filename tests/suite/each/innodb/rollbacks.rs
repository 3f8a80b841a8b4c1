//! Errors that can end the whole transaction, other than a deadlock.

use super::*;

/// `tests/run faults mariadb` runs this again with `innodb_rollback_on_timeout`.
#[scenario]
async fn an_ignored_lock_timeout_stores_all_or_nothing() {
    for locks in [false, true] {
        let db = shop(1, 0);
        let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
        holder.batch_execute("BEGIN; UPDATE item SET stock = 1").await.unwrap();
        conn.batch_execute("SET innodb_lock_wait_timeout = 1").await.unwrap();
        let survives = ask(conn, "@@innodb_rollback_on_timeout + 0").await == "0";
        let (patience, start) = (Duration::from_millis(1_200), Instant::now());
        let result = conn.transaction(async |conn| {
            insert_order(conn, 1).await?;
            let ignored = match locks {
                true => Item::lock().timeout(patience).find_async(conn, 1).await,
                false => Item::new(1, 0).update_optimistic_async(conn).await,
            };
            assert_matches!(ignored, Err(Error::LockUnavailable(_)));
            insert_order(conn, 2).await
        });
        assert_eq!(result.await.is_ok(), survives);
        assert!(!(locks && survives) || start.elapsed() >= patience, "the server's limit cut ours short");
        holder.batch_execute("ROLLBACK").await.unwrap();
        assert_eq!(order_ids(holder).await, if survives { vec![1, 2] } else { vec![] });
    }
}

/// The trigger stands in for a server that has no room for more locks.
#[scenario]
async fn an_ignored_full_lock_table_fails_the_callers_transaction() {
    let db = shop(1, 0);
    db.run(
        "CREATE TRIGGER t AFTER UPDATE ON item FOR EACH ROW SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1206",
    );
    let conn = &mut connect(&db.url).await;
    let result = conn.transaction(async |conn| {
        assert_matches!(Item::new(1, 0).update_optimistic_async(conn).await, Err(Error::Database(_)));
        insert_order(conn, 1).await
    });
    assert!(result.await.is_err());
    assert_eq!(order_ids(&mut connect(&db.url).await).await, [0; 0]);
}

#[scenario]
async fn a_procedure_that_rolls_back_and_refuses_is_no_conflict_behind_a_transparent_error() {
    #[derive(Debug, thiserror::Error)]
    enum Wrapping {
        #[error(transparent)]
        Lock(#[from] Error),
        #[error(transparent)]
        Diesel(diesel::result::Error),
        #[error(transparent)]
        Other(anyhow::Error),
    }
    let db = shop(1, 0);
    db.run(
        "CREATE PROCEDURE sell() BEGIN ROLLBACK; SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'sold out'; END",
    );
    let (conn, runs) = (&mut connect(&db.url).await, &AtomicUsize::new(0));
    for (language, in_anyhow) in [("en_US", false), ("en_US", true), ("de_DE", false)] {
        conn.batch_execute(&format!("SET lc_messages = '{language}'")).await.unwrap();
        let work = diesel_lock::transaction_async(conn, async move |conn| {
            runs.fetch_add(1, SeqCst);
            let refused = conn.batch_execute("CALL sell()").await;
            refused.map_err(
                |error| if in_anyhow { Wrapping::Other(error.into()) } else { Wrapping::Diesel(error) },
            )
        });
        assert_eq!((work.await.unwrap_err().to_string(), runs.swap(0, SeqCst)), ("sold out".into(), 1));
    }
}
