//! Loads, changes and saves a row, and goes again after a conflict.

use std::marker::PhantomData;

use diesel::result::DatabaseErrorKind;

use super::adaptive::queue::Ticket;
use super::adaptive::{Plan, RowStats};
use super::body::{self, Body};
use super::change::{Loaded, Original, WithOriginal, changed_fields};
use super::read::{self, Which};
use super::reread::{after_own_writes, lock_unchanged};
use super::write::Write;
use crate::backend::Backend;
use crate::backend::locks::Timeouts;
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::key::Locate;
use crate::model::lock::Locking;
use crate::model::protected::Protected;
use crate::model::values::Record;
use crate::session::frame::Scope;
use crate::session::{Session, scoped};
use crate::types::error::Error;
use crate::types::mark::database_error;
use crate::types::observe;
use crate::types::settings::{Settings, Strategy};
use crate::types::tag::Tag;

/// After this many failures an adaptive call locks, whatever is known about its row.
const OPTIMISTIC_ATTEMPTS: u32 = 3;

pub(crate) async fn modify<M: Record<D::Backend>, B: Body<D, M, T, E>, D: Driver, T, E: From<Error>>(
    session: &mut Session<'_, D>,
    target: Locate<'_, M::Id, D::Backend>,
    body: B,
) -> Result<(M, T), E> {
    session.retry.rereads = true;
    match session.retry.settings.strategy {
        Strategy::Optimistic => session.recall_to_check_version::<M>().await?,
        Strategy::Adaptive | Strategy::Pessimistic => session.recall::<M>().await?,
    }
    let mut call = Modify {
        target,
        body,
        failed: None,
        failures: 0,
        must_lock: false,
        always_writes: B::USES_CONNECTION || session.depth()? > 0,
        stats: None,
        output: PhantomData,
    };
    loop {
        observe::attempt(session.table);
        let error = match call.attempt(session).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        // Waiting in the row's queue or for its lock takes the place of the backoff.
        let queues = matches!(error, Error::Stale { .. })
            && call.failed.is_none()
            && call.stats.as_ref().is_some_and(|stats| stats.plan() != Plan::Optimistic);
        // A deadlock would come again if the closure takes a shared lock on the row, as a foreign key does. Polling for
        // a lock should not run the closure each time.
        call.must_lock |= matches!(error, Error::Conflict(_)) || error.is_busy();
        let has_collided = !session.is_starting_again(&error);
        match session.decide(error) {
            Ok(wait) if queues || wait.is_zero() => {}
            Ok(wait) => drop(D::sleep(wait, None).get().await),
            Err(error) => return Err(body::conclude(error, call.failed)),
        }
        // Only under a lock can the closure's own writes to the row be told from those of others.
        call.must_lock |= B::USES_CONNECTION && session.retry.is_stuck();
        (call.failed, call.failures) = (None, call.failures.saturating_add(has_collided.into()));
    }
}

/// As [`modify`], for a closure that gives nothing back.
pub(crate) async fn edit<M: Record<D::Backend>, B: Body<D, M, (), Error>, D: Driver>(
    session: &mut Session<'_, D>,
    target: Locate<'_, M::Id, D::Backend>,
    body: B,
) -> Result<M, Error> {
    modify(session, target, body).await.map(|(row, ())| row)
}

struct Modify<'c, M: Versioned, B, DB, T, E> {
    target: Locate<'c, M::Id, DB>,
    body: B,
    failed: Option<E>,
    failures: u32,
    /// Whether an earlier attempt has shown that reading without a lock will not do.
    must_lock: bool,
    /// Inside a transaction the version advances even if nothing has changed, which guards the row's aggregate.
    always_writes: bool,
    /// The record of conflicts on this row, under the adaptive strategy.
    stats: Option<RowStats>,
    output: PhantomData<fn() -> T>,
}

