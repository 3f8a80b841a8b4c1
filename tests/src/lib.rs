//! What the suite and the benchmark share: throwaway databases, and the eight kinds of connection.

mod database;
#[cfg(doctest)]
mod manual {
    include!(concat!(env!("OUT_DIR"), "/manual.rs"));
}
mod relay;

use std::sync::LazyLock;

pub use self::database::{Database, Kind};
pub use self::relay::{Mishap, Relay};

/// The runtime that all async connections live on.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().expect("a runtime starts"));

/// Runs a future on this thread, inside the shared runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| RUNTIME.block_on(future))
}

/// Declares the modules `sqlite_sync`, `sqlite_async`, `postgres_sync` and so on, each with the given items.
///
/// The items are async code. In each module, `#[flavor]` turns an item into that module's kind of code, and
/// `#[scenario]` does so for a test. `Conn` is its connection, `Db` its backend, `KIND` its database and `IS_ASYNC`
/// its flavor; `$inner` is invoked there to declare the items.
#[macro_export]
macro_rules! on_every_connection {
    ($inner:ident) => {
        $crate::on_every_connection!(@backend $inner, "sqlite", sqlite_sync, sqlite_async, Sqlite, diesel::sqlite::Sqlite,
            diesel::SqliteConnection, diesel_async::sync_connection_wrapper::SyncConnectionWrapper<diesel::SqliteConnection>);
        $crate::on_every_connection!(@backend $inner, "postgres", postgres_sync, postgres_async, Postgres, diesel::pg::Pg,
            diesel::PgConnection, diesel_async::AsyncPgConnection);
        $crate::on_every_connection!(@backend $inner, "mysql", mysql_sync, mysql_async, Mysql, diesel::mysql::Mysql,
            diesel::MysqlConnection, diesel_async::AsyncMysqlConnection);
        $crate::on_every_connection!(@backend $inner, "mariadb", mariadb_sync, mariadb_async, Mariadb, diesel::mariadb::Mariadb,
            diesel::MariadbConnection, diesel_async::AsyncMariadbConnection);
    };
    (@backend $inner:ident, $feature:literal, $sync:ident, $async:ident, $kind:ident, $db:ty, $blocking:ty, $asynchronous:ty) => {
        #[cfg(feature = $feature)]
        #[allow(clippy::let_and_return, clippy::redundant_locals, reason = "what is left when `.await` is removed")]
        mod $sync {
            #[allow(unused_imports)]
            use {diesel::{Connection, RunQueryDsl, connection::SimpleConnection}, diesel_lock_test_macros::{blocking as flavor, blocking_test as scenario}};
            type Pool = diesel::r2d2::Pool<diesel::r2d2::ConnectionManager<Conn>>;

            #[allow(dead_code)]
            fn new_pool(url: &str, size: usize) -> Pool {
                let builder = Pool::builder().max_size(size as u32).min_idle(Some(0)).test_on_check_out(false);
                builder.build_unchecked(diesel::r2d2::ConnectionManager::new(url))
            }

            /// Runs a closure on a thread of its own, where it may block.
            fn spawn<T: Send + 'static>(actor: impl FnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
                std::thread::spawn(actor)
            }

            /// Makes a call from code that cannot await.
            #[allow(dead_code)]
            fn wait_for<T>(call: impl FnOnce() -> T) -> T {
                call()
            }
            $crate::on_every_connection!(@common $inner, $kind, $db, $blocking, false, blocking);
        }

        #[cfg(feature = $feature)]
        mod $async {
            #[allow(unused_imports)]
            use {diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection}, diesel_lock_test_macros::{asynchronous as flavor, asynchronous_test as scenario}};
            type Pool = diesel_async::pooled_connection::deadpool::Pool<Conn>;

            #[allow(dead_code)]
            fn new_pool(url: &str, size: usize) -> Pool {
                use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod};
                let mut config = ManagerConfig::default();
                config.recycling_method = RecyclingMethod::Fast;
                Pool::builder(AsyncDieselConnectionManager::new_with_config(url, config)).max_size(size).build().unwrap()
            }

            /// Runs an async closure on a thread of its own, where it may block.
            fn spawn<T: Send + 'static>(actor: impl AsyncFnOnce() -> T + Send + 'static) -> std::thread::JoinHandle<T> {
                std::thread::spawn(|| $crate::block_on(actor()))
            }

            /// Makes a call from code that cannot await.
            #[allow(dead_code)]
            fn wait_for<T>(call: impl AsyncFnOnce() -> T) -> T {
                $crate::block_on(call())
            }
            $crate::on_every_connection!(@common $inner, $kind, $db, $asynchronous, true, asynchronous);
        }
    };
    (@common $inner:ident, $kind:ident, $db:ty, $conn:ty, $is_async:literal, $flavor:ident) => {
        // Diesel's prelude, without the traits whose methods clash with those of diesel-async.
        #[allow(unused_imports)]
        use diesel::{BoolExpressionMethods, ExpressionMethods, OptionalExtension, QueryDsl, QueryResult, SelectableHelper, TextExpressionMethods};
        type Conn = $conn;
        type Db = $db;
        const KIND: $crate::Kind = $crate::Kind::$kind;
        const IS_ASYNC: bool = $is_async;
        $inner!($kind, $flavor);
    };
}

#[cfg(all(doctest, feature = "stores"))]
#[doc = include_str!("../../docs/named-locks.md")]
struct NamedLocks;
