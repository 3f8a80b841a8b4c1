//! The loop that forms batches, commits them and answers their callers.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use event_listener::EventListener;
use futures_lite::FutureExt;

use super::job::{Answer, Job};
use super::queue::Consumer;
use super::round::Verdict;
use crate::driver::Reply;
use crate::retry::DEFAULT_LOCK_WAIT;
use crate::{Error, Versioned, cause};

/// How often rows that are locked elsewhere are tried again, and how long an idle worker keeps its connection.
const POLL: Duration = Duration::from_millis(1);
/// The shortest and the longest time for which the worker queues in the database for a lock.
const WAITS: [Duration; 2] = [Duration::from_millis(16), Duration::from_millis(1024)];

/// Where batches are committed.
pub(super) trait Store<M: Versioned, DB>: Send {
    /// Runs a [round](super::round::run) in a transaction. Rows that are locked elsewhere are skipped, unless there is a `wait`.
    fn commit(
        &mut self,
        jobs: &mut [Job<M, DB>],
        verdicts: &mut Vec<Verdict<M>>,
        wait: Option<Duration>,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Gives the connection back.
    fn release(&mut self) -> impl Future<Output = ()> + Send;

    /// Lets other threads or tasks run, if any can.
    fn give_way() -> impl Future<Output = ()> + Send;

    fn sleep(duration: Duration, event: EventListener) -> Reply<'static, bool>;
}

pub(super) async fn run<M: Versioned + Send, DB, S: Store<M, DB>>(queue: Consumer<Job<M, DB>>, mut store: S) {
    let mut jobs: Vec<Job<M, DB>> = Vec::new();
    let (mut progressed, mut next_wait) = (Instant::now(), Instant::now());
    loop {
        // Blocked jobs have a budget of their own, so that they cannot keep out the callers of other rows.
        let mut blocked = 0;
        let beyond_budget = |job: &mut Job<M, DB>| {
            blocked += usize::from(job.blocked_since.is_some());
            job.blocked_since.is_some() && blocked > queue.capacity()
        };
        jobs.extract_if(.., beyond_budget).for_each(|job| job.answer(Answer::Failed(stayed_locked())));
        queue.take(blocked.min(queue.capacity()), &mut jobs);
        if jobs.is_empty() {
            // A caller who comes straight back finds the connection ready.
            let Some(arrival) = queue.arrival() else { continue };
            if S::sleep(POLL, arrival).get().await {
                continue;
            }
            store.release().await;
            if queue.wait().await {
                continue;
            }
            return;
        }
        jobs.extract_if(.., |job| job.call.is_abandoned()).for_each(|job| job.answer(Answer::Refused));
        let count = jobs.len();
        let batch = jobs.extract_if(.., |job| !job.stalls).collect();
        jobs.extend(settle(&mut store, batch, None).await);
        if jobs.len() < count {
            progressed = Instant::now();
        }
        gather::<M, DB, S>(&queue, count - jobs.len()).await;

        // Trying never wins a row for which others queue, so the worker queues too. The longer it has had nothing
        // else to do, the longer it stays; while it has, it spends a tenth of its time there.
        let blocked = jobs.iter().enumerate().filter_map(|(index, job)| Some((index, job.blocked_since?)));
        let Some((index, since)) = fastrand::choice(blocked.collect::<Vec<_>>()) else { continue };
        if progressed.elapsed() >= WAITS[0] || Instant::now() >= next_wait {
            let wait =
                progressed.elapsed().min(since.elapsed()).max(since.elapsed() / 32).clamp(WAITS[0], WAITS[1]);
            let wait = Duration::from_millis(1 << wait.as_millis().ilog2());
            let id = jobs[index].id.clone();
            let row = match jobs[index].stalls {
                true => vec![jobs.remove(index)],
                false => jobs.extract_if(.., |job| job.id == id && !job.stalls).collect(),
            };
            jobs.extend(settle(&mut store, row, Some(wait)).await);
            next_wait = Instant::now() + 9 * wait;
        } else if let Some(arrival) = queue.arrival() {
            S::sleep(POLL, arrival).get().await;
        }
    }
}

/// Gives way for as long as that brings back callers who were just answered. Otherwise busy callers would just miss
/// the next batch, and split into two groups with a commit each.
async fn gather<M: Versioned, DB, S: Store<M, DB>>(queue: &Consumer<Job<M, DB>>, answered: usize) {
    let mut waiting = queue.waiting();
    let all = waiting + answered;
    while answered > 1 && waiting < all {
        S::give_way().await;
        match queue.waiting() {
            more if more > waiting => waiting = more,
            _ => return,
        }
    }
}

/// Commits the jobs and answers their callers. Gives back the ones that must wait, in order.
///
/// A batch that fails is halved and each half run again, until the job at fault stands alone.
async fn settle<M: Versioned + Send, DB>(
    store: &mut impl Store<M, DB>,
    jobs: Vec<Job<M, DB>>,
    wait: Option<Duration>,
) -> Vec<Job<M, DB>> {
    let (mut batches, mut waiting) = (vec![jobs], Vec::new());
    while let Some(mut batch) = batches.pop() {
        if !waiting.is_empty() {
            let rows: HashSet<_> =
                waiting.iter().filter(|job: &&Job<M, DB>| !job.stalls).map(|job| job.id.clone()).collect();
            waiting.extend(batch.extract_if(.., |job| rows.contains(&job.id)));
        }
        if batch.is_empty() {
            continue;
        }
        let mut verdicts = Vec::new();
        let outcome = AssertUnwindSafe(store.commit(&mut batch, &mut verdicts, wait)).catch_unwind().await;
        if !matches!(outcome, Ok(Ok(()))) {
            store.release().await;
        }
        let failed = |error| Verdict::Answer(Answer::Failed(error));
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(Error::LockUnavailable(_))) if wait.is_some() => {
                verdicts = batch.iter().map(|_| Verdict::Blocked).collect()
            }
            // Those who changed nothing may have judged a state that was never stored, so they are asked again.
            Ok(Err(Error::OutcomeUnknown(source))) => {
                for verdict in &mut verdicts {
                    let saved = matches!(verdict, Verdict::Answer(Answer::Saved(_)));
                    *verdict =
                        if saved { failed(Error::OutcomeUnknown(copy(&source))) } else { Verdict::Later };
                }
            }
            Ok(Err(Error::Pool(source))) => {
                verdicts = batch.iter().map(|_| failed(Error::Pool(source.to_string().into()))).collect();
            }
            // Each half would wait for SQLite's one lock again.
            Ok(Err(Error::LockUnavailable(source))) if cause::is_sqlite_busy(&source) => {
                verdicts = batch.iter().map(|_| failed(Error::LockUnavailable(copy(&source)))).collect();
            }
            _ if batch.len() > 1 => {
                let second = batch.split_off(batch.len() / 2);
                batches.extend([second, batch]);
                continue;
            }
            Ok(Err(Error::LockUnavailable(_))) => {
                (batch[0].stalls, verdicts) = (true, vec![Verdict::Blocked])
            }
            Ok(Err(error)) => verdicts = vec![failed(error)],
            Err(panic) => verdicts = vec![Verdict::Answer(Answer::Panicked(panic))],
        }
        waiting.extend(batch.into_iter().zip(verdicts).filter_map(|(job, verdict)| conclude(job, verdict)));
    }
    waiting
}

/// Answers a job, or gives it back to be tried again.
fn conclude<M: Versioned, DB>(mut job: Job<M, DB>, verdict: Verdict<M>) -> Option<Job<M, DB>> {
    let limit = M::LAYOUT.settings.lock_timeout.unwrap_or(DEFAULT_LOCK_WAIT);
    let answer = match verdict {
        Verdict::Answer(answer) => answer,
        Verdict::Blocked if job.blocked_since.get_or_insert_with(Instant::now).elapsed() < limit => {
            return Some(job);
        }
        Verdict::Blocked => Answer::Failed(stayed_locked()),
        Verdict::Later => return Some(Job { blocked_since: None, stalls: false, ..job }),
    };
    job.answer(answer);
    None
}

fn stayed_locked() -> Error {
    Error::LockUnavailable(cause::database_error(DatabaseErrorKind::Unknown, "the row stayed locked"))
}

/// Diesel's errors cannot be cloned.
fn copy(error: &DieselError) -> DieselError {
    let kind =
        if let DieselError::DatabaseError(kind, _) = error { *kind } else { DatabaseErrorKind::Unknown };
    cause::database_error(kind, error.to_string())
}

#[cfg(test)]
mod tests;
