//! Lets a blocking caller wait for a worker that is a task, without hanging if its runtime cannot run it.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread, ThreadId};
use std::time::{Duration, Instant};

use diesel::result::DatabaseErrorKind;

use crate::types::error::Error;
use crate::types::mark::database_error;

/// How long a runtime with one thread gets to show that it runs on another thread than the caller's.
const GRACE: Duration = Duration::from_millis(250);

/// Shows when and where a worker's task has last run.
pub(super) struct Heartbeat {
    single_threaded: bool,
    /// The longest time for which a worker that has work does not run.
    silence: Duration,
    last: Mutex<Beat>,
}

struct Beat {
    at: Instant,
    thread: ThreadId,
    waker: Waker,
}

impl Heartbeat {
    pub fn new(single_threaded: bool, silence: Duration) -> Self {
        let last = Beat { at: Instant::now(), thread: thread::current().id(), waker: Waker::noop().clone() };
        Self { single_threaded, silence, last: Mutex::new(last) }
    }

    /// Runs the worker, and notes each poll.
    pub async fn watch(self: Arc<Self>, worker: impl Future<Output = ()>) {
        let mut worker = pin!(worker);
        let watched = std::future::poll_fn(|context| {
            let mut last = self.last();
            (last.at, last.thread) = (Instant::now(), thread::current().id());
            last.waker.clone_from(context.waker());
            drop(last);
            worker.as_mut().poll(context)
        });
        watched.await;
    }

    /// Blocks until a call that needs the worker has ended.
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> Result<T, Error> {
        if self.blocks_the_worker() {
            return Err(Error::Invalid(
                "this thread runs the combiner's worker, so a blocking call would wait for ever; use the call that \
                 ends in `_async`",
            ));
        }
        let (mut call, start) = (pin!(call), Instant::now());
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            if let Poll::Ready(value) = call.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(value);
            }
            let Some(left) = self.silence.checked_sub(self.last().at.max(start).elapsed()) else {
                let silent =
                    "the combiner's worker has stopped running; blocking calls may occupy its runtime";
                return Err(Error::OutcomeUnknown(database_error(DatabaseErrorKind::Unknown, silent)));
            };
            thread::park_timeout(left);
        }
    }

    fn blocks_the_worker(&self) -> bool {
        let is_here = || self.last().thread == thread::current().id();
        if !self.single_threaded || !is_here() {
            return false;
        }
        let (waker, start) = (self.last().waker.clone(), Instant::now());
        waker.wake();
        while is_here() && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(1));
        }
        is_here()
    }

    fn last(&self) -> MutexGuard<'_, Beat> {
        self.last.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
