//! The retry wrappers: load, change and save a row, or run any closure in a transaction.

use std::marker::PhantomData;

use diesel::result::DatabaseErrorKind;

use super::body::{self, Body};
use super::read::{self, Locking, Which};
use super::write::Write;
use crate::adaptive::{Plan, Turn, Watch};
use crate::dialect::Family;
use crate::driver::Driver;
use crate::model::Seal;
use crate::model::key::Locate;
use crate::session::{Scope, Session, retried, scoped};
use crate::{Error, Model, Strategy, Tag, Versioned, cause, observe};

/// After this many failures an adaptive call locks, whatever is known about its row.
const OPTIMISTIC_ATTEMPTS: u32 = 3;

/// What each attempt of a transaction must get past before its closure runs.
pub(crate) trait Gate {
    async fn pass<D: Driver>(&self, _session: &mut Session<D>) -> Result<(), Error> {
        Ok(())
    }
}

impl Gate for () {}

pub(crate) async fn transaction<B: Body<D, (), T, E>, D: Driver, T, E: From<Error>>(
    session: &mut Session<D>,
    gate: &impl Gate,
    mut body: B,
) -> Result<T, E> {
    session.retry.rereads = true;
    let mut failed;
    let result = retried!(
        session,
        {
            failed = None;
            Scope::Exposed { writing: true }
        },
        async {
            gate.pass(session).await?;
            body::call(&mut body, &mut session.driver, &mut (), &mut failed).await
        }
    );
    result.map_err(|error| body::conclude(error, failed))
}

pub(crate) async fn modify<M: Model<D::Backend>, B: Body<D, M, T, E>, D: Driver, T, E: From<Error>>(
    session: &mut Session<D>,
    target: Locate<'_, M::Id, D::Backend>,
    body: B,
) -> Result<(M, T), E> {
    session.retry.rereads = true;
    let mut call = Modify { target, body, failed: None, failures: 0, watch: None, output: PhantomData };
    loop {
        observe::attempt(session.table);
        let error = match call.attempt(session).await {
            Ok(done) => return Ok(done),
            Err(error) => error,
        };
        // Waiting in line or for a lock takes the place of the backoff.
        let queues = matches!(error, Error::Stale { .. })
            && call.failed.is_none()
            && call.watch.as_ref().is_some_and(|watch| watch.plan() != Plan::Optimistic);
        match session.decide(error) {
            Ok(_) if queues => {}
            Ok(wait) => drop(D::sleep(wait, None).get().await),
            Err(error) => return Err(body::conclude(error, call.failed)),
        }
        (call.failed, call.failures) = (None, call.failures.saturating_add(1));
    }
}

/// As [`modify`], for a closure that gives nothing back.
pub(crate) async fn edit<M: Model<D::Backend>, B: Body<D, M, (), E>, D: Driver, E: From<Error>>(
    session: &mut Session<D>,
    target: Locate<'_, M::Id, D::Backend>,
    body: B,
) -> Result<M, E> {
    modify(session, target, body).await.map(|(row, ())| row)
}

struct Modify<'c, M: Versioned, B, DB, T, E> {
    target: Locate<'c, M::Id, DB>,
    body: B,
    failed: Option<E>,
    failures: u32,
    /// The record of conflicts on this row, under the adaptive strategy.
    watch: Option<Watch>,
    output: PhantomData<fn() -> T>,
}

