//! Filters and tenants. Here an item's `status` says whose it is.

use diesel::JoinOnDsl;
use diesel_lock::{Combiner, Expected, OnConflict, Policy};
use diesel_lock_tests::{Relay, block_on};
use futures_lite::future::poll_once;

use super::*;

#[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, Versioned)]
#[diesel(table_name = item)]
struct Owned {
    id: i64,
    stock: i32,
    #[tenant]
    status: String,
    version: i64,
}

/// The items 1 and 2 are ours, and 3 and 4 theirs.
fn two_tenants() -> Database {
    let db = shop(4, 5);
    db.run("UPDATE item SET status = 'theirs', name = 'secret' WHERE id > 2");
    db
}

/// The same rows in a plain table, in one whose trigger may do anything, and in one whose key has no index.
fn tables() -> [Database; 3] {
    let all = [(); 3].map(|()| two_tenants());
    let sets_version = KIND.pick("SELECT 1", "NEW.version := NEW.version", "SET NEW.version = NEW.version");
    all[1].run(&KIND.trigger("odd", "BEFORE UPDATE ON item", sets_version));
    all[2].run("CREATE TABLE copy AS SELECT * FROM item; DROP TABLE item; ALTER TABLE copy RENAME TO item");
    all
}

const CALLS: usize = 22;

/// Makes one of the calls on a row, within our scope.
#[flavor]
async fn call(conn: &mut Conn, number: usize, row: Item) -> Result<(), Error> {
    let (ours, id) = (Item::policy().filter(item::status.eq("new")).filter(item::stock.lt(99)), row.id);
    let (own, edit) = (Item::new(1, 5), item::name.eq("edited"));
    let edited = Item { name: "edited".into(), ..row.clone() };
    match number {
        0 => ours.update_optimistic_async(conn, edited).await.map(drop),
        1 => ours.delete_optimistic_async(conn, row).await,
        2 => ours.update_group_async(conn, edited, item::version).await.map(drop),
        3 => ours.touch_async(conn, row).await.map(drop),
        4 => ours.patch_async(conn, id, row.version, edit).await.map(drop),
        5 => ours.delete_version_async(conn, id, Expected::Any).await,
        6 => ours.update_changed_async(conn, &row, &edited, OnConflict::Merge).await.map(drop),
        7 => ours.update_changed_async(conn, &row, &row, OnConflict::Report).await.map(drop),
        8 => ours.update_if_async(conn, id, item::stock.lt(0), edit).await.map(drop),
        9 => ours.take_async(conn, id, item::stock, 1, 0..).await.map(drop),
        10 => ours.transition_async(conn, id, item::name, ["none"], "edited").await.map(drop),
        11 => ours.update_all_optimistic_async(conn, vec![own, edited]).await.map(drop),
        12 => ours.delete_all_optimistic_async(conn, vec![own, row]).await,
        13 => ours.modify_async(conn, id, rename).await.map(drop),
        14 => ours.strategy(Strategy::Pessimistic).modify_async(conn, id, rename).await.map(drop),
        15 => ours.upsert_versioned_async(conn, edited).await.map(drop),
        16 => ours.upsert_optimistic_async(conn, edited).await.map(drop),
        17 => ours.find_for_update_async(conn, id).await.map(drop),
        18 => ours.find_or_insert_for_update_async(conn, id, edited).await.map(drop),
        19 => ours.assert_current_async(conn, &row).await,
        20 => ours.lock().find_all_async(conn, [1, id]).await.map(drop),
        _ => ours.lock().filter(item::id.eq(id)).first_async(conn).await.map(drop),
    }
}

fn rename(item: &mut Item) {
    item.name = "edited".into();
}

/// Makes a call in a transaction that is rolled back, and gives the rows as it left them.
#[flavor]
async fn try_call(conn: &mut Conn, number: usize, row: Item) -> (Result<(), Error>, Vec<Item>) {
    let mut outcome = None;
    let kept = &mut outcome;
    let undone = conn.transaction::<(), _, _>(async move |conn| {
        *kept = Some((call(conn, number, row).await, all_items(conn).await));
        Err(diesel::result::Error::RollbackTransaction)
    });
    assert!(undone.await.is_err());
    outcome.unwrap()
}