impl<'c, M: Record<DB>, B, DB: Backend, T, E> Modify<'c, M, B, DB, T, E> {
    async fn attempt<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        let can_be_checked = !M::LAYOUT.versions.is_empty() || M::COMPARE.is_some();
        let strategy = if can_be_checked && !self.must_lock {
            session.retry.settings.strategy
        } else {
            Strategy::Pessimistic
        };
        if session.depth()? > 0 {
            return self.attempt_in_transaction(session, strategy).await;
        }
        let (id, row) = match &self.target {
            Locate::Key(id) => (id.clone(), None),
            Locate::Filter(_) => self.read(session).await.map(|row| (M::id_of(&row.row), Some(row)))?,
        };
        let (plan, ticket) = self.plan::<D>(strategy, session.retry.settings, &id).await;
        let (result, has_queued) = match plan {
            Plan::Lock => (self.pessimistic(session, Some(&id)).await, false),
            // A row that was read before the wait in the queue is likely to be stale.
            Plan::Optimistic | Plan::Queue => {
                self.read_and_save(session, row.filter(|_| ticket.is_none()), ticket).await
            }
        };
        if let Some(stats) = &self.stats {
            let has_collided = result.as_ref().is_err_and(|error| {
                matches!(error, Error::Stale { .. } | Error::Conflict(_)) || error.is_busy()
            });
            stats.record(plan, has_collided, has_queued);
        }
        result
    }

    /// Inside the caller's transaction a second plain read may show the same old snapshot. And where there is only one
    /// write lock, any plain read forfeits the right to wait for it.
    async fn attempt_in_transaction<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        strategy: Strategy,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        if strategy == Strategy::Optimistic && self.failures == 0 && session.locks().has_row_locks() {
            self.read_and_save(session, None, None).await.0
        } else {
            self.pessimistic(session, None).await
        }
    }

    /// Decides how this attempt keeps others out. If that is by queueing in this process, waits for the row's ticket.
    async fn plan<D: Driver<Backend = DB>>(
        &mut self,
        strategy: Strategy,
        settings: Settings,
        id: &M::Id,
    ) -> (Plan, Option<Ticket>)
    where
        B: Body<D, M, T, E>,
    {
        let table = (M::LAYOUT.table)();
        let plan = match strategy {
            Strategy::Optimistic => Plan::Optimistic,
            Strategy::Pessimistic => Plan::Lock,
            // A closure with a connection has a transaction anyway, and a row that it inserts may refer to ours. Two
            // such closures can deadlock unless the row is locked first.
            Strategy::Adaptive if B::USES_CONNECTION => Plan::Lock,
            Strategy::Adaptive if self.failures >= OPTIMISTIC_ATTEMPTS || settings.lock_timeout.is_some() => {
                Plan::Lock
            }
            Strategy::Adaptive => self.stats.insert(RowStats::new(table, id)).plan(),
        };
        if plan != Plan::Queue {
            return (plan, None);
        }
        let ticket = Ticket::take::<D>(table, id).await;
        (if ticket.is_some() { Plan::Queue } else { Plan::Lock }, ticket)
    }

    /// Makes an optimistic attempt on `row`, or on a new read. Beside its result, says whether the ticket spared it a
    /// collision.
    async fn read_and_save<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        row: Option<Loaded<M>>,
        ticket: Option<Ticket>,
    ) -> (Result<(M, T), Error>, bool)
    where
        B: Body<D, M, T, E>,
    {
        let row = match row {
            Some(row) => Ok(row),
            None => self.read(session).await,
        };
        let row = match row {
            Ok(row) => row,
            Err(error) => return (Err(error), false),
        };
        let ticket = ticket.map(|ticket| (ticket, Tag::of(&row.row)));
        let result = self.optimistic(session, row).await;
        let has_queued = match (ticket, &result) {
            (Some((ticket, from)), Ok((saved, _))) => ticket.finish(&from, Tag::of(saved)),
            _ => false,
        };
        (result, has_queued)
    }

    /// With `found`, the key of the row that matched the filter earlier.
    fn which<'a>(&'a mut self, found: Option<&'a M::Id>) -> Which<'a, 'c, M, DB> {
        match (&mut self.target, found) {
            (Locate::Key(id), _) => Which::Key(id),
            (Locate::Filter(filter), Some(id)) => Which::KeyIf(id, filter),
            (Locate::Filter(filter), None) => Which::Only(filter),
        }
    }

    async fn read<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<Loaded<M>, Error>
    where
        B: Body<D, M, T, E>,
    {
        // Even a plain read waits behind DDL, and only a frame can limit that.
        let limited =
            session.retry.settings.lock_timeout.is_some() && session.locks().timeouts != Timeouts::Polled;
        let (scope, mapper) =
            (if limited { Scope::Atomic } else { Scope::Bare }, WithOriginal { hashes: B::USES_CONNECTION });
        read::single(M::LAYOUT, scoped!(session, scope, read::plain(session, self.which(None), mapper))?)
    }

    async fn pessimistic<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        found: Option<&M::Id>,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        let scope = if B::USES_CONNECTION { Scope::Closure { writing: true } } else { Scope::Atomic };
        scoped!(session, scope, async {
            let mapper = WithOriginal { hashes: B::USES_CONNECTION };
            let rows = read::locked_with(session, self.which(found), Locking::FOR_WRITE, mapper).await?;
            if rows.is_empty() && found.is_some() && matches!(self.target, Locate::Filter(_)) {
                let moved = "the row stopped matching the filter before it was locked";
                return Err(database_error(DatabaseErrorKind::SerializationFailure, moved).into());
            }
            let edited = self.edit(session, read::single(M::LAYOUT, rows)?).await?;
            self.save(session, edited, Guard::Held).await
        })
    }

    async fn optimistic<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        row: Loaded<M>,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        // Old values are compared under a lock, and only a locking read can be given a short timeout.
        let locks =
            B::USES_CONNECTION || M::COMPARE.is_some() || session.retry.settings.lock_timeout.is_some();
        let scope = if B::USES_CONNECTION {
            Scope::Closure { writing: false }
        } else if session.depth()? > 0 || session.retry.settings.lock_timeout.is_some() {
            Scope::Atomic
        } else if locks {
            Scope::Reread
        } else {
            // Whether the write needs a transaction depends on the values that the closure sets.
            let edited = scoped!(session, Scope::Bare, self.edit(session, row))?;
            let Edited { row, protected, fields, .. } = &edited;
            let write =
                Write { knows_row: true, ..Write::fields(&protected.id, row, fields, Some(&protected.tag)) };
            let scope = if fields.is_empty() { Scope::Write } else { write.scope(session) };
            return scoped!(session, scope, self.save(session, edited, Guard::Version));
        };
        scoped!(session, scope, async {
            let edited = self.edit(session, row).await?;
            self.save(session, edited, if locks { Guard::Lock } else { Guard::Version }).await
        })
    }

    /// Runs the closure.
    async fn edit<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        Loaded { mut row, original }: Loaded<M>,
    ) -> Result<Edited<M, T>, Error>
    where
        B: Body<D, M, T, E>,
    {
        let protected = Protected::of(&row);
        let output = body::call(&mut self.body, session, &mut row, &mut self.failed).await?;
        protected.check(&row)?;
        Ok(Edited {
            fields: changed_fields(session.backend, &original.row, &row),
            row,
            original,
            protected,
            output,
        })
    }

    async fn save<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        edited: Edited<M, T>,
        guard: Guard,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        if edited.fields.is_empty() && !self.always_writes {
            return Ok((edited.original.row, edited.output));
        }
        let Edited { row, original, protected, fields, output } = edited;
        let expected = match guard {
            Guard::Held if B::USES_CONNECTION => {
                Tag::of(&after_own_writes(session, &original, &fields).await?)
            }
            Guard::Lock => {
                lock_unchanged(session, &original, &fields, B::USES_CONNECTION).await?;
                protected.tag
            }
            Guard::Held | Guard::Version => protected.tag,
        };
        let mut write = Write {
            is_held: !matches!(guard, Guard::Version),
            knows_row: !B::USES_CONNECTION,
            ..Write::fields(&protected.id, &row, &fields, Some(&expected))
        };
        let written = write.save_whole(session).await?;
        Ok((written.stored(row), output))
    }
}

/// A row on which the closure has run.
struct Edited<M: Versioned, T> {
    row: M,
    original: Original<M>,
    protected: Protected<M>,
    /// The data fields that it has changed.
    fields: Vec<usize>,
    output: T,
}

/// What keeps other writers from getting in between the read and the write.
#[derive(Clone, Copy)]
enum Guard {
    /// The row has been locked since it was read.
    Held,
    /// The row is locked after the closure has run, and must then be as it was read.
    Lock,
    /// The write checks the version.
    Version,
}
