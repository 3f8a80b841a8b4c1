//! On SQLite the write lock keeps a fence from changing during a transaction.

use crate::backend::named_locks::{
    NamedLockSql, STANDARD_HOLDER, STANDARD_RELEASE, STANDARD_TAKE, TransactionLock,
};

pub(super) static SQL: NamedLockSql = NamedLockSql {
    name_type: "TEXT",
    id_type: "TEXT",
    table_options: " WITHOUT ROWID",
    result_type: "TEXT",
    now: "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
    take: STANDARD_TAKE,
    taken_count: 1,
    holder: STANDARD_HOLDER,
    release: STANDARD_RELEASE,
    stamp: &["REPLACE INTO diesel_lock_fences (name, token, stamped_at) VALUES ({name}, {id}, {now})"],
    read_fence: "SELECT token, 0 FROM diesel_lock_fences WHERE name = {name}",
    is_cluster: None,
    transaction_lock: TransactionLock::Database("DELETE FROM diesel_lock_fences WHERE 0"),
};
