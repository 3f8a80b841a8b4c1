//! One caller's closure on its way to the worker, and the answer on its way back.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Instant;

use diesel::result::DatabaseErrorKind;
use futures_channel::oneshot;

use super::Inserts;
use super::queue::Queue;
use crate::{Error, Versioned, cause};

thread_local! {
    static IN_CLOSURE: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Job<M: Versioned, DB> {
    pub id: M::Id,
    /// When its row was first found locked by someone else.
    pub blocked_since: Option<Instant>,
    /// Whether its write or its inserts wait for a lock, so that it would hold up any batch that it is in.
    pub stalls: bool,
    pub call: Box<dyn Call<M, DB>>,
}

impl<M: Versioned, DB> Job<M, DB> {
    pub fn answer(self, answer: Answer<M>) {
        // This drops what the closure has captured, which must not take the worker with it.
        drop(catch_unwind(AssertUnwindSafe(|| self.call.answer(answer))));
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

type Outcome<T, E> = std::thread::Result<Result<T, E>>;

struct Caller<F, M, E> {
    change: F,
    last: Outcome<(), E>,
    reply: oneshot::Sender<Outcome<Result<M, Error>, E>>,
}

impl<F, M: Send, DB, E: Send> Call<M, DB> for Caller<F, M, E>
where
    F: FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send,
{
    fn run(&mut self, row: &mut M, inserts: &mut Inserts<DB>) -> bool {
        IN_CLOSURE.set(true);
        self.last = catch_unwind(AssertUnwindSafe(|| (self.change)(row, inserts)));
        IN_CLOSURE.set(false);
        matches!(self.last, Ok(Ok(())))
    }

    fn is_abandoned(&self) -> bool {
        self.reply.is_canceled()
    }

    fn answer(self: Box<Self>, answer: Answer<M>) {
        drop(self.reply.send(match answer {
            Answer::Saved(row) => Ok(Ok(Ok(row))),
            Answer::Refused => self.last.map(|last| last.map(|()| Err(cause::refusal()))),
            Answer::Failed(error) => Ok(Ok(Err(error))),
            Answer::Panicked(panic) => Err(panic),
        }));
    }
}

/// Hands a closure to the worker and waits for its outcome. Its panic is resumed here.
pub(super) async fn submit<M: Versioned + Send, DB, E: From<Error> + Send + 'static>(
    queue: &Queue<Job<M, DB>>,
    id: M::Id,
    change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
) -> Result<M, E> {
    if IN_CLOSURE.get() {
        return Err(Error::Invalid(
            "a combiner's closure cannot call a combiner, whose worker may be its own",
        )
        .into());
    }
    let (reply, outcome) = oneshot::channel();
    if !queue
        .push(Job {
            id,
            blocked_since: None,
            stalls: false,
            call: Box::new(Caller { change, last: Ok(Ok(())), reply }),
        })
        .await
    {
        return Err(Error::Closed.into());
    }
    match outcome.await {
        Ok(outcome) => Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic))??),
        Err(oneshot::Canceled) => {
            let gone = cause::database_error(
                DatabaseErrorKind::ClosedConnection,
                "the combiner's runtime has shut down",
            );
            Err(Error::OutcomeUnknown(gone).into())
        }
    }
}
