//! One caller's closure on its way to the worker, and the answer on its way back.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use diesel::result::DatabaseErrorKind;
use futures_channel::oneshot;

use super::inserts::Inserts;
use super::queue::Queue;
use crate::model::Versioned;
use crate::session::retry::DEFAULT_LOCK_WAIT;
use crate::types::error::Error;
use crate::types::mark::database_error;

thread_local! {
    static ON_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this is a caller's code that a worker is running, which must not wait for any worker.
pub(super) fn is_on_worker() -> bool {
    ON_WORKER.get()
}

/// Runs a caller's code on the worker, and catches its panic.
fn on_worker<T>(code: impl FnOnce() -> T) -> std::thread::Result<T> {
    ON_WORKER.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(code));
    ON_WORKER.set(false);
    outcome
}

/// How long a call on the model `M` may wait for a lock or for a connection.
pub(super) fn wait_limit<M: Versioned>() -> Duration {
    M::LAYOUT.settings.lock_timeout.unwrap_or(DEFAULT_LOCK_WAIT)
}

/// When a call writes its row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Writes {
    /// As `modify` does.
    IfChanged,
    /// As `modify_in_transaction` does.
    Always,
}

/// What keeps a job from being committed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// Someone else has locked its row.
    Row,
    /// Its write or its inserts wait for a lock, so that it would hold up any batch that it is in.
    Write,
}

pub(super) struct Job<M: Versioned, DB> {
    pub id: M::Id,
    pub writes: Writes,
    pub arrived: Instant,
    pub obstacle: Option<Obstacle>,
    pub call: Box<dyn Call<M, DB>>,
}

impl<M: Versioned, DB> Job<M, DB> {
    /// How much longer it may wait.
    pub fn time_left(&self) -> Duration {
        wait_limit::<M>().saturating_sub(self.arrived.elapsed())
    }

    pub fn has_blocked_write(&self) -> bool {
        self.obstacle == Some(Obstacle::Write)
    }

    pub fn answer(self, answer: Answer<M>) {
        // This drops what the closure has captured, which must not take the worker with it.
        drop(on_worker(|| self.call.answer(answer)));
    }
}

pub(super) enum Answer<M> {
    Saved(M),
    /// The closure's last run refused or panicked.
    Refused,
    Failed(Error),
    Panicked(Box<dyn Any + Send>),
}

/// A closure and its caller, whatever the caller's error type.
pub(super) trait Call<M, DB>: Send {
    /// Runs the closure, and says whether it accepted.
    fn run(&mut self, row: &mut M, inserts: &mut Inserts<DB>) -> bool;
    fn is_abandoned(&self) -> bool;
    fn answer(self: Box<Self>, answer: Answer<M>);
}

type Caught<T, E> = std::thread::Result<Result<T, E>>;

struct Caller<F, M, E> {
    change: F,
    last: Caught<(), E>,
    reply: oneshot::Sender<Caught<Result<M, Error>, E>>,
}

impl<F, M: Send, DB, E: Send> Call<M, DB> for Caller<F, M, E>
where
    F: FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send,
{
    fn run(&mut self, row: &mut M, inserts: &mut Inserts<DB>) -> bool {
        self.last = on_worker(|| (self.change)(row, inserts));
        matches!(self.last, Ok(Ok(())))
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_canceled()
    }

    fn answer(self: Box<Self>, answer: Answer<M>) {
        drop(self.reply.send(match answer {
            Answer::Saved(row) => Ok(Ok(Ok(row))),
            Answer::Refused => self.last.map(|last| last.map(|()| Err(Error::refusal()))),
            Answer::Failed(error) => Ok(Ok(Err(error))),
            Answer::Panicked(panic) => Err(panic),
        }));
    }
}

/// Hands a closure to the worker and waits for its outcome. Its panic is resumed here.
pub(super) async fn submit<M: Versioned + Send, DB, E: From<Error> + Send + 'static>(
    queue: &Queue<Job<M, DB>>,
    id: M::Id,
    writes: Writes,
    change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
) -> Result<M, E> {
    if is_on_worker() {
        return Err(Error::Invalid(
            "a combiner's closure cannot call a combiner, whose worker may be its own",
        )
        .into());
    }
    let (reply, outcome) = oneshot::channel();
    let call = Box::new(Caller { change, last: Ok(Ok(())), reply });
    let is_accepted = queue.push(Job { id, writes, arrived: Instant::now(), obstacle: None, call }).await;
    if !is_accepted {
        return Err(Error::Closed.into());
    }
    match outcome.await {
        Ok(outcome) => Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic))??),
        Err(oneshot::Canceled) => {
            let gone =
                database_error(DatabaseErrorKind::ClosedConnection, "the combiner's runtime has shut down");
            Err(Error::OutcomeUnknown(gone).into())
        }
    }
}
