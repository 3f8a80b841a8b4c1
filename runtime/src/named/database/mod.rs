//! What named locks keep in the application's database, and the way their statements get there.

pub(super) mod fence;
mod postgres_listener;
pub(super) mod prune;
pub(super) mod scoped;
pub(super) mod table;
pub(super) mod timed;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::Boxed;
use super::background::Threads;
use crate::backend::Dialect;
use crate::driver::Driver;
use crate::driver::pool::Pool;
use crate::session::frame::Scope;
use crate::session::statement::{Outcome, Statement};
use crate::session::{Session, retried};
use crate::types::error::Error;
use crate::types::settings::Settings;

/// How long one statement polls for a write lock. It must end before its request is given up.
const BUSY_LIMIT: Duration = Duration::from_millis(750);

/// A pool, whatever its type. Each statement has a connection and a transaction to itself.
pub(super) trait Database: Send + Sync {
    /// Only a connection can tell this, since the pool may hold a `MultiConnection`.
    fn dialect(&self) -> Boxed<'_, Result<&'static dyn Dialect, Error>>;
    /// Whether it is a cluster whose locks stay on their node, once that has been asked.
    fn is_cluster(&self) -> &OnceLock<bool>;
    fn run(&self, statement: Statement) -> Boxed<'_, Result<Outcome, Error>>;
}

pub(super) struct Pooled<P> {
    pool: P,
    threads: Threads,
    dialect: OnceLock<&'static dyn Dialect>,
    is_cluster: OnceLock<bool>,
}

impl<P: Pool> Pooled<P> {
    pub fn erased(pool: P) -> Arc<dyn Database> {
        Arc::new(Self {
            pool,
            threads: Threads::new(),
            dialect: OnceLock::new(),
            is_cluster: OnceLock::new(),
        })
    }

    /// Runs work that uses the pool, on another thread if it blocks.
    async fn offload<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        if P::Driver::BLOCKING {
            self.threads.run(|| futures_lite::future::block_on(work)).await?
        } else {
            work.await
        }
    }
}

impl<P: Pool> Database for Pooled<P> {
    fn dialect(&self) -> Boxed<'_, Result<&'static dyn Dialect, Error>> {
        Box::pin(async {
            if let Some(&dialect) = self.dialect.get() {
                return Ok(dialect);
            }
            let pool = self.pool.clone();
            let ask = async move {
                let mut session = Session::new(pool.checkout(None).get().await?, "", Settings::DEFAULT);
                let fit = session.check_settings().await;
                session.finish();
                fit.map(|()| session.dialect())
            };
            self.offload(ask).await.map(|dialect| *self.dialect.get_or_init(|| dialect))
        })
    }

    fn is_cluster(&self) -> &OnceLock<bool> {
        &self.is_cluster
    }

    fn run(&self, statement: Statement) -> Boxed<'_, Result<Outcome, Error>> {
        // A blocked thread outlives a call that was given up. Its statement must not run late.
        let (pool, wanted) = (self.pool.clone(), Arc::new(()));
        let caller = Arc::downgrade(&wanted);
        let call = async move {
            let settings = Settings { lock_timeout: Some(BUSY_LIMIT), ..Settings::DEFAULT };
            let mut session = Session::new(pool.checkout(None).get().await?, "", settings);
            let outcome = if P::Driver::BLOCKING && caller.strong_count() == 0 {
                Err(Error::Busy)
            } else {
                retried!(session, Scope::Bare, statement.run(&mut session))
            };
            // The connection may be dead, and a pool that does not check would hand it to each retry.
            if matches!(outcome, Err(Error::Database(_) | Error::OutcomeUnknown(_)))
                && !session.dialect().is_embedded()
            {
                session.discard_connection();
            }
            session.finish();
            outcome
        };
        Box::pin(async move {
            let _wanted = wanted;
            self.offload(call).await
        })
    }
}
