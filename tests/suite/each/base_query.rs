//! Rows that a model's `base_query` hides. The zoo runs every call on such a model too.

use diesel::dsl::{Filter, Ne, exists, sql};
use diesel::sql_types::Bool;
use diesel_lock::Combiner;
use diesel_lock_tests::block_on;
use futures_lite::future::poll_once;

use super::*;

type Undeleted = Filter<item::table, Ne<item::status, &'static str>>;

fn undeleted() -> Undeleted {
    item::table.filter(item::status.ne("deleted"))
}

#[derive(Debug, Clone, diesel::HasQuery, Versioned)]
#[diesel(table_name = item, base_query = undeleted(), base_query_type = Undeleted)]
struct Live {
    id: i64,
    stock: i32,
    status: String,
    version: i64,
}

#[scenario]
async fn a_combined_call_does_not_find_the_row_that_an_earlier_one_has_hidden() {
    let db = shop(1, 0);
    let pool = new_pool(&db.url, 1);
    let (combiner, held) = (Combiner::<Live, Db>::new(pool.clone()).unwrap(), pool.get().await.unwrap());
    let change =
        |step| move |row: &mut Live| if step == 3 { row.status = "deleted".into() } else { row.stock += 1 };
    let mut calls: Vec<_> = (0..6).map(|step| queued(&combiner, change(step))).collect();
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    drop(held);
    let found: Vec<_> =
        calls.into_iter().map(block_on).map(|row| !matches!(row, Err(Error::NotFound { .. }))).collect();
    assert_eq!(found, [true, true, true, true, false, false]);
    assert_eq!(load(&mut connect(&db.url).await, 1).await.stock, 3);
}

fn queued(
    combiner: &Combiner<Live, Db>,
    change: impl FnMut(&mut Live) + Send + 'static,
) -> impl Future<Output = Result<Live, Error>> + Unpin {
    Box::pin(combiner.modify_async(1, change))
}

#[scenario]
async fn a_closure_may_hide_its_own_row_and_still_save_it() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let work = Live::modify_in_transaction_async(conn, 1, async |conn, row| {
        row.stock = 7;
        Ok::<_, Error>(diesel::update(item::table).set(item::status.eq("deleted")).execute(conn).await?)
    });
    assert_matches!(work.await, Ok((Live { stock: 7, status, .. }, 1)) if status == "deleted");
}

#[scenario]
async fn raw_sql_with_an_or_and_a_subquery_limit_a_write_and_do_not_widen_it() {
    #[derive(Debug, diesel::HasQuery, Versioned)]
    #[diesel(table_name = item, base_query = item::table.filter(sql::<Bool>("stock = 1 OR stock = 2")))]
    #[diesel(base_query_type = Filter<item::table, diesel::expression::SqlLiteral<Bool>>)]
    struct Raw {
        id: i64,
        version: i64,
    }
    #[derive(Debug, diesel::HasQuery, Versioned)]
    #[diesel(table_name = item, base_query = item::table.filter(exists(orders::table.filter(orders::item_id.eq(item::id)))))]
    struct Ordered {
        id: i64,
        version: i64,
    }
    let db = shop(3, 1);
    db.run("UPDATE item SET stock = id; INSERT INTO orders VALUES (1, 3, 1)");
    let conn = &mut connect(&db.url).await;
    assert_matches!(Raw::patch_async(conn, 3, 1, item::name.eq("x")).await, Err(Error::NotFound { .. }));
    assert_matches!(Raw::patch_async(conn, 2, 1, item::name.eq("x")).await, Ok(Raw { id: 2, version: 2 }));
    assert_eq!(Ordered::update_where_async(conn, item::id.gt(0), item::name.eq("y")).await.unwrap(), 1);
    let names: Vec<_> = all_items(conn).await.into_iter().map(|item| item.name).collect();
    assert_eq!(names, ["item 1", "x", "y"]);
}

#[scenario(only(postgres, sqlite))]
async fn a_reused_key_can_be_hidden_again() {
    let db = Database::new(
        KIND,
        "CREATE TABLE item (id BIGINT NOT NULL, stock INT NOT NULL, status TEXT NOT NULL, version BIGINT NOT NULL);
        CREATE UNIQUE INDEX live ON item (id) WHERE status <> 'deleted';
        INSERT INTO item VALUES (1, 1, 'deleted', 2), (1, 2, '', 1), (2, 1, 'deleted', 2), (2, 2, '', 1)",
    );
    let conn = &mut connect(&db.url).await;
    assert_eq!(Live::modify_async(conn, 1, |row| row.status = "deleted".into()).await.unwrap().stock, 2);
    assert_eq!(Live::update_where_async(conn, item::id.eq(2), item::status.eq("deleted")).await.unwrap(), 1);
}

#[scenario(only(postgres, sqlite))]
async fn a_batch_does_not_find_the_row_that_an_earlier_one_has_hidden() {
    type Unblocked = Filter<item::table, diesel::expression::SqlLiteral<Bool>>;
    #[derive(Debug, Clone, diesel::HasQuery, Versioned)]
    #[diesel(table_name = item, base_query_type = Unblocked)]
    #[diesel(base_query = item::table.filter(sql::<Bool>("NOT EXISTS (SELECT 1 FROM item AS other WHERE other.stock = item.id)")))]
    struct Free {
        id: i64,
        stock: i32,
        version: i64,
    }
    let db = shop(2, 0);
    let conn = &mut connect(&db.url).await;
    let rows = [1, 2].map(|id| Free { id, stock: 2, version: 1 });
    assert_matches!(Free::update_all_optimistic_async(conn, rows.into()).await, Err(Error::NotFound { .. }));

    db.run(&KIND.trigger("t", "AFTER DELETE ON item", "UPDATE item SET status = 'deleted'"));
    let rows: Vec<Live> = <Live as diesel::HasQuery<_>>::query().order(item::id).load(conn).await.unwrap();
    assert_matches!(Live::delete_all_optimistic_async(conn, rows).await, Err(Error::NotFound { .. }));
    assert_eq!(all_items(conn).await, [Item::new(1, 0), Item::new(2, 0)]);
}

#[scenario]
async fn an_upsert_of_a_hidden_generated_key_inserts_nothing() {
    #[derive(Debug, Clone, diesel::HasQuery, diesel::Insertable, Versioned)]
    #[diesel(table_name = item, base_query = undeleted(), base_query_type = Undeleted)]
    struct Numbered {
        #[diesel(skip_insertion)]
        id: i64,
        stock: i32,
        version: i64,
    }
    let db = shop(1, 0);
    db.run("UPDATE item SET status = 'deleted'");
    let conn = &mut connect(&db.url).await;
    let row = Numbered { id: 1, stock: 1, version: 1 };
    assert_matches!(row.upsert_versioned_async(conn).await, Err(Error::NotFound { .. }));
}
