//! The model, and the pool that holds it.

use anyhow::Result;
use diesel::prelude::{AsChangeset, ConnectionError, QueryDsl, Queryable, Selectable};
use diesel_async::pooled_connection::deadpool::Pool;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection, RunQueryDsl,
    SimpleAsyncConnection,
};
use diesel_lock::migration::{Database, Migration};
use diesel_lock::prelude::*;
use diesel_lock::schema::Problem;
use diesel_lock::{Error, Expected};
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

#[derive(AsChangeset, Deserialize)]
#[diesel(table_name = product)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub name: Option<String>,
    pub description: Option<String>,
    pub stock: Option<i32>,
}

const TABLE: &str = "
    CREATE TABLE product (id BIGINT PRIMARY KEY, name TEXT NOT NULL, description TEXT NOT NULL, stock INTEGER NOT NULL);
    INSERT INTO product VALUES
        (1, 'Teapot', 'Cast iron, one litre.', 12),
        (2, 'Kettle', 'Whistles when it boils.', 4),
        (3, 'Mug', 'Stoneware, glazed in blue.', 40)";

/// What the handlers need of a pool. An application with one database would make these calls directly.
pub trait Store: Clone + Send + Sync + 'static {
    fn open(url: &str) -> impl Future<Output = Result<Self>>;
    fn list(&self) -> impl Future<Output = Result<Vec<Product>>> + Send;
    fn find(&self, id: i64) -> impl Future<Output = Result<Product>> + Send;
    fn edit(&self, id: i64, at: Expected, edit: Edit) -> impl Future<Output = Result<Product>> + Send;
    fn remove(&self, id: i64, at: Expected) -> impl Future<Output = Result<()>> + Send;
}

macro_rules! stores {
    ($($database:ident: $connection:ty, $setup:literal;)*) => {$(
        pub type $database = Pool<$connection>;

        impl Store for $database {
            /// Creates the table on the first start, and refuses one that does not suit the model.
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
                    conn.batch_execute(TABLE).await?;
                    conn.batch_execute(&Migration::new("product").scripts(Database::$database)?.up).await?;
                }
                Product::check_schema_async(conn).await?.into_result()?;
                Ok(pool)
            }

            async fn list(&self) -> Result<Vec<Product>> {
                Ok(product::table.order(product::id).load(&mut self.get().await?).await?)
            }

            async fn find(&self, id: i64) -> Result<Product> {
                Ok(product::table.find(id).get_result(&mut self.get().await?).await.map_err(Error::from)?)
            }

            async fn edit(&self, id: i64, at: Expected, edit: Edit) -> Result<Product> {
                Ok(Product::patch_async(&mut *self.get().await?, id, at, edit).await?)
            }

            async fn remove(&self, id: i64, at: Expected) -> Result<()> {
                Ok(Product::delete_version_async(&mut *self.get().await?, id, at).await?)
            }
        }
    )*};
}

stores! {
    Sqlite: SyncConnectionWrapper<diesel::SqliteConnection>, "PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL";
    Postgres: AsyncPgConnection, "SET lock_timeout = '5s'";
    Mysql: AsyncMysqlConnection, "SET innodb_lock_wait_timeout = 5";
    Mariadb: AsyncMariadbConnection, "SET innodb_lock_wait_timeout = 5";
}
