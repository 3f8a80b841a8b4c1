//! MySQL and MariaDB.

use super::{Dialect, Family, Framing, backend, whole_millis};

/// Without autocommit, statements after an ignored deadlock store nothing. The deadlock also takes the
/// savepoint with it, which fails the commit.
const EXPOSED_BEGIN: &str =
    "SET @diesel_lock_autocommit = @@autocommit, autocommit = 0; BEGIN; SAVEPOINT diesel_lock_0";

const fn own(begin: &'static str) -> Framing {
    Framing { begin, begin_writing: begin, commit: "COMMIT", rollback: "ROLLBACK" }
}

const INNODB: Dialect = Dialect {
    family: Family::InnoDb,
    own: own("BEGIN"),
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
    timed_select: None,
    // Unlike an assignment that is out of range, this fails in every `sql_mode`.
    overflow: ["18446744073709551615 + ", ""],
    widen: " + 0.0",
    chunk_rows: 128,
    // A quarter of MariaDB's default `max_allowed_packet`.
    chunk_bytes: 4 << 20,
};

#[cfg(feature = "mysql")]
backend!(
    diesel::mysql::Mysql,
    Dialect {
        // MySQL cannot prepare BEGIN. Outside a transaction this does the same, and can be prepared.
        own: own("COMMIT AND CHAIN"),
        prepares: |sql| !sql.contains("SAVEPOINT"),
        lock_shared: " FOR SHARE",
        timed_select: Some(|limit| format!("SELECT /*+ MAX_EXECUTION_TIME({}) */ ", whole_millis(limit))),
        ..INNODB
    }
);

#[cfg(feature = "mariadb")]
backend!(
    diesel::mariadb::Mariadb,
    Dialect {
        timed_select: Some(|limit| {
            let millis = whole_millis(limit);
            format!("SET STATEMENT max_statement_time = {}.{:03} FOR SELECT ", millis / 1000, millis % 1000)
        }),
        ..INNODB
    }
);
