//! Diesel's blocking connections.

use std::ops::DerefMut;
use std::time::Duration;

use diesel::QueryResult;
use diesel::connection::{
    CacheSize, Connection, Instrumentation, LoadConnection, SimpleConnection, TransactionManager,
    TransactionManagerStatus,
};
use diesel::expression::QueryMetadata;
use diesel::query_builder::QueryId;
use diesel::result::Error::DeserializationError;
use event_listener::{EventListener, Listener};

use super::Driver;
use super::rows::Decode;
use crate::backend::Detect;
use crate::sql::{Sql, Statement};
use crate::types::reply::{Reply, Rows};

/// A blocking Diesel connection, pooled or not, to a [`Backend`](crate::backend::Backend).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a blocking connection to a database that diesel-lock is built for",
    note = "on a diesel-async connection, use the call that ends in `_async`",
    note = "each database needs its feature of diesel-lock: `sqlite`, `postgres`, `mysql` or `mariadb`",
    note = "an enum that derives `MultiConnection` must also derive `diesel_lock::LockConnection`"
)]
pub trait LockConnection: LoadConnection<Backend: Detect<StateOf<Self>>> {}

#[diagnostic::do_not_recommend]
impl<C: LoadConnection<Backend: Detect<StateOf<C>>>> LockConnection for C {}

type StateOf<C> = <<C as Connection>::TransactionManager as TransactionManager<C>>::TransactionStateData;

/// Drives a connection through `H`: a reference, or a pool's guard.
pub struct Blocking<H>(pub H);

impl<H: DerefMut<Target: LockConnection> + Send> Driver for Blocking<H> {
    type Backend = <H::Target as Connection>::Backend;
    const BLOCKING: bool = true;

    fn backend(&mut self) -> &'static Self::Backend {
        Self::Backend::detect(self.0.transaction_state())
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        self.0.instrumentation()
    }

    fn status(&mut self) -> &mut TransactionManagerStatus {
        <H::Target as Connection>::TransactionManager::transaction_manager_status_mut(&mut self.0)
    }

    fn is_in_test_transaction(&mut self) -> bool {
        // Any other open transaction makes a connection count as broken.
        !<H::Target as Connection>::TransactionManager::is_broken_transaction_manager(&mut self.0)
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<()>> {
        Reply::Ready(self.0.batch_execute(sql))
    }

    fn execute<'a, Q: QueryId + 'static>(
        &'a mut self,
        statement: Statement<'a, Self::Backend, Q, ()>,
    ) -> Reply<'a, QueryResult<usize>> {
        Reply::Ready(self.0.execute_returning_count(&statement))
    }

    fn load<'a, Q: QueryId + 'static, ST: 'static, R: Decode<Self::Backend>>(
        &'a mut self,
        statement: Statement<'a, Self::Backend, Q, ST>,
        reader: R,
    ) -> Rows<'a, R::Output>
    where
        Self::Backend: QueryMetadata<ST>,
    {
        let rows = self.0.load(statement);
        Rows::Ready(
            rows.and_then(|rows| {
                rows.map(|row| reader.decode(&row?).map_err(DeserializationError)).collect()
            }),
        )
    }

    fn set_statement_cache(&mut self, size: CacheSize) {
        self.0.set_prepared_statement_cache_size(size);
    }

    fn clear_statement_cache(&mut self) -> QueryResult<()> {
        #[derive(QueryId)]
        struct Probe;

        // Diesel does not tell whether its cache is on. If so, a second statement with one id runs as the first.
        let mut count = |sql| self.0.execute_returning_count(&Sql::from_text(sql).identify::<Probe, ()>());
        let was_on = count("SELECT 1").and_then(|rows| Ok(rows == count("SELECT 1 LIMIT 0")?));
        self.0.set_prepared_statement_cache_size(CacheSize::Disabled);
        if was_on? {
            self.0.set_prepared_statement_cache_size(CacheSize::Unbounded);
        }
        Ok(())
    }

    fn sleep(duration: Duration, event: Option<EventListener>) -> Reply<'static, bool> {
        Reply::Ready(match event {
            Some(event) => event.wait_timeout(duration).is_some(),
            None => {
                std::thread::sleep(duration);
                false
            }
        })
    }

    fn give_way() -> Reply<'static, ()> {
        std::thread::yield_now();
        Reply::Ready(())
    }
}
