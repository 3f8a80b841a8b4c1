//! Decides whether to go again after an error, and how long to wait first. No I/O happens here.

use std::time::{Duration, Instant};

use crate::Error;
use crate::api::policy::Settings;
use crate::error::Outdated;

const FIRST_BACKOFF: Duration = Duration::from_micros(500);
/// SQLite's lock is polled, so a long pause would leave it idle.
const MAX_BUSY_BACKOFF: Duration = Duration::from_millis(16);
/// How long a lock that is polled is waited for, unless the call has a lock timeout.
pub(crate) const DEFAULT_LOCK_WAIT: Duration = Duration::from_secs(30);
/// A copy that is stale this often in a row is not being read afresh.
const SAME_VERSION_LIMIT: u32 = 4;

pub(crate) struct Retry {
    pub settings: Settings,
    /// Whether an attempt reads its rows again, so that it can get past a stale version.
    pub rereads: bool,
    pub conflicts: u32,
    busy: Option<(Instant, u32)>,
    stale: Option<(Outdated, u32)>,
}

impl Retry {
    pub fn new(settings: Settings) -> Self {
        Self { settings, rereads: false, conflicts: 0, busy: None, stale: None }
    }

    /// The time to wait before the next attempt, or the error to give up with.
    pub fn after(&mut self, error: Error, outermost: bool) -> Result<Duration, Error> {
        match &error {
            busy if busy.is_sqlite_busy() => return self.after_busy().ok_or(error),
            Error::Conflict(_) if outermost => self.stale = None,
            Error::Stale { copy, .. } if self.rereads => {
                let same = self.stale.take().filter(|(last, _)| last == copy && copy.0.is_some());
                let times = same.map_or(1, |(_, times)| times + 1);
                if times == SAME_VERSION_LIMIT {
                    return Err(error);
                }
                self.stale = Some((*copy, times));
            }
            _ => return Err(error),
        }
        self.conflicts = self.conflicts.saturating_add(1);
        if self.conflicts > self.settings.retries {
            return Err(Error::RetriesExhausted { attempts: self.conflicts });
        }
        Ok(backoff(self.conflicts, self.settings.max_backoff))
    }

    /// Waiting for SQLite's lock is bounded by time and uses up no retries.
    pub fn after_busy(&mut self) -> Option<Duration> {
        let (since, polls) = self.busy.get_or_insert_with(|| (Instant::now(), 0));
        let limit = self.settings.lock_timeout.unwrap_or(DEFAULT_LOCK_WAIT);
        let left = limit.checked_sub(since.elapsed()).filter(|left| !left.is_zero())?;
        *polls += 1;
        Some(backoff(*polls, MAX_BUSY_BACKOFF).min(left))
    }
}

/// A random share of a ceiling that doubles with each failure, so that rivals spread out.
pub(crate) fn backoff(failures: u32, max: Duration) -> Duration {
    let ceiling = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    ceiling.min(max).mul_f64(fastrand::f64())
}

#[cfg(test)]
mod tests {
    use diesel::result::DatabaseErrorKind::{SerializationFailure, Unknown};

    use super::*;
    use crate::Tag;
    use crate::cause::database_error;

    fn stale(version: i64) -> Error {
        Error::stale("t", version.into(), Tag::default()).about(&1)
    }

    fn conflict() -> Error {
        database_error(SerializationFailure, "").into()
    }

    fn rereading(retries: u32) -> Retry {
        Retry { rereads: true, ..Retry::new(Settings { retries, ..Settings::DEFAULT }) }
    }

    #[test]
    fn retries_are_bounded() {
        let mut retry = rereading(3);
        assert!(retry.after(stale(1), true).is_ok() && retry.after(conflict(), true).is_ok());
        assert!(retry.after(stale(2), false).is_ok());
        assert!(matches!(retry.after(stale(3), true), Err(Error::RetriesExhausted { attempts: 4 })));
    }

    #[test]
    fn only_what_can_succeed_is_retried() {
        assert!(matches!(rereading(9).after(conflict(), false), Err(Error::Conflict(_))));
        assert!(matches!(Retry::new(Settings::DEFAULT).after(stale(1), true), Err(Error::Stale { .. })));
        let unknown = Error::OutcomeUnknown(database_error(SerializationFailure, ""));
        assert!(matches!(rereading(9).after(unknown, true), Err(Error::OutcomeUnknown(_))));
    }

    #[test]
    fn a_version_that_never_changes_gets_three_retries_and_stays_stale() {
        let mut retry = rereading(50);
        assert!((0..3).all(|_| retry.after(stale(7), true).is_ok()));
        assert!(matches!(retry.after(stale(7), true), Err(Error::Stale { .. })));
        let mut retry = rereading(50);
        assert!(
            (0..9).all(|_| retry
                .after(Error::stale("t", Tag::default(), Tag::default()).about(&1), true)
                .is_ok())
        );
        assert!((0..9).all(|id| retry.after(stale(1).about(&id), true).is_ok()));
    }

    #[test]
    fn busy_is_bounded_by_the_lock_timeout_alone() {
        let busy = || Error::from(database_error(Unknown, "database is locked"));
        let mut retry = rereading(0);
        assert!((0..100).all(|_| retry.after(busy(), false).is_ok_and(|wait| wait <= MAX_BUSY_BACKOFF)));
        assert_eq!(retry.busy.map(|(_, polls)| polls), Some(100));
        retry.settings.lock_timeout = Some(Duration::ZERO);
        assert!(matches!(retry.after(busy(), true), Err(Error::LockUnavailable(_))));
    }

    #[test]
    fn backoff_is_jittered_under_a_doubling_ceiling() {
        fastrand::seed(6);
        let max = Duration::from_millis(100);
        for (failures, ceiling) in [(1, FIRST_BACKOFF), (4, FIRST_BACKOFF * 8), (20, max), (u32::MAX, max)] {
            let waits: Vec<_> = (0..200).map(|_| backoff(failures, max)).collect();
            assert!(waits.iter().all(|&wait| wait <= ceiling));
            assert!(
                waits.iter().any(|&wait| wait < ceiling / 4)
                    && waits.iter().any(|&wait| wait > ceiling * 3 / 4)
            );
        }
    }
}
