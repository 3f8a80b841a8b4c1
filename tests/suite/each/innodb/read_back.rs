//! InnoDB has no RETURNING, so what the database decides must be read.

use diesel::sql_types::BigInt;
use diesel_lock::{Advance, Version};

use super::*;

#[derive(Debug, Clone, Copy, PartialEq, diesel::AsExpression, diesel::FromSqlRow)]
#[diesel(sql_type = BigInt)]
struct Triggered(i64);

impl Version for Triggered {
    const ADVANCE: Advance = Advance::ByDatabase;

    fn to_number(&self) -> i128 {
        self.0.into()
    }

    fn from_number(number: i128) -> Option<Self> {
        i64::from_number(number).map(Self)
    }
}

impl diesel::serialize::ToSql<BigInt, Db> for Triggered {
    fn to_sql<'b>(&'b self, out: &mut diesel::serialize::Output<'b, '_, Db>) -> diesel::serialize::Result {
        diesel::serialize::ToSql::<BigInt, Db>::to_sql(&self.0, out)
    }
}

impl diesel::deserialize::FromSql<BigInt, Db> for Triggered {
    fn from_sql(value: diesel::mysql::MysqlValue<'_>) -> diesel::deserialize::Result<Self> {
        diesel::deserialize::FromSql::<BigInt, Db>::from_sql(value).map(Self)
    }
}

#[scenario]
async fn a_version_that_a_trigger_advances_comes_back_as_stored() {
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    struct Row {
        id: i64,
        stock: i32,
        version: Triggered,
    }
    let db = shop(2, 0);
    db.run(&KIND.trigger("t", "BEFORE UPDATE ON item", "SET NEW.version = OLD.version + 10"));
    let (conn, row) = (&mut connect(&db.url).await, |id| Row { id, stock: 1, version: Triggered(1) });
    let first = row(1).update_optimistic_async(conn).await.unwrap();
    let both = Row::update_all_optimistic_async(conn, vec![first, row(2)]).await.unwrap();
    let last = Row::modify_async(conn, 1, |row| row.stock = 2).await.unwrap();
    assert_eq!([both[0].version, both[1].version, last.version], [21, 11, 31].map(Triggered));
}

#[scenario]
async fn modify_returns_what_a_trigger_made_of_a_plain_model() {
    let db = shop(1, 0);
    db.run(&KIND.trigger("t", "BEFORE UPDATE ON item", "SET NEW.name = NEW.stock"));
    let conn = &mut connect(&db.url).await;
    for strategy in STRATEGIES {
        let row =
            Item::policy().strategy(strategy).modify_async(conn, 1, |item| item.stock += 1).await.unwrap();
        assert_eq!(row, load(conn, 1).await);
    }
}

#[scenario]
async fn a_row_is_inserted_under_a_key_of_which_one_part_is_generated() {
    diesel::table! { notes (id, tenant) { id -> BigInt, tenant -> Integer, version -> BigInt } }
    #[derive(Debug, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned)]
    #[diesel(primary_key(id, tenant))]
    struct Note {
        #[diesel(skip_insertion)]
        id: i64,
        tenant: i32,
        version: i64,
    }
    let db = Database::new(
        KIND,
        "CREATE TABLE notes (id BIGINT AUTO_INCREMENT, tenant INT, version BIGINT, PRIMARY KEY (id, tenant))",
    );
    let conn = &mut connect(&db.url).await;
    for (id, tenant) in [(1, 7), (2, 3)] {
        let note = Note { id: 0, tenant, version: 0 }.insert_versioned_async(conn).await.unwrap();
        assert_eq!((note.id, note.tenant), (id, tenant));
    }
}
