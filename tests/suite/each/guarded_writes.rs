//! Conditions, patches, inserts, touches and merges.

use diesel_lock::{Changed, Expected, Guarded, OnConflict, Tag};

use super::*;

#[derive(Default, diesel::AsChangeset)]
#[diesel(table_name = item)]
struct Form {
    name: Option<String>,
    note: Option<Option<String>>,
    version: Option<i64>,
}

#[scenario]
async fn a_guarded_update_tells_a_refusal_from_a_missing_row() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let changes = (item::stock.eq(item::stock * 2), item::note.eq(None::<String>));
    let doubled = Item { note: None, version: 2, ..Item::new(1, 20) };
    // The OR must not reach past the key.
    let small = || item::stock.lt(15).or(item::name.eq("x"));
    assert_eq!(
        Item::update_if_async(conn, 1, small(), changes.clone()).await.unwrap(),
        Guarded::Applied(doubled.clone())
    );
    assert_eq!(
        Item::update_if_async(conn, 1, small(), changes.clone()).await.unwrap(),
        Guarded::Refused(doubled.clone())
    );
    assert_eq!(
        Item::update_if_async(conn, 1, item::note.ne("x"), changes.clone()).await.unwrap(),
        Guarded::Refused(doubled)
    );
    assert_matches!(Item::update_if_async(conn, 2, small(), changes).await, Err(Error::NotFound { .. }));
}

#[scenario]
async fn no_buyer_fails_while_stock_remains_and_the_last_unit_sells() {
    let db = shop(1, 25);
    let outcomes = race(&db, 8, async |conn, _| {
        let mut outcomes = Vec::new();
        for _ in 0..5 {
            outcomes.push(Item::take_async(conn, 1, item::stock, 1, 0..).await.unwrap().into_result());
        }
        outcomes
    });
    let (sold, refused): (Vec<_>, Vec<_>) = outcomes.await.concat().into_iter().partition(Result::is_ok);
    let mut sold: Vec<_> = sold.into_iter().flatten().map(|item| (item.stock, item.version)).collect();
    sold.sort_unstable();
    assert_eq!(sold, (0..25).map(|stock| (stock, 26 - i64::from(stock))).collect::<Vec<_>>());
    assert!(refused.into_iter().all(|outcome| outcome.unwrap_err().stock == 0));
}

#[scenario]
async fn a_refusal_never_shows_a_row_that_meets_the_condition() {
    let db = shop(1, 0);
    race(&db, 4, async |conn, index| {
        for _ in 0..60 {
            let outcome = match index % 2 {
                0 => Item::add_async(conn, 1, item::stock, 1, ..=1).await,
                _ => Item::take_async(conn, 1, item::stock, 1, 0..).await,
            };
            let (Guarded::Applied(row) | Guarded::Refused(row)) = outcome.unwrap();
            assert_eq!(row.stock, 1 - index as i32 % 2);
        }
    })
    .await;
}

#[scenario]
async fn amounts_stay_inside_their_bounds_and_their_column() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let stock = |outcome: Result<Guarded<Item>, Error>| {
        outcome.unwrap().into_result().map(|it| it.stock).map_err(|it| it.stock)
    };
    assert_matches!(Item::take_async(conn, 1, item::stock, -5, 0..).await, Err(Error::NegativeAmount));
    assert_matches!(Item::add_async(conn, 1, item::stock, -50, ..).await, Err(Error::NegativeAmount));
    assert_eq!(stock(Item::add_async(conn, 1, item::stock, 5, ..15).await), Err(10));
    assert_eq!(stock(Item::add_async(conn, 1, item::stock, 5, ..=15).await), Ok(15));
    assert_eq!(stock(Item::take_async(conn, 1, item::stock, 16, 0..100).await), Err(15));
    assert_eq!(stock(Item::add_async(conn, 1, item::stock, i32::MAX, ..).await), Err(15));
    assert_eq!(stock(Item::add_async(conn, 1, item::stock, i32::MAX - 15, ..).await), Ok(i32::MAX));
    assert_matches!(
        Item::add_async(conn, 1, item::version, 1, ..).await,
        Err(Error::ProtectedColumn { column: "version", .. })
    );
}

