//! MySQL and MariaDB.

use super::{Dialect, Family, Framing, backend, whole_millis};

/// Without autocommit, statements after an ignored deadlock store nothing. The deadlock also takes the
/// savepoint with it, which fails the commit.
const EXPOSED_BEGIN: &str =
    "SET @diesel_lock_autocommit = @@autocommit, autocommit = 0; BEGIN; SAVEPOINT diesel_lock_0";

const fn own(begin: &'static str) -> Framing {
    Framing { begin, begin_writing: begin, commit: "COMMIT", rollback: "ROLLBACK" }
}

const MARIADB: Dialect = Dialect {
    family: Family::InnoDb,
    // This asks at no cost. Nothing else tells one connection's server from another's.
    own: own("SET STATEMENT sql_warnings = IF(@@global.wsrep_on, 'wsrep_on', 'OFF') FOR BEGIN"),
    may_be_galera: true,
    exposed: Framing {
        begin: EXPOSED_BEGIN,
        begin_writing: EXPOSED_BEGIN,
        commit: "RELEASE SAVEPOINT diesel_lock_0; COMMIT; SET autocommit = @diesel_lock_autocommit",
        rollback: "ROLLBACK; SET autocommit = @diesel_lock_autocommit",
    },
    isolate: |begin, level| format!("SET TRANSACTION ISOLATION LEVEL {level}; {begin}"),
    abandon: "ROLLBACK; START TRANSACTION READ ONLY",
    // Diesel's blocking driver spends three round trips on a statement that is sent as text.
    prepares: |_| true,
    lock_exclusive: " FOR UPDATE",
    lock_no_key: " FOR UPDATE",
    lock_shared: " LOCK IN SHARE MODE",
    opening: |verb, joins, limit| {
        let millis = limit.map(whole_millis);
        let limit =
            millis.map(|millis| format!("max_statement_time = {}.{:03}", millis / 1000, millis % 1000));
        match &joins.then(|| "join_cache_level = 0".into()).into_iter().chain(limit).collect::<Vec<_>>()[..] {
            [] => format!("{verb} "),
            settings => format!("SET STATEMENT {} FOR {verb} ", settings.join(", ")),
        }
    },
    // Never zero: MySQL takes that for one second, and on MariaDB it makes SKIP LOCKED fail.
    limit_waits: |limit, depth| {
        let seconds = whole_millis(limit).div_ceil(1000);
        format!(
            "SET @diesel_lock_row_wait_{depth} = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = {seconds}, \
             @diesel_lock_table_wait_{depth} = @@lock_wait_timeout, lock_wait_timeout = {seconds}"
        )
    },
    restore_waits: |depth| {
        format!(
            "SET innodb_lock_wait_timeout = @diesel_lock_row_wait_{depth}, \
             lock_wait_timeout = @diesel_lock_table_wait_{depth}"
        )
    },
    equals_listed: [" = ", ""],
    ordered_join: " STRAIGHT_JOIN ",
    row: "(",
    // Unlike an assignment that is out of range, this fails in every `sql_mode`.
    overflow: ["18446744073709551615 + ", ""],
    widen: " + 0.0",
    decimal: ["CAST(", " AS DECIMAL(65, 30))"],
    timestamp: Some(["CAST(", " AS DATETIME(6))"]),
    chunk_rows: 128,
    // A quarter of MariaDB's default `max_allowed_packet`.
    chunk_bytes: 4 << 20,
};

#[cfg(feature = "mariadb")]
backend!(diesel::mariadb::Mariadb, |value| value.as_bytes(), MARIADB);

#[cfg(feature = "mysql")]
backend!(
    diesel::mysql::Mysql,
    |value| value.as_bytes(),
    Dialect {
        // MySQL cannot prepare BEGIN. Outside a transaction this does the same, and can be prepared.
        own: own("COMMIT AND CHAIN"),
        may_be_galera: false,
        prepares: |sql| !sql.contains("SAVEPOINT"),
        lock_shared: " FOR SHARE",
        opening: |verb, joins, limit| {
            let limit = limit.map(|limit| format!("MAX_EXECUTION_TIME({})", whole_millis(limit)));
            match &joins.then(|| "NO_BNL()".into()).into_iter().chain(limit).collect::<Vec<_>>()[..] {
                [] => format!("{verb} "),
                hints => format!("{verb} /*+ {} */ ", hints.join(" ")),
            }
        },
        row: "ROW(",
        timestamp: None,
        ..MARIADB
    }
);
