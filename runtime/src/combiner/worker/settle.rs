//! Commits a batch, and finds out whose fault it is if that fails.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use futures_lite::FutureExt;

use super::{Patience, Store};
use crate::combiner::database::SHORTEST_CHECKOUT;
use crate::combiner::job::{Answer, Job, Obstacle};
use crate::combiner::round::Verdict;
use crate::pool::Exhausted;
use crate::{Error, Versioned, cause};

/// A round that was told not to wait, and has failed only after this long, met a wait that InnoDB cannot shorten.
const SLOW: Duration = Duration::from_millis(500);

/// Commits the jobs and answers their callers. Gives back the ones that must wait, in order.
pub(super) async fn settle<M: Versioned + Send, DB>(
    store: &mut impl Store<M, DB>,
    jobs: Vec<Job<M, DB>>,
    patience: Patience,
) -> Vec<Job<M, DB>> {
    let mut work =
        Settling { batches: vec![jobs], waiting: Vec::new(), locked_rows: HashSet::new(), patience };
    while let Some(mut batch) = work.batches.pop() {
        // These must not overtake the earlier calls on their row.
        let behind = batch.extract_if(.., |job| work.locked_rows.contains(&job.id));
        work.waiting.extend(behind.map(|job| Job { obstacle: Some(Obstacle::Row), ..job }));
        if batch.is_empty() {
            continue;
        }
        let (start, mut verdicts) = (Instant::now(), Vec::new());
        let commit = store.commit(&mut batch, &mut verdicts, work.patience);
        match AssertUnwindSafe(commit).catch_unwind().await {
            Ok(Ok(())) => work.conclude(batch, verdicts),
            Ok(Err(error @ Error::LockUnavailable(_))) => {
                work.after_lock(batch, &verdicts, &error, start.elapsed())
            }
            Ok(Err(error)) => {
                store.release().await;
                work.after_error(batch, verdicts, error);
            }
            Err(panic) => {
                store.release().await;
                work.blame(batch, Answer::Panicked(panic));
            }
        }
    }
    work.waiting
}

struct Settling<M: Versioned, DB> {
    /// Those that are still to be committed, the next one last.
    batches: Vec<Vec<Job<M, DB>>>,
    waiting: Vec<Job<M, DB>>,
    /// The rows for which jobs are waiting.
    locked_rows: HashSet<M::Id>,
    patience: Patience,
}

impl<M: Versioned, DB> Settling<M, DB> {
    /// Acts on the verdicts of a round that has committed.
    fn conclude(&mut self, batch: Vec<Job<M, DB>>, verdicts: Vec<Verdict<M>>) {
        let (count, mut later) = (batch.len(), Vec::new());
        for (job, verdict) in batch.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Answer(answer) => job.answer(answer),
                Verdict::Later => later.push(job),
                Verdict::Waits(obstacle) => self.set_aside(job, obstacle),
            }
        }
        // A round locks the rows of all its jobs, so it should not have many more than it is likely to finish.
        let size = 2 * (count - later.len()).max(8);
        while !later.is_empty() {
            self.batches.push(later.split_off((later.len() - 1) / size * size));
        }
    }

    fn set_aside(&mut self, job: Job<M, DB>, obstacle: Obstacle) {
        self.locked_rows.extend((obstacle == Obstacle::Row).then(|| job.id.clone()));
        self.waiting.push(Job { obstacle: Some(obstacle), ..job });
    }

    /// Sets aside the jobs that a lock has held up, and lets the others go on.
    fn after_lock(
        &mut self,
        mut batch: Vec<Job<M, DB>>,
        verdicts: &[Verdict<M>],
        error: &Error,
        took: Duration,
    ) {
        let culprit = verdicts.iter().position(|verdict| matches!(verdict, Verdict::Waits(Obstacle::Write)));
        let culprit = culprit.or((batch.len() == 1).then_some(0));
        // All wait for one lock: that of their row, of the table or of SQLite.
        if self.patience.wait().is_some()
            || (verdicts.is_empty() && culprit.is_none())
            || error.is_sqlite_busy()
        {
            for job in batch {
                let obstacle = job.obstacle.unwrap_or(Obstacle::Row);
                self.set_aside(job, obstacle);
            }
            return;
        }
        let was_patient = std::mem::replace(&mut self.patience, Patience::None) == Patience::Brief;
        match culprit {
            Some(index) => {
                let after = batch.split_off(index + 1);
                let (culprit, is_slow) = (batch.pop(), !was_patient && took >= SLOW);
                self.halve(after);
                self.batches.push(batch);
                if is_slow {
                    // The jobs that have met a lock before could each take this long again.
                    let stalled =
                        self.batches.iter_mut().flat_map(|batch| batch.extract_if(.., |job| job.stalls()));
                    self.waiting.extend(stalled);
                }
                culprit.into_iter().for_each(|job| self.set_aside(job, Obstacle::Write));
            }
            // A round that does not wait keeps the calls' statements apart where it can, and so names the culprit.
            None if was_patient => self.batches.push(batch),
            None => self.halve(batch),
        }
    }

    fn after_error(&mut self, batch: Vec<Job<M, DB>>, verdicts: Vec<Verdict<M>>, error: Error) {
        let mut again = Vec::new();
        match error {
            Error::OutcomeUnknown(source) if verdicts.len() == batch.len() => {
                for (job, verdict) in batch.into_iter().zip(verdicts) {
                    match verdict {
                        Verdict::Answer(Answer::Saved(_)) => {
                            job.answer(Answer::Failed(Error::OutcomeUnknown(copy(&source))))
                        }
                        // The others may have judged a state that was never stored.
                        _ => again.push(job),
                    }
                }
            }
            Error::Pool(source) => {
                for job in batch {
                    match source.is::<Exhausted>() && job.time_left() >= SHORTEST_CHECKOUT {
                        true => again.push(job),
                        false => job.answer(Answer::Failed(Error::Pool(source.to_string().into()))),
                    }
                }
            }
            error => self.blame(batch, Answer::Failed(error)),
        }
        self.batches.push(again);
    }

    /// A batch that fails is halved and each half run again, until the job at fault stands alone.
    fn blame(&mut self, batch: Vec<Job<M, DB>>, failure: Answer<M>) {
        match <[_; 1]>::try_from(batch) {
            Ok([job]) => job.answer(failure),
            Err(batch) => self.halve(batch),
        }
    }

    fn halve(&mut self, mut batch: Vec<Job<M, DB>>) {
        let second = batch.split_off(batch.len() / 2);
        self.batches.extend([second, batch]);
    }
}

/// Diesel's errors cannot be cloned.
fn copy(error: &DieselError) -> DieselError {
    let kind =
        if let DieselError::DatabaseError(kind, _) = error { *kind } else { DatabaseErrorKind::Unknown };
    cause::database_error(kind, error.to_string())
}
