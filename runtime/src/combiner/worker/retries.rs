//! Gives the jobs that have met a lock further tries, without holding up the others.

use std::time::{Duration, Instant};

use super::settle::settle;
use super::{Patience, Store};
use crate::combiner::job::Job;
use crate::{Versioned, random};

/// The shortest and the longest time for which the worker queues in the database for a lock.
const WAITS: [Duration; 2] = [Duration::from_millis(16), Duration::from_millis(1024)];

/// Decides when the jobs that have met a lock get the connection. While there is other work, each of its two ways
/// takes a tenth of the worker's time.
pub(super) struct Retries {
    /// When a batch last answered a caller.
    pub progressed: Instant,
    next_try: Instant,
    next_wait: Instant,
}

impl Retries {
    pub fn new() -> Self {
        Self { progressed: Instant::now(), next_try: Instant::now(), next_wait: Instant::now() }
    }

    /// Says whether it was time for any of the jobs.
    pub async fn run<M: Versioned + Send, DB>(
        &mut self,
        store: &mut impl Store<M, DB>,
        jobs: &mut Vec<Job<M, DB>>,
    ) -> bool {
        let (start, stalled) = (Instant::now(), jobs.iter().filter(|job| job.stalls()).count());
        let first = jobs.iter().position(Job::stalls);
        if let Some(index) = first.filter(|_| start >= self.next_try) {
            // If it fails it goes to the end, so that all have their turn.
            let job = jobs.remove(index);
            jobs.extend(settle(store, vec![job], Patience::None).await);
            self.next_try = Instant::now() + (9 * start.elapsed()).min(2 * WAITS[1]);
        } else if self.progressed.elapsed() >= WAITS[0] || start >= self.next_wait {
            self.queue_for_one(store, jobs).await;
        } else {
            return false;
        }
        // The lock that one job has got past may be the one for which the others wait.
        if jobs.iter().filter(|job| job.stalls()).count() < stalled {
            let mut freed: Vec<_> = jobs.extract_if(.., |job| job.stalls()).collect();
            freed.sort_by_key(|job| job.arrived);
            jobs.extend(settle(store, freed, Patience::None).await);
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
        let wait =
            self.progressed.elapsed().min(waited).max(waited / 32).min(time_left).clamp(WAITS[0], WAITS[1]);
        let wait = Duration::from_millis(1 << wait.as_millis().ilog2());
        let row = match jobs[index].stalls() {
            true => vec![jobs.remove(index)],
            false => jobs.extract_if(.., |job| job.id == id && !job.stalls()).collect(),
        };
        jobs.extend(settle(store, row, Patience::Queue(wait)).await);
        self.next_wait = Instant::now() + 9 * wait.max(start.elapsed());
    }
}
