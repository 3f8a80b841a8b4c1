//! The loop that forms batches, commits them and answers their callers.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use event_listener::EventListener;
use futures_lite::FutureExt;

use super::job::{Answer, Job};
use super::queue::Consumer;
use super::round::{self, Verdict};
use crate::api::policy::Settings;
use crate::driver::{Driver, Reply};
use crate::retry::DEFAULT_LOCK_WAIT;
use crate::session::{Scope, Session, retried};
use crate::{Error, Model, Pool, Versioned, cause, observe};

/// How long a busy worker keeps its connection before it lets the pool have it for a moment.
const LEASE: Duration = Duration::from_millis(100);
/// How often rows that are locked elsewhere are tried again.
const POLL: Duration = Duration::from_millis(1);
/// Trying never wins a row for which others queue, so the worker queues too: for this long at a time, whenever it
/// has nothing else to do and otherwise for a tenth of its time.
const WAIT: Duration = Duration::from_millis(10);

/// Where batches are committed.
pub(super) trait Store<M: Versioned, DB>: Send {
    /// Runs [`round::run`] in a transaction.
    fn commit(
        &mut self,
        jobs: &mut [Job<M, DB>],
        verdicts: &mut Vec<Verdict<M>>,
        waits: bool,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Gives the connection back.
    fn release(&mut self);

    fn sleep(duration: Duration, event: EventListener) -> Reply<'static, bool>;
}

pub(super) async fn run<M: Versioned + Send, DB, S: Store<M, DB>>(queue: Consumer<Job<M, DB>>, mut store: S) {
    let mut jobs = Vec::new();
    let (mut progressed, mut waited) = (Instant::now(), Instant::now());
    loop {
        queue.take(&mut jobs);
        if jobs.is_empty() {
            store.release();
            if queue.wait().await {
                continue;
            }
            return;
        }
        jobs.retain(|job| !job.call.is_abandoned());
        let count = jobs.len();
        jobs = settle(&mut store, jobs, false).await;
        if jobs.len() < count {
            progressed = Instant::now();
        }
        let blocked: Vec<_> =
            jobs.iter().filter(|job| job.blocked_since.is_some()).map(|job| job.id.clone()).collect();
        let Some(id) = fastrand::choice(blocked) else { continue };
        if progressed.elapsed() >= 2 * WAIT || waited.elapsed() >= 10 * WAIT {
            let mut row = settle(&mut store, jobs.extract_if(.., |job| job.id == id).collect(), true).await;
            jobs.append(&mut row);
            waited = Instant::now();
        } else if let Some(arrival) = queue.arrival() {
            S::sleep(POLL, arrival).get().await;
        }
    }
}

/// Commits the jobs and answers their callers. Gives back the ones that must wait, in order.
///
/// A batch that fails is halved and each half run again, until the job at fault stands alone.
async fn settle<M: Versioned + Send, DB>(
    store: &mut impl Store<M, DB>,
    jobs: Vec<Job<M, DB>>,
    waits: bool,
) -> Vec<Job<M, DB>> {
    let (mut batches, mut waiting) = (vec![jobs], Vec::new());
    while let Some(mut batch) = batches.pop() {
        if !waiting.is_empty() {
            let rows: HashSet<_> = waiting.iter().map(|job: &Job<M, DB>| job.id.clone()).collect();
            waiting.extend(batch.extract_if(.., |job| rows.contains(&job.id)));
        }
        if batch.is_empty() {
            continue;
        }
        let mut verdicts = Vec::new();
        let outcome = AssertUnwindSafe(store.commit(&mut batch, &mut verdicts, waits)).catch_unwind().await;
        if !matches!(outcome, Ok(Ok(()))) {
            store.release();
        }
        let failed = |error| Verdict::Answer(Answer::Failed(error));
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(Error::LockUnavailable(_))) if waits => {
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
            Ok(Err(Error::LockUnavailable(source))) if cause::is_busy(&source) => {
                verdicts = batch.iter().map(|_| failed(Error::LockUnavailable(copy(&source)))).collect();
            }
            _ if batch.len() > 1 => {
                let second = batch.split_off(batch.len() / 2);
                batches.extend([second, batch]);
                continue;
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
        Verdict::Blocked => Answer::Failed(Error::LockUnavailable(cause::database_error(
            DatabaseErrorKind::Unknown,
            "the row stayed locked",
        ))),
        Verdict::Later => return Some(Job { blocked_since: None, ..job }),
    };
    job.call.answer(answer);
    None
}

/// Diesel's errors cannot be cloned.
fn copy(error: &DieselError) -> DieselError {
    let kind =
        if let DieselError::DatabaseError(kind, _) = error { *kind } else { DatabaseErrorKind::Unknown };
    cause::database_error(kind, error.to_string())
}

/// The user's pool, and the connection that is borrowed from it.
pub(super) struct Database<P: Pool> {
    pool: P,
    lease: Option<(P::Driver, Instant)>,
}

impl<P: Pool> Database<P> {
    pub fn new(pool: P) -> Self {
        Self { pool, lease: None }
    }
}

impl<M: Model<P::Backend, Id: Ord> + Clone + Send + Sync, P: Pool> Store<M, P::Backend> for Database<P> {
    async fn commit(
        &mut self,
        jobs: &mut [Job<M, P::Backend>],
        verdicts: &mut Vec<Verdict<M>>,
        waits: bool,
    ) -> Result<(), Error> {
        let (driver, since) = match self.lease.take() {
            Some(lease) => lease,
            None => (self.pool.checkout().get().await?, Instant::now()),
        };
        let settings = M::LAYOUT.settings;
        let settings = Settings { lock_timeout: waits.then_some(WAIT).or(settings.lock_timeout), ..settings };
        let mut session = Session::new(driver, M::LAYOUT.name(), settings);
        observe::combiner_batch(session.table, jobs.len());
        let result = retried!(session, Scope::Atomic, round::run(&mut session, jobs, verdicts, waits));
        self.lease = Some((session.driver, since));
        if since.elapsed() >= LEASE {
            Store::<M, _>::release(self);
        }
        result
    }

    fn release(&mut self) {
        if let Some((mut driver, _)) = self.lease.take() {
            driver.finish();
        }
    }

    fn sleep(duration: Duration, event: EventListener) -> Reply<'static, bool> {
        P::Driver::sleep(duration, Some(event))
    }
}

#[cfg(test)]
mod tests;