#[scenario]
async fn no_call_shows_or_takes_a_row_outside_its_scope() {
    for (kind, db) in tables().iter().enumerate() {
        let conn = &mut connect(&db.url).await;
        let before = all_items(conn).await;
        for number in 0..CALLS {
            let (result, _) = try_call(conn, number, Item::new(2, 5)).await;
            assert!(result.is_ok(), "table {kind}, call {number}: {result:?}");
            // The caller claims that the row is ours, at the right version and at a wrong one.
            for version in [1, 7] {
                let (result, after) = try_call(conn, number, Item { version, ..Item::new(3, 5) }).await;
                let cannot_insert = kind == 2 && [15, 16, 18].contains(&number);
                let is_hidden = match &result {
                    Err(Error::NotFound { batch, .. }) => batch.iter().all(|row| row.found.is_none()),
                    Err(Error::Invalid(reason)) => cannot_insert && reason.contains("unique index"),
                    _ => false,
                };
                assert!(is_hidden && after == before, "table {kind}, call {number}: {result:?}");
            }
        }
        let ours = Item::policy().filter(item::status.eq("new"));
        let partial =
            ours.update_each_optimistic_async(conn, vec![before[2].clone(), before[0].clone()]).await;
        let partial = partial.unwrap().into_result().unwrap_err();
        assert_eq!((ids(&partial.written), &partial.rejected[0].1.found), (vec![1], &None));
        assert_eq!(ours.update_where_async(conn, item::id.gt(0), item::stock.eq(0)).await.unwrap(), 2);
        assert_eq!(all_items(conn).await[2..], before[2..]);
    }
}

#[scenario]
async fn no_write_moves_a_row_out_of_its_scope() {
    for db in tables() {
        let conn = &mut connect(&db.url).await;
        let (ours, before) = (Item::policy().filter(item::status.like("new%")), all_items(conn).await);
        let (moved, give) =
            (|id| Item { status: "theirs".into(), ..Item::new(id, 5) }, item::status.eq("theirs"));
        let results = [
            ours.update_optimistic_async(conn, moved(1)).await.map(drop),
            ours.patch_async(conn, 1, 1, give).await.map(drop),
            ours.transition_async(conn, 1, item::status, ["new"], "theirs").await.map(drop),
            ours.take_with_async(conn, 1, item::stock, 1, 0.., give).await.map(drop),
            ours.update_where_async(conn, item::id.gt(0), give).await.map(drop),
            ours.update_changed_async(conn, &before[0], &moved(1), OnConflict::Merge).await.map(drop),
            ours.update_all_optimistic_async(conn, vec![Item::new(1, 0), moved(2)]).await.map(drop),
            ours.update_each_optimistic_async(conn, vec![Item::new(1, 0), moved(2)]).await.map(drop),
            ours.modify_async(conn, 1, |item| item.status = "theirs".into()).await.map(drop),
            ours.upsert_versioned_async(conn, moved(1)).await.map(drop),
            ours.insert_versioned_async(conn, moved(9)).await.map(drop),
            ours.insert_new_async(conn, NewItem { status: "theirs", ..NewItem::new(9) }).await.map(drop),
            ours.insert_all_new_async(
                conn,
                [NewItem::new(8), NewItem { status: "theirs", ..NewItem::new(9) }],
            )
            .await
            .map(drop),
        ];
        for (number, result) in results.iter().enumerate() {
            assert!(matches!(result, Err(Error::OutOfScope { table: "item" })), "{number}: {result:?}");
        }
        assert_matches!(
            ours.upsert_versioned_async(conn, moved(9)).await,
            Err(Error::OutOfScope { .. } | Error::Invalid(_))
        );
        assert_eq!(all_items(conn).await, before);

        // A column of the scope may change, if the row stays inside.
        let newer = |id| Item { status: "newer".into(), ..Item::new(id, 5) };
        let saved = ours.update_all_optimistic_async(conn, vec![newer(1), newer(2)]).await.unwrap();
        assert_eq!(saved, all_items(conn).await[..2]);
        assert_eq!(ours.patch_async(conn, 1, 2, item::status.eq("newest")).await.unwrap().status, "newest");
    }
}

