//! The cheapest calls there are, on SQLite in memory, for `tests/run adopt cost` to count their instructions.

#![allow(missing_docs, reason = "`table!` declares public items")]

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel_lock::prelude::*;

table! {
    stock {
        id -> BigInt,
        quantity -> Integer,
        version -> BigInt,
    }
}

#[derive(Queryable, Selectable, Versioned)]
#[diesel(table_name = stock)]
#[lock(pessimistic)]
struct Stock {
    id: i64,
    quantity: i32,
    version: i64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let locks = std::env::args().any(|argument| argument == "modify");
    let conn = &mut SqliteConnection::establish(":memory:")?;
    conn.batch_execute(
        "CREATE TABLE stock (id INTEGER PRIMARY KEY, quantity INTEGER, version BIGINT);
        INSERT INTO stock VALUES (1, 0, 1)",
    )?;
    let mut row = Stock { id: 1, quantity: 0, version: 1 };
    for _ in 0..10_000 {
        row = if locks {
            Stock::modify(conn, 1, |row| row.quantity += 1)?
        } else {
            row.update_optimistic(conn)?
        };
    }
    assert_eq!(row.version, 10_001);
    Ok(())
}
