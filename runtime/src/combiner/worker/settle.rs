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
///
/// A batch that fails is halved and each half run again, until the job at fault stands alone.
pub(super) async fn settle<M: Versioned + Send, DB>(
    store: &mut impl Store<M, DB>,
    jobs: Vec<Job<M, DB>>,
    mut patience: Patience,
) -> Vec<Job<M, DB>> {
    let (mut batches, mut waiting) = (vec![jobs], Vec::<Job<M, DB>>::new());
    let mut locked_rows = HashSet::new();
    while let Some(mut batch) = batches.pop() {
        // These must not overtake the earlier calls on their row.
        let behind = batch.extract_if(.., |job| locked_rows.contains(&job.id));
        waiting.extend(behind.map(|job| Job { obstacle: Some(Obstacle::Row), ..job }));
        if batch.is_empty() {
            continue;
        }
        let (start, mut verdicts) = (Instant::now(), Vec::new());
        let outcome =
            AssertUnwindSafe(store.commit(&mut batch, &mut verdicts, patience)).catch_unwind().await;
        let mut obstacle = Some(Obstacle::Row);
        let met_lock = matches!(outcome, Ok(Err(Error::LockUnavailable(_))));
        let committed = matches!(outcome, Ok(Ok(())));
        if !met_lock && !committed {
            store.release().await;
        }
        let failed = |error| Verdict::Answer(Answer::Failed(error));
        let all_blocked = || batch.iter().map(|_| Verdict::Blocked).collect();
        let is_slow = patience == Patience::None && start.elapsed() >= SLOW;
        if met_lock && patience == Patience::Brief {
            patience = Patience::None;
        }
        match outcome {
            Ok(Ok(())) => {}
            // Halving would not help: all wait for one row, or for SQLite's one lock.
            Ok(Err(error)) if met_lock && (patience.wait().is_some() || error.is_sqlite_busy()) => {
                (verdicts, obstacle) = (all_blocked(), None)
            }
            _ if met_lock && (batch.len() == 1 || is_slow) => {
                (verdicts, obstacle) = (all_blocked(), Some(Obstacle::Write))
            }
            // Those who changed nothing may have judged a state that was never stored, so they are asked again.
            Ok(Err(Error::OutcomeUnknown(source))) if verdicts.len() == batch.len() => {
                for verdict in &mut verdicts {
                    let saved = matches!(verdict, Verdict::Answer(Answer::Saved(_)));
                    *verdict =
                        if saved { failed(Error::OutcomeUnknown(copy(&source))) } else { Verdict::Later };
                }
            }
            Ok(Err(Error::Pool(source))) => {
                let verdict = |job: &Job<M, DB>| match source.is::<Exhausted>()
                    && job.time_left() >= SHORTEST_CHECKOUT
                {
                    true => Verdict::Later,
                    false => failed(Error::Pool(source.to_string().into())),
                };
                verdicts = batch.iter().map(verdict).collect();
            }
            _ if batch.len() > 1 => {
                let second = batch.split_off(batch.len() / 2);
                batches.extend([second, batch]);
                continue;
            }
            Ok(Err(error)) => verdicts = vec![failed(error)],
            Err(panic) => verdicts = vec![Verdict::Answer(Answer::Panicked(panic))],
        }
        let (count, mut later) = (batch.len(), Vec::new());
        for (mut job, verdict) in batch.into_iter().zip(verdicts) {
            match verdict {
                Verdict::Answer(answer) => job.answer(answer),
                Verdict::Later => later.push(job),
                Verdict::Blocked => {
                    job.obstacle = obstacle.or(job.obstacle).or(Some(Obstacle::Row));
                    locked_rows.extend((!job.stalls()).then(|| job.id.clone()));
                    waiting.push(job);
                }
            }
        }
        // A round locks the rows of all its jobs, so it should not have many more than it is likely to finish.
        let size = if committed { 2 * (count - later.len()).max(8) } else { count };
        while !later.is_empty() {
            batches.push(later.split_off((later.len() - 1) / size * size));
        }
    }
    waiting
}

/// Diesel's errors cannot be cloned.
fn copy(error: &DieselError) -> DieselError {
    let kind =
        if let DieselError::DatabaseError(kind, _) = error { *kind } else { DatabaseErrorKind::Unknown };
    cause::database_error(kind, error.to_string())
}