#[scenario]
async fn a_generated_column_cannot_carry_a_row_out_of_its_scope() {
    let db = shop(1, 5);
    let kind = KIND.pick("VIRTUAL", "STORED", "STORED");
    db.run(&format!("ALTER TABLE item ADD COLUMN region INTEGER GENERATED ALWAYS AS (stock * 2) {kind}"));
    let conn = &mut connect(&db.url).await;
    let ours = || Item::policy().filter(diesel::dsl::sql::<diesel::sql_types::Bool>("REGION = 10 OR 1 = 0"));
    assert_matches!(ours().patch_async(conn, 1, 1, item::stock.eq(6)).await, Err(Error::OutOfScope { .. }));
    assert_matches!(ours().update_optimistic_async(conn, Item::new(1, 5)).await, Ok(Item { version: 2, .. }));
}

#[scenario]
async fn a_tenant_is_a_scope_that_only_a_call_for_all_tenants_can_change() {
    let db = two_tenants();
    let conn = &mut connect(&db.url).await;
    let (ours, give) = (Owned::for_tenant("new"), item::status.eq("theirs"));
    assert_matches!(ours.clone().patch_async(conn, 3, 1, item::stock.eq(0)).await.optional(), Ok(None));
    assert_matches!(ours.clone().patch_async(conn, 1, 1, give).await, Err(Error::OutOfScope { .. }));
    assert_matches!(ours.patch_async(conn, 1, 1, item::stock.eq(0)).await, Ok(Owned { stock: 0, .. }));
    assert_eq!(Owned::all_tenants().patch_async(conn, 1, 2, give).await.unwrap().status, "theirs");
}

#[scenario]
async fn an_insert_tests_its_own_tenant_without_a_transaction() {
    let db = Database::new(KIND, &TABLES.replace("status VARCHAR(20)", "status VARCHAR(20) DEFAULT 'new'"));
    let conn = &mut connect(&db.url).await;
    let (ours, theirs) = (|| Owned::for_tenant("new"), || Owned::for_tenant("theirs"));
    let events = super::instrumentation::record(conn);
    let stored = ours().insert_new_async(conn, NewItem::new(1)).await.unwrap();
    assert_eq!((stored.id, stored.stock, &*stored.status), (1, 1, "new"));
    assert_eq!(events().is_empty(), KIND.pick(true, true, false));
    assert_matches!(theirs().insert_new_async(conn, NewItem::new(2)).await, Err(Error::OutOfScope { .. }));

    // Only the stored row shows which tenant a default or a literal has given it.
    let plain = |id: i64| (item::id.eq(id), item::name.eq(""), item::stock.eq(0));
    let literal = |id| (plain(id), item::status.eq(diesel::dsl::sql::<diesel::sql_types::Text>("'new'")));
    assert_matches!(theirs().insert_new_async(conn, plain(3)).await, Err(Error::OutOfScope { .. }));
    assert_matches!(theirs().insert_new_async(conn, literal(4)).await, Err(Error::OutOfScope { .. }));
    assert_matches!(ours().insert_new_async(conn, plain(5)).await, Ok(Owned { id: 5, .. }));
    assert_matches!(ours().insert_new_async(conn, literal(6)).await, Ok(Owned { id: 6, .. }));
    assert_eq!(all_items(conn).await.iter().map(|row| row.id).collect::<Vec<_>>(), [1, 5, 6]);

    if KIND == Kind::Postgres {
        let too_long = "x".repeat(20) + " ";
        let row = NewItem { status: &too_long, ..NewItem::new(7) };
        let cut = Owned::for_tenant(too_long.clone()).insert_new_async(conn, row).await;
        assert_matches!(cut, Err(Error::OutOfScope { .. }));
    }
}

