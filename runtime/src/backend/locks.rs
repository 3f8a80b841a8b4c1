//! How a database locks.

use crate::model::lock::LockMode;

pub struct LockRules {
    /// What ends a SELECT that locks its rows.
    pub clause: fn(LockMode, Wait) -> [&'static str; 2],
    /// If there are no row locks, the statement that takes the one write lock and changes nothing. Its placeholders are
    /// a `{table}` and an assignment that leaves it `{unchanged}`.
    pub write_lock: Option<&'static str>,
    /// Where locking a missing key holds nothing, a statement that keeps our other callers from the `{key}` of a
    /// `{table}` until the transaction ends.
    pub key_lock: Option<&'static str>,
    pub timeouts: Timeouts,
    /// Whether locking a missing key locks the gap in which it would lie.
    pub locks_gaps: bool,
    /// Whether a transaction keeps the snapshot of its first plain read, even at the default isolation level, while
    /// locking reads see the latest rows.
    pub plain_reads_use_snapshot: bool,
    /// Whether the rows that were locked after a savepoint can stay locked when it is rolled back.
    pub savepoints_keep_row_locks: bool,
}

impl LockRules {
    pub fn has_row_locks(&self) -> bool {
        self.write_lock.is_none()
    }
}

/// What a locking read does about a row that someone else has locked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    Queue,
    Fail,
    Skip,
}

impl Wait {
    pub(super) fn standard_sql(self) -> &'static str {
        match self {
            Self::Queue => "",
            Self::Fail => " NOWAIT",
            Self::Skip => " SKIP LOCKED",
        }
    }
}

/// How the wait for a lock is limited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Timeouts {
    /// The database fails at once, and we try again until the time is up.
    Polled,
    /// A setting that ends with its transaction or savepoint. A timeout fails the whole of that.
    PerTransaction,
    /// A setting of the connection in whole seconds, which we must put back. Only a SELECT can have a finer limit.
    PerConnection,
}
