//! On MySQL and MariaDB every named lock is a row. `GET_LOCK` would outlive its transaction.

use crate::backend::named_locks::{NamedLockSql, STANDARD_HOLDER, STANDARD_RELEASE, TransactionLock};

const STAMP: &str = "INSERT INTO diesel_lock_fences (name, token, stamped_at) \
    VALUES ({name}, {id}, {now}) ON DUPLICATE KEY UPDATE token = {id}, stamped_at = {now}";

pub(super) static SQL: NamedLockSql = NamedLockSql {
    // The default collations would ignore case.
    name_type: "VARBINARY(767)",
    id_type: "VARBINARY(32)",
    table_options: " ENGINE = InnoDB",
    result_type: "VARBINARY(4096)",
    now: "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)",
    // The condition gives the same answer before and after the first assignment, so their order does not matter.
    take: "INSERT INTO diesel_lock_leases (name, holder, expires_at) \
        VALUES ({name}, {id}, {now} + {number}) ON DUPLICATE KEY UPDATE \
        holder = IF(expires_at <= {now} OR holder = {id}, {id}, holder), \
        expires_at = IF(expires_at <= {now} OR holder = {id}, {now} + {number}, expires_at)",
    // A new row counts 1, as does one that was left alone, so after that count the holder is read.
    taken_count: 2,
    holder: STANDARD_HOLDER,
    release: STANDARD_RELEASE,
    // MySQL cannot limit the wait of one write, so a read looks first.
    stamp: &["SELECT token, 0 FROM diesel_lock_fences WHERE name = {name} FOR UPDATE NOWAIT", STAMP],
    read_fence: "SELECT token, 0 FROM diesel_lock_fences WHERE name = {name} LOCK IN SHARE MODE",
    // Some builds of MariaDB lack Galera's variable.
    is_cluster: Some(
        "SELECT '', 0 /*M! + COUNT(*) FROM information_schema.global_variables \
        WHERE variable_name = 'WSREP_ON' AND variable_value = 'ON' */",
    ),
    // A locking read of a missing row would lock a gap, which holds up other names and not this one. And the row must
    // really change, or Galera would not see two holders collide.
    transaction_lock: TransactionLock::Row(STAMP),
};
