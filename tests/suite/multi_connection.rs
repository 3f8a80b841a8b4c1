//! An enum that derives Diesel's `MultiConnection`, on each server, blocking and async.

macro_rules! on_each_server {
    ($($name:ident: $kind:ident),*) => {$(
        #[test]
        fn $name() {
            run(Kind::$kind);
        }
    )*};
}

mod blocking {
    use diesel::connection::SimpleConnection;
    use diesel::prelude::*;
    use diesel::r2d2::{ConnectionManager, Pool};
    use diesel_lock_test_macros::blocking as flavor;

    #[derive(diesel::MultiConnection, diesel_lock::LockConnection)]
    pub enum Any {
        Postgres(PgConnection),
        Mysql(MysqlConnection),
        Sqlite(SqliteConnection),
    }

    fn new_pool(url: &str) -> Pool<ConnectionManager<Any>> {
        Pool::builder().max_size(3).min_idle(Some(0)).build_unchecked(ConnectionManager::new(url))
    }

    fn run(kind: Kind) {
        every_call(kind);
    }

    include!("multi_connection/calls.rs");
}

mod asynchronous {
    use diesel::{ExpressionMethods, QueryDsl, SqliteConnection};
    use diesel_async::pooled_connection::AsyncDieselConnectionManager;
    use diesel_async::pooled_connection::deadpool::Pool;
    use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
    use diesel_async::{
        AsyncConnection, AsyncMysqlConnection, AsyncPgConnection, RunQueryDsl, SimpleAsyncConnection,
    };
    use diesel_lock_test_macros::asynchronous as flavor;

    type AsyncSqliteConnection = SyncConnectionWrapper<SqliteConnection>;

    #[derive(diesel::MultiConnection, diesel_lock::LockConnection)]
    #[diesel_async]
    #[allow(clippy::large_enum_variant, reason = "Diesel needs the connections themselves")]
    pub enum Any {
        Postgres(AsyncPgConnection),
        Mysql(AsyncMysqlConnection),
        Sqlite(AsyncSqliteConnection),
    }

    fn new_pool(url: &str) -> Pool<Any> {
        Pool::builder(AsyncDieselConnectionManager::new(url)).max_size(3).build().unwrap()
    }

    fn run(kind: Kind) {
        // Spawning it shows that the calls' futures are `Send`.
        diesel_lock_tests::block_on(async { tokio::spawn(every_call(kind)).await.unwrap() });
    }

    include!("multi_connection/calls.rs");
}
