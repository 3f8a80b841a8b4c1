//! The few things that blocking and async connections do differently.
//!
//! All logic is async code over a [`Driver`]. The blocking driver answers at once, so that code runs to its
//! end in one poll.

#[cfg(feature = "async")]
pub(crate) mod asynchronous;
pub(crate) mod blocking;
pub(crate) mod erased;
pub(crate) mod events;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8", feature = "named"))]
pub(crate) mod pool;
pub(crate) mod rows;

use std::time::Duration;

use diesel::QueryResult;
use diesel::connection::{CacheSize, Instrumentation, TransactionManagerStatus};
use diesel::expression::QueryMetadata;
use diesel::query_builder::QueryId;
use event_listener::EventListener;

use self::rows::Decode;
use crate::backend::Backend;
use crate::sql::Statement;
use crate::types::reply::{Reply, Rows};

pub trait Driver: Send {
    type Backend: Backend;
    /// Whether statements block the thread.
    const BLOCKING: bool;

    fn backend(&mut self) -> &'static Self::Backend;

    fn instrumentation(&mut self) -> &mut dyn Instrumentation;

    /// Diesel's record of the open transaction.
    fn status(&mut self) -> &mut TransactionManagerStatus;

    /// Whether the open transaction is one that Diesel knows to be a test's.
    fn is_in_test_transaction(&mut self) -> bool;

    /// Sends statements as text.
    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<()>>;

    /// Keeps a script to send together with the next script or read, which must come before any write. Says whether it
    /// can.
    fn defer(&mut self, _sql: &str) -> bool {
        false
    }

    fn execute<'a, Q: QueryId + 'static>(
        &'a mut self,
        statement: Statement<'a, Self::Backend, Q, ()>,
    ) -> Reply<'a, QueryResult<usize>>;

    fn load<'a, Q: QueryId + 'static, ST: 'static, R: Decode<Self::Backend>>(
        &'a mut self,
        statement: Statement<'a, Self::Backend, Q, ST>,
        reader: R,
    ) -> Rows<'a, R::Output>
    where
        Self::Backend: QueryMetadata<ST>;

    fn set_statement_cache(&mut self, size: CacheSize);

    /// Drops the prepared statements of a blocking connection, and leaves its cache on or off as it was.
    fn clear_statement_cache(&mut self) -> QueryResult<()> {
        Ok(())
    }

    /// Sleeps, unless the event comes first. Says whether it came.
    fn sleep(duration: Duration, event: Option<EventListener>) -> Reply<'static, bool>;

    /// Lets other threads or tasks run, if any can.
    #[cfg_attr(not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")), allow(dead_code))]
    fn give_way() -> Reply<'static, ()>;

    /// Notes that the call has ended in order, and was not cancelled.
    fn finish(&mut self) {}
}
