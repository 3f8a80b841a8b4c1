//! diesel-async's connections.

use std::ops::DerefMut;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use diesel::QueryResult;
use diesel::connection::{CacheSize, Instrumentation, TransactionManagerStatus};
use diesel::expression::QueryMetadata;
use diesel::query_builder::QueryId;
use diesel::result::Error::DeserializationError;
use diesel_async::{AsyncConnection, AsyncConnectionCore, SimpleAsyncConnection, TransactionManager};
use event_listener::EventListener;
use futures_util::{StreamExt, TryFutureExt};

use super::Driver;
use super::rows::Decode;
use crate::backend::Detect;
use crate::backend::pipeline::Pipeline;
use crate::sql::Statement;
use crate::types::reply::{Reply, Rows};

/// A diesel-async connection, pooled or not, to a [`Backend`](crate::backend::Backend).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a diesel-async connection to a database that diesel-lock is built for",
    note = "on a blocking connection, use the call without `_async`",
    note = "each database needs its feature of diesel-lock: `sqlite`, `postgres`, `mysql` or `mariadb`",
    note = "an enum that derives `MultiConnection` must also derive `diesel_lock::LockConnection`"
)]
pub trait AsyncLockConnection: AsyncConnection<Backend: Detect<StateOf<Self>>> {}

#[diagnostic::do_not_recommend]
impl<C: AsyncConnection<Backend: Detect<StateOf<C>>>> AsyncLockConnection for C {}

type StateOf<C> = <<C as AsyncConnection>::TransactionManager as TransactionManager<C>>::TransactionStateData;

/// Drives a connection through `H`: a reference, or a pool's guard.
pub struct Async<H: DerefMut<Target: AsyncLockConnection>> {
    pub conn: H,
    finished: bool,
    pipeline: Option<Pipeline<H::Target>>,
    deferred: Option<String>,
}

impl<H: DerefMut<Target: AsyncLockConnection>> Async<H> {
    pub fn new(conn: H) -> Self {
        Self { conn, finished: false, pipeline: None, deferred: None }
    }

    #[cfg(any(feature = "deadpool", feature = "bb8"))]
    pub fn pooled(conn: H) -> Self
    where
        H::Target: 'static,
    {
        Self { conn, finished: false, pipeline: crate::backend::pipeline::of::<H::Target>(), deferred: None }
    }
}

/// A cancelled call may leave a transaction open. Marking the connection as broken makes later transactions
/// fail, where they would report success and never commit, and makes pools discard it.
impl<H: DerefMut<Target: AsyncLockConnection>> Drop for Async<H> {
    fn drop(&mut self) {
        if !self.finished {
            // On a single-threaded runtime diesel-async's `SyncConnectionWrapper` panics when it is cancelled, and
            // again here. A second panic that escaped would abort the process.
            drop(catch_unwind(AssertUnwindSafe(|| status_of(&mut *self.conn).set_in_error())));
        }
    }
}

impl<H: DerefMut<Target: AsyncLockConnection> + Send> Driver for Async<H> {
    type Backend = <H::Target as AsyncConnectionCore>::Backend;
    const BLOCKING: bool = false;

    fn backend(&mut self) -> &'static Self::Backend {
        Self::Backend::detect(self.conn.transaction_state())
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        self.conn.instrumentation()
    }

    fn status(&mut self) -> &mut TransactionManagerStatus {
        status_of(&mut *self.conn)
    }

    fn is_in_test_transaction(&mut self) -> bool {
        !<H::Target as AsyncConnection>::TransactionManager::is_broken_transaction_manager(&mut self.conn)
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<()>> {
        Reply::Pending(match self.deferred.take() {
            Some(first) => {
                let conn = &mut *self.conn;
                Box::pin(async move { conn.batch_execute(&format!("{first}; {sql}")).await })
            }
            None => Box::pin(self.conn.batch_execute(sql)),
        })
    }

    fn defer(&mut self, sql: &str) -> bool {
        self.deferred = self.pipeline.map(|_| sql.into());
        self.deferred.is_some()
    }

    fn execute<'a, Q: QueryId + 'static>(
        &'a mut self,
        statement: Statement<'a, Self::Backend, Q, ()>,
    ) -> Reply<'a, QueryResult<usize>> {
        debug_assert!(self.deferred.is_none(), "a write would overtake its BEGIN");
        Reply::Pending(Box::pin(self.conn.execute_returning_count(statement)))
    }

    fn load<'a, Q: QueryId + 'static, ST: 'static, R: Decode<Self::Backend>>(
        &'a mut self,
        statement: Statement<'a, Self::Backend, Q, ST>,
        reader: R,
    ) -> Rows<'a, R::Output>
    where
        Self::Backend: QueryMetadata<ST>,
    {
        let rows = match self.pipeline.zip(self.deferred.take()) {
            Some((pipeline, script)) => pipeline(&mut self.conn, script, statement.into_sql()),
            None => self.conn.load(statement),
        };
        let rows = rows.try_flatten_stream();
        Rows::Pending(Box::pin(rows.map(move |row| reader.decode(&row?).map_err(DeserializationError))))
    }

    fn set_statement_cache(&mut self, size: CacheSize) {
        self.conn.set_prepared_statement_cache_size(size);
    }

    fn sleep(duration: Duration, event: Option<EventListener>) -> Reply<'static, bool> {
        Reply::Pending(Box::pin(async move {
            match event {
                Some(event) => tokio::time::timeout(duration, event).await.is_ok(),
                None => {
                    tokio::time::sleep(duration).await;
                    false
                }
            }
        }))
    }

    fn give_way() -> Reply<'static, ()> {
        Reply::Pending(Box::pin(tokio::task::yield_now()))
    }

    fn finish(&mut self) {
        self.finished = true;
    }
}

fn status_of<C: AsyncConnection>(conn: &mut C) -> &mut TransactionManagerStatus {
    C::TransactionManager::transaction_manager_status_mut(conn)
}
