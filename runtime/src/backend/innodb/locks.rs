//! InnoDB's locking clauses.

use crate::backend::locks::{LockRules, Timeouts, Wait};
use crate::model::lock::LockMode;

pub(super) static RULES: LockRules = LockRules {
    clause: |mode, wait| {
        let lock = match (mode, wait) {
            (LockMode::Exclusive | LockMode::NoKey, _) => " FOR UPDATE",
            (LockMode::Shared, Wait::Queue) => " LOCK IN SHARE MODE",
            // A server that runs neither comment fails on what follows, and so cannot read without a lock.
            (LockMode::Shared, Wait::Fail | Wait::Skip) => " /*!80000 FOR SHARE*/ /*M! LOCK IN SHARE MODE*/",
        };
        [lock, wait.standard_sql()]
    },
    write_lock: None,
    key_lock: None,
    timeouts: Timeouts::PerConnection,
    locks_gaps: true,
    plain_reads_use_snapshot: true,
    savepoints_keep_row_locks: true,
};
