//! Commits batches on a connection that is borrowed from the user's pool.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};

use event_listener::EventListener;
use futures_lite::FutureExt;

use super::job::Job;
use super::round::{self, Verdict};
use super::worker::Store;
use crate::api::policy::Settings;
use crate::dialect::{Backend, Family};
use crate::driver::{Driver, Reply};
use crate::retry::Retry;
use crate::session::{Scope, Session, retried};
use crate::{Error, Model, Pool, observe};

/// How long a busy worker keeps its connection before it lets the pool have it for a moment.
const LEASE: Duration = Duration::from_millis(100);
/// How long a write or an insert may wait for a lock before its call is set apart from the others.
const STALL: Duration = Duration::from_millis(50);

pub(super) struct Database<P: Pool> {
    pool: P,
    lease: Option<Lease<P::Driver>>,
}

struct Lease<D> {
    session: Session<D>,
    since: Instant,
    /// The script that has limited the connection's lock waits.
    limited_by: Option<String>,
}

impl<P: Pool> Database<P> {
    pub fn new(pool: P) -> Self {
        Self { pool, lease: None }
    }

    /// No statement may wait for long: its lock could belong to a caller who is waiting for the worker. The limit
    /// belongs to the connection on InnoDB, and to each transaction on PostgreSQL.
    async fn borrow(&mut self, table: &'static str, limit: Duration) -> Result<Lease<P::Driver>, Error> {
        let dialect = P::Backend::DIALECT;
        let limited_by = (dialect.family == Family::InnoDb).then(|| (dialect.limit_waits)(limit));
        if let Some(lease) = self.lease.take_if(|lease| lease.limited_by == limited_by) {
            return Ok(lease);
        }
        self.give_back().await;
        let mut session = Session::new(self.pool.checkout().get().await?, table, Settings::DEFAULT);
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
        if limited_by.is_some() && session.command(P::Backend::DIALECT.restore_waits).await.is_err() {
            session.driver.status().set_in_error();
        }
        session.driver.finish();
    }
}

impl<M: Model<P::Backend, Id: Ord> + Clone + Send + Sync, P: Pool> Store<M, P::Backend> for Database<P> {
    async fn commit(
        &mut self,
        jobs: &mut [Job<M, P::Backend>],
        verdicts: &mut Vec<Verdict<M>>,
        wait: Option<Duration>,
    ) -> Result<(), Error> {
        let (settings, limit) = (M::LAYOUT.settings, wait.unwrap_or(STALL));
        let mut lease = self.borrow(M::LAYOUT.name(), limit).await?;
        let session = &mut lease.session;
        session.retry = Retry::new(Settings { lock_timeout: wait.or(settings.lock_timeout), ..settings });
        observe::combiner_batch(session.table, jobs.len());
        let rounds = async {
            retried!(session, Scope::Round { limit }, round::run(session, jobs, verdicts, wait.is_some()))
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
