//! The pool and the tables. An application with one database would use that one's connection in place of the enum.

use diesel::{ConnectionError, ConnectionResult};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, deadpool};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncConnection, AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection};
use diesel_lock::migration::{self, Database};
use diesel_lock::prelude::*;
use diesel_lock::schema::Problem;

use crate::models::Product;

pub const TENANTS: [&str; 2] = ["north", "south"];

type AsyncSqliteConnection = SyncConnectionWrapper<diesel::SqliteConnection>;

#[derive(diesel::MultiConnection, diesel_lock::LockConnection)]
#[diesel_async]
#[allow(clippy::large_enum_variant, reason = "Diesel needs the connections themselves")]
pub enum Conn {
    Postgres(AsyncPgConnection),
    Mysql(AsyncMysqlConnection),
    Sqlite(AsyncSqliteConnection),
}

pub type Pool = deadpool::Pool<Conn>;

/// The keys are UUIDs, kept as text because only PostgreSQL has a type for them.
const TABLES: &str = "
    CREATE TABLE tenants (id VARCHAR(36) PRIMARY KEY);
    CREATE TABLE products (
        id VARCHAR(36) PRIMARY KEY,
        tenant_id VARCHAR(36) NOT NULL,
        name VARCHAR(200) NOT NULL,
        price DECIMAL(12, 2) NOT NULL CHECK (price >= 0),
        stock INTEGER NOT NULL CHECK (stock >= 0),
        deleted BOOLEAN NOT NULL DEFAULT FALSE,
        version BIGINT NOT NULL,
        FOREIGN KEY (tenant_id) REFERENCES tenants (id)
    );
    CREATE TABLE wallets (
        id VARCHAR(36) PRIMARY KEY,
        tenant_id VARCHAR(36) NOT NULL,
        balance DECIMAL(12, 2) NOT NULL CHECK (balance >= 0),
        version BIGINT NOT NULL,
        FOREIGN KEY (tenant_id) REFERENCES tenants (id)
    );
    CREATE TABLE orders (
        id VARCHAR(36) PRIMARY KEY,
        tenant_id VARCHAR(36) NOT NULL,
        wallet_id VARCHAR(36) NOT NULL,
        total DECIMAL(12, 2) NOT NULL,
        FOREIGN KEY (tenant_id) REFERENCES tenants (id),
        FOREIGN KEY (wallet_id) REFERENCES wallets (id)
    );
    CREATE TABLE order_lines (
        order_id VARCHAR(36) NOT NULL,
        product_id VARCHAR(36) NOT NULL,
        quantity INTEGER NOT NULL CHECK (quantity > 0),
        PRIMARY KEY (order_id, product_id),
        FOREIGN KEY (order_id) REFERENCES orders (id),
        FOREIGN KEY (product_id) REFERENCES products (id)
    );
    INSERT INTO tenants VALUES ('north'), ('south');";

fn kind(url: &str) -> Database {
    match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Database::Postgres,
        Some(("mysql" | "mariadb", _)) => Database::Mysql,
        _ => Database::Sqlite,
    }
}

async fn connect(url: &str) -> ConnectionResult<Conn> {
    Ok(match kind(url) {
        Database::Postgres => Conn::Postgres(AsyncPgConnection::establish(url).await?),
        Database::Mysql => {
            Conn::Mysql(AsyncMysqlConnection::establish(&url.replacen("mariadb:", "mysql:", 1)).await?)
        }
        _ => {
            let mut conn = AsyncSqliteConnection::establish(url).await?;
            let setup = "PRAGMA busy_timeout = 1000; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";
            conn.batch_execute(setup).await.map_err(ConnectionError::CouldntSetupConfiguration)?;
            Conn::Sqlite(conn)
        }
    })
}

/// Creates the tables on the first start.
pub async fn open(url: &str) -> anyhow::Result<Pool> {
    let mut config = ManagerConfig::default();
    config.custom_setup = Box::new(|url| Box::pin(connect(url)));
    let pool = Pool::builder(AsyncDieselConnectionManager::new_with_config(url, config)).build()?;
    let conn: &mut Conn = &mut *pool.get().await?;
    if Product::check_schema_async(conn).await?.problems().any(|problem| *problem == Problem::MissingTable) {
        conn.batch_execute(&format!("{TABLES}{}", migration::idempotency_table(kind(url)).up)).await?;
    }
    Ok(pool)
}