#[scenario]
async fn an_order_is_confirmed_once() {
    let db = shop(1, 0);
    let confirm = async |conn: &mut Conn, _| {
        Item::transition_async(conn, 1, item::status, ["held", "new"], "confirmed").await.unwrap()
    };
    let outcomes = race(&db, 2, confirm).await;
    let confirmed = Item { status: "confirmed".into(), version: 2, ..Item::new(1, 0) };
    assert!(
        outcomes.contains(&Guarded::Applied(confirmed.clone()))
            && outcomes.contains(&Guarded::Refused(confirmed))
    );
    assert_matches!(
        Item::transition_async(&mut connect(&db.url).await, 1, item::status, [], "x").await,
        Ok(Guarded::Refused(_))
    );
}

#[scenario]
async fn a_patch_checks_the_clients_version_even_if_it_is_empty() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let saved = Item::patch_async(conn, 1, 1, Form { note: Some(None), ..Form::default() }).await.unwrap();
    assert_eq!(saved, Item { note: None, version: 2, ..Item::new(1, 10) });
    let late = Form { name: Some("late".into()), ..Form::default() };
    assert_matches!(Item::patch_async(conn, 1, 1, &late).await, Err(Error::Stale { expected, found, .. }) if *expected == 1 && *found == 2);
    assert_matches!(Item::patch_async(conn, 1, 1, Form::default()).await, Err(Error::Stale { .. }));
    assert_matches!(Item::patch_async(conn, 2, 1, &late).await, Err(Error::NotFound { .. }));
    for junk in ["99999999999999999999999", "2.1", ".5", "-1"] {
        let tag: Tag = junk.parse().unwrap();
        assert_matches!(Item::patch_async(conn, 1, tag.clone(), &late).await, Err(Error::Stale { .. }));
        assert_matches!(Item::delete_version_async(conn, 1, tag).await, Err(Error::Stale { .. }));
    }
    assert_eq!(
        Item::patch_async(conn, 1, saved.version_tag(), Form::default()).await.unwrap(),
        Item { version: 3, ..saved }
    );
    assert_matches!(Item::delete_version_async(conn, 1, 2).await, Err(Error::Stale { .. }));
    Item::delete_version_async(conn, 1, 3).await.unwrap();
    assert_eq!(all_items(conn).await, []);
}

#[scenario]
async fn if_match_writes_only_on_a_strong_match_or_a_star() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    for (header, version) in
        [("W/\"1\"", None), ("\"01\", \"x\"", None), ("\"7\", \"1\"", Some(2)), ("*", Some(3))]
    {
        let headers = http::HeaderMap::from_iter([(http::header::IF_MATCH, header.parse().unwrap())]);
        match Item::patch_async(conn, 1, Expected::if_match(&headers).unwrap(), item::stock.eq(0)).await {
            Err(Error::Stale { .. }) => assert_eq!(version, None),
            saved => assert_eq!(Some(saved.unwrap().version), version),
        }
    }
    assert_matches!(
        Item::patch_async(conn, 2, Expected::Any, item::stock.eq(0)).await,
        Err(Error::NotFound { .. })
    );
    assert_matches!(Item::delete_version_async(conn, 1, Tag::default()).await, Err(Error::Stale { .. }));
    assert_eq!(load(conn, 1).await.version_tag().etag(), "\"3\"");
}

#[scenario]
async fn a_changeset_cannot_write_a_key_or_a_version() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let form = Form { version: Some(1), ..Form::default() };
    assert_matches!(
        Item::patch_async(conn, 1, 1, &form).await,
        Err(Error::ProtectedColumn { column: "version", .. })
    );
    assert_matches!(
        Item::update_where_async(conn, item::id.eq(1), &form).await,
        Err(Error::ProtectedColumn { .. })
    );
    let moved = Item::update_if_async(conn, 1, item::id.eq(1), (item::stock.eq(0), item::id.eq(2))).await;
    assert_matches!(moved, Err(Error::ProtectedColumn { column: "id", .. }));
    assert_eq!(all_items(conn).await, [Item::new(1, 10)]);
}

