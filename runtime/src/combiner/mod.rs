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

#[cfg(feature = "idempotency")]
use serde::{Serialize, de::DeserializeOwned};

use self::blocking::Heartbeat;
use self::inserts::Inserts;
use self::job::{Job, Request, Writes};
use self::queue::Queue;
use crate::api::modify::infallible;
use crate::backend::Backend;
use crate::driver::Driver;
use crate::driver::pool::Pool;
#[cfg(feature = "idempotency")]
use crate::idempotency::{self, Key, Once};
use crate::model::Versioned;
use crate::model::filters::{Filters, NamesTenant};
use crate::model::key::{self, IntoKey};
use crate::model::policy::Policy;
use crate::model::values::Record;
use crate::session::retry::DEFAULT_LOCK_WAIT;
use crate::types::error::Error;

const DEFAULT_CAPACITY: usize = 4096;

/// Shares one commit among the callers that change rows of the model `M` at the same time.
///
/// A worker takes whatever arrived while its last commit was in flight, locks those rows, runs the closures in order of
/// arrival and commits once. Each caller hears of its own outcome after that commit, and that outcome is what
/// [`modify`](crate::Policy::modify) would have given it. Clones share the worker, and any of them can be called
/// from blocking and from async code.
///
/// Closures run on the worker, so they must be quick, and they run again if their batch is rolled back. A call
/// that is dropped before its batch starts is skipped; after that it may be stored.
///
/// `S` and `T` are the filters and the tenant of the policy that it was given [`with`](Self::with).
pub struct Combiner<M: Versioned, DB, S = (), T = ()> {
    handle: Arc<Handle<Job<M, DB>>>,
    policy: Policy<M, S, T>,
    row_settings: Vec<(String, String)>,
}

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

impl<M: Versioned, DB, S: Clone, T: Clone> Clone for Combiner<M, DB, S, T> {
    fn clone(&self) -> Self {
        self.with(self.policy.clone())
    }
}

impl<M: Versioned, DB, S, T> std::fmt::Debug for Combiner<M, DB, S, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Combiner").field("table", &M::LAYOUT.name()).finish_non_exhaustive()
    }
}

impl<M: Record<DB, Id: Ord> + Clone + Send + Sync, DB: Backend> Combiner<M, DB> {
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
        let silence = job::wait_limit(&M::LAYOUT.settings).max(DEFAULT_LOCK_WAIT) + Duration::from_secs(5);
        let heartbeat =
            (!P::Driver::BLOCKING).then(|| Arc::new(Heartbeat::new(P::is_single_threaded(), silence)));
        match heartbeat.clone() {
            Some(heartbeat) => P::spawn(heartbeat.watch(worker))?,
            None => P::spawn(worker)?,
        }
        Ok(Self {
            handle: Arc::new(Handle { queue, heartbeat }),
            policy: M::policy(),
            row_settings: Vec::new(),
        })
    }
}

impl<M: Versioned, DB, S, T> Combiner<M, DB, S, T> {
    /// A handle to the same worker, whose calls have this policy's tenant, filters, lock timeout and retries in place of
    /// the present ones. It is cheap enough to make for each call.
    ///
    /// A tenant costs nothing. A filter costs a read for each call, and must own its values.
    pub fn with<S2, T2>(&self, policy: Policy<M, S2, T2>) -> Combiner<M, DB, S2, T2> {
        Combiner { handle: self.handle.clone(), policy, row_settings: self.row_settings.clone() }
    }

    /// A handle whose calls run with this setting of PostgreSQL's, as after `SET LOCAL`. Row policies and triggers
    /// read it with `current_setting`.
    pub fn setting(&self, name: &str, value: impl ToString) -> Self
    where
        Self: Clone,
    {
        let mut handle = self.clone();
        handle.row_settings.push((name.into(), value.to_string()));
        handle
    }

    /// Refuses new calls with [`Error::Closed`], and waits until the accepted ones are answered.
    ///
    /// Where waiting would keep the worker from running, as in a closure or on the only thread of the worker's runtime,
    /// it returns without waiting. The accepted calls are still finished.
    pub fn shutdown(&self) {
        self.handle.queue.close();
        drop(self.handle.block_on(self.shutdown_async()));
    }

    /// The async twin of [`shutdown`](Self::shutdown).
    pub async fn shutdown_async(&self) {
        self.handle.queue.close();
        if !job::is_on_worker() {
            self.handle.queue.stopped().await;
        }
    }
}

