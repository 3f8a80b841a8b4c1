//! Gives the jobs that have met a lock further tries, without holding up the others.

use std::time::{Duration, Instant};

use super::batches::commit_all;
use super::{Store, WaitPolicy};
use crate::combiner::job::Job;
use crate::model::Versioned;
use crate::types::random;

/// The bounds of the time for which the worker queues in the database for a lock.
const SHORTEST_WAIT: Duration = Duration::from_millis(16);
const LONGEST_WAIT: Duration = Duration::from_millis(1024);

/// Decides when the jobs that have met a lock get the connection. A job is either tried again without waiting, or
/// queues for its lock in the database. While there is other work, each of the two gets a tenth of the worker's time.
pub(super) struct BlockedJobs {
    /// When a batch last answered a caller.
    pub progressed: Instant,
    /// When a job may next be tried without waiting.
    next_try: Instant,
    /// When a job may next queue in the database.
    next_wait: Instant,
}

impl BlockedJobs {
    pub fn new() -> Self {
        Self { progressed: Instant::now(), next_try: Instant::now(), next_wait: Instant::now() }
    }

    /// Says whether it was time for any of the jobs.
    pub async fn retry<M: Versioned + Send, DB>(
        &mut self,
        store: &mut impl Store<M, DB>,
        jobs: &mut Vec<Job<M, DB>>,
    ) -> bool {
        let (start, stalled) = (Instant::now(), jobs.iter().filter(|job| job.has_blocked_write()).count());
        let first = jobs.iter().position(Job::has_blocked_write);
        if let Some(index) = first.filter(|_| start >= self.next_try) {
            // If it fails it goes to the end, so that all have their turn.
            let job = jobs.remove(index);
            jobs.extend(commit_all(store, vec![job], WaitPolicy::Never).await);
            self.next_try = Instant::now() + (9 * start.elapsed()).min(2 * LONGEST_WAIT);
        } else if self.progressed.elapsed() >= SHORTEST_WAIT || start >= self.next_wait {
            self.queue_for_one(store, jobs).await;
        } else {
            return false;
        }
        // The lock that one job has got past may be the one for which the others wait.
        if jobs.iter().filter(|job| job.has_blocked_write()).count() < stalled {
            let mut freed: Vec<_> = jobs.extract_if(.., |job| job.has_blocked_write()).collect();
            freed.sort_by_key(|job| job.arrived);
            jobs.extend(commit_all(store, freed, WaitPolicy::Never).await);
        }
        true
    }

    /// Trying never wins a lock for which others queue, so the worker queues too. The longer it has had nothing else
    /// to do, the longer it stays.
    async fn queue_for_one<M: Versioned + Send, DB>(
        &mut self,
        store: &mut impl Store<M, DB>,
        jobs: &mut Vec<Job<M, DB>>,
    ) {
        let (start, index) = (Instant::now(), random::generator().usize(..jobs.len()));
        let (waited, id) = (jobs[index].arrived.elapsed(), jobs[index].id.clone());
        let time_left = jobs.iter().map(Job::time_left).min().unwrap_or_default();
        let wait = self
            .progressed
            .elapsed()
            .min(waited)
            .max(waited / 32)
            .min(time_left)
            .clamp(SHORTEST_WAIT, LONGEST_WAIT);
        // The time is part of the statement, so only powers of two are used and few statements are prepared.
        let wait = Duration::from_millis(1 << wait.as_millis().ilog2());
        let row = match jobs[index].has_blocked_write() {
            true => vec![jobs.remove(index)],
            false => jobs.extract_if(.., |job| job.id == id && !job.has_blocked_write()).collect(),
        };
        jobs.extend(commit_all(store, row, WaitPolicy::Queue(wait)).await);
        self.next_wait = Instant::now() + 9 * wait.max(start.elapsed());
    }
}
