//! Futures that are dropped halfway.

use std::pin::pin;
use std::task::Poll;

use diesel_async::pooled_connection::{AsyncDieselConnectionManager, bb8};
use diesel_lock::{AsyncLockConnection, Checkout, Model};

use super::*;

/// Drops the future at its `point`th wait. Says whether it ended before that.
async fn finishes_within<T>(point: usize, future: impl Future<Output = T>) -> bool {
    let (mut future, mut waits) = (pin!(future), 0);
    let cancel = std::future::poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(_) => Poll::Ready(true),
        Poll::Pending if waits == point => Poll::Ready(false),
        Poll::Pending => {
            waits += 1;
            Poll::Pending
        }
    });
    cancel.await
}

/// Other tests count the statements of `Item`, whose calls would wait in steps after a cancellation.
#[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
#[diesel(table_name = item)]
struct Ware {
    id: i64,
    stock: i32,
    version: i64,
}

/// Generic over the connection, and spawnable.
fn purchase<C: AsyncLockConnection>(conn: &mut C) -> impl Future<Output = Result<(Ware, Ware), Error>> + Send
where
    Ware: Model<C::Backend>,
{
    Ware::policy().strategy(Strategy::Pessimistic).modify_in_transaction_async(conn, 1, async |conn, item| {
        item.stock -= 1;
        Ware::modify_async(conn, 2, |other| other.stock += 1).await
    })
}

async fn assert_free_and_balanced(conn: &mut Conn) {
    let lock = conn.transaction(async |conn| {
        Item::lock().timeout(Duration::from_secs(10)).find_all_async(conn, [1, 2]).await
    });
    assert_eq!(lock.await.unwrap().iter().map(|item| item.stock).sum::<i32>(), 0);
}

#[scenario]
async fn after_a_cancellation_a_kept_connection_refuses_transactions() {
    let db = shop(2, 0);
    for point in 0.. {
        let mut conn = connect(&db.url).await;
        if finishes_within(point, purchase(&mut conn)).await {
            break;
        }
        assert!(Item::modify_async(&mut conn, 1, |_| {}).await.is_err());
        assert!(
            Item::new(1, 0)
                .update_optimistic_async(&mut conn)
                .await
                .unwrap_err()
                .to_string()
                .contains("drop it")
        );
        assert!(conn.transaction(async |conn| insert_order(conn, 1).await).await.is_err());
        drop(conn);
        assert_free_and_balanced(&mut connect(&db.url).await).await;
    }
}

#[scenario]
async fn after_a_cancellation_a_pool_of_one_frees_the_locks_and_the_next_write_commits() {
    let db = shop(2, 0);
    let (deadpool, observer) = (new_pool(&db.url, 1), &mut connect(&db.url).await);
    let bb8 = bb8::Pool::builder()
        .max_size(1)
        .build(AsyncDieselConnectionManager::<Conn>::new(connection_url(&db.url)))
        .await
        .unwrap();
    for point in 0.. {
        let order = 2 * point as i64;
        let finished =
            finishes_within(point, purchase(&mut Checkout::from(deadpool.get().await.unwrap()))).await;
        assert_free_and_balanced(observer).await;
        finishes_within(point, purchase(&mut bb8.get().await.unwrap())).await;
        assert_free_and_balanced(observer).await;
        deadpool
            .get()
            .await
            .unwrap()
            .transaction(async |conn| insert_order(conn, order).await)
            .await
            .unwrap();
        bb8.get().await.unwrap().transaction(async |conn| insert_order(conn, order + 1).await).await.unwrap();
        assert_eq!(order_ids(observer).await.len(), 2 * point + 2);
        if finished {
            break;
        }
    }
}

#[scenario]
async fn the_futures_can_be_spawned() {
    let db = shop(2, 0);
    let mut conn = connect(&db.url).await;
    let task = tokio::spawn(async move {
        let name = String::from("item 1");
        let boxed: Box<dyn diesel::BoxableExpression<item::table, Db, SqlType = diesel::sql_types::Bool>> =
            Box::new(item::name.eq(&name));
        let row = Item::modify_async(&mut conn, diesel_lock::matching(boxed), |item| {
            item.note = Some(name.clone())
        })
        .await?;
        let row = Item::patch_async(&mut conn, &row.id, row.version, item::status.eq(name.as_str())).await?;
        drop(Item::transition_async(&mut conn, 1, item::status, [name.as_str()], "new").await?);
        let note = &name;
        let nested = diesel_lock::transaction_async(&mut conn, async move |conn| {
            let rows = Item::lock().filter(item::note.eq(note)).order(item::id).load_async(conn).await?;
            Item::update_all_optimistic_async(conn, rows).await
        });
        nested.await?;
        purchase(&mut conn).await.map(|(item, _)| item.version - row.version)
    });
    assert_eq!(task.await.unwrap().unwrap(), 3);
}