impl<'c, M: Model<DB>, B, DB: crate::Backend, T, E> Modify<'c, M, B, DB, T, E> {
    async fn attempt<D: Driver<Backend = DB>>(&mut self, session: &mut Session<D>) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        let settings = session.retry.settings;
        let checkable = !M::LAYOUT.versions.is_empty() || M::COMPARE.is_some();
        let strategy = if checkable { settings.strategy } else { Strategy::Pessimistic };
        if session.depth()? > 0 {
            // Inside the caller's transaction a plain read may show the same old snapshot again, and on SQLite
            // it would forfeit the right to wait for the write lock.
            if strategy == Strategy::Optimistic && self.failures == 0 && DB::DIALECT.family != Family::Sqlite
            {
                let row = self.read(session).await?;
                return self.optimistic(session, row).await;
            }
            return self.pessimistic(session, None).await;
        }
        let mut row = None;
        let id = match &self.target {
            Locate::Key(id) => id.clone(),
            Locate::Filter(_) => M::id_of(row.insert(self.read(session).await?)),
        };
        let mut plan = match strategy {
            Strategy::Optimistic => Plan::Optimistic,
            Strategy::Pessimistic => Plan::Lock,
            Strategy::Adaptive if self.failures >= OPTIMISTIC_ATTEMPTS || settings.lock_timeout.is_some() => {
                Plan::Lock
            }
            // A closure with a connection has a transaction anyway, so for it a lock costs no more than a turn.
            Strategy::Adaptive => self.watch.insert(Watch::new((M::LAYOUT.table)(), &id, !B::EXPOSED)).plan(),
        };
        let mut turn = None;
        if plan == Plan::Turn {
            (turn, row) = (Turn::take::<D>((M::LAYOUT.table)(), &id).await, None);
            plan = if turn.is_some() { plan } else { Plan::Lock };
        }
        let mut queued = false;
        let result = if plan == Plan::Lock {
            self.pessimistic(session, Some(&id)).await
        } else {
            let row = match row {
                Some(row) => row,
                None => self.read(session).await?,
            };
            let turn = turn.map(|turn| (turn, Tag::of(&row)));
            let result = self.optimistic(session, row).await;
            if let (Some((turn, from)), Ok((saved, _))) = (turn, &result) {
                queued = turn.end(&from, Tag::of(saved));
            }
            result
        };
        if let Some(watch) = &self.watch {
            let collided = result.as_ref().is_err_and(|error| {
                matches!(error, Error::Stale { .. } | Error::Conflict(_)) || error.is_sqlite_busy()
            });
            watch.record(plan, collided, queued);
        }
        result
    }

    /// With `found`, the key of the row that matched the filter earlier.
    fn which<'a>(&'a mut self, found: Option<&'a M::Id>) -> Which<'a, 'c, M, DB> {
        match (&mut self.target, found) {
            (Locate::Key(id), _) => Which::Key(id),
            (Locate::Filter(filter), Some(id)) => Which::KeyIf(id, filter),
            (Locate::Filter(filter), None) => Which::Filter { filter, order: None, limit: Some(2) },
        }
    }

    async fn read<D: Driver<Backend = DB>>(&mut self, session: &mut Session<D>) -> Result<M, Error> {
        read::only(scoped!(session, Scope::Bare, read::plain(session, self.which(None)))?)
    }

    async fn pessimistic<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        found: Option<&M::Id>,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        let scope = if B::EXPOSED { Scope::Exposed { writing: true } } else { Scope::Atomic };
        scoped!(session, scope, async {
            let rows = read::locked(session, self.which(found), Locking::FOR_WRITE).await?;
            if rows.is_empty() && found.is_some() && matches!(self.target, Locate::Filter(_)) {
                let moved = "the row stopped matching the filter before it was locked";
                return Err(cause::database_error(DatabaseErrorKind::SerializationFailure, moved).into());
            }
            self.change(session, read::only(rows)?, false).await
        })
    }

    async fn optimistic<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        row: M,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        // Old values are compared under a lock, and only a locking read can be given a timeout.
        let locks = M::COMPARE.is_some() || session.retry.settings.lock_timeout.is_some();
        let scope = if B::EXPOSED {
            Scope::Exposed { writing: false }
        } else if session.depth()? > 0 {
            Scope::Atomic
        } else if locks {
            Scope::Reread
        } else {
            Write::whole(&M::id_of(&row), &row, &Tag::of(&row)).scope()
        };
        scoped!(session, scope, self.change(session, row, locks))
    }

    async fn change<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        mut row: M,
        locks: bool,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        let seal = Seal::of(&row);
        let original = M::COMPARE.filter(|_| locks).map(|compare| ((compare.copy)(&row), compare.differs));
        let output = body::call(&mut self.body, &mut session.driver, &mut row, &mut self.failed).await?;
        seal.check(&row)?;
        if locks {
            let stored = read::only(read::locked(session, Which::Key(&seal.id), Locking::FOR_WRITE).await?)?;
            if let Some((original, differs)) = &original
                && (0..M::LAYOUT.data.len()).any(|field| differs(original, &stored, field))
            {
                return Err(read::stale(&seal.tag, &stored));
            }
        }
        let sent = Write::whole(&seal.id, &row, &seal.tag).save(session).await?;
        Ok((sent.stored(row), output))
    }
}
