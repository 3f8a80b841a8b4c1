//! A flash sale: many buyers, few items. Plain Diesel oversells, and each strategy of diesel-lock does not.

use std::io::{IsTerminal, Write};
use std::num::NonZeroU16;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use diesel::prelude::*;
use diesel_lock::Strategy;
use diesel_lock::prelude::*;

/// Sells a few items to many concurrent buyers, first with plain Diesel and then with diesel-lock.
///
/// It creates and drops the tables flash_sale_example_stock and flash_sale_example_orders, and touches no others.
#[derive(Parser)]
struct Options {
    /// A postgres://, mysql:// or mariadb:// URL, or an SQLite file [default: a temporary SQLite file]
    #[arg(long)]
    database_url: Option<String>,
    /// How many buyers want one item each
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(i32).range(1..=1_000_000))]
    buyers: i32,
    /// How many items there are
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(i32).range(0..))]
    items: i32,
    /// How many connections the buyers share
    #[arg(long, default_value = "16")]
    connections: NonZeroU16,
}

table! {
    #[sql_name = "flash_sale_example_stock"]
    stock {
        id -> Integer,
        quantity -> Integer,
        version -> BigInt,
    }
}

table! {
    #[sql_name = "flash_sale_example_orders"]
    orders (buyer) {
        buyer -> Integer,
        stock_id -> Integer,
    }
}

#[derive(Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = stock)]
struct Stock {
    id: i32,
    quantity: i32,
    version: i64,
}

#[derive(Insertable)]
struct Order {
    buyer: i32,
    stock_id: i32,
}

#[derive(Debug, thiserror::Error)]
enum ShopError {
    #[error("sold out")]
    SoldOut,
    #[error(transparent)]
    Lock(#[from] diesel_lock::Error),
    #[error(transparent)]
    Diesel(#[from] diesel::result::Error),
}

#[derive(Clone, Copy, PartialEq)]
enum Method {
    Unguarded,
    Modify(Strategy),
    Combiner,
}

const METHODS: [(&str, Method); 5] = [
    ("plain Diesel", Method::Unguarded),
    ("optimistic", Method::Modify(Strategy::Optimistic)),
    ("pessimistic", Method::Modify(Strategy::Pessimistic)),
    ("adaptive", Method::Modify(Strategy::Adaptive)),
    ("combiner", Method::Combiner),
];

/// One run. The orders and the stock that is left are counted by the database.
struct Report {
    orders: i64,
    left: i32,
    /// How many buyers were told that they had bought.
    told: i64,
    retries: usize,
    /// Until the last purchase.
    selling: Duration,
    p99: Duration,
}

macro_rules! backends {
    ($($name:ident: $connection:ty, $setup:literal;)*) => {$(
        mod $name {
            type Conn = $connection;
            const SETUP: &str = $setup;
            include!("sale.rs");
        }
    )*};
}

backends! {
    // Plain Diesel needs the busy timeout; diesel-lock would wait by itself.
    sqlite: diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>, "PRAGMA busy_timeout = 30000; PRAGMA foreign_keys = ON";
    postgres: diesel_async::AsyncPgConnection, "SELECT 1";
    mysql: diesel_async::AsyncMysqlConnection, "SELECT 1";
    mariadb: diesel_async::AsyncMariadbConnection, "SELECT 1";
}

fn progress(name: &str, done: usize, buyers: i32) {
    if std::io::stderr().is_terminal() {
        eprint!("\r{name:<13} {done} of {buyers} buyers served");
        drop(std::io::stderr().flush());
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let options = Options::parse();
    let directory = tempfile::tempdir()?;
    let url = match &options.database_url {
        Some(url) => url.clone(),
        None => {
            let file = directory.path().join("sale.db").display().to_string();
            diesel::sql_query("PRAGMA journal_mode = WAL")
                .execute(&mut SqliteConnection::establish(&file)?)?;
            file
        }
    };
    let (database, reports) = match url.split_once("://").map(|(scheme, _)| scheme) {
        Some("postgres" | "postgresql") => ("PostgreSQL", postgres::run(&url, &options).await?),
        Some("mysql") => ("MySQL", mysql::run(&url, &options).await?),
        Some("mariadb") => ("MariaDB", mariadb::run(&url, &options).await?),
        None | Some("file") => ("SQLite", sqlite::run(&url, &options).await?),
        Some(other) => {
            anyhow::bail!("unknown scheme `{other}://`; use postgres://, mysql://, mariadb:// or a file")
        }
    };

    println!("\n{} buyers for {} items on {database}\n", options.buyers, options.items);
    println!(
        "{:<13} {:>6} {:>9} {:>8} {:>12} {:>9}",
        "", "sold", "oversold", "retries", "purchases/s", "p99 ms"
    );
    let mut wrong = false;
    for ((name, method), report) in METHODS.into_iter().zip(reports) {
        let Report { orders, left, told, retries, selling, p99 } = report;
        let items = i64::from(options.items);
        let right =
            orders == items.min(options.buyers.into()) && orders + i64::from(left) == items && told == orders;
        wrong |= !right && method != Method::Unguarded;
        println!(
            "{name:<13} {orders:>6} {:>9} {retries:>8} {:>12.0} {:>9.1}  {}",
            (orders - items).max(0),
            orders as f64 / selling.as_secs_f64().max(1e-9),
            p99.as_secs_f64() * 1e3,
            if right { "right" } else { "WRONG" }
        );
    }
    Ok(if wrong { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
