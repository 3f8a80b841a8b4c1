//! The few things that blocking and async connections do differently.
//!
//! All logic is async code over a [`Driver`]. The blocking driver answers at once, so that code runs to its
//! end in one poll.

#[cfg(feature = "async")]
pub(crate) mod asynchronous;
pub(crate) mod blocking;
#[cfg(feature = "async")]
mod pipeline;

use std::pin::Pin;
use std::time::Duration;

use diesel::connection::TransactionManagerStatus;
use diesel::expression::QueryMetadata;
use diesel::query_builder::QueryId;
use diesel::row::Row;
use diesel::{QueryResult, deserialize};
use event_listener::EventListener;
use futures_lite::{Stream, StreamExt};

use crate::dialect::Backend;
use crate::sql::Statement;

pub trait Driver {
    type Backend: Backend;

    /// Diesel's record of the open transaction.
    fn status(&mut self) -> &mut TransactionManagerStatus;

    /// Sends statements as text.
    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<()>>;

    /// Keeps a script to send together with the next script or read, which must come before any write. Says whether it can.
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

    /// Drops InnoDB's prepared statements, if this driver lets an error spoil them.
    fn renew_statements(&mut self) -> QueryResult<()> {
        Ok(())
    }

    /// Sleeps, unless the event comes first. Says whether it came.
    fn sleep(duration: Duration, event: Option<EventListener>) -> Reply<'static, bool>;

    /// Lets other threads or tasks run, if any can.
    fn give_way() -> Reply<'static, ()>;

    /// Notes that the call has ended in order, and was not cancelled.
    fn finish(&mut self) {}
}

/// Turns a row of either driver into a value.
pub trait Decode<DB: Backend>: Send + 'static {
    type Output;

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<Self::Output>;
}

/// A concrete type and no associated one: it is `Send` exactly when its value is, so the same code serves
/// `tokio::spawn` and blocking callers whose closures are not `Send`.
pub enum Reply<'a, T> {
    Ready(T),
    Pending(Pin<Box<dyn Future<Output = T> + Send + 'a>>),
}

impl<T> Reply<'_, T> {
    pub async fn get(self) -> T {
        match self {
            Self::Ready(value) => value,
            Self::Pending(future) => future.await,
        }
    }
}

pub enum Rows<'a, T> {
    Ready(QueryResult<Vec<T>>),
    Pending(Pin<Box<dyn Stream<Item = QueryResult<T>> + Send + 'a>>),
}

impl<T> Rows<'_, T> {
    /// Reads to the end, because an autocommit write can still fail after its last row.
    pub async fn get(self) -> QueryResult<Vec<T>> {
        match self {
            Self::Ready(rows) => rows,
            Self::Pending(stream) => stream.try_collect().await,
        }
    }
}