#[scenario]
async fn every_write_advances_the_version_once() {
    let db = shop(2, 10);
    db.run("UPDATE item SET version = 5");
    let conn = &mut connect(&db.url).await;
    for write in 0..4 {
        let before = all_items(conn).await;
        match write {
            0 => drop(Item::update_all_optimistic_async(conn, before.clone()).await.unwrap()),
            1 => assert_eq!(
                Item::update_where_async(conn, item::stock.eq(10), item::note.eq("bulk")).await.unwrap(),
                2
            ),
            2 => drop(Item::add_async(conn, 1, item::stock, 0, ..).await.unwrap()),
            _ => assert_eq!(
                Item::new(1, 3).upsert_versioned_async(conn).await.unwrap(),
                Item { version: 9, ..Item::new(1, 3) }
            ),
        }
        assert_eq!(load(conn, 1).await.version, 6 + write);
        assert_matches!(before[0].clone().update_optimistic_async(conn).await, Err(Error::Stale { .. }));
    }
}

#[scenario]
async fn a_copy_of_a_deleted_row_is_stale_against_its_successor() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    for upsert in [false, true, false] {
        let old = load(conn, 1).await;
        old.clone().delete_optimistic_async(conn).await.unwrap();
        let new = if upsert {
            old.clone().upsert_versioned_async(conn).await
        } else {
            old.clone().insert_versioned_async(conn).await
        };
        assert_matches!(old.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
        assert!(new.unwrap().update_optimistic_async(conn).await.unwrap().version < 1 << 53);
    }
    let again = Item::new(1, 0).insert_versioned_async(conn).await;
    assert_matches!(again, Err(Error::Database(DatabaseError(DatabaseErrorKind::UniqueViolation, _))));
}

#[scenario]
async fn racing_upserts_make_one_row_and_share_no_version() {
    let db = shop(1, 0);
    let rows = race(&db, 6, async |conn, index| {
        Item::new(2, index as i32).upsert_versioned_async(conn).await.unwrap()
    });
    let mut rows = rows.await;
    rows.sort_by_key(|row| row.version);
    assert!(rows.windows(2).all(|pair| pair[0].version + 1 == pair[1].version));
    assert_eq!(load(&mut connect(&db.url).await, 2).await, rows[5]);
}

#[scenario]
async fn touching_the_parent_makes_changes_to_its_children_conflict() {
    let (db, read) = (shop(1, 100), Meeting::of(2));
    db.run("INSERT INTO orders VALUES (1, 1, 40), (2, 1, 40)");
    let results = race(&db, 2, async move |conn, index| {
        let parent = load(conn, 1).await;
        read.attend();
        let add = diesel_lock::transaction_async(conn, async move |conn| {
            Order::modify_async(conn, 1 + index as i64, |line| line.amount += 15).await?;
            Item { stock: 0, ..parent.clone() }.touch_async(conn).await
        });
        add.await
    });
    assert_eq!(
        results.await.into_iter().flatten().collect::<Vec<_>>(),
        [Item { version: 2, ..Item::new(1, 100) }]
    );
    let amounts: Vec<i32> =
        orders::table.select(orders::amount).load(&mut connect(&db.url).await).await.unwrap();
    assert_eq!(amounts.iter().sum::<i32>(), 95);
}