impl<M: Record<DB, Id: Ord> + Clone + Send + Sync, DB: Backend, S, T> Combiner<M, DB, S, T>
where
    S: Filters<DB> + Clone + 'static,
    T: Clone,
{
    fn request(&self, key: impl IntoKey<M::Key>, writes: Writes) -> Result<Request<M, DB>, Error>
    where
        T: NamesTenant<M::Tenant>,
    {
        let (options, tenant) = self.policy.clone().into_parts();
        if options.settings.isolation.is_some() || options.is_fenced() {
            return Err(Error::Invalid(
                "combined calls share a transaction, so one cannot have an isolation level or a fence",
            ));
        }
        Ok(Request {
            id: key::id::<M>(key),
            writes,
            options,
            tenant,
            row_settings: self.row_settings.clone(),
            claim: None,
        })
    }

    /// Changes a row, and returns it as this call left it. If the closure changes nothing, nothing is written.
    pub fn modify(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M) + Send + 'static,
    ) -> Result<M, Error>
    where
        T: NamesTenant<M::Tenant>,
    {
        self.handle.block_on(self.modify_async(key, change))?
    }

    /// As `modify`, where the closure may refuse. A refusal or a panic fails this call alone.
    pub fn try_modify<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E>
    where
        T: NamesTenant<M::Tenant>,
    {
        self.handle.block_on(self.try_modify_async(key, change))?
    }

    /// As `try_modify`, where the closure can add rows to insert in the same commit. One that breaks a constraint
    /// fails this call alone. The version advances even if no field has changed, as in `modify_in_transaction`.
    pub fn modify_and_insert<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E>
    where
        T: NamesTenant<M::Tenant>,
    {
        self.handle.block_on(self.modify_and_insert_async(key, change))?
    }

    /// The async twin of [`modify`](Self::modify).
    pub async fn modify_async(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M) + Send + 'static,
    ) -> Result<M, Error>
    where
        T: NamesTenant<M::Tenant>,
    {
        self.try_modify_async(key, infallible(change)).await
    }

    /// The async twin of [`try_modify`](Self::try_modify).
    pub async fn try_modify_async<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        mut change: impl FnMut(&mut M) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E>
    where
        T: NamesTenant<M::Tenant>,
    {
        let request = self.request(key, Writes::IfChanged)?;
        Ok(job::submit(&self.handle.queue, request, move |row, _| change(row)).await?.into_row()?)
    }

    /// The async twin of [`modify_and_insert`](Self::modify_and_insert).
    pub async fn modify_and_insert_async<E: From<Error> + Send + 'static>(
        &self,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<(), E> + Send + 'static,
    ) -> Result<M, E>
    where
        T: NamesTenant<M::Tenant>,
    {
        Ok(job::submit(&self.handle.queue, self.request(key, Writes::Always)?, change).await?.into_row()?)
    }

    /// As `modify_and_insert`, where only one call with this idempotency key is ever stored. Any other gets the result
    /// that the first one's closure returned.
    ///
    /// If the reply to the commit is lost, the worker finds out whether the call is stored. It fails with
    /// [`Error::OutcomeUnknown`] only if that takes longer than the policy's deadline.
    #[cfg(feature = "idempotency")]
    pub fn modify_once<R: Serialize + DeserializeOwned, E: From<Error> + Send + 'static>(
        &self,
        once: &Key,
        key: impl IntoKey<M::Key>,
        change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<R, E> + Send + 'static,
    ) -> Result<Once<R>, E>
    where
        T: NamesTenant<M::Tenant>,
    {
        self.handle.block_on(self.modify_once_async(once, key, change))?
    }

    /// The async twin of [`modify_once`](Self::modify_once).
    #[cfg(feature = "idempotency")]
    pub async fn modify_once_async<R: Serialize + DeserializeOwned, E: From<Error> + Send + 'static>(
        &self,
        once: &Key,
        key: impl IntoKey<M::Key>,
        mut change: impl FnMut(&mut M, &mut Inserts<DB>) -> Result<R, E> + Send + 'static,
    ) -> Result<Once<R>, E>
    where
        T: NamesTenant<M::Tenant>,
    {
        let claim = once.claim();
        let request = Request { claim: Some(claim.clone()), ..self.request(key, Writes::Always)? };
        let change = move |row: &mut M, inserts: &mut Inserts<DB>| {
            inserts.result = Some(idempotency::encode(&change(row, inserts)?)?);
            Ok::<_, E>(())
        };
        match job::submit(&self.handle.queue, request, change).await? {
            job::Success::Receipt(receipt) => Ok(idempotency::decode(&claim, &receipt)?),
            job::Success::Row(_) => Err(Error::refusal().into()),
        }
    }
}
