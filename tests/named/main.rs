//! Named locks. One conformance suite runs on every store; plain `cargo test` runs it on SQLite's lock table.

#![allow(clippy::duplicate_mod, reason = "each kind of connection compiles the same files")]

mod child_process;
mod conformance;
mod custom_store;
mod faults;
mod fixture;
#[cfg(feature = "stores")]
mod stores;

/// Declares the conformance suite for one store, with the connections of the module `$connections`.
macro_rules! conformance {
    ($backing:ident, $connections:path) => {
        conformance!($backing, $connections,
            conformance::one_holder_at_a_time,
            conformance::names_never_collide,
            conformance::random_steps_match_a_model,
            conformance::renewal_outlasts_the_lease,
            conformance::a_release_may_race_a_renewal,
            conformance::eight_processes_lose_no_increment,
            conformance::held_locks_take_no_thread_or_connection_each,
            faults::a_killed_holder_frees_its_lock,
            faults::a_stopped_holder_can_neither_write_nor_release,
            faults::a_waiter_stopped_past_its_lease_gets_no_guard,
            faults::a_cancelled_call_frees_the_lock,
            faults::a_dropped_reply_leaks_nothing,
            faults::a_silent_store_is_a_failure_and_a_loss,
            faults::a_restart_lets_no_old_holder_write
        );
    };
    ($backing:ident, $connections:path, $($file:ident::$test:ident),*) => {$(
        #[test]
        fn $test() {
            crate::$file::$test(crate::fixture::Fixture::new(crate::fixture::Backing::$backing, $connections));
        }
    )*};
}

macro_rules! each {
    ($kind:ident, $flavor:ident) => {
        include!("each/mod.rs");

        pub(crate) const CONNECTIONS: crate::fixture::Connections = crate::fixture::Connections {
            name: CONNECTION,
            kind: KIND,
            is_async: IS_ASYNC,
            tables: || {
                diesel_lock::migration::lock_tables(KIND.database()).up
                    + "CREATE TABLE tally (n BIGINT NOT NULL); INSERT INTO tally VALUES (0);"
            },
            locks: |setup| setup.locks_on(new_pool(&setup.url, 4)),
            add: |url, guard| wait_for(|| connect_and_add(url, guard)),
            tally: |url| wait_for(|| connect_and_tally(url)),
            lock_leases: |url| Box::new(wait_for(|| connect_and_lock_leases(url))),
        };

        mod table {
            conformance!(Table, super::CONNECTIONS);
        }
    };
}

diesel_lock_tests::on_every_connection!(each);

const CONNECTIONS: &[fixture::Connections] = &diesel_lock_tests::from_every_connection!(CONNECTIONS);

/// The other stores, each fenced by another kind of connection.
macro_rules! stores {
    ($($name:ident: $backing:ident, $connections:ident;)*) => {$(
        #[cfg(feature = "stores")]
        mod $name {
            conformance!($backing, crate::$connections::CONNECTIONS);
        }
    )*};
}

stores! {
    on_redis: Redis, postgres_sync;
    on_redlock: Redlock, mariadb_async;
    on_memcached: Memcached, mysql_sync;
    on_etcd: Etcd, postgres_async;
    on_zookeeper: ZooKeeper, sqlite_sync;
}
