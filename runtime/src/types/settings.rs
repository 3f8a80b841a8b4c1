//! The settings of a call.

use std::time::Duration;

/// How `modify` and its kin keep other writers from getting in between their read and their write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// Read without a lock, check the version when saving, and go again after a conflict.
    Optimistic,
    /// Lock the row while reading it.
    Pessimistic,
    /// Optimistic while few attempts on the row collide, and queueing for it above that. A closure that gets the
    /// connection always has its row locked first.
    Adaptive,
}

/// A transaction's isolation level. SQLite is always serializable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    /// `READ COMMITTED`
    ReadCommitted,
    /// `REPEATABLE READ`
    RepeatableRead,
    /// `SERIALIZABLE`
    Serializable,
}

impl Isolation {
    pub(crate) fn sql(self) -> &'static str {
        match self {
            Self::ReadCommitted => "READ COMMITTED",
            Self::RepeatableRead => "REPEATABLE READ",
            Self::Serializable => "SERIALIZABLE",
        }
    }
}

#[doc(hidden)]
#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub strategy: Strategy,
    pub retries: u32,
    pub deadline: Duration,
    pub max_backoff: Duration,
    pub lock_timeout: Option<Duration>,
    pub isolation: Option<Isolation>,
}

impl Settings {
    #[doc(hidden)]
    pub const DEFAULT: Self = Self {
        strategy: Strategy::Adaptive,
        retries: 100,
        deadline: Duration::from_secs(30),
        max_backoff: Duration::from_millis(100),
        lock_timeout: None,
        isolation: None,
    };
}

/// Rounds up, because to the servers a limit of zero means no limit.
pub(crate) fn whole_millis(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000).clamp(1, i32::MAX.unsigned_abs().into())
}

/// Rounds up in the same way, for servers that count a limit in seconds.
pub(crate) fn whole_seconds(duration: Duration) -> u128 {
    whole_millis(duration).div_ceil(1000)
}
