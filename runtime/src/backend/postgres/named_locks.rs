//! On PostgreSQL a release is announced with NOTIFY, and a lock for a transaction is an advisory lock.

use crate::backend::named_locks::{NamedLockSql, STANDARD_TAKE, TransactionLock};

pub(super) static SQL: NamedLockSql = NamedLockSql {
    name_type: "TEXT COLLATE \"C\"",
    id_type: "TEXT",
    table_options: "",
    result_type: "TEXT",
    now: "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS bigint)",
    take: STANDARD_TAKE,
    taken_count: 1,
    holder: "SELECT holder, CAST(expires_at - {now} AS integer) FROM diesel_lock_leases \
        WHERE name = {name} AND expires_at > {now}",
    release: "UPDATE diesel_lock_leases SET expires_at = 0 \
        WHERE name = {name} AND holder = {id} RETURNING pg_notify('diesel_lock', name)",
    // The timeout ends with the statement's own transaction.
    stamp: &["INSERT INTO diesel_lock_fences (name, token, stamped_at) \
        SELECT {name}, {id}, {now} FROM set_config('lock_timeout', '50', true) \
        ON CONFLICT (name) DO UPDATE SET token = excluded.token, stamped_at = excluded.stamped_at"],
    read_fence: "SELECT token, 0 FROM diesel_lock_fences WHERE name = {name} FOR SHARE",
    is_cluster: None,
    transaction_lock: TransactionLock::Advisory {
        try_lock: "SELECT '', CAST(pg_try_advisory_xact_lock({number}) AS integer)",
        lock: "SELECT '', 1 FROM pg_advisory_xact_lock({number})",
    },
};
