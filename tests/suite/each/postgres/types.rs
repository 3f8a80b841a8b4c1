//! Types and versions that only PostgreSQL has.

use bigdecimal::BigDecimal;
use diesel::{Queryable, Selectable};
use diesel_lock::{Guarded, Version, Xmin};

use super::*;

#[derive(diesel::SqlType, diesel::QueryId)]
#[diesel(postgres_type(name = "mood"))]
pub struct MoodType;

#[derive(Debug, Clone, Copy, PartialEq, diesel::AsExpression, diesel::FromSqlRow)]
#[diesel(sql_type = MoodType)]
struct Mood(bool);

impl diesel::serialize::ToSql<MoodType, Db> for Mood {
    fn to_sql<'b>(&'b self, out: &mut diesel::serialize::Output<'b, '_, Db>) -> diesel::serialize::Result {
        diesel::serialize::ToSql::<diesel::sql_types::Text, Db>::to_sql(
            if self.0 { "glad" } else { "sad" },
            out,
        )
    }
}

impl diesel::deserialize::FromSql<MoodType, Db> for Mood {
    fn from_sql(value: diesel::pg::PgValue<'_>) -> diesel::deserialize::Result<Self> {
        Ok(Self(value.as_bytes() == b"glad"))
    }
}

diesel::table! {
    use diesel::sql_types::*;
    use super::MoodType;

    things {
        id -> Integer,
        mood -> MoodType,
        tags -> Array<Text>,
        price -> Numeric,
        token -> Uuid,
        at -> Timestamptz,
        local -> Timestamp,
        xmin -> diesel_lock::Xid,
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
struct Thing {
    id: i32,
    mood: Mood,
    tags: Vec<String>,
    price: BigDecimal,
    #[version]
    xmin: Xmin,
}

fn things() -> Database {
    Database::new(
        KIND,
        "CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE things (id INT PRIMARY KEY, mood mood DEFAULT 'sad', tags TEXT[] DEFAULT '{}', price NUMERIC(9, 2) DEFAULT 1.10,
            token UUID DEFAULT md5(random()::text)::uuid, at TIMESTAMPTZ(3) DEFAULT now(), local TIMESTAMP(0) DEFAULT now());
        INSERT INTO things (id) VALUES (1), (2)",
    )
}

#[scenario]
async fn xmin_enums_arrays_and_decimals() {
    let db = things();
    let conn = &mut connect(&db.url).await;
    let cents = |cents: i32| BigDecimal::from(cents) / 100;
    let glad = Thing::transition_async(conn, 1, things::mood, [Mood(false)], Mood(true))
        .await
        .unwrap()
        .into_result()
        .unwrap();
    let spent = Thing::take_async(conn, 2, things::price, cents(110), cents(0)..)
        .await
        .unwrap()
        .into_result()
        .unwrap();
    assert_matches!(Thing::take_async(conn, 2, things::price, cents(1), cents(0)..).await, Ok(Guarded::Refused(row)) if *row == spent);

    let rows = vec![Thing { tags: vec!["a".into()], ..glad.clone() }, spent];
    let saved = Thing::update_all_optimistic_async(conn, rows).await.unwrap().remove(0);
    assert_eq!((saved.mood, saved.tags.len(), saved.xmin != glad.xmin), (Mood(true), 1, true));
    let touched = saved.clone().touch_async(conn).await.unwrap();
    assert_matches!(saved.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
    let saved = touched.update_optimistic_async(conn).await.unwrap();
    db.run("UPDATE things SET price = 5");
    assert_matches!(saved.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
}

#[scenario]
async fn uuids_and_the_timestamps_of_each_library() {
    let db = things();
    let conn = &mut connect(&db.url).await;
    macro_rules! check {
        ($($column:ident: $ty:ty),*) => {$({
            #[derive(Debug, Clone, Queryable, Selectable, Versioned)]
            #[diesel(table_name = things)]
            struct Row {
                id: i32,
                #[version]
                $column: $ty,
            }
            let old = Row::modify_async(conn, 1, |_| {}).await.unwrap();
            let new = old.clone().update_optimistic_async(conn).await.unwrap();
            assert_eq!(<$ty>::from_number(new.$column.to_number()), Some(new.$column));
            assert_matches!(old.update_optimistic_async(conn).await, Err(Error::Stale { found, .. }) if *found == new.version_tag());
        })*};
    }
    check!(token: uuid::Uuid, at: chrono::DateTime<chrono::Utc>, at: time::OffsetDateTime, at: jiff::Timestamp);
    check!(local: time::PrimitiveDateTime, local: jiff::civil::DateTime);
}

#[scenario]
async fn xmin_works_on_a_partitioned_table_with_a_generated_key() {
    diesel::table! { parts { id -> BigInt, region -> Integer, xmin -> diesel_lock::Xid } }
    #[derive(
        Debug, Clone, PartialEq, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned,
    )]
    struct Part {
        #[diesel(skip_insertion)]
        id: i64,
        region: i32,
        #[version]
        #[diesel(skip_insertion)]
        xmin: diesel_lock::Xmin,
    }
    // Partitioning by `region` rules out a unique index on `id` alone.
    for (key, by) in [("PRIMARY KEY", "id"), ("", "region")] {
        let db = Database::new(
            KIND,
            &format!(
                "CREATE TABLE parts (id BIGSERIAL {key}, region INT NOT NULL) PARTITION BY LIST ({by});
                CREATE TABLE one PARTITION OF parts FOR VALUES IN (1); CREATE TABLE rest PARTITION OF parts DEFAULT"
            ),
        );
        let (conn, new) = (&mut connect(&db.url).await, Part { id: 0, region: 1, xmin: Default::default() });
        let first = new.clone().insert_versioned_async(conn).await.unwrap();
        let second = new.insert_versioned_async(conn).await.unwrap();
        let moved = Part { region: 2, ..first.clone() }.update_optimistic_async(conn).await.unwrap();
        assert_matches!(first.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
        let both = Part::update_all_optimistic_async(conn, vec![moved, second]).await.unwrap();
        assert_eq!(both, parts::table.order(parts::id).load::<Part>(conn).await.unwrap());
    }
}