#[scenario(except(sqlite))]
async fn a_save_within_a_scope_is_still_one_round_trip() {
    // The other tests use up the places that `Item` has for prepared statements.
    #[derive(diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    struct Noted {
        id: i64,
        note: Option<String>,
        version: i64,
    }
    let db = two_tenants();
    let relay = Relay::new(&db.url, Duration::ZERO);
    let conn = &mut connect(&relay.url).await;
    let (ours, mut version) =
        (Noted::policy().filter(item::status.eq("new")).filter(item::note.is_null()), 1);
    db.run("UPDATE item SET note = NULL");
    let save = async |conn: &mut Conn| {
        version =
            ours.update_optimistic_async(conn, Noted { id: 1, note: None, version }).await.unwrap().version;
    };
    assert_eq!(fewest(conn, || relay.round_trips(), save).await, 1);
}

/// Queues calls while the pool's only connection is taken, so that they share a round.
#[flavor]
pub async fn in_one_round<T>(
    pool: &Pool,
    mut calls: Vec<std::pin::Pin<Box<dyn Future<Output = T> + '_>>>,
) -> Vec<T> {
    let held = pool.get().await.unwrap();
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    drop(held);
    calls.into_iter().map(block_on).collect()
}

/// Takes one, and gives the row to the tenant `to`.
fn combined<'a, S: diesel_lock::bounds::Filters<Db> + Clone + 'static>(
    combiner: Combiner<Owned, Db, S, diesel_lock::bounds::Tenant<String>>,
    id: i64,
    to: Option<&'static str>,
) -> std::pin::Pin<Box<dyn Future<Output = Result<i32, Error>> + 'a>> {
    let change = move |row: &mut Owned| {
        row.stock -= 1;
        row.status = to.map_or(row.status.clone(), String::from);
    };
    Box::pin(async move { Ok(combiner.modify_async(id, change).await?.stock) })
}

#[scenario]
async fn each_combined_call_keeps_to_its_own_scope_as_the_earlier_calls_have_left_the_row() {
    let db = two_tenants();
    let pool = new_pool(&db.url, 1);
    let combiner = Combiner::<Owned, Db>::new(pool.clone()).unwrap();
    let [ours, theirs] = ["new", "theirs"].map(|tenant| combiner.with(Owned::for_tenant(tenant)));
    let plenty = combiner.with(Owned::for_tenant("new").filter(item::stock.gt(2)));
    let calls = vec![
        combined(ours.clone(), 1, None),
        combined(ours.clone(), 3, None),
        combined(theirs.clone(), 1, None),
        combined(ours.clone(), 1, Some("theirs")),
        combined(plenty.clone(), 1, None),
        combined(plenty.clone(), 1, None),
        combined(ours.clone(), 1, None),
        combined(plenty, 1, None),
        combined(combiner.with(Owned::all_tenants()), 1, Some("theirs")),
        combined(ours, 1, None),
        combined(theirs, 1, None),
    ];
    let brief = |result: Result<i32, Error>| match result {
        Err(Error::NotFound { .. }) => -1,
        Err(Error::OutOfScope { .. }) => -2,
        other => other.unwrap(),
    };
    let results: Vec<_> = in_one_round(&pool, calls).await.into_iter().map(brief).collect();
    assert_eq!(results, [4, -1, -1, -2, 3, -2, 2, -1, 1, -1, 0]);
}

