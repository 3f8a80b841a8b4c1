//! On SQLite every lock is the database's write lock.

use crate::backend::locks::{LockRules, Timeouts};

pub(super) static RULES: LockRules = LockRules {
    clause: |_, _| ["", ""],
    write_lock: Some("UPDATE {table} SET {unchanged} WHERE 0"),
    // The user's `busy_timeout` is theirs, so we leave it alone.
    key_lock: None,
    timeouts: Timeouts::Polled,
    locks_gaps: false,
    plain_reads_use_snapshot: false,
    savepoints_keep_row_locks: false,
};
