//! The bounded queue between many callers and one worker.

use std::sync::{Arc, PoisonError};
#[cfg(not(test))]
use std::sync::{Mutex, MutexGuard};

use event_listener::{Event, EventListener};
#[cfg(test)]
use shuttle::sync::{Mutex, MutexGuard};

pub(super) struct Queue<T> {
    state: Mutex<State<T>>,
    capacity: usize,
    /// For the worker: there is a job, or the queue is closed.
    arrived: Event,
    /// For callers: there is room, or the queue is closed.
    room: Event,
    stopped: Event,
}

struct State<T> {
    jobs: Vec<T>,
    /// Jobs that the worker has taken and not yet answered. They count against the capacity.
    taken: usize,
    open: bool,
    running: bool,
}

/// The worker's end. When it is dropped, even by a runtime that shuts down, no caller is left waiting.
pub(super) struct Consumer<T>(Arc<Queue<T>>);

impl<T> Queue<T> {
    pub fn new(capacity: usize) -> Self {
        let state = Mutex::new(State { jobs: Vec::new(), taken: 0, open: true, running: true });
        Self { state, capacity, arrived: Event::new(), room: Event::new(), stopped: Event::new() }
    }

    pub fn consumer(self: &Arc<Self>) -> Consumer<T> {
        Consumer(self.clone())
    }

    /// Waits for room. Says whether the job was accepted.
    pub async fn push(&self, job: T) -> bool {
        let has_room = |state: &State<T>| !state.open || state.jobs.len() + state.taken < self.capacity;
        let accept = |state: &mut State<T>| {
            if state.open {
                state.jobs.push(job);
            }
            state.open
        };
        let is_accepted = self.when(&self.room, has_room, accept).await;
        self.arrived.notify(1);
        is_accepted
    }

    pub fn close(&self) {
        self.state().open = false;
        self.arrived.notify(1);
        self.room.notify(usize::MAX);
    }

    pub async fn stopped(&self) {
        self.when(&self.stopped, |state| !state.running, |_| {}).await;
    }

    /// Acts on the state once it is ready. Listening under the lock means that no change is missed.
    async fn when<R>(
        &self,
        event: &Event,
        ready: impl Fn(&State<T>) -> bool,
        act: impl FnOnce(&mut State<T>) -> R,
    ) -> R {
        loop {
            let listener = {
                let mut state = self.state();
                if ready(&state) {
                    return act(&mut state);
                }
                event.listen()
            };
            listener.await;
        }
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Consumer<T> {
    pub fn capacity(&self) -> usize {
        self.0.capacity
    }

    /// Appends the new jobs to the unanswered ones in `held`, and frees the places of all others and of
    /// `exempt` of these.
    pub fn take(&self, exempt: usize, held: &mut Vec<T>) {
        let mut state = self.0.state();
        let freed = state.taken.saturating_sub(held.len() - exempt);
        held.append(&mut state.jobs);
        state.taken = held.len() - exempt;
        drop(state);
        self.0.room.notify_additional(freed);
    }

    /// Waits for a job. Gives `false` if there will be none.
    pub async fn wait(&self) -> bool {
        self.0
            .when(
                &self.0.arrived,
                |state| !state.jobs.is_empty() || !state.open,
                |state| !state.jobs.is_empty(),
            )
            .await
    }

    /// How many jobs are waiting to be taken.
    pub fn waiting(&self) -> usize {
        self.0.state().jobs.len()
    }

    /// The next arrival, unless a job is waiting already.
    pub fn arrival(&self) -> Option<EventListener> {
        let state = self.0.state();
        state.jobs.is_empty().then(|| self.0.arrived.listen())
    }
}

impl<T> Drop for Consumer<T> {
    fn drop(&mut self) {
        self.0.close();
        let unanswered = std::mem::take(&mut self.0.state().jobs);
        drop(unanswered);
        self.0.state().running = false;
        self.0.stopped.notify(usize::MAX);
    }
}
