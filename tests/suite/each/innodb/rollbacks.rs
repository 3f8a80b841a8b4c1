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
        "CREATE TRIGGER t BEFORE UPDATE ON item FOR EACH ROW SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1206",
    );
    let conn = &mut connect(&db.url).await;
    let result = conn.transaction(async |conn| {
        assert_matches!(Item::new(1, 0).update_optimistic_async(conn).await, Err(Error::Database(_)));
        insert_order(conn, 1).await
    });
    assert!(result.await.is_err());
    assert_eq!(order_ids(&mut connect(&db.url).await).await, [0; 0]);
}
