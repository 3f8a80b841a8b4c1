//! Times diesel-lock beside the best hand-written Diesel for the same result. See docs/performance.md.

#![allow(clippy::duplicate_mod, reason = "each kind of connection compiles the same files")]

mod plan;
mod report;
mod tables;

/// Declares the macros by which hand-written Diesel differs between the backends.
macro_rules! dialect {
    (Sqlite) => {
        dialect!(@returning);
        macro_rules! locking { ($query:expr) => { $query }; ($query:expr, $mode:ident) => { $query }; }
    };
    (Postgres) => {
        dialect!(@returning);
        dialect!(@locking);
    };
    ($innodb:ident) => {
        // InnoDB has no RETURNING. The branch that would use it must still compile.
        macro_rules! returning { ($write:expr, $model:ty, $conn:expr) => { never() }; }
        #[flavor]
        async fn never<T>() -> T { unreachable!() }
        macro_rules! conflict_target { ($key:expr) => { diesel::dsl::DuplicatedKeys }; }
        dialect!(@locking);
    };
    (@returning) => {
        macro_rules! returning { ($write:expr, $model:ty, $conn:expr) => { $write.returning(<$model>::as_returning()).get_result($conn) }; }
        macro_rules! conflict_target { ($key:expr) => { $key }; }
    };
    (@locking) => {
        macro_rules! locking { ($query:expr) => { $query.for_update() }; ($query:expr, $mode:ident) => { $query.for_update().$mode() }; }
    };
}

macro_rules! each {
    ($kind:ident, $flavor:ident) => {
        dialect!($kind);
        include!("each/mod.rs");
        include!(concat!("each/", stringify!($flavor), ".rs"));
    };
}

diesel_lock_tests::on_every_connection!(native each);

fn main() -> anyhow::Result<()> {
    let filters: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let mut results = report::Results::load();
    let mut measured = 0;
    macro_rules! run {
        ($($feature:literal: $($module:ident)*;)*) => {$($(
            #[cfg(feature = $feature)]
            { measured += $module::run(&filters, &mut results); }
        )*)*};
    }
    run! {
        "sqlite": sqlite_sync sqlite_async;
        "postgres": postgres_sync postgres_async;
        "mysql": mysql_sync mysql_async;
        "mariadb": mariadb_sync mariadb_async;
    }
    if filters.is_empty() || filters == ["charts"] {
        results.publish();
    } else {
        anyhow::ensure!(measured > 0, "no workload matches {filters:?}");
    }
    Ok(())
}
