//! The one test binary. What is under `each/` is written once and runs on every backend, blocking and async.

#![allow(clippy::duplicate_mod, reason = "each kind of connection compiles the same files")]
#![cfg_attr(not(feature = "sqlite"), allow(unused, reason = "a build for one backend leaves helpers unused"))]

mod adoption;
mod combiner_tables;
mod derive_models;
mod errors;
mod guarantees;
mod models;
#[cfg(feature = "servers")]
mod multi_connection;
mod tags;
mod zoo;

macro_rules! each {
    ($kind:ident, $flavor:ident) => {
        include!("each/mod.rs");
        each!($kind);
        each!($flavor);
    };
    (Postgres) => {
        include!("each/postgres/mod.rs");
    };
    (Mysql) => {
        include!("each/innodb/mod.rs");
    };
    (Mariadb) => {
        each!(Mysql);
        include!("each/mariadb/mod.rs");
    };
    (asynchronous) => {
        include!("each/asynchronous/mod.rs");
    };
    ($other:ident) => {};
}

diesel_lock_tests::on_every_connection!(each);