#[scenario]
async fn a_combiner_on_bb8_gives_its_connection_back_as_it_was() {
    let db = shop(1, 0);
    let pool = bb8::Pool::builder()
        .max_size(1)
        .build(AsyncDieselConnectionManager::<Conn>::new(connection_url(&db.url)))
        .await
        .unwrap();
    let setting = KIND.pick("0", "current_setting('lock_timeout')", "@@innodb_lock_wait_timeout");
    let before = ask(&mut pool.get().await.unwrap(), setting).await;
    let combiner = diesel_lock::Combiner::<Item, _>::new(pool.clone()).unwrap();
    let task = tokio::spawn(async move { combiner.modify_async(1, |item| item.stock += 1).await });
    assert_eq!(task.await.unwrap().unwrap().stock, 1);
    assert_eq!(ask(&mut pool.get().await.unwrap(), setting).await, before);
}

#[scenario]
async fn a_call_cancelled_inside_a_wrapper_fails_it_and_no_later_call_gets_a_wrong_reply() {
    for nested in [false, true] {
        let db = shop(2, 0);
        for point in 0.. {
            let mut conn = connect(&db.url).await;
            let work = diesel_lock::transaction_async(&mut conn, async move |conn| {
                insert_order(conn, point as i64).await?;
                let cancel = async move |conn: &mut Conn| match finishes_within(point, purchase(conn)).await {
                    true => Ok(()),
                    false => Err(ShopError::SoldOut),
                };
                if nested { diesel_lock::transaction_async(conn, cancel).await } else { cancel(conn).await }
            });
            if work.await.is_ok() {
                assert_eq!(order_ids(&mut conn).await, [point as i64]);
                break;
            }
            match Item::modify_async(&mut conn, 2, |_| {}).await {
                Ok(row) => assert_eq!(row, load(&mut connect(&db.url).await, 2).await),
                Err(error) => assert!(error.to_string().contains("drop it"), "at {point}: {error:?}"),
            }
        }
        assert_free_and_balanced(&mut connect(&db.url).await).await;
    }
}

#[scenario(except(sqlite))]
async fn calls_that_time_out_behind_a_lock_leave_few_sessions_and_on_postgres_no_write() {
    // The model is this test's own, because its cancellations change how its calls wait.
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    struct Row {
        id: i64,
        stock: i32,
        version: i64,
    }
    const SIZE: usize = 4;
    let db = shop(1, 1_000);
    let (holder, observer) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; UPDATE item SET stock = stock").await.unwrap();
    let waiting = KIND.pick(
        "",
        "SELECT count(DISTINCT pid) FROM pg_locks WHERE relation = 'item'::regclass",
        "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND command <> 'Sleep'",
    );
    let manager = AsyncDieselConnectionManager::<Conn>::new(connection_url(&db.url));
    let pool = bb8::Pool::builder().max_size(SIZE as u32).build(manager).await.unwrap();
    let request = |pool: bb8::Pool<Conn>| async move {
        for _ in 0..12 {
            let conn = &mut pool.get().await.unwrap();
            let take = Row::take_async(conn, 1, item::stock, 1, 0..);
            assert!(tokio::time::timeout(Duration::from_millis(100), take).await.is_err());
        }
    };
    for task in [(); SIZE].map(|()| tokio::spawn(request(pool.clone()))) {
        task.await.unwrap();
    }
    // What is left is the holder or the observer, and without PostgreSQL's check the calls that were cancelled first.
    let (start, most) = (Instant::now(), KIND.pick(0, 1, 1 + 2 * SIZE));
    while ask(observer, waiting).await.parse::<usize>().unwrap() > most {
        assert!(start.elapsed() < Duration::from_secs(5), "{} sessions", ask(observer, waiting).await);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    holder.batch_execute("COMMIT").await.unwrap();
    assert_eq!(Row::modify_async(observer, 1, |row| row.stock += 1).await.unwrap().stock, 1_001);
}
