//! The model, and the pool that holds it.

use std::time::Duration;

use anyhow::Result;
use diesel::prelude::{AsChangeset, ConnectionError, QueryDsl, Queryable, Selectable};
use diesel_async::pooled_connection::deadpool::Pool;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection, RunQueryDsl,
    SimpleAsyncConnection,
};
use diesel_lock::migration::{Database, Migration, lock_tables};
use diesel_lock::named::{EditLock, Holder};
use diesel_lock::prelude::*;
use diesel_lock::schema::Problem;
use diesel_lock::{AsyncLockConnection, Error, Expected, Model, Policy};
use serde::{Deserialize, Serialize};

diesel::table! {
    product {
        id -> BigInt,
        name -> Text,
        description -> Text,
        stock -> Integer,
        version -> BigInt,
    }
}

#[derive(Queryable, Selectable, Versioned, Serialize)]
#[diesel(table_name = product)]
pub struct Product {
    id: i64,
    name: String,
    description: String,
    stock: i32,
    /// Clients get it as the ETag.
    #[serde(skip)]
    version: i64,
}

#[derive(AsChangeset, Clone, Deserialize)]
#[diesel(table_name = product)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub name: Option<String>,
    pub description: Option<String>,
    pub stock: Option<i32>,
}

/// The editor leaves the category alone, so the model need not know of it.
const TABLES: &str = "
    CREATE TABLE product_category (id BIGINT PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE product (
        id BIGINT PRIMARY KEY,
        category_id BIGINT NOT NULL,
        name TEXT NOT NULL,
        description TEXT NOT NULL,
        stock INTEGER NOT NULL CHECK (stock >= 0),
        FOREIGN KEY (category_id) REFERENCES product_category (id)
    );
    INSERT INTO product_category VALUES (1, 'Brewing'), (2, 'Drinking');
    INSERT INTO product VALUES
        (1, 1, 'Teapot', 'Cast iron, one litre.', 12),
        (2, 1, 'Kettle', 'Whistles when it boils.', 4),
        (3, 2, 'Mug', 'Stoneware, glazed in blue.', 40)";

/// A person is waiting for each write, and the default wait for SQLite's lock is 30 seconds.
fn impatient() -> Policy<Product> {
    Product::policy().lock_timeout(Duration::from_secs(5))
}

const CHECK_OUT: Duration = Duration::from_secs(10 * 60);

/// The first two have an owner, and the others a token.
pub enum LockChange {
    Take(String),
    TakeOver(String),
    Renew(String),
    Release(String),
}

/// Gives a product's edit lock, and refuses a write without a token while someone holds it. One that slips past this
/// check still advances the version, so the holder loses nothing.
async fn lock_for_write<C: AsyncLockConnection>(
    conn: &mut C,
    id: i64,
    has_token: bool,
) -> Result<EditLock, Error>
where
    Product: Model<C::Backend>,
{
    let lock = impatient().edit_lock_async(conn, id).await?;
    if !has_token && lock.holder_async(conn).await?.is_some() { Err(Error::Busy) } else { Ok(lock) }
}

/// What the handlers need of a pool. An application with one database would make these calls directly.
pub trait Store: Clone + Send + Sync + 'static {
    fn open(url: &str) -> impl Future<Output = Result<Self>>;
    fn list(&self) -> impl Future<Output = Result<Vec<Product>>> + Send;
    fn find(&self, id: i64) -> impl Future<Output = Result<Product>> + Send;
    fn edit(
        &self,
        id: i64,
        at: Expected,
        token: Option<String>,
        edit: Edit,
    ) -> impl Future<Output = Result<Product>> + Send;
    fn remove(&self, id: i64, at: Expected, token: Option<String>)
    -> impl Future<Output = Result<()>> + Send;
    fn holder(&self, id: i64) -> impl Future<Output = Result<Option<Holder>>> + Send;
    /// Gives the token.
    fn change_lock(&self, id: i64, change: LockChange) -> impl Future<Output = Result<String>> + Send;
}

