//! Diesel's cache of prepared statements.

use diesel::connection::{CacheSize, InstrumentationEvent};
use diesel_lock::{Isolation, Policy};

use super::transactions::against_a_larger_rival;
use super::*;

/// How many UPDATEs enter the cache during three saves.
#[flavor]
async fn saves_cached(conn: &mut Conn) -> usize {
    let cached = Arc::new(AtomicUsize::new(0));
    let counter = cached.clone();
    conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
        if matches!(event, InstrumentationEvent::CacheQuery { sql, .. } if sql.starts_with("UPDATE")) {
            counter.fetch_add(1, SeqCst);
        }
    });
    let mut row = load(conn, 1).await;
    for note in [None, Some("a".to_owned()), None] {
        row = Item { note, ..row }.update_optimistic_async(conn).await.unwrap();
    }
    cached.load(SeqCst)
}

/// Turns a client's endless wait for an idle server into an error.
#[flavor]
async fn end_if_idle(conn: &mut Conn) {
    conn.batch_execute(KIND.pick("SELECT 1", "SELECT 1", "SET wait_timeout = 20")).await.unwrap();
}

#[scenario]
async fn a_save_is_prepared_once_unless_the_cache_is_off() {
    let db = shop(1, 10);
    for (size, expected) in [(CacheSize::Unbounded, 1), (CacheSize::Disabled, 0)] {
        let conn = &mut connect(&db.url).await;
        conn.set_prepared_statement_cache_size(size);
        assert_eq!(saves_cached(conn).await, expected);
    }
}

#[scenario(except(sqlite))]
async fn a_read_that_failed_among_its_rows_can_run_again_and_the_cache_keeps_its_switch() {
    let db = shop(3, 10);
    let (holder, conn) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    end_if_idle(conn).await;
    let lock = || Item::lock().nowait();
    for (size, expected) in [(CacheSize::Disabled, 0), (CacheSize::Unbounded, 1)] {
        conn.set_prepared_statement_cache_size(size);
        for held in [true, true, false] {
            holder.batch_execute(if held { "BEGIN" } else { "SELECT 1" }).await.unwrap();
            holder.batch_execute("UPDATE item SET stock = 9 WHERE id = 3").await.unwrap();
            let both = conn.transaction(async |conn| {
                let listed = lock().find_all_async(conn, [2, 3]).await;
                QueryResult::Ok([listed, lock().filter(item::id.ge(2)).load_async(conn).await])
            });
            for rows in both.await.unwrap() {
                match rows {
                    Err(Error::LockUnavailable(_)) if held => {}
                    rows => assert_eq!((held, ids(&rows.unwrap())), (false, vec![2, 3])),
                }
            }
            holder.batch_execute("ROLLBACK").await.unwrap();
        }
        assert_eq!(saves_cached(conn).await, expected);
    }
}

#[scenario(only(mysql, mariadb))]
async fn the_callers_own_cached_read_can_be_retried_after_a_deadlock_among_its_rows() {
    let db = shop(20, 0);
    let attempts = against_a_larger_rival(&db, async move |conn, halfway| {
        end_if_idle(conn).await;
        let meeting = halfway.clone();
        // At this level a plain read locks.
        let work =
            Policy::new().isolation(Isolation::Serializable).transaction_async(conn, async move |conn| {
                Item::find_for_update_async(conn, 1).await?;
                meeting.attend();
                Ok::<_, ShopError>(
                    item::table.filter(item::id.le(2)).select(item::id).load::<i64>(conn).await?,
                )
            });
        assert_eq!(work.await.unwrap(), [1, 2]);
        halfway.arrivals() - 1
    });
    assert_eq!(attempts.await, 2);
}

#[scenario(except(sqlite))]
async fn the_server_keeps_few_statements_whatever_filters_and_batch_sizes_pass() {
    #[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    struct Row {
        id: i64,
        name: String,
        note: Option<String>,
        stock: i32,
        status: String,
        version: i64,
    }
    let db = shop(1_100, 0);
    let conn = &mut connect(&db.url).await;
    for shape in 0..300 {
        let mut filter: Box<
            dyn diesel::BoxableExpression<item::table, Db, SqlType = diesel::sql_types::Bool>,
        > = Box::new(item::id.eq(0));
        for bit in 0..9 {
            filter = if shape >> bit & 1 == 0 {
                Box::new(filter.and(item::stock.gt(0)))
            } else {
                Box::new(filter.and(item::stock.lt(0)))
            };
        }
        Row::update_where_async(conn, filter, item::stock.eq(1)).await.unwrap();
    }
    let after_filters = prepared(conn).await;
    assert!((64..64 + 15).contains(&after_filters), "{after_filters}");
    let mut rows: Vec<Row> = item::table.order(item::id).load(conn).await.unwrap();
    for size in (2..40).chain([70, 130, 260, 520, 1_100]) {
        let saved = Row::update_all_optimistic_async(conn, rows.drain(..size).collect()).await.unwrap();
        let keys: Vec<_> = saved.iter().map(|row| row.id).collect();
        conn.transaction(async |conn| Row::lock().find_all_async(conn, keys).await).await.unwrap();
        rows.splice(..0, saved);
    }
    assert!(prepared(conn).await - after_filters < 35);
    if KIND == Kind::Postgres {
        let values = ask(conn, "SELECT sum(cardinality(parameter_types)) FROM pg_prepared_statements").await;
        assert!(values.parse::<usize>().unwrap() < 16_384, "{values}");
    }
}

/// How many statements the server keeps for this connection.
#[flavor]
async fn prepared(conn: &mut Conn) -> usize {
    let status = if KIND == Kind::Mysql {
        "COUNT(*) FROM performance_schema.prepared_statements_instances WHERE owner_thread_id = PS_CURRENT_THREAD_ID()"
    } else {
        "SUM(IF(variable_name = 'COM_STMT_PREPARE', 1, -1) * variable_value) FROM information_schema.session_status
        WHERE variable_name IN ('COM_STMT_PREPARE', 'COM_STMT_CLOSE')"
    };
    ask(conn, &format!("SELECT {}", KIND.pick("", "count(*) FROM pg_prepared_statements", status)))
        .await
        .parse()
        .unwrap()
}
