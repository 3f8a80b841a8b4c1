//! One caller's closure on its way to the worker, and the answer on its way back.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use futures_channel::oneshot;

use super::inserts::Inserts;
use super::queue::Queue;
use crate::backend::Backend;
use crate::model::Versioned;
use crate::model::filters::{Conditions, Options};
use crate::model::values::Binds;
use crate::ops::once::{Claim, Receipt};
use crate::session::retry::DEFAULT_LOCK_WAIT;
use crate::sql::scope::RowScope;
use crate::types::error::Error;
use crate::types::mark::database_error;
use crate::types::settings::Settings;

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

/// How long a call with these settings may wait for a lock or for a connection.
pub(super) fn wait_limit(settings: &Settings) -> Duration {
    settings.lock_timeout.unwrap_or(DEFAULT_LOCK_WAIT)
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

/// What a caller has asked for, beside its closure.
pub(super) struct Request<M: Versioned, DB> {
    pub id: M::Id,
    pub writes: Writes,
    pub options: Options<'static, DB>,
    pub tenant: Option<M::Tenant>,
    pub row_settings: Vec<(String, String)>,
    pub claim: Option<Claim>,
}

pub(super) struct Job<M: Versioned, DB> {
    pub id: M::Id,
    pub writes: Writes,
    pub settings: Settings,
    /// The settings of the connection under which it must run.
    pub row_settings: Vec<(String, String)>,
    /// Its filters, until the database must evaluate them. With its tenant they then become its `scope`.
    conditions: Option<Conditions<'static, DB>>,
    scope: Option<RowScope<'static, DB>>,
    tenant: Option<M::Tenant>,
    has_filters: bool,
    pub claim: Option<Claim>,
    /// What its key will hold if the round commits.
    pub receipt: Option<Receipt>,
    /// While it is not known whether an earlier round has stored its key, the error of that commit.
    pub doubt: Option<DieselError>,
    /// When it first lost a reply, from which its deadline counts.
    pub first_doubt: Option<Instant>,
    pub arrived: Instant,
    pub obstacle: Option<Obstacle>,
    pub call: Box<dyn Call<M, DB>>,
}

impl<M: Binds<DB>, DB: Backend> Job<M, DB> {
    /// For a job that `is_scoped`.
    pub fn scope(&mut self, backend: &DB) -> Option<&mut RowScope<'static, DB>> {
        if let Some(mut conditions) = self.conditions.take() {
            conditions.add_tenant::<M>(self.tenant.clone());
            self.scope = Some(RowScope::new(backend, M::LAYOUT, conditions));
        }
        self.scope.as_mut()
    }
}

impl<M: Versioned, DB> Job<M, DB> {
    pub fn is_scoped(&self) -> bool {
        self.has_filters || self.tenant.is_some()
    }

    /// Whether the row is in its scope, as far as that is certain without the database.
    pub fn has_only_the_tenant_of(&self, row: &M) -> bool {
        !self.has_filters && self.tenant.as_ref() == M::tenant_of(row)
    }

    /// How much longer it may wait.
    pub fn time_left(&self) -> Duration {
        match self.first_doubt {
            Some(since) => self.settings.deadline.saturating_sub(since.elapsed()),
            None => wait_limit(&self.settings).saturating_sub(self.arrived.elapsed()),
        }
    }

    pub fn blocked_by(self, obstacle: Obstacle) -> Self {
        Self { obstacle: Some(obstacle), ..self }
    }

    pub fn has_blocked_write(&self) -> bool {
        self.obstacle == Some(Obstacle::Write)
    }

    pub fn answer(self, answer: Answer<M>) {
        let is_scoped = self.is_scoped();
        let answer = match (answer, self.receipt, self.doubt) {
            (Answer::Failed(_), _, Some(source)) => Answer::Failed(Error::OutcomeUnknown(source)),
            // That error would show that another tenant has the key.
            (Answer::Failed(Error::Ambiguous { .. }), ..) if is_scoped => Answer::Failed(KEY_NOT_UNIQUE),
            (Answer::Saved(_), Some(receipt), _) => Answer::Recorded(receipt),
            (answer, ..) => answer,
        };
        // This drops what the closure has captured, which must not take the worker with it.
        drop(on_worker(|| self.call.answer(answer)));
    }
}

pub(super) const KEY_NOT_UNIQUE: Error = Error::Invalid(
    "no unique index covers the key, so a combiner could take another tenant's row for this one; put the tenant into \
     `primary_key(..)`, or use `modify`",
);

pub(super) enum Answer<M> {
    Saved(M),
    /// The call's idempotency key holds this.
    Recorded(Receipt),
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

/// What a caller gets whose call has not failed.
pub(super) enum Success<M> {
    Row(M),
    #[cfg_attr(not(feature = "idempotency"), allow(dead_code))]
    Receipt(Receipt),
}

impl<M> Success<M> {
    pub fn into_row(self) -> Result<M, Error> {
        let Self::Row(row) = self else { return Err(Error::refusal()) };
        Ok(row)
    }
}

type Caught<T, E> = std::thread::Result<Result<T, E>>;

struct Caller<F, M, E> {
    change: F,
    last: Caught<(), E>,
    reply: oneshot::Sender<Caught<Result<Success<M>, Error>, E>>,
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
            Answer::Saved(row) => Ok(Ok(Ok(Success::Row(row)))),
            Answer::Recorded(receipt) => Ok(Ok(Ok(Success::Receipt(receipt)))),
            Answer::Refused => self.last.map(|last| last.map(|()| Err(Error::refusal()))),
            Answer::Failed(error) => Ok(Ok(Err(error))),
            Answer::Panicked(panic) => Err(panic),
        }));
    }
}

/// Hands a closure to the worker and waits for its outcome. Its panic is resumed here.
pub(super) async fn submit<M: Versioned + Send, DB, E: From<Error> + Send + 'static>(
    queue: &Queue<Job<M, DB>>,
    Request { id, writes, options, tenant, row_settings, claim }: Request<M, DB>,
    change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
) -> Result<Success<M>, E> {
    if is_on_worker() {
        return Err(Error::Invalid(
            "a combiner's closure cannot call a combiner, whose worker may be its own",
        )
        .into());
    }
    let (reply, outcome) = oneshot::channel();
    let call = Box::new(Caller { change, last: Ok(Ok(())), reply });
    let job = Job {
        id,
        writes,
        settings: options.settings,
        row_settings,
        has_filters: !options.conditions.is_empty(),
        conditions: Some(options.conditions),
        tenant,
        scope: None,
        claim,
        receipt: None,
        doubt: None,
        first_doubt: None,
        arrived: Instant::now(),
        obstacle: None,
        call,
    };
    let is_accepted = queue.push(job).await;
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
