//! The loop that forms batches, commits them and answers their callers.

mod retries;
mod settle;

use std::time::{Duration, Instant};

use diesel::result::DatabaseErrorKind;
use event_listener::EventListener;

use self::retries::Retries;
use self::settle::settle;
use super::job::{Answer, Job};
use super::queue::Consumer;
use super::round::Verdict;
use crate::driver::Reply;
use crate::{Error, Versioned, cause};

/// How often rows that are locked elsewhere are tried again, and how long an idle worker keeps its connection.
const POLL: Duration = Duration::from_millis(1);

/// How long a round waits for locks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    /// Rows that are locked elsewhere are skipped, and a write waits briefly.
    Brief,
    /// Those rows are skipped too, and a write does not wait. This is for when some write is known to meet a lock.
    None,
    /// Each statement queues for this long.
    Queue(Duration),
}

impl Patience {
    pub fn wait(self) -> Option<Duration> {
        if let Self::Queue(wait) = self { Some(wait) } else { None }
    }
}

/// Where batches are committed.
pub(super) trait Store<M: Versioned, DB>: Send {
    /// Runs a [round](super::round::run) in a transaction.
    fn commit(
        &mut self,
        jobs: &mut [Job<M, DB>],
        verdicts: &mut Vec<Verdict<M>>,
        patience: Patience,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Gives the connection back.
    fn release(&mut self) -> impl Future<Output = ()> + Send;

    /// Lets other threads or tasks run, if any can.
    fn give_way() -> impl Future<Output = ()> + Send;

    fn sleep(duration: Duration, event: EventListener) -> Reply<'static, bool>;
}

pub(super) async fn run<M: Versioned + Send, DB, S: Store<M, DB>>(queue: Consumer<Job<M, DB>>, mut store: S) {
    let mut jobs: Vec<Job<M, DB>> = Vec::new();
    let mut retries = Retries::new();
    loop {
        // Blocked jobs have a budget of their own, so that they cannot keep out the callers of other rows.
        let mut blocked = 0;
        let must_give_up = |job: &mut Job<M, DB>| {
            let stays = job.obstacle.is_some() && blocked < queue.capacity() && !job.time_left().is_zero();
            blocked += usize::from(stays);
            job.obstacle.is_some() && !stays
        };
        jobs.extract_if(.., must_give_up).for_each(|job| job.answer(Answer::Failed(stayed_locked())));
        queue.take(blocked, &mut jobs);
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
        let batch: Vec<_> = jobs.extract_if(.., |job| !job.stalls()).collect();
        let patience = if jobs.is_empty() { Patience::Brief } else { Patience::None };
        jobs.extend(settle(&mut store, batch, patience).await);
        if jobs.len() < count {
            retries.progressed = Instant::now();
        }
        gather::<M, DB, S>(&queue, count - jobs.len()).await;
        if !jobs.is_empty()
            && !retries.run(&mut store, &mut jobs).await
            && let Some(arrival) = queue.arrival()
        {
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

fn stayed_locked() -> Error {
    Error::LockUnavailable(cause::database_error(DatabaseErrorKind::Unknown, "the row stayed locked"))
        .into_final()
}

#[cfg(test)]
mod tests;
