//! Triggers and conflict clauses that undo a write, or keep one, in ways that no count shows.

use diesel::dsl::sql;
use diesel::sql_types::Integer;
use diesel_lock::migration::{ColumnType, Migration, Triggers};
use diesel_lock::{Counter, Guarded};

use super::*;

#[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, Versioned)]
#[diesel(table_name = item)]
struct Counted {
    id: i64,
    #[counter]
    stock: Counter<i32>,
    version: i64,
}

#[scenario(except(sqlite))]
async fn a_guarded_write_whose_column_a_trigger_puts_back_is_refused() {
    let db = shop(1, 10);
    let restore = "NEW.stock := OLD.stock; NEW.status := OLD.status";
    let restore = KIND.pick("", restore, "SET NEW.stock = OLD.stock, NEW.status = OLD.status");
    db.run(&KIND.trigger("t", "BEFORE UPDATE ON item", restore));
    let conn = &mut connect(&db.url).await;
    // In a transaction MySQL does not show the trigger.
    let hidden = conn.transaction(async |conn| Counted::take_async(conn, 1, item::stock, 3, 0..).await);
    assert!(hidden.await.is_err());
    let conn = &mut connect(&db.url).await;
    let status = load(conn, 1).await.status;
    assert_matches!(Counted::take_async(conn, 1, item::stock, 3, 0..).await, Err(Error::Refused { .. }));
    assert_matches!(Item::take_async(conn, 1, item::stock, 3, 0..).await, Err(Error::Refused { .. }));
    let paid = Item::transition_async(conn, 1, item::status, [status.as_str()], "paid").await;
    assert_matches!(paid, Err(Error::Refused { .. }));
    assert_eq!(load(conn, 1).await, Item::new(1, 10));
    assert_matches!(Item::take_async(conn, 1, item::stock, 0, 0..).await, Ok(Guarded::Applied(_)));
}

#[scenario(except(sqlite))]
async fn a_veto_is_seen_although_our_trigger_advances_the_version_after_it() {
    let db = shop(1, 10);
    let veto = KIND.pick("", "RETURN OLD", "SET NEW.stock = OLD.stock, NEW.version = OLD.version");
    db.run(&KIND.trigger("a_veto", "BEFORE UPDATE ON item", veto));
    let migration =
        Migration::new("item").existing("version", ColumnType::BigInt).triggers(Triggers::UpdateOnly);
    db.run(&migration.scripts(KIND.database()).unwrap().up);
    let conn = &mut connect(&db.url).await;
    assert_matches!(Item::new(1, 5).update_optimistic_async(conn).await, Err(Error::Refused { .. }));
    assert_matches!(Item::take_async(conn, 1, item::stock, 1, 0..).await, Err(Error::Refused { .. }));
    let changed = Item::update_if_async(conn, 1, item::id.eq(1), item::stock.eq(5)).await;
    assert_matches!(changed, Err(Error::Refused { .. }));
    assert_eq!(load(conn, 1).await, Item::new(1, 10));
}

#[scenario(only(postgres))]
async fn a_write_after_which_a_trigger_deletes_the_row_succeeds_in_the_callers_transaction() {
    let db = shop(2, 1);
    db.run(&KIND.trigger("t", "AFTER UPDATE ON item", "DELETE FROM item WHERE id = NEW.id AND stock = 0"));
    let conn = &mut connect(&db.url).await;
    let last = conn.transaction(async |conn| Item::take_async(conn, 1, item::stock, 1, 0..).await);
    assert_matches!(last.await, Ok(Guarded::Applied(Item { stock: 0, .. })));
    assert_eq!(all_items(conn).await, [Item::new(2, 1)]);
}

#[scenario(only(sqlite))]
async fn a_failure_that_would_keep_a_part_of_the_statement_keeps_nothing() {
    let db = shop(2, 0);
    db.run(
        "CREATE TABLE part (item BIGINT REFERENCES item ON DELETE CASCADE); INSERT INTO part VALUES (1);
        CREATE TRIGGER t AFTER DELETE ON part BEGIN SELECT RAISE(FAIL, 'needed'); END;
        DROP TABLE orders;
        CREATE TABLE orders (id BIGINT PRIMARY KEY, item_id BIGINT NOT NULL, amount INT NOT NULL UNIQUE ON CONFLICT FAIL);
        INSERT INTO orders VALUES (1, 1, 1), (2, 1, 2)",
    );
    let conn = &mut connect(&db.url).await;
    conn.batch_execute("PRAGMA foreign_keys = ON").await.unwrap();
    assert!(Item::new(1, 0).delete_optimistic_async(conn).await.is_err());
    assert_eq!(all_items(conn).await.len(), 2);

    diesel::table! { #[sql_name = "orders"] lots { id -> BigInt, #[sql_name = "item_id"] version -> BigInt, amount -> Integer } }
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    struct Lot {
        id: i64,
        version: i64,
        amount: i32,
    }
    assert!(Lot::update_where_async(conn, lots::id.gt(0), lots::amount.eq(9)).await.is_err());
    assert_eq!(ask(conn, "SELECT sum(amount) FROM orders").await, "3");
}

#[scenario(only(postgres, sqlite))]
async fn update_where_is_one_update_on_a_table_that_may_drop_it() {
    let db = shop(300, 1);
    let veto =
        KIND.pick("SELECT RAISE(IGNORE) WHERE NEW.id = 0", "IF NEW.id = 0 THEN RETURN NULL; END IF", "");
    db.run(&KIND.trigger("t", "BEFORE UPDATE ON item", veto));
    let conn = &mut connect(&db.url).await;
    let most = |more: &str| sql::<Integer>(&format!("(SELECT max(stock) {more} FROM item)"));
    let count = Item::update_where_async(conn, item::stock.eq(most("")), item::stock.eq(most("+ 1"))).await;
    assert_eq!((count.unwrap(), &*ask(conn, "SELECT sum(stock) FROM item").await), (300, "600"));
}

#[scenario(only(postgres))]
async fn a_time_version_that_a_trigger_sets_allows_two_saves_in_one_transaction() {
    diesel::table! { memos { id -> BigInt, qty -> Integer, updated_at -> Timestamp } }
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    struct Memo {
        id: i64,
        qty: i32,
        #[version]
        updated_at: chrono::NaiveDateTime,
    }
    for (value, is_stored) in [("now()", true), ("OLD.updated_at", false)] {
        let db = Database::new(
            KIND,
            &format!(
                "CREATE TABLE memos (id BIGINT PRIMARY KEY, qty INT NOT NULL, updated_at TIMESTAMP NOT NULL);
                INSERT INTO memos VALUES (1, 0, '2020-01-01'); {}",
                KIND.trigger("t", "BEFORE UPDATE ON memos", &format!("NEW.updated_at := {value}"))
            ),
        );
        let conn = &mut connect(&db.url).await;
        let twice = conn.transaction(async |conn| {
            Memo::modify_async(conn, 1, |memo| memo.qty += 1).await?;
            Memo::modify_async(conn, 1, |memo| memo.qty += 1).await
        });
        assert_eq!(twice.await.ok().map(|memo| memo.qty), is_stored.then_some(2));
    }
}
