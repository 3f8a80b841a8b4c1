//! What the suite and the benchmark share: throwaway databases, and the kinds of connection.

mod connections;
mod database;
mod relay;

use std::sync::LazyLock;

pub use self::database::{Database, Kind};
pub use self::relay::{Mishap, Relay};

/// The runtime that all async connections live on.
pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().expect("a runtime starts"));

/// Runs a future on this thread, inside the shared runtime.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::task::block_in_place(|| RUNTIME.block_on(future))
}
