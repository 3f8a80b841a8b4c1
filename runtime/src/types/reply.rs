//! The answers of a connection, which a blocking one has at once and an async one later.

use std::pin::Pin;

use diesel::QueryResult;
use futures_lite::{Stream, StreamExt};

/// A value or a future of it. Unlike an associated future type, this is `Send` exactly when its value is, so the same
/// code serves `tokio::spawn` and blocking callers whose closures are not `Send`.
pub enum Reply<'a, T> {
    Ready(T),
    Pending(Pin<Box<dyn Future<Output = T> + Send + 'a>>),
}

impl<'a, T> Reply<'a, T> {
    pub fn of(future: impl Future<Output = T> + Send + 'a) -> Self {
        Self::Pending(Box::pin(future))
    }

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
