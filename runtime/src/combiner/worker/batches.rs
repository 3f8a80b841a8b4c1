//! Commits a batch, and finds out whose fault it is if that fails.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use event_listener::Event;
use futures_lite::FutureExt;

use super::{Store, WaitPolicy};
use crate::combiner::database::SHORTEST_CHECKOUT;
use crate::combiner::job::{Answer, Job, Obstacle};
use crate::combiner::round::Outcome;
use crate::driver::pool::Exhausted;
use crate::model::Versioned;
use crate::types::error::Error;
use crate::types::mark::copy;

/// A round that was told not to wait, and has failed only after this long, met a wait that the database cannot shorten.
const SLOW: Duration = Duration::from_millis(500);

const SETTLING_PAUSE: Duration = Duration::from_millis(20);

/// Commits the jobs and answers their callers. Gives back the ones that must wait, in order.
pub(super) async fn commit_all<M: Versioned + Send, DB>(
    store: &mut impl Store<M, DB>,
    jobs: Vec<Job<M, DB>>,
    waiting: WaitPolicy,
) -> Vec<Job<M, DB>> {
    let mut work = Batches { batches: vec![jobs], blocked: Vec::new(), locked_rows: HashSet::new(), waiting };
    while let Some(batch) = work.next_batch() {
        work.commit(store, batch).await;
    }
    work.blocked
}

/// A batch, and the smaller ones into which failures have split it.
struct Batches<M: Versioned, DB> {
    /// Those that are still to be committed, the next one last.
    batches: Vec<Vec<Job<M, DB>>>,
    /// The jobs that have met a lock.
    blocked: Vec<Job<M, DB>>,
    /// The rows for which those jobs are waiting.
    locked_rows: HashSet<M::Id>,
    waiting: WaitPolicy,
}

impl<M: Versioned, DB> Batches<M, DB> {
    fn next_batch(&mut self) -> Option<Vec<Job<M, DB>>> {
        loop {
            let mut batch = self.batches.pop()?;
            // These must not overtake the earlier calls on their row.
            let behind = batch.extract_if(.., |job| self.locked_rows.contains(&job.id));
            self.blocked.extend(behind.map(|job| job.blocked_by(Obstacle::Row)));
            if !batch.is_empty() {
                return Some(batch);
            }
        }
    }

    async fn commit<S: Store<M, DB>>(&mut self, store: &mut S, mut batch: Vec<Job<M, DB>>) {
        let (start, mut outcomes) = (Instant::now(), Vec::new());
        let commit = store.commit(&mut batch, &mut outcomes, self.waiting);
        match AssertUnwindSafe(commit).catch_unwind().await {
            Ok(Ok(())) => self.after_commit(batch, outcomes),
            Ok(Err(error @ Error::LockUnavailable(_))) => {
                self.after_lock(batch, &outcomes, &error, start.elapsed())
            }
            Ok(Err(error)) => {
                store.release().await;
                // The database may be away for a while, and those that wait for it must not spin.
                if batch.iter().any(|job| job.first_doubt.is_some()) {
                    S::sleep(SETTLING_PAUSE, Event::new().listen()).get().await;
                }
                self.after_error(batch, outcomes, error);
            }
            Err(panic) => {
                store.release().await;
                self.bisect(batch, Answer::Panicked(panic));
            }
        }
    }

    /// Acts on the outcomes of a round that has committed.
    fn after_commit(&mut self, batch: Vec<Job<M, DB>>, outcomes: Vec<Outcome<M>>) {
        let (count, mut later) = (batch.len(), Vec::new());
        for (job, outcome) in batch.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Answer(answer) => job.answer(answer),
                Outcome::Later => later.push(job),
                Outcome::Waits(obstacle) => self.set_aside(job, obstacle),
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
        self.blocked.push(job.blocked_by(obstacle));
    }

