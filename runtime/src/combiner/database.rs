//! Commits batches on a connection that is borrowed from the user's pool.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::time::{Duration, Instant};

use event_listener::EventListener;
use futures_lite::FutureExt;

use super::cached_rules::CachedRules;
use super::job::Job;
use super::round::{self, Outcome, Stop};
use super::worker::{Store, WaitPolicy};
use crate::backend::locks::Timeouts;
use crate::driver::Driver;
use crate::driver::pool::Pool;
use crate::model::Versioned;
use crate::model::values::Record;
use crate::session::frame::Scope;
use crate::session::retry::Retry;
use crate::session::{Session, retried};
use crate::types::error::Error;
use crate::types::observe;
use crate::types::reply::Reply;
use crate::types::settings::{Settings, whole_seconds};

/// How long a busy worker keeps its connection before it lets the pool have it for a moment.
const LEASE: Duration = Duration::from_millis(100);
/// How long a round polls for a lock on the whole database, before the worker looks at each call's own timeout.
const LONGEST_POLL: Duration = Duration::from_millis(100);
/// A busy pool gets at least this long to lend a connection, however short the model's lock timeout is.
pub(super) const SHORTEST_CHECKOUT: Duration = Duration::from_secs(1);

pub(super) struct Database<M: Versioned, P: Pool> {
    pool: P,
    lease: Option<Lease<P::Driver>>,
    cache: CachedRules<M>,
}

struct Lease<D: Driver> {
    session: Session<'static, D>,
    since: Instant,
    /// Where timeouts are per connection: the one that is set, and the statement that puts the old one back.
    limit: Option<(Duration, String)>,
}

impl<M: Versioned, P: Pool> Database<M, P> {
    pub fn new(pool: P) -> Self {
        Self { pool, lease: None, cache: CachedRules::new() }
    }

    /// No statement may wait for long: its lock could belong to a caller who is waiting for the worker. Where timeouts
    /// are per connection, the limit is set here for many rounds.
    async fn borrow(&mut self, limit: Duration, time_left: Duration) -> Result<Lease<P::Driver>, Error> {
        let fits = |lease: &mut Lease<_>| {
            lease.limit.as_ref().is_none_or(|(set, _)| whole_seconds(*set) == whole_seconds(limit))
        };
        if let Some(lease) = self.lease.take_if(fits) {
            return Ok(lease);
        }
        self.give_back().await;
        let driver = self.pool.checkout(Some(time_left.max(SHORTEST_CHECKOUT))).get().await?;
        let mut session = Session::new(driver, M::LAYOUT.name(), Settings::DEFAULT);
        let restore = session.limit_waits(limit).await;
        // After a failure the connection is dead, and a pool that does not check would lend it again.
        let restore = restore.inspect_err(|_| session.discard_connection())?;
        Ok(Lease { session, since: Instant::now(), limit: restore.map(|restore| (limit, restore)) })
    }

    async fn give_back(&mut self) {
        let Some(Lease { mut session, limit, .. }) = self.lease.take() else { return };
        session.restore_waits(limit.as_ref().map(|(_, restore)| restore.as_str())).await;
        session.finish();
    }
}

/// Commits a round, and runs it again for as long as it fails only because we assumed too much.
async fn commit_round<M: Record<D::Backend, Id: Ord> + Clone, D: Driver>(
    session: &mut Session<'static, D>,
    cache: &mut CachedRules<M>,
    jobs: &mut [Job<M, D::Backend>],
    outcomes: &mut Vec<Outcome<M>>,
    waiting: WaitPolicy,
) -> Result<(), Error> {
    session.recall::<M>().await?;
    loop {
        let mut replans = false;
        let result = retried!(session, Scope::Round { limit: waiting.limit() }, async {
            round::run(session, cache, jobs, outcomes, waiting).await.map_err(|stop| {
                replans = matches!(stop, Stop::Replan(_));
                stop.into_error()
            })
        });
        // The session may have found that the cause was a lock or a lost connection, which no new plan mends.
        let runs_again = replans && matches!(result, Err(Error::Database(_))) && session.depth().is_ok();
        if !runs_again {
            return result.map(|()| cache.committed());
        }
    }
}

impl<M: Record<P::Backend, Id: Ord> + Clone + Send + Sync, P: Pool> Store<M, P::Backend> for Database<M, P> {
    async fn commit(
        &mut self,
        jobs: &mut [Job<M, P::Backend>],
        outcomes: &mut Vec<Outcome<M>>,
        waiting: WaitPolicy,
    ) -> Result<(), Error> {
        let oldest = jobs.iter().enumerate().min_by_key(|(_, job)| job.arrived).map_or(0, |(index, _)| index);
        let mut lease = self.borrow(waiting.limit(), jobs[oldest].time_left()).await?;
        let session = &mut lease.session;
        let lock_timeout = match session.locks().timeouts {
            Timeouts::Polled => Some(jobs[oldest].time_left().min(LONGEST_POLL)),
            Timeouts::PerTransaction | Timeouts::PerConnection => waiting.queue_time(),
        };
        session.retry = Retry::new(Settings { lock_timeout, ..jobs[oldest].settings });
        observe::combiner_batch(session.table, jobs.len());
        let outcome = AssertUnwindSafe(commit_round(session, &mut self.cache, jobs, outcomes, waiting))
            .catch_unwind()
            .await;
        let is_due = lease.since.elapsed() >= LEASE;
        self.lease = Some(lease);
        if is_due {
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