#[scenario]
async fn a_combined_call_does_not_wait_for_another_tenants_row_and_has_its_own_timeout() {
    let db = two_tenants();
    let (combiner, holder) =
        (Combiner::<Owned, Db>::new(new_pool(&db.url, 1)).unwrap(), &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; UPDATE item SET stock = 1 WHERE id = 3").await.unwrap();
    let brief = |tenant| combiner.with(Owned::for_tenant(tenant).lock_timeout(Duration::from_millis(100)));
    let mut patient = combined(combiner.with(Owned::for_tenant("theirs")), 3, None);
    assert!(block_on(poll_once(&mut patient)).is_none());
    // SQLite's one lock keeps every call waiting.
    assert_matches!(block_on(combined(brief("new"), 3, None)), Err(error) if matches!(error, Error::NotFound { .. }) != (KIND == Kind::Sqlite));
    assert_matches!(block_on(combined(brief("theirs"), 3, None)), Err(Error::LockUnavailable(_)));
    holder.batch_execute("ROLLBACK").await.unwrap();
    assert_matches!(block_on(patient), Ok(4));
}

#[scenario(only(postgres))]
async fn under_row_level_security_a_combined_call_runs_with_its_setting_or_is_refused() {
    let db = two_tenants();
    let pool = new_pool(&db.url, 1);
    let policy = "ALTER TABLE item ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON item USING (status = current_setting('app.tenant'));
        DO $$ BEGIN EXECUTE format('GRANT USAGE ON SCHEMA %I TO pg_monitor', current_schema()); END $$;
        GRANT ALL ON item TO pg_monitor; SET ROLE pg_monitor; SET app.tenant = 'theirs'";
    pool.get().await.unwrap().batch_execute(policy).await.unwrap();
    let combiner = Combiner::<Owned, Db>::new(pool.clone()).unwrap().with(Owned::all_tenants());
    let [ours, theirs] = ["new", "theirs"].map(|tenant| combiner.setting("app.tenant", tenant));
    let calls = [(&ours, 1), (&theirs, 1), (&combiner, 3), (&theirs, 3), (&ours, 3), (&ours, 1)];
    let results =
        in_one_round(&pool, calls.map(|(handle, id)| combined(handle.clone(), id, None)).into()).await;
    assert_matches!(
        results[..],
        [Ok(4), Err(Error::NotFound { .. }), Err(Error::Invalid(why)), Ok(4), Err(Error::NotFound { .. }), Ok(3)]
            if why.contains("combiner.setting")
    );
    assert_eq!(ask(&mut pool.get().await.unwrap(), "current_setting('app.tenant')").await, "theirs");
}

#[scenario]
async fn a_join_chooses_each_row_once_and_locks_no_other_table() {
    let db = two_tenants();
    db.run("INSERT INTO orders VALUES (1, 2, 1), (2, 2, 9), (3, 2, 9), (4, 3, 9), (5, 1, 1)");
    let (conn, other) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let (join, large) = (orders::table.on(orders::item_id.eq(item::id)), orders::amount.gt(5));
    let work = conn.transaction(async |conn| {
        let chosen =
            Item::lock().filter(item::id.lt(4)).inner_join(join).filter(large).order(item::id.desc());
        assert_eq!(ids(&chosen.load_async(conn).await?), [3, 2]);
        if KIND != Kind::Sqlite {
            let hurried = Policy::new().lock_timeout(Duration::from_millis(50));
            let locks = hurried.transaction_async(other, async |other| {
                assert_matches!(
                    Item::lock().nowait().find_async(other, 2).await,
                    Err(Error::LockUnavailable(_))
                );
                Order::lock().load_async(other).await
            });
            assert_eq!(locks.await?.len(), 5);
        }
        Ok::<_, Error>(())
    });
    work.await.unwrap();
    let scoped = Item::policy().inner_join(join).filter(large.and(item::status.eq("new")));
    assert_matches!(scoped.touch_async(conn, Item::new(1, 5)).await, Err(Error::NotFound { .. }));
    assert_matches!(scoped.touch_async(conn, Item::new(2, 5)).await, Ok(Item { version: 2, .. }));
}

#[scenario]
async fn of_the_workers_that_claim_through_a_join_one_gets_the_row() {
    let db = shop(1, 5);
    db.run("INSERT INTO orders VALUES (1, 1, 1)");
    let claims = race(&db, 6, async |conn, _| {
        let claim = diesel_lock::transaction_async(conn, async |conn| {
            let ordered = Item::lock().inner_join(orders::table.on(orders::item_id.eq(item::id)));
            let found = ordered.filter(item::status.eq("new")).first_async(conn).await.optional()?;
            diesel::update(item::table).set(item::status.eq("taken")).execute(conn).await?;
            Ok::<_, Error>(found.is_some())
        });
        claim.await.unwrap()
    });
    assert_eq!(claims.await.iter().filter(|&&won| won).count(), 1);
}

#[scenario]
async fn where_tenants_share_an_id_no_call_takes_the_one_row_for_the_other() {
    let tables = TABLES.replacen(" PRIMARY KEY", "", 1).replacen(
        "version BIGINT NOT NULL",
        "version BIGINT NOT NULL, PRIMARY KEY (status, id)",
        1,
    );
    let db = Database::new(
        KIND,
        &format!(
            "{tables} INSERT INTO item VALUES (1, '', '', 1, 'new', 1), (1, '', '', 8, 'theirs', 1), (2, '', '', 8, 'theirs', 1)"
        ),
    );
    let (conn, ours) = (&mut connect(&db.url).await, Item::policy().filter(item::status.eq("new")));
    let foreign = NewItem { status: "third", ..NewItem::new(1) };
    assert_matches!(ours.insert_new_async(conn, foreign).await, Err(Error::OutOfScope { .. }));
    let foreign = Item { status: "third".into(), ..Item::new(1, 0) };
    assert_matches!(ours.insert_versioned_async(conn, foreign).await, Err(Error::OutOfScope { .. }));
    assert_matches!(ours.insert_new_async(conn, NewItem::new(2)).await, Ok(Item { id: 2, stock: 1, .. }));
    assert_matches!(ours.modify_async(conn, 1, rename).await, Ok(Item { stock: 1, version: 2, .. }));
    assert_eq!(ask(conn, "SELECT COUNT(*) FROM item WHERE status <> 'new' AND version = 1").await, "2");
    assert_eq!(all_items(conn).await.len(), 4);

    let combiner = Combiner::<Owned, Db>::new(new_pool(&db.url, 1)).unwrap().with(Owned::for_tenant("new"));
    assert_matches!(block_on(combined(combiner, 1, None)), Err(Error::Invalid(why)) if why.contains("primary_key"));
}

#[scenario(except(sqlite))]
async fn a_scope_sees_the_joined_table_as_it_is_now() {
    let db = shop(1, 5);
    db.run("INSERT INTO orders VALUES (5, 0, 1), (6, 0, 1)");
    let (conn, other) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let partner =
        orders::table.on(orders::id.eq(diesel::dsl::sql::<diesel::sql_types::BigInt>("item.stock")));
    let ours = Item::policy().inner_join(partner).filter(orders::amount.eq(1));

    // The row gets another partner in the scope, while we wait for its lock.
    other.batch_execute("BEGIN; UPDATE item SET stock = 6").await.unwrap();
    let (mut waiter, waiting) = (connect(&db.url).await, ours.clone());
    let waiter = spawn(async move || {
        waiter.transaction(async |conn| waiting.find_for_update_async(conn, 1).await).await
    });
    let blocked =
        "SELECT COUNT(*) FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))";
    while KIND == Kind::Postgres && ask(other, blocked).await == "0" {}
    other.batch_execute("COMMIT").await.unwrap();
    assert_matches!(waiter.join().unwrap(), Ok(Item { stock: 6, .. }));

    // The partner leaves the scope after our snapshot was taken.
    let is_isolated =
        KIND == Kind::Mariadb && ask(conn, "SELECT @@innodb_snapshot_isolation + 0").await == "1";
    let late = conn.transaction(async |conn| {
        order_ids(conn).await;
        other.batch_execute("UPDATE orders SET amount = 2").await?;
        ours.find_for_update_async(conn, 1).await
    });
    match is_isolated {
        true => assert_matches!(late.await, Err(Error::Conflict(_))),
        false => assert_matches!(late.await, Err(Error::NotFound { .. })),
    }
}
