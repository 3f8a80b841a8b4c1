//! Decides whether to go again after an error, and how long to wait first. No I/O happens here.

use std::time::{Duration, Instant};

use crate::types::error::{Error, Outdated};
use crate::types::random;
use crate::types::settings::Settings;

const FIRST_BACKOFF: Duration = Duration::from_micros(500);
/// A lock that is polled would lie idle during a longer pause.
const MAX_BUSY_BACKOFF: Duration = Duration::from_millis(16);
/// How long a lock that is polled is waited for, unless the call has a lock timeout.
pub(crate) const DEFAULT_LOCK_WAIT: Duration = Duration::from_secs(30);
/// A copy that is stale this often in a row is not being read afresh.
const SAME_VERSION_LIMIT: u32 = 4;
/// The deadline leaves this many retries, so that work which takes longer than it can still get past a conflict.
const RETRIES_BEFORE_DEADLINE: u32 = 3;

pub(crate) struct Retry {
    pub settings: Settings,
    /// Whether an attempt reads its rows again, so that it can get past a stale version.
    pub rereads: bool,
    pub conflicts: u32,
    started: Instant,
    busy: BusyWait,
    stale: Option<(Outdated, u32)>,
}

/// How long a call has waited for a lock that is polled.
#[derive(Default)]
struct BusyWait {
    /// The waits that have ended.
    past: Duration,
    /// The start of the wait that is going on.
    since: Option<Instant>,
    polls: u32,
}

impl Retry {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            rereads: false,
            conflicts: 0,
            started: Instant::now(),
            busy: BusyWait::default(),
            stale: None,
        }
    }

    /// The time to wait before the next attempt, or the error to give up with.
    pub fn after(&mut self, error: Error, outermost: bool) -> Result<Duration, Error> {
        match &error {
            Error::LockUnavailable(_) => {
                // A closure can spend its time waiting for some other database, which `after_busy` does not count.
                let in_time =
                    self.started.elapsed() < self.lock_wait().saturating_add(self.settings.deadline);
                let wait = if in_time && error.is_busy() { self.after_busy() } else { None };
                return wait.ok_or_else(|| error.into_final());
            }
            Error::Conflict(_) if outermost => self.stale = None,
            Error::Stale { copy, .. } if self.rereads => {
                let same = self.stale.take().filter(|(last, _)| last == copy && copy.hash.is_some());
                let times = same.map_or(1, |(_, times)| times + 1);
                if times == SAME_VERSION_LIMIT {
                    return Err(error);
                }
                self.stale = Some((*copy, times));
            }
            _ => return Err(error),
        }
        self.conflicts = self.conflicts.saturating_add(1);
        let left = self.settings.deadline.saturating_sub(self.started.elapsed());
        if self.conflicts > self.settings.retries
            || (left.is_zero() && self.conflicts > RETRIES_BEFORE_DEADLINE)
        {
            return Err(Error::RetriesExhausted {
                attempts: self.conflicts,
                last: Box::new(error.into_final()),
            });
        }
        Ok(backoff(self.conflicts, self.settings.max_backoff).min(left))
    }

    /// Whether the last two attempts were stale at one version, which other writers alone cannot cause.
    pub fn is_stuck(&self) -> bool {
        self.stale.is_some_and(|(_, times)| times > 1)
    }

    /// Polling for a lock is bounded by time and uses up no retries.
    pub fn after_busy(&mut self) -> Option<Duration> {
        let waited = self.busy.past + self.busy.since.get_or_insert_with(Instant::now).elapsed();
        let left = self.lock_wait().checked_sub(waited).filter(|left| !left.is_zero())?;
        self.busy.polls += 1;
        Some(backoff(self.busy.polls, MAX_BUSY_BACKOFF).min(left))
    }

    pub fn has_polled(&self) -> bool {
        self.busy.polls > 0
    }

    /// Notes that the polled lock is ours, so that the work which follows does not count as waiting.
    pub fn end_busy_wait(&mut self) {
        self.busy.past += self.busy.since.take().map_or(Duration::ZERO, |since| since.elapsed());
    }

    fn lock_wait(&self) -> Duration {
        self.settings.lock_timeout.unwrap_or(DEFAULT_LOCK_WAIT)
    }
}

/// A random share of a ceiling that doubles with each failure, so that rivals spread out.
pub(crate) fn backoff(failures: u32, max: Duration) -> Duration {
    let ceiling = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1)));
    ceiling.min(max).mul_f64(random::generator().f64())
}

#[cfg(test)]
mod tests {
    use diesel::result::DatabaseErrorKind::{SerializationFailure, Unknown};

    use super::*;
    use crate::types::mark::database_error;
    use crate::types::tag::Tag;

    fn stale(version: i64) -> Error {
        Error::stale("t", version, Tag::default()).about(&1)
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
        assert!(matches!(retry.after(stale(3), true), Err(Error::RetriesExhausted { attempts: 4, .. })));
    }

    #[test]
    fn the_deadline_leaves_three_retries_and_its_error_has_the_last_cause() {
        assert_eq!(Settings::DEFAULT.deadline, Duration::from_secs(30));
        let mut retry = rereading(100);
        retry.settings.deadline = Duration::ZERO;
        assert!((1..=3).all(|version| retry.after(stale(version), true).is_ok()));
        let error = retry.after(database_error(SerializationFailure, "a deadlock").into(), true).unwrap_err();
        assert!(error.to_string().contains("a deadlock"), "{error}");
        assert!(
            matches!(error, Error::RetriesExhausted { attempts: 4, last } if matches!(*last, Error::Conflict(_)))
        );
    }

    #[test]
    fn only_waiting_counts_against_the_lock_timeout() {
        let mut retry = rereading(0);
        retry.settings.lock_timeout = Some(Duration::from_millis(200));
        assert!(retry.after_busy().is_some());
        retry.end_busy_wait();
        std::thread::sleep(Duration::from_millis(210));
        assert!(retry.after_busy().is_some());
        std::thread::sleep(Duration::from_millis(210));
        assert!(retry.after_busy().is_none());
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
        assert_eq!(retry.busy.polls, 100);
        retry.settings.lock_timeout = Some(Duration::ZERO);
        assert!(matches!(retry.after(busy(), true), Err(Error::LockUnavailable(_))));
    }

    #[test]
    fn backoff_is_jittered_under_a_doubling_ceiling() {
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
