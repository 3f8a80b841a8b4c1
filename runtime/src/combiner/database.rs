//! Commits batches on a connection that is borrowed from the user's pool.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};

use event_listener::EventListener;
use futures_lite::FutureExt;

use super::job::Job;
use super::knowledge::Knowledge;
use super::round::{self, Verdict};
use super::worker::{Patience, Store};
use crate::api::policy::Settings;
use crate::dialect::{Backend, Family};
use crate::driver::{Driver, Reply};
use crate::retry::Retry;
use crate::session::{Scope, Session, retried};
use crate::{Error, Model, Pool, Versioned, observe};

/// How long a busy worker keeps its connection before it lets the pool have it for a moment.
const LEASE: Duration = Duration::from_millis(100);
/// How long a write or an insert may wait for a lock before its call is set apart from the others. InnoDB rounds it up
/// to a second.
const STALL: Duration = Duration::from_millis(50);
/// A busy pool gets at least this long to lend a connection, however short the model's lock timeout is.
pub(super) const SHORTEST_CHECKOUT: Duration = Duration::from_secs(1);

pub(super) struct Database<M: Versioned, P: Pool> {
    pool: P,
    lease: Option<Lease<P::Driver>>,
    knowledge: Knowledge<M>,
}

struct Lease<D> {
    session: Session<D>,
    since: Instant,
    /// The script that has limited the connection's lock waits.
    limited_by: Option<String>,
}

impl<M: Versioned, P: Pool> Database<M, P> {
    pub fn new(pool: P) -> Self {
        Self { pool, lease: None, knowledge: Knowledge::new() }
    }

    /// No statement may wait for long: its lock could belong to a caller who is waiting for the worker. The limit
    /// belongs to the connection on InnoDB, and to each transaction on PostgreSQL.
    async fn borrow(&mut self, limit: Duration, time_left: Duration) -> Result<Lease<P::Driver>, Error> {
        let dialect = P::Backend::DIALECT;
        let limited_by = (dialect.family == Family::InnoDb).then(|| (dialect.limit_waits)(limit, 0));
        if let Some(lease) = self.lease.take_if(|lease| lease.limited_by == limited_by) {
            return Ok(lease);
        }
        self.give_back().await;
        let driver = self.pool.checkout(Some(time_left.max(SHORTEST_CHECKOUT))).get().await?;
        let mut session = Session::new(driver, M::LAYOUT.name(), Settings::DEFAULT);
        if let Some(script) = &limited_by
            && let Err(error) = session.command(script).await
        {
            // The connection is dead, and a pool that does not check would lend it again.
            session.driver.status().set_in_error();
            return Err(error.into());
        }
        Ok(Lease { session, since: Instant::now(), limited_by })
    }

    async fn give_back(&mut self) {
        let Some(Lease { mut session, limited_by, .. }) = self.lease.take() else { return };
        if limited_by.is_some() && session.command(&(P::Backend::DIALECT.restore_waits)(0)).await.is_err() {
            session.driver.status().set_in_error();
        }
        session.driver.finish();
    }
}

impl<M: Model<P::Backend, Id: Ord> + Clone + Send + Sync, P: Pool> Store<M, P::Backend> for Database<M, P> {
    async fn commit(
        &mut self,
        jobs: &mut [Job<M, P::Backend>],
        verdicts: &mut Vec<Verdict<M>>,
        patience: Patience,
    ) -> Result<(), Error> {
        let family = P::Backend::DIALECT.family;
        let limit = match patience {
            Patience::Queue(wait) => wait,
            Patience::Brief => STALL,
            Patience::None => Duration::ZERO,
        };
        let oldest = jobs.iter().enumerate().min_by_key(|(_, job)| job.arrived).map_or(0, |(index, _)| index);
        let mut lease = self.borrow(limit, jobs[oldest].time_left()).await?;
        let (session, knowledge) = (&mut lease.session, &mut self.knowledge);
        let lock_timeout =
            if family == Family::Sqlite { Some(jobs[oldest].time_left()) } else { patience.wait() };
        session.retry = Retry::new(Settings { lock_timeout, ..M::LAYOUT.settings });
        observe::combiner_batch(session.table, jobs.len());
        let rounds = async {
            loop {
                knowledge.was_mistaken = false;
                match retried!(
                    session,
                    Scope::Round { limit },
                    round::run(session, knowledge, jobs, verdicts, patience)
                ) {
                    Err(Error::Invalid(_) | Error::Database(_))
                        if knowledge.was_mistaken && session.depth().is_ok() => {}
                    outcome => break outcome.map(|()| knowledge.committed()),
                }
            }
        };
        let outcome = AssertUnwindSafe(rounds).catch_unwind().await;
        if self.lease.insert(lease).since.elapsed() >= LEASE {
            self.give_back().await;
            // r2d2 and bb8 would lend it to us again before the waiter that they have woken.
            P::Driver::give_way().get().await;
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    async fn release(&mut self) {
        self.give_back().await;
    }

    async fn give_way() {
        P::Driver::give_way().get().await;
    }

    fn sleep(duration: Duration, event: EventListener) -> Reply<'static, bool> {
        P::Driver::sleep(duration, Some(event))
    }
}
