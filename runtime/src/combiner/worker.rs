//! The loop that forms batches, commits them and answers their callers.

mod batches;
mod blocked;

use std::time::{Duration, Instant};

use diesel::result::DatabaseErrorKind;
use event_listener::EventListener;

use self::batches::commit_all;
use self::blocked::BlockedJobs;
use super::job::{Answer, Job};
use super::queue::Consumer;
use super::round::Outcome;
use crate::model::Versioned;
use crate::types::error::Error;
use crate::types::mark::database_error;
use crate::types::reply::Reply;

/// How often rows that are locked elsewhere are tried again, and how long an idle worker keeps its connection.
const POLL: Duration = Duration::from_millis(1);

/// How long a round waits for locks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WaitPolicy {
    /// Rows that are locked elsewhere are skipped, and a write waits briefly.
    Brief,
    /// Those rows are skipped too, and a write does not wait. This is for when some write is known to meet a lock.
    Never,
    /// Each statement queues for this long.
    Queue(Duration),
}

impl WaitPolicy {
    /// The longest wait of any statement.
    pub fn limit(self) -> Duration {
        match self {
            Self::Queue(wait) => wait,
            // After this a call is set apart from the others. Some databases round it up to a second.
            Self::Brief => Duration::from_millis(50),
            Self::Never => Duration::ZERO,
        }
    }

    /// How long a locking read queues, unless it skips locked rows.
    pub fn queue_time(self) -> Option<Duration> {
        if let Self::Queue(wait) = self { Some(wait) } else { None }
    }
}

/// Where batches are committed.
pub(super) trait Store<M: Versioned, DB>: Send {
    /// Runs a [round](super::round::run) in a transaction.
    fn commit(
        &mut self,
        jobs: &mut [Job<M, DB>],
        outcomes: &mut Vec<Outcome<M>>,
        waiting: WaitPolicy,
    ) -> impl Future<Output = Result<(), Error>> + Send;

    /// Gives the connection back.
    fn release(&mut self) -> impl Future<Output = ()> + Send;

    /// Lets other threads or tasks run, if any can.
    fn give_way() -> impl Future<Output = ()> + Send;

    fn sleep(duration: Duration, event: EventListener) -> Reply<'static, bool>;
}

/// Works until the queue is closed and empty.
pub(super) async fn run<M: Versioned + Send, DB, S: Store<M, DB>>(queue: Consumer<Job<M, DB>>, store: S) {
    let mut worker = Worker { queue, store, jobs: Vec::new(), blocked: BlockedJobs::new() };
    loop {
        worker.take_jobs();
        if worker.jobs.is_empty() {
            let has_more = worker.wait_for_jobs().await;
            if !has_more {
                return;
            }
        } else {
            let answered = worker.commit_batch().await;
            worker.wait_for_returning_callers(answered).await;
            worker.retry_blocked_jobs().await;
        }
    }
}

struct Worker<M: Versioned, DB, S> {
    /// This is dropped first, so that the pool has been let go of when the queue tells `shutdown` that the worker has
    /// ended.
    store: S,
    queue: Consumer<Job<M, DB>>,
    /// The jobs that have been taken from the queue and not yet answered.
    jobs: Vec<Job<M, DB>>,
    blocked: BlockedJobs,
}

impl<M: Versioned + Send, DB, S: Store<M, DB>> Worker<M, DB, S> {
    /// Fails the blocked jobs that may wait no longer, and takes the new ones. Blocked jobs have a budget of their own,
    /// so that they cannot keep out the callers of other rows.
    fn take_jobs(&mut self) {
        let (mut blocked, capacity) = (0, self.queue.capacity());
        let must_give_up = |job: &mut Job<M, DB>| {
            let stays = job.obstacle.is_some() && blocked < capacity && !job.time_left().is_zero();
            blocked += usize::from(stays);
            job.obstacle.is_some() && !stays
        };
        self.jobs.extract_if(.., must_give_up).for_each(|job| job.answer(Answer::Failed(stayed_locked())));
        self.queue.take(blocked, &mut self.jobs);
    }

    /// Gives `false` if no more jobs will come.
    async fn wait_for_jobs(&mut self) -> bool {
        // The connection is kept for a moment, so that a caller who comes straight back finds it ready.
        let Some(arrival) = self.queue.arrival() else { return true };
        let has_arrived = S::sleep(POLL, arrival).get().await;
        if has_arrived {
            return true;
        }
        self.store.release().await;
        self.queue.wait().await
    }

    /// Commits the jobs whose writes have met no lock, and gives the number of callers that were answered.
    async fn commit_batch(&mut self) -> usize {
        self.jobs.extract_if(.., |job| job.call.is_abandoned()).for_each(|job| job.answer(Answer::Refused));
        let count = self.jobs.len();
        let batch: Vec<_> = self.jobs.extract_if(.., |job| !job.has_blocked_write()).collect();
        let waiting = if self.jobs.is_empty() { WaitPolicy::Brief } else { WaitPolicy::Never };
        self.jobs.extend(commit_all(&mut self.store, batch, waiting).await);
        if self.jobs.len() < count {
            self.blocked.progressed = Instant::now();
        }
        count - self.jobs.len()
    }

    /// Gives way for as long as that brings back callers who were just answered. Otherwise busy callers would just miss
    /// the next batch, and split into two groups with a commit each.
    async fn wait_for_returning_callers(&mut self, answered: usize) {
        let mut waiting = self.queue.waiting();
        let all = waiting + answered;
        while answered > 1 && waiting < all {
            S::give_way().await;
            match self.queue.waiting() {
                more if more > waiting => waiting = more,
                _ => return,
            }
        }
    }

    async fn retry_blocked_jobs(&mut self) {
        if self.jobs.is_empty() {
            return;
        }
        let has_tried = self.blocked.retry(&mut self.store, &mut self.jobs).await;
        let arrival = if has_tried { None } else { self.queue.arrival() };
        if let Some(arrival) = arrival {
            S::sleep(POLL, arrival).get().await;
        }
    }
}

fn stayed_locked() -> Error {
    Error::LockUnavailable(database_error(DatabaseErrorKind::Unknown, "the row stayed locked")).into_final()
}

#[cfg(test)]
mod tests;