#[scenario]
async fn edits_of_different_fields_merge_on_request_and_others_collide() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let loaded = load(conn, 1).await;
    assert_eq!(
        Item::update_changed_async(conn, &loaded, &loaded, OnConflict::Report).await.unwrap(),
        Changed::Saved(loaded.clone())
    );

    // A change that keeps the version shows that the other columns are not written.
    db.run("UPDATE item SET status = 'outside'");
    let theirs = Item { stock: 9, ..loaded.clone() };
    let stored = Item { status: "outside".into(), version: 2, ..theirs.clone() };
    assert_eq!(
        Item::update_changed_async(conn, &loaded, &theirs, OnConflict::Report).await.unwrap(),
        Changed::Saved(stored.clone())
    );

    let ours = Item { note: None, ..loaded.clone() };
    let collision = |fields| Changed::Collision { stored: stored.clone(), fields };
    assert_eq!(
        Item::update_changed_async(conn, &loaded, &ours, OnConflict::Report).await.unwrap(),
        collision(vec![])
    );
    let same_decrement = Item { stock: 9, ..ours.clone() };
    assert_eq!(
        Item::update_changed_async(conn, &loaded, &same_decrement, OnConflict::Merge).await.unwrap(),
        collision(vec!["stock"])
    );
    let merged = Item { note: None, version: 3, ..stored.clone() };
    assert_eq!(
        Item::update_changed_async(conn, &loaded, &ours, OnConflict::Merge).await.unwrap(),
        Changed::Saved(merged.clone())
    );

    assert_matches!(
        Item::update_changed_async(conn, &loaded, &merged, OnConflict::Merge).await,
        Err(Error::ProtectedColumn { .. })
    );
    let two_fields = Item { stock: 1, name: "renamed".into(), ..merged.clone() };
    assert_eq!(
        Item::update_changed_async(conn, &merged, &two_fields, OnConflict::Report).await.unwrap(),
        Changed::Saved(Item { version: 4, ..two_fields })
    );
    load(conn, 1).await.delete_optimistic_async(conn).await.unwrap();
    assert_matches!(
        Item::update_changed_async(conn, &loaded, &ours, OnConflict::Merge).await,
        Err(Error::NotFound { .. })
    );
}

#[scenario]
async fn the_last_cent_of_a_decimal_can_be_taken() {
    use crate::derive_models::{Wallet, wallets};
    let db = Database::new(
        KIND,
        "CREATE TABLE wallets (id INT PRIMARY KEY, balance DECIMAL(12, 2), version BIGINT);
        INSERT INTO wallets VALUES (1, 1000000.30, 1)",
    );
    let conn = &mut connect(&db.url).await;
    let cents = |cents: i32| bigdecimal::BigDecimal::from(cents) / 100;
    for (amount, applied) in
        [(100_000_000, true), (10, true), (10, true), (11, false), (10, true), (1, false)]
    {
        let outcome = Wallet::take_async(conn, 1, wallets::balance, cents(amount), cents(0)..).await.unwrap();
        assert_eq!(matches!(outcome, Guarded::Applied(_)), applied, "{amount}: {outcome:?}");
    }
}

#[scenario]
async fn an_amount_that_its_column_would_round_is_refused_by_name() {
    use crate::derive_models::{Wallet, wallets};
    let columns: &[_] = KIND.pick(
        &[("DECIMAL(18, 2)", "0.005", "0.00000000000000000001")],
        &[
            ("DECIMAL(18, 2)", "0.010", "0.005"),
            ("DECIMAL(9)", "1", "0.5"),
            ("cents", "0.01", "0.005"),
            ("NUMERIC", "0.005", ""),
        ],
        &[("DECIMAL(18, 2)", "0.010", "0.005"), ("DECIMAL(9)", "1", "0.5")],
    );
    for &(column, exact, inexact) in columns {
        let domain = KIND.pick("", "CREATE DOMAIN cents AS DECIMAL(18, 2);", "");
        let table =
            format!("{domain} CREATE TABLE wallets (id INT PRIMARY KEY, balance {column}, version BIGINT)");
        let db = Database::new(KIND, &format!("{table}; INSERT INTO wallets VALUES (1, 1, 1)"));
        let conn = &mut connect(&db.url).await;
        if let Ok(amount) = inexact.parse::<bigdecimal::BigDecimal>() {
            let taken = Wallet::take_async(conn, 1, wallets::balance, amount.clone(), ..).await;
            assert_matches!(taken, Err(Error::InexactAmount { column: "balance", .. }));
            assert_matches!(
                Wallet::add_async(conn, 1, wallets::balance, amount, ..).await,
                Err(Error::InexactAmount { .. })
            );
        }
        let exact: bigdecimal::BigDecimal = exact.parse().unwrap();
        let wallet = Wallet::add_async(conn, 1, wallets::balance, exact.clone(), ..)
            .await
            .unwrap()
            .into_result()
            .unwrap();
        assert_eq!((wallet.balance.round(9), wallet.version), (exact + 1, 2), "{column}");
    }
}
