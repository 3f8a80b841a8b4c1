//! Applies many callers' changes in one transaction.

mod blocking;
mod cached_rules;
mod database;
pub(crate) mod inserts;
mod job;
mod probe;
mod queue;
mod round;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use self::blocking::Heartbeat;
use self::inserts::Inserts;
use self::job::{Job, Writes};
use self::queue::Queue;
use crate::api::modify::infallible;
use crate::backend::Backend;
use crate::driver::Driver;
use crate::driver::pool::Pool;
use crate::model::Versioned;
use crate::model::key::{self, IntoKey};
use crate::model::values::Model;
use crate::session::retry::DEFAULT_LOCK_WAIT;
use crate::types::error::Error;

const DEFAULT_CAPACITY: usize = 4096;

/// Shares one commit among the callers that change rows of the model `M` at the same time.
///
/// A worker takes whatever arrived while its last commit was in flight, locks those rows, runs the closures in order of
/// arrival and commits once. Each caller hears of its own outcome after that commit, and that outcome is what
/// [`modify`](crate::ModifyDsl::modify) would have given it. Clones share the worker, and any of them can be called
/// from blocking and from async code.
///
/// Closures run on the worker, so they must be quick, and they run again if their batch is rolled back. A call
/// that is dropped before its batch starts is skipped; after that it may be stored.
pub struct Combiner<M: Versioned, DB>(Arc<Handle<Job<M, DB>>>);

/// Lets the worker finish and end when the last clone is gone.
struct Handle<T> {
    queue: Arc<Queue<T>>,
    /// For a worker that is a task. One that has a thread of its own can always run.
    heartbeat: Option<Arc<Heartbeat>>,
}

impl<T> Handle<T> {
    fn block_on<R>(&self, call: impl Future<Output = R>) -> Result<R, Error> {
        match &self.heartbeat {
            Some(heartbeat) if !job::is_on_worker() => heartbeat.block_on(call),
            _ => Ok(futures_lite::future::block_on(call)),
        }
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        self.queue.close();
    }
}

impl<M: Versioned, DB> Clone for Combiner<M, DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M: Versioned, DB> std::fmt::Debug for Combiner<M, DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Combiner").field("table", &M::LAYOUT.name()).finish_non_exhaustive()
    }
}

impl<M: Model<DB, Id: Ord> + Clone + Send + Sync, DB: Backend> Combiner<M, DB> {
    /// Starts a worker, which borrows one connection from the pool while it has work. It accepts 4,096 calls at a
    /// time.
    pub fn new(pool: impl Pool<Backend = DB>) -> Result<Self, Error> {
        Self::with_capacity(pool, DEFAULT_CAPACITY)
    }

    /// As `new`. While `capacity` calls are unanswered, further ones wait to be accepted.
    pub fn with_capacity<P: Pool<Backend = DB>>(pool: P, capacity: usize) -> Result<Self, Error> {
        if capacity == 0 {
            return Err(Error::Invalid("a combiner needs a capacity of at least one call"));
        }
        let queue = Arc::new(Queue::new(capacity));
        let worker = worker::run(queue.consumer(), database::Database::new(pool));
        let silence = job::wait_limit::<M>().max(DEFAULT_LOCK_WAIT) + Duration::from_secs(5);
        let heartbeat =
            (!P::Driver::BLOCKING).then(|| Arc::new(Heartbeat::new(P::is_single_threaded(), silence)));
        match heartbeat.clone() {
            Some(heartbeat) => P::spawn(heartbeat.watch(worker))?,
            None => P::spawn(worker)?,
        }
        Ok(Self(Arc::new(Handle { queue, heartbeat })))
    }

    /// Changes a row, and returns it as this call left it. If the closure changes nothing, nothing is written.
    pub fn modify(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M) + Send + 'static,
    ) -> Result<M, Error> {
        self.0.block_on(self.modify_async(key, change))?
    }

    /// As `modify`, where the closure may refuse. A refusal or a panic fails this call alone.
    pub fn try_modify<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E> {
        self.0.block_on(self.try_modify_async(key, change))?
    }

    /// As `try_modify`, where the closure can add rows to insert in the same commit. One that breaks a constraint
    /// fails this call alone. The version advances even if no field has changed, as in `modify_in_transaction`.
    pub fn modify_and_insert<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E> {
        self.0.block_on(self.modify_and_insert_async(key, change))?
    }

    /// Refuses new calls with [`Error::Closed`], and waits until the accepted ones are answered.
    ///
    /// Where waiting would keep the worker from running, as in a closure or on the only thread of the worker's runtime,
    /// it returns without waiting. The accepted calls are still finished.
    pub fn shutdown(&self) {
        self.0.queue.close();
        drop(self.0.block_on(self.shutdown_async()));
    }

    /// The async twin of [`modify`](Self::modify).
    pub async fn modify_async(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M) + Send + 'static,
    ) -> Result<M, Error> {
        self.try_modify_async(key, infallible(change)).await
    }

    /// The async twin of [`try_modify`](Self::try_modify).
    pub async fn try_modify_async<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        mut change: impl FnMut(&mut M) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E> {
        job::submit(&self.0.queue, key::id::<M>(key), Writes::IfChanged, move |row, _| change(row)).await
    }

    /// The async twin of [`modify_and_insert`](Self::modify_and_insert).
    pub async fn modify_and_insert_async<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E> {
        job::submit(&self.0.queue, key::id::<M>(key), Writes::Always, change).await
    }

    /// The async twin of [`shutdown`](Self::shutdown).
    pub async fn shutdown_async(&self) {
        self.0.queue.close();
        if !job::is_on_worker() {
            self.0.queue.stopped().await;
        }
    }
}
