// Included once for the blocking enum and once for the async one, each of which is named `Any`.

use std::time::Duration;

use diesel_lock::named::Locks;
use diesel_lock::prelude::*;
use diesel_lock::{Changed, Combiner, Error, Guarded, OnConflict, Policy, Strategy};
use diesel_lock_tests::{Database, Kind};

use crate::models::*;

on_each_server!(on_sqlite: Sqlite, on_postgres: Postgres, on_mysql: Mysql, on_mariadb: Mariadb);

#[flavor]
async fn every_call(kind: Kind) {
    let db =
        Database::new(kind, &format!("{TABLES} {}", diesel_lock::migration::lock_tables(kind.database()).up));
    let url = db.url.replace("mariadb://", "mysql://");
    let (conn, other) = (&mut Any::establish(&url).await.unwrap(), &mut Any::establish(&url).await.unwrap());
    let variant = match conn {
        Any::Sqlite(_) => "sqlite",
        Any::Postgres(_) => "postgres",
        Any::Mysql(_) => "mysql",
    };
    assert_eq!(variant, kind.pick("sqlite", "postgres", "mysql"));
    single_rows(conn).await.unwrap();
    batches(conn).await.unwrap();
    locks(conn, other).await.unwrap();
    pooled(&url).await.unwrap();
    let report = Order::check_schema_async(conn).await.unwrap();
    assert_eq!(report.into_result(), Ok(()));
    let report = Item::check_schema_async(conn).await.unwrap();
    assert!(report.problems().any(|problem| *problem == diesel_lock::schema::Problem::MissingTrigger));
}

/// Leaves the items 1 and 2.
#[flavor]
async fn single_rows(conn: &mut Any) -> Result<(), Error> {
    let first = Item::new(1, 10).insert_versioned_async(conn).await?;
    let saved = Item { note: None, ..first.clone() }.update_optimistic_async(conn).await?;
    assert_eq!((&saved.note, saved.version), (&None, first.version + 1));
    assert!(matches!(first.clone().update_optimistic_async(conn).await, Err(Error::Stale { .. })));
    let edited = Item { stock: 11, ..first.clone() };
    let merged = Item::update_changed_async(conn, &first, &edited, OnConflict::Merge).await?;
    assert!(matches!(merged, Changed::Saved(Item { stock: 11, note: None, .. })));
    assert!(matches!(Item::take_async(conn, 1, item::stock, 12, 0..).await?, Guarded::Refused(_)));
    let moved = Item::transition_async(conn, 1, item::status, ["new"], "sold").await?.into_result().unwrap();
    assert_eq!(Item::patch_async(conn, 1, moved.version, item::stock.eq(0)).await?.status, "sold");
    assert!(matches!(
        Item::patch_async(conn, 1, 0, item::id.eq(2)).await,
        Err(Error::ProtectedColumn { .. })
    ));
    for strategy in [Strategy::Optimistic, Strategy::Pessimistic, Strategy::Adaptive] {
        Item::policy().strategy(strategy).modify_async(conn, 1, |item| item.stock += 1).await?;
    }
    let inserted = Item::new(2, 0).upsert_versioned_async(conn).await?;
    assert_eq!(Item::new(2, 3).upsert_versioned_async(conn).await?.version, inserted.version + 1);
    assert_eq!(Item::update_where_async(conn, item::stock.eq(3), item::stock.eq(5)).await?, 2);
    Item::new(3, 0).insert_versioned_async(conn).await?.delete_optimistic_async(conn).await
}

#[flavor]
async fn batches(conn: &mut Any) -> Result<(), Error> {
    let mut rows = Vec::new();
    for id in [9, 7, 8] {
        rows.push(Item { stock: id as i32, ..Item::new(id, 0).insert_versioned_async(conn).await? });
    }
    let saved = Item::update_all_optimistic_async(conn, rows.clone()).await?;
    assert_eq!(saved.iter().map(|item| item.stock).collect::<Vec<_>>(), [9, 7, 8]);
    assert_eq!(Item::update_each_optimistic_async(conn, rows).await?.rejected.len(), 3);
    Item::delete_all_optimistic_async(conn, saved).await?;
    assert_eq!(item::table.count().get_result::<i64>(conn).await?, 2);
    Ok(())
}

#[flavor]
async fn locks(conn: &mut Any, other: &mut Any) -> Result<(), Error> {
    assert!(matches!(Item::find_for_update_async(conn, 1).await, Err(Error::NotInTransaction)));
    other.batch_execute("BEGIN; UPDATE item SET stock = 6 WHERE id = 2").await?;
    let briefly = Policy::new().lock_timeout(Duration::from_millis(50));
    let held = briefly.transaction_async(conn, async |conn| Item::lock().shared().find_async(conn, 2).await);
    assert!(matches!(held.await, Err(Error::LockUnavailable(_))));
    other.batch_execute("COMMIT").await?;
    let undone = diesel_lock::transaction_async(conn, async |conn| {
        assert_eq!(Item::lock().nowait().shared().find_all_async(conn, [2, 1]).await?[0].stock, 6);
        Item::find_or_insert_for_update_async(conn, 4, Item::new(4, 0)).await?;
        Err::<(), _>(ShopError::SoldOut)
    });
    assert!(matches!(undone.await, Err(ShopError::SoldOut)));
    assert!(matches!(Item::modify_async(conn, 4, |_| {}).await, Err(Error::NotFound { .. })));
    Ok(())
}

#[flavor]
async fn pooled(url: &str) -> anyhow::Result<()> {
    let pool = new_pool(url);
    let combiner = Combiner::<Item, MultiBackend>::new(pool.clone())?;
    let sale = combiner.modify_and_insert_async(1, |item, inserts| {
        item.stock -= 3;
        (1..=3).for_each(|id| inserts.push(orders::table, Order { id, item_id: 1, amount: 1 }));
        Ok::<_, Error>(())
    });
    assert_eq!(sale.await?.stock, 2);
    combiner.shutdown_async().await;
    let (locks, conn) = (Locks::new(pool.clone()), &mut pool.get().await?);
    let guard = locks.try_acquire_async("job").await?;
    assert!(matches!(locks.try_acquire_async("job").await, Err(Error::Busy)));
    let count = guard.transaction_async(conn, async |conn| {
        diesel_lock::named::lock_for_transaction_async(conn, "other", Duration::ZERO).await?;
        Ok::<i64, Error>(orders::table.count().get_result(conn).await?)
    });
    assert_eq!(count.await?, 3);
    Ok(guard.release_async().await?)
}
