//! The modules in which code that is written once is compiled for each kind of connection.

/// Declares the modules `sqlite_sync`, `sqlite_async`, `postgres_sync` and so on, each with the items that `$inner`
/// declares. In `mysql_on_mariadb_sync` and `mysql_on_mariadb_async`, MySQL's connections talk to MariaDB.
///
/// The items are async code, and have these names in scope:
///
/// - `#[flavor]` turns an item into the module's kind of code, blocking or async, which `IS_ASYNC` tells.
/// - `#[scenario]` does so for a test. With `#[scenario(only(mysql, mariadb))]` or `#[scenario(except(sqlite))]`, the
///   test exists only where it applies. These names are those of the server.
/// - `Conn` is the connection, `Db` its backend, `KIND` the server, and `CONNECTION` the name of the module.
/// - `connection_url` gives a URL the scheme that `Conn` wants.
#[macro_export]
macro_rules! on_every_connection {
    ($inner:ident) => {
        $crate::on_every_connection!(native $inner);
        $crate::on_every_connection!(@backend $inner, "mysql_on_mariadb", mysql_on_mariadb_sync, mysql_on_mariadb_async,
            Mariadb, diesel::mysql::Mysql, diesel::MysqlConnection, diesel_async::AsyncMysqlConnection);
    };
    // Only each server's own connections.
    (native $inner:ident) => {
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
        #[cfg(all(feature = $feature, feature = "sync"))]
        #[allow(clippy::let_and_return, clippy::redundant_locals, reason = "what is left when `.await` is removed")]
        mod $sync {
            #[allow(unused_imports)]
            use {diesel::{Connection, RunQueryDsl, connection::SimpleConnection}, diesel_lock_test_macros::{blocking as flavor, $sync as scenario}};
            type Pool = diesel::r2d2::Pool<diesel::r2d2::ConnectionManager<Conn>>;

            #[allow(dead_code)]
            fn new_pool(url: &str, size: usize) -> Pool {
                let builder = Pool::builder().max_size(size as u32).min_idle(Some(0)).test_on_check_out(false);
                builder.build_unchecked(diesel::r2d2::ConnectionManager::new(connection_url(url)))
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
            $crate::on_every_connection!(@common $inner, $sync, $kind, $db, $blocking, false, blocking);
        }

        #[cfg(all(feature = $feature, feature = "async"))]
        mod $async {
            #[allow(unused_imports)]
            use {diesel_async::{AsyncConnection, RunQueryDsl, SimpleAsyncConnection}, diesel_lock_test_macros::{asynchronous as flavor, $async as scenario}};
            type Pool = diesel_async::pooled_connection::deadpool::Pool<Conn>;

            #[allow(dead_code)]
            fn new_pool(url: &str, size: usize) -> Pool {
                use diesel_async::pooled_connection::{AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod};
                let mut config = ManagerConfig::default();
                config.recycling_method = RecyclingMethod::Fast;
                Pool::builder(AsyncDieselConnectionManager::new_with_config(connection_url(url), config)).max_size(size).build().unwrap()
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
            $crate::on_every_connection!(@common $inner, $async, $kind, $db, $asynchronous, true, asynchronous);
        }
    };
    (@common $inner:ident, $module:ident, $kind:ident, $db:ty, $conn:ty, $is_async:literal, $flavor:ident) => {
        // Diesel's prelude, without the traits whose methods clash with those of diesel-async.
        #[allow(unused_imports)]
        use diesel::{BoolExpressionMethods, ExpressionMethods, OptionalExtension, QueryDsl, QueryResult, SelectableHelper, TextExpressionMethods};
        type Conn = $conn;
        type Db = $db;
        const KIND: $crate::Kind = $crate::Kind::$kind;
        #[allow(dead_code)]
        const IS_ASYNC: bool = $is_async;
        const CONNECTION: &str = stringify!($module);

        fn connection_url(url: &str) -> String {
            if CONNECTION.starts_with("mysql") { url.replacen("mariadb://", "mysql://", 1) } else { url.into() }
        }
        $inner!($kind, $flavor);
    };
}

/// An array of the item with this name from each connection module that is built.
#[macro_export]
macro_rules! from_every_connection {
    ($item:ident) => {
        $crate::from_every_connection!($item:
            "sqlite" sqlite_sync sqlite_async,
            "postgres" postgres_sync postgres_async,
            "mysql" mysql_sync mysql_async,
            "mariadb" mariadb_sync mariadb_async,
            "mysql_on_mariadb" mysql_on_mariadb_sync mysql_on_mariadb_async
        )
    };
    ($item:ident: $($feature:literal $sync:ident $async:ident),*) => {
        [$(
            #[cfg(all(feature = $feature, feature = "sync"))]
            $sync::$item,
            #[cfg(all(feature = $feature, feature = "async"))]
            $async::$item,
        )*]
    };
}
