//! Views, and other tables whose rows are not simply those of one stored table.

use super::*;
use crate::zoo::{Animal, Table, zoo};

#[scenario(except(sqlite))]
async fn a_view_whose_rows_cannot_be_locked_is_refused() {
    let db = Table::View.create(KIND);
    db.run(
        "CREATE VIEW inner_view AS SELECT * FROM cage WHERE id < 3 UNION SELECT * FROM cage WHERE id >= 3;
        CREATE OR REPLACE VIEW zoo AS SELECT * FROM inner_view",
    );
    let conn = &mut connect(&db.url).await;
    assert_matches!(Animal::modify_async(conn, 1, |row| row.qty = 0).await, Err(Error::Invalid(why)) if why.contains("UNION"));
}

#[scenario(except(sqlite))]
async fn a_view_over_a_table_without_transactions_or_with_a_check_option_gives_no_false_answer() {
    let db = Table::View.create(KIND);
    db.run("CREATE OR REPLACE VIEW zoo AS SELECT * FROM cage WHERE qty < 50 WITH CHECK OPTION");
    let conn = &mut connect(&db.url).await;
    assert_matches!(Animal::modify_async(conn, 1, |row| row.qty = 50).await, Err(Error::Refused { .. }));
    if KIND.is_innodb() {
        db.run("ALTER TABLE cage ENGINE = MyISAM");
        let conn = &mut connect(&db.url).await;
        assert_matches!(Animal::modify_async(conn, 1, |row| row.qty = 0).await, Err(Error::Invalid(why)) if why.contains("engine"));
    }
    assert_eq!(ask(conn, "SELECT qty FROM cage WHERE id = 1").await, "10");
}

#[scenario(only(postgres))]
async fn a_view_that_only_filters_by_a_function_can_be_locked() {
    let db = Table::View.create(KIND);
    db.run(
        "CREATE OR REPLACE VIEW zoo AS SELECT * FROM cage WHERE id IN (SELECT * FROM generate_series(1, 2))",
    );
    let conn = &mut connect(&db.url).await;
    assert_eq!(Animal::modify_async(conn, 1, |row| row.qty = 0).await.unwrap().version, 2);
}

#[scenario(only(mysql, mariadb))]
async fn a_view_over_a_table_without_transactions_is_refused_inside_a_transaction_too() {
    let db = Table::View.create(KIND);
    db.run("ALTER TABLE cage ENGINE = MyISAM");
    let conn = &mut connect(&db.url).await;
    let saved = conn.transaction(async |conn| Animal::modify_async(conn, 1, |row| row.qty = 0).await);
    assert_matches!(saved.await, Err(Error::Invalid(why)) if why.contains("engine"));
}

#[scenario(only(postgres))]
async fn upserts_of_one_missing_key_through_a_view_store_one_row() {
    let (db, meeting) = (Table::View.create(KIND), Meeting::of(4));
    db.run("ALTER TABLE cage DROP CONSTRAINT cage_pkey");
    race(&db, 4, async move |conn, _| {
        let row: Animal = zoo::table.find(1).first(conn).await.unwrap();
        for id in 10..30 {
            meeting.attend();
            drop(Animal { id, ..row.clone() }.upsert_versioned_async(conn).await);
        }
    })
    .await;
    assert_eq!(ask(&mut connect(&db.url).await, "SELECT count(*) FROM cage WHERE id >= 10").await, "20");
}

diesel::table! { tags { id -> BigInt, qty -> Integer, version -> BigInt } }

#[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned)]
#[diesel(table_name = tags)]
struct Given {
    id: i64,
    qty: i32,
    version: i64,
}

#[scenario(only(mariadb))]
async fn a_table_with_system_versioning_has_a_unique_key() {
    let db = Database::new(
        KIND,
        "CREATE TABLE tags (id BIGINT PRIMARY KEY, qty INT NOT NULL, version BIGINT NOT NULL,
            since TIMESTAMP(6) GENERATED ALWAYS AS ROW START, till TIMESTAMP(6) GENERATED ALWAYS AS ROW END,
            PERIOD FOR SYSTEM_TIME (since, till)) WITH SYSTEM VERSIONING",
    );
    let conn = &mut connect(&db.url).await;
    for qty in [1, 2] {
        assert_eq!(Given { id: 1, qty, version: 0 }.upsert_versioned_async(conn).await.unwrap().qty, qty);
    }
}

#[scenario(only(sqlite))]
async fn a_table_of_an_attached_database_generates_its_key() {
    #[derive(Debug, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned)]
    #[diesel(table_name = tags)]
    struct Generated {
        #[diesel(skip_insertion)]
        id: i64,
        qty: i32,
        version: i64,
    }
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let create =
        "ATTACH ':memory:' AS other; CREATE TABLE other.tags (id INTEGER PRIMARY KEY, qty INT, version INT)";
    conn.batch_execute(create).await.unwrap();
    let row = Generated { id: 0, qty: 7, version: 0 }.insert_versioned_async(conn).await.unwrap();
    assert_eq!(row.update_optimistic_async(conn).await.unwrap().id, 1);
}
