// Included once for each kind of connection; see `on_every_connection!` for the names in scope.

mod edit_locks;
mod fence;
mod transaction_locks;

use std::time::Duration;

use diesel_lock::Error;
use diesel_lock::named::{self, Guard, Locks};
use diesel_lock_tests::{Database, Kind};

use crate::fixture::{PATIENCE, assert_fails};

diesel::table! {
    tally (n) {
        n -> BigInt,
    }
}

fn database() -> Database {
    Database::new(KIND, &(CONNECTIONS.tables)())
}

#[flavor]
async fn connect(url: &str) -> Conn {
    let mut conn = Conn::establish(&connection_url(url)).await.unwrap();
    if KIND == Kind::Sqlite {
        conn.batch_execute("PRAGMA busy_timeout = 200").await.unwrap();
    }
    conn
}

#[flavor]
async fn number(conn: &mut Conn, query: &str) -> i64 {
    diesel::select(diesel::dsl::sql::<diesel::sql_types::BigInt>(&format!("({query})")))
        .get_result(conn)
        .await
        .unwrap()
}

/// Loses increments unless something keeps other writers out.
#[flavor]
async fn increment(conn: &mut Conn) -> Result<(), Error> {
    let n: i64 = tally::table.select(tally::n).first(conn).await?;
    diesel::update(tally::table).set(tally::n.eq(n + 1)).execute(conn).await?;
    Ok(())
}

#[flavor]
async fn connect_and_add(url: &str, guard: &Guard) -> Result<(), Error> {
    guard.transaction_async(&mut connect(url).await, increment).await
}

#[flavor]
async fn connect_and_tally(url: &str) -> i64 {
    number(&mut connect(url).await, "SELECT n FROM tally").await
}

#[flavor]
async fn connect_and_lock_leases(url: &str) -> Conn {
    let mut conn = connect(url).await;
    conn.batch_execute("BEGIN; UPDATE diesel_lock_leases SET holder = holder").await.unwrap();
    conn
}
