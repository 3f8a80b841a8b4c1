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
