//! PostgreSQL has every lock mode, and `lock_timeout` for all statements.

use crate::backend::locks::{LockRules, Timeouts};
use crate::model::lock::LockMode;

pub(super) static RULES: LockRules = LockRules {
    clause: |mode, wait| {
        let lock = match mode {
            LockMode::Exclusive => " FOR UPDATE",
            LockMode::NoKey => " FOR NO KEY UPDATE",
            LockMode::Shared => " FOR SHARE",
        };
        [lock, wait.standard_sql()]
    },
    write_lock: None,
    // Keys share about a thousand locks, because the server's table of locks is small.
    key_lock: Some(
        "SELECT 'held' FROM pg_advisory_xact_lock(hashtext({table}), hashtext(concat({key})) % 512)",
    ),
    timeouts: Timeouts::PerTransaction,
    locks_gaps: false,
    plain_reads_use_snapshot: false,
    savepoints_keep_row_locks: false,
};