macro_rules! stores {
    ($($database:ident: $connection:ty, $setup:literal;)*) => {$(
        pub type $database = Pool<$connection>;

        impl Store for $database {
            /// Creates the tables on the first start, and refuses a `product` that does not suit the model.
            async fn open(url: &str) -> Result<Self> {
                let mut config = ManagerConfig::default();
                config.custom_setup = Box::new(|url| {
                    Box::pin(async move {
                        let mut conn = <$connection>::establish(url).await?;
                        conn.batch_execute($setup).await.map_err(ConnectionError::CouldntSetupConfiguration)?;
                        Ok(conn)
                    })
                });
                let pool = Pool::builder(AsyncDieselConnectionManager::new_with_config(url, config)).build()?;
                let conn: &mut $connection = &mut *pool.get().await?;
                if Product::check_schema_async(conn).await?.problems().any(|it| *it == Problem::MissingTable) {
                    conn.batch_execute(TABLES).await?;
                    conn.batch_execute(&Migration::new("product").scripts(Database::$database)?.up).await?;
                }
                Product::check_schema_async(conn).await?.into_result()?;
                conn.batch_execute(&lock_tables(Database::$database).up.replace("CREATE TABLE", "CREATE TABLE IF NOT EXISTS")).await?;
                Ok(pool)
            }

            async fn list(&self) -> Result<Vec<Product>> {
                Ok(product::table.order(product::id).load(&mut self.get().await?).await.map_err(Error::from)?)
            }

            async fn find(&self, id: i64) -> Result<Product> {
                Ok(product::table.find(id).get_result(&mut self.get().await?).await.map_err(Error::from)?)
            }

            async fn edit(&self, id: i64, at: Expected, token: Option<String>, edit: Edit) -> Result<Product> {
                let conn: &mut $connection = &mut *self.get().await?;
                let lock = lock_for_write(conn, id, token.is_some()).await?;
                Ok(match token {
                    Some(token) => impatient().fenced_by(lock.with_token(&token)).patch_async(conn, id, at, edit).await?,
                    None => impatient().patch_async(conn, id, at, edit).await?,
                })
            }

            async fn remove(&self, id: i64, at: Expected, token: Option<String>) -> Result<()> {
                let conn: &mut $connection = &mut *self.get().await?;
                let lock = lock_for_write(conn, id, token.is_some()).await?;
                Ok(match token {
                    Some(token) => impatient().fenced_by(lock.with_token(&token)).delete_version_async(conn, id, at).await?,
                    None => impatient().delete_version_async(conn, id, at).await?,
                })
            }

            async fn holder(&self, id: i64) -> Result<Option<Holder>> {
                let conn: &mut $connection = &mut *self.get().await?;
                Ok(impatient().edit_lock_async(conn, id).await?.holder_async(conn).await?)
            }

            async fn change_lock(&self, id: i64, change: LockChange) -> Result<String> {
                let conn: &mut $connection = &mut *self.get().await?;
                let lock = impatient().edit_lock_async(conn, id).await?;
                Ok(match change {
                    LockChange::Take(owner) => lock.take_async(conn, &owner, CHECK_OUT).await?,
                    LockChange::TakeOver(owner) => lock.take_over_async(conn, &owner, CHECK_OUT).await?,
                    LockChange::Renew(token) => lock.renew_async(conn, &token, CHECK_OUT).await.map(|()| token)?,
                    LockChange::Release(token) => lock.release_async(conn, &token).await.map(|()| token)?,
                })
            }
        }
    )*};
}

stores! {
    Sqlite: SyncConnectionWrapper<diesel::SqliteConnection>,
        "PRAGMA busy_timeout = 1000; PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";
    Postgres: AsyncPgConnection, "SET lock_timeout = '5s'";
    Mysql: AsyncMysqlConnection, "SET innodb_lock_wait_timeout = 5, lock_wait_timeout = 5";
    Mariadb: AsyncMariadbConnection, "SET innodb_lock_wait_timeout = 5, lock_wait_timeout = 5";
}