    /// Sets aside the jobs that a lock has held up, and lets the others go on.
    fn after_lock(&mut self, batch: Vec<Job<M, DB>>, outcomes: &[Outcome<M>], error: &Error, took: Duration) {
        let culprit = outcomes.iter().position(|outcome| matches!(outcome, Outcome::Waits(Obstacle::Write)));
        let culprit = culprit.or((batch.len() == 1).then_some(0));
        // In these cases every job waits for the same lock, which is that of their row, of the table or of the
        // database.
        if self.waiting.queue_time().is_some()
            || (outcomes.is_empty() && culprit.is_none())
            || error.is_busy()
        {
            for job in batch {
                let obstacle = job.obstacle.unwrap_or(Obstacle::Row);
                self.set_aside(job, obstacle);
            }
            return;
        }
        let has_waited = std::mem::replace(&mut self.waiting, WaitPolicy::Never) == WaitPolicy::Brief;
        match culprit {
            Some(index) => self.set_culprit_aside(batch, index, !has_waited && took >= SLOW),
            // A round that does not wait keeps the calls' statements apart where it can, and so names the culprit.
            None if has_waited => self.batches.push(batch),
            None => self.halve(batch),
        }
    }

    /// Sets aside the job at `index`, whose write has met a lock, and lets those before and after it go on.
    fn set_culprit_aside(&mut self, mut batch: Vec<Job<M, DB>>, index: usize, was_slow: bool) {
        let after = batch.split_off(index + 1);
        let culprit = batch.remove(index);
        self.halve(after);
        self.batches.push(batch);
        if was_slow {
            // The jobs that have met a lock before could each take this long again.
            self.blocked.extend(
                self.batches.iter_mut().flat_map(|batch| batch.extract_if(.., |job| job.has_blocked_write())),
            );
        }
        self.set_aside(culprit, Obstacle::Write);
    }

    fn after_error(&mut self, batch: Vec<Job<M, DB>>, outcomes: Vec<Outcome<M>>, error: Error) {
        let mut again = Vec::new();
        match error {
            Error::OutcomeUnknown(source) if outcomes.len() == batch.len() => {
                for (mut job, outcome) in batch.into_iter().zip(outcomes) {
                    match outcome {
                        // Its key will show whether this commit was stored.
                        Outcome::Answer(Answer::Saved(_)) if job.claim.is_some() => {
                            let is_first = job.first_doubt.is_none();
                            job.first_doubt.get_or_insert_with(Instant::now);
                            job.doubt = Some(copy(&source));
                            if is_first { again.push(job) } else { self.set_aside(job, Obstacle::Write) }
                        }
                        Outcome::Answer(Answer::Saved(_)) => {
                            job.answer(Answer::Failed(Error::OutcomeUnknown(copy(&source))))
                        }
                        // A refusal may rest on a change that was never stored, so the other jobs run again.
                        _ => again.push(job),
                    }
                }
            }
            Error::Pool(source) => {
                for job in batch {
                    match source.is::<Exhausted>() && job.time_left() >= SHORTEST_CHECKOUT {
                        _ if job.doubt.is_some() => self.set_aside(job, Obstacle::Write),
                        true => again.push(job),
                        false => job.answer(Answer::Failed(Error::Pool(source.to_string().into()))),
                    }
                }
            }
            error => self.bisect(batch, Answer::Failed(error)),
        }
        self.batches.push(again);
    }

    /// A batch that fails is halved and each half run again, until the job at fault stands alone.
    fn bisect(&mut self, batch: Vec<Job<M, DB>>, failure: Answer<M>) {
        match <[_; 1]>::try_from(batch) {
            // It is tried again as a blocked job is, until its deadline.
            Ok([job]) if job.doubt.is_some() && matches!(failure, Answer::Failed(_)) => {
                self.set_aside(job, Obstacle::Write)
            }
            Ok([job]) => job.answer(failure),
            Err(batch) => self.halve(batch),
        }
    }

    fn halve(&mut self, mut batch: Vec<Job<M, DB>>) {
        let second = batch.split_off(batch.len() / 2);
        self.batches.extend([second, batch]);
    }
}
