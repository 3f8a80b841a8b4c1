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
use crate::model::change::{Loaded, Original, Twice, changed_fields};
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
    let mut call = Modify {
        target,
        body,
        failed: None,
        failures: 0,
        must_lock: false,
        always_writes: B::EXPOSED || session.depth()? > 0,
        watch: None,
        output: PhantomData,
    };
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
        // A deadlock would come again if the closure takes a shared lock on the row, as a foreign key does. Polling for
        // SQLite's lock should not run the closure each time.
        call.must_lock |= matches!(error, Error::Conflict(_)) || error.is_sqlite_busy();
        match session.decide(error) {
            Ok(_) if queues => {}
            Ok(wait) => drop(D::sleep(wait, None).get().await),
            Err(error) => return Err(body::conclude(error, call.failed)),
        }
        // Only under a lock can the closure's own writes to the row be told from those of others.
        call.must_lock |= B::EXPOSED && session.retry.is_stuck();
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
    /// Whether an earlier attempt has shown that reading without a lock will not do.
    must_lock: bool,
    /// Inside a transaction the version advances even if nothing has changed, which guards the row's aggregate.
    always_writes: bool,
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
        let strategy = if checkable && !self.must_lock { settings.strategy } else { Strategy::Pessimistic };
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
            Locate::Filter(_) => M::id_of(&row.insert(self.read(session).await?).row),
        };
        let mut plan = match strategy {
            Strategy::Optimistic => Plan::Optimistic,
            Strategy::Pessimistic => Plan::Lock,
            // A closure with a connection has a transaction anyway, and a row that it inserts may refer to ours. On
            // InnoDB two such closures deadlock unless the row is locked first.
            Strategy::Adaptive if B::EXPOSED => Plan::Lock,
            Strategy::Adaptive if self.failures >= OPTIMISTIC_ATTEMPTS || settings.lock_timeout.is_some() => {
                Plan::Lock
            }
            Strategy::Adaptive => self.watch.insert(Watch::new((M::LAYOUT.table)(), &id)).plan(),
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
            let turn = turn.map(|turn| (turn, Tag::of(&row.row)));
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

    async fn read<D: Driver<Backend = DB>>(&mut self, session: &mut Session<D>) -> Result<Loaded<M>, Error>
    where
        B: Body<D, M, T, E>,
    {
        // Even a plain read waits behind DDL, and only a frame can limit that.
        let limited = session.retry.settings.lock_timeout.is_some() && DB::DIALECT.family != Family::Sqlite;
        let (scope, shape) =
            (if limited { Scope::Atomic } else { Scope::Bare }, Twice { hashes: B::EXPOSED });
        read::single(M::LAYOUT, scoped!(session, scope, read::plain_as(session, self.which(None), shape))?)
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
            let shape = Twice { hashes: B::EXPOSED };
            let rows = read::locked_as(session, self.which(found), Locking::FOR_WRITE, shape).await?;
            if rows.is_empty() && found.is_some() && matches!(self.target, Locate::Filter(_)) {
                let moved = "the row stopped matching the filter before it was locked";
                return Err(cause::database_error(DatabaseErrorKind::SerializationFailure, moved).into());
            }
            self.change(session, read::single(M::LAYOUT, rows)?, Guard::Held).await
        })
    }

    async fn optimistic<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        row: Loaded<M>,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        // Old values are compared under a lock, and only a locking read can be given a short timeout.
        let locks = B::EXPOSED || M::COMPARE.is_some() || session.retry.settings.lock_timeout.is_some();
        let scope = if B::EXPOSED {
            Scope::Exposed { writing: false }
        } else if session.depth()? > 0 || session.retry.settings.lock_timeout.is_some() {
            Scope::Atomic
        } else if locks {
            Scope::Reread
        } else {
            Write::whole(&M::id_of(&row.row), &row.row, &Tag::of(&row.row)).scope()
        };
        scoped!(session, scope, self.change(session, row, if locks { Guard::Lock } else { Guard::Version }))
    }

    async fn change<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        Loaded { mut row, original }: Loaded<M>,
        guard: Guard,
    ) -> Result<(M, T), Error>
    where
        B: Body<D, M, T, E>,
    {
        let seal = Seal::of(&row);
        let output = body::call(&mut self.body, &mut session.driver, &mut row, &mut self.failed).await?;
        seal.check(&row)?;
        let fields = changed_fields(&original.row, &row);
        if fields.is_empty() && !self.always_writes {
            return Ok((original.row, output));
        }
        let expected = match guard {
            Guard::Held if B::EXPOSED => Tag::of(&after_own_writes(session, &original, &fields).await?),
            Guard::Lock => {
                lock_unchanged(session, &original, &fields, B::EXPOSED).await?;
                seal.tag
            }
            Guard::Held | Guard::Version => seal.tag,
        };
        let mut write = Write::fields(&seal.id, &row, &fields, &expected);
        if session.depth()? > 0 || DB::DIALECT.family != Family::InnoDb {
            return Ok((write.run_checked(session).await?, output));
        }
        let sent = write.save(session).await?.stored(row);
        Ok((read_back(session, sent).await, output))
    }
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

/// Reads a locked row again after statements of our own transaction may have written it. Fails if writing `fields`
/// would undo their work.
pub(crate) async fn after_own_writes<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    original: &Original<M>,
    fields: &[usize],
) -> Result<M, Error> {
    let rows = read::fresh_as(session, Which::Key(&M::id_of(&original.row)), Twice { hashes: true }).await?;
    let stored = read::single(M::LAYOUT, rows)?.original;
    match original.first_overwritten(&stored, fields)? {
        Some(field) => Err(Error::WrittenTwice { table: M::LAYOUT.name(), field }),
        None => Ok(stored.row),
    }
}

/// Locks a row, and fails as stale if it has been written since it was read.
async fn lock_unchanged<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    original: &Original<M>,
    fields: &[usize],
    hashes: bool,
) -> Result<(), Error> {
    let (id, expected) = (M::id_of(&original.row), Tag::of(&original.row));
    let rows = read::locked_as(session, Which::Key(&id), Locking::FOR_WRITE, Twice { hashes }).await?;
    let stored = read::single(M::LAYOUT, rows)?.original;
    let old_values_differ = M::COMPARE.is_some_and(|compare| {
        (0..M::LAYOUT.data.len()).any(|field| (compare.differs)(&original.row, &stored.row, field))
    });
    if old_values_differ || (hashes && original.first_overwritten(&stored, fields)?.is_some()) {
        return Err(read::stale(&expected, &stored.row));
    }
    read::verify(&expected, &stored.row)
}

/// The stored form of a row that InnoDB has just committed. If another writer has replaced it already, or the read
/// fails, the write still stands, and we give the row as it was sent.
async fn read_back<M: Model<D::Backend>, D: Driver>(session: &mut Session<D>, sent: M) -> M {
    match read::plain(session, Which::Key(&M::id_of(&sent))).await.and_then(read::only) {
        Ok(stored) if Tag::of(&sent).matches(&stored) => stored,
        Ok(_) => sent,
        Err(error) => {
            session.diagnose(error).await;
            sent
        }
    }
}
