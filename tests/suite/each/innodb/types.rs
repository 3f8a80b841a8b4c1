//! Types and settings that only MySQL and MariaDB have.

use bigdecimal::BigDecimal;
use diesel::{Queryable, Selectable};
use diesel_lock::Guarded;

use super::*;

diesel::table! {
    things {
        id -> Binary,
        left_over -> Unsigned<BigInt>,
        price -> Numeric,
        ratio -> Double,
        weight -> Float,
        data -> Nullable<Blob>,
        at -> Nullable<Datetime>,
        color -> Text,
        sold -> Bool,
        version -> Unsigned<Integer>,
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
struct Thing {
    id: Vec<u8>,
    left_over: u64,
    price: BigDecimal,
    ratio: f64,
    weight: f32,
    data: Option<Vec<u8>>,
    at: Option<chrono::NaiveDateTime>,
    color: String,
    sold: bool,
    version: u32,
}

fn things() -> Database {
    Database::new(
        KIND,
        "CREATE TABLE things (id BINARY(2) PRIMARY KEY, left_over BIGINT UNSIGNED DEFAULT 3, price DECIMAL(30, 10) DEFAULT 1.10,
            ratio DOUBLE DEFAULT 0, weight FLOAT DEFAULT 0, data BLOB, at DATETIME(6), color ENUM('red', 'blue') DEFAULT 'red',
            sold BOOLEAN DEFAULT 0, version INT UNSIGNED DEFAULT 1);
        INSERT INTO things (id) VALUES (x'FF00'), (x'FF01'), (x'FF02')",
    )
}

#[scenario]
async fn unsigned_and_decimal_amounts() {
    let db = things();
    let (conn, id) = (&mut connect(&db.url).await, &vec![255, 0]);
    assert_matches!(
        Thing::take_async(conn, id, things::left_over, 5, ..).await,
        Ok(Guarded::Refused(Thing { left_over: 3, .. }))
    );
    assert_matches!(
        Thing::take_async(conn, id, things::left_over, 3, 0..).await,
        Ok(Guarded::Applied(Thing { left_over: 0, .. }))
    );
    assert_matches!(
        Thing::add_async(conn, id, things::left_over, u64::MAX, ..).await,
        Ok(Guarded::Applied(_))
    );
    assert_matches!(Thing::add_async(conn, id, things::left_over, 1, ..).await, Ok(Guarded::Refused(_)));
    let cents = |cents: i32| BigDecimal::from(cents) / 100;
    assert_matches!(
        Thing::take_async(conn, id, things::price, cents(111), cents(0)..).await,
        Ok(Guarded::Refused(_))
    );
    assert_matches!(
        Thing::take_async(conn, id, things::price, cents(110), cents(0)..).await,
        Ok(Guarded::Applied(_))
    );
    assert_matches!(
        Thing::add_async(conn, id, things::ratio, f64::NAN, ..).await,
        Err(Error::NegativeAmount)
    );

    // A sum that passes through a float would lose the last digits.
    db.run("UPDATE things SET price = 12345678901234567890.0000000001");
    let more = Thing::add_async(conn, id, things::price, cents(1), ..).await.unwrap().into_result().unwrap();
    assert_eq!(more.price, "12345678901234567890.0100000001".parse::<BigDecimal>().unwrap());
}

#[scenario]
async fn a_batch_stores_every_type_as_a_single_save_does() {
    let db = things();
    let conn = &mut connect(&db.url).await;
    let mut rows: Vec<Thing> = things::table.order(things::id).load(conn).await.unwrap();
    for full in [1, 0, 2] {
        for (index, row) in rows.iter_mut().enumerate() {
            let full = index == full;
            *row = Thing {
                left_over: if full { u64::MAX } else { 0 },
                price: if full { "12345678901234567890.0123456789" } else { "-1" }.parse().unwrap(),
                ratio: if full { 0.1 + 0.2 } else { 1e300 },
                weight: if full { 0.1 } else { -2.5 },
                data: full.then(|| (0..=255).cycle().take(60_000).collect()),
                at: full.then(|| "2030-01-02T03:04:05.678901".parse().unwrap()),
                color: if full { "blue" } else { "red" }.into(),
                sold: full,
                ..row.clone()
            };
        }
        rows = Thing::update_all_optimistic_async(conn, rows).await.unwrap();
        assert!(things::table.order(things::id).load::<Thing>(conn).await.unwrap() == rows);
    }
}

#[scenario]
async fn a_lax_sql_mode_does_not_let_the_version_stick_at_its_maximum() {
    let db = things();
    db.run(&format!("UPDATE things SET version = {}", u32::MAX));
    let conn = &mut connect(&db.url).await;
    conn.batch_execute("SET sql_mode = ''").await.unwrap();
    assert_matches!(
        Thing::add_async(conn, vec![255, 0], things::left_over, 1, ..).await,
        Err(Error::VersionOverflow { .. })
    );
    assert_matches!(
        Thing::modify_async(conn, vec![255, 0], |thing| thing.left_over += 1).await,
        Err(Error::VersionOverflow { .. })
    );
}
