//! The user's own connection pool, for the parts that work in the background.

use std::time::Duration;

use super::Driver;
use crate::backend::Backend;
use crate::types::error::Error;
use crate::types::reply::Reply;

/// A pool of r2d2, deadpool or bb8, each behind the feature of its name.
///
/// Background work runs on a thread for r2d2, and on a task of the current Tokio runtime for the others.
pub trait Pool: Clone + Send + Sync + 'static {
    /// The backend of the pool's connections.
    type Backend: Backend;

    /// Owns a connection. Call `finish` before dropping it, or an async one counts as cancelled.
    #[doc(hidden)]
    type Driver: Driver<Backend = Self::Backend> + 'static;
    /// Fails with `Exhausted` if every connection is still in use after `wait_limit`. The pool's own timeouts apply
    /// too.
    #[doc(hidden)]
    fn checkout(&self, wait_limit: Option<Duration>) -> Reply<'_, Result<Self::Driver, Error>>;
    /// Whether a task that is spawned now runs on a runtime with only one thread.
    #[doc(hidden)]
    fn is_single_threaded() -> bool {
        #[cfg(any(feature = "deadpool", feature = "bb8"))]
        if let (false, Ok(runtime)) = (Self::Driver::BLOCKING, tokio::runtime::Handle::try_current()) {
            return runtime.runtime_flavor() == tokio::runtime::RuntimeFlavor::CurrentThread;
        }
        false
    }
    #[doc(hidden)]
    fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error>;
}

#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
#[derive(Debug, thiserror::Error)]
#[error(
    "every connection of the pool stayed in use; do not hold one while you make a call that takes another"
)]
pub(crate) struct Exhausted;

#[cfg(feature = "r2d2")]
impl<Manager: diesel::r2d2::ManageConnection<Connection: super::blocking::LockConnection>> Pool
    for diesel::r2d2::Pool<Manager>
{
    type Backend = <Manager::Connection as diesel::Connection>::Backend;
    type Driver = super::blocking::Blocking<diesel::r2d2::PooledConnection<Manager>>;

    fn checkout(&self, wait_limit: Option<Duration>) -> Reply<'_, Result<Self::Driver, Error>> {
        let is_full = self.state().connections == self.max_size();
        let conn = match wait_limit.filter(|&wait_limit| is_full && wait_limit < self.connection_timeout()) {
            Some(wait_limit) => self.get_timeout(wait_limit).map_err(|_| Error::Pool(Exhausted.into())),
            None => self.get().map_err(|error| Error::Pool(error.into())),
        };
        Reply::Ready(conn.map(super::blocking::Blocking))
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        let thread = std::thread::Builder::new().name("diesel-lock".into());
        thread
            .spawn(|| futures_lite::future::block_on(task))
            .map(drop)
            .map_err(|error| Error::Pool(error.into()))
    }
}

#[cfg(any(feature = "deadpool", feature = "bb8"))]
fn spawn_on_tokio(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
    let runtime = tokio::runtime::Handle::try_current();
    runtime
        .map_err(|_| Error::Invalid("an async pool needs a Tokio runtime; make this call inside one"))?
        .spawn(task);
    Ok(())
}

/// Awaits a checkout. One that is slow because it opens a connection is left to finish.
#[cfg(any(feature = "deadpool", feature = "bb8"))]
async fn await_checkout<C, E: std::error::Error + Send + Sync + 'static>(
    checkout: impl Future<Output = Result<C, E>>,
    wait_limit: Option<Duration>,
    is_full: impl Fn() -> bool,
) -> Result<C, Error> {
    let mut checkout = std::pin::pin!(checkout);
    let conn = match wait_limit {
        None => checkout.await,
        Some(wait_limit) => loop {
            match tokio::time::timeout(wait_limit, &mut checkout).await {
                Ok(conn) => break conn,
                Err(_) if is_full() => return Err(Error::Pool(Exhausted.into())),
                Err(_) => {}
            }
        },
    };
    conn.map_err(|error| Error::Pool(error.into()))
}

#[cfg(feature = "bb8")]
impl<Manager> Pool for bb8::Pool<Manager>
where
    Manager: bb8::ManageConnection<
            Connection: super::asynchronous::AsyncLockConnection,
            Error: std::error::Error + Sync,
        >,
{
    type Backend = <Manager::Connection as diesel_async::AsyncConnectionCore>::Backend;
    type Driver = super::asynchronous::Async<bb8::PooledConnection<'static, Manager>>;

    fn checkout(&self, wait_limit: Option<Duration>) -> Reply<'_, Result<Self::Driver, Error>> {
        Reply::Pending(Box::pin(async move {
            let is_full = || self.state().connections == self.config().max_size;
            await_checkout(self.get_owned(), wait_limit, is_full).await.map(Self::Driver::pooled)
        }))
    }

    fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
        spawn_on_tokio(task)
    }
}

#[cfg(feature = "deadpool")]
pub use self::dead::Checkout;

#[cfg(feature = "deadpool")]
mod dead {
    use std::ops::{Deref, DerefMut};

    use deadpool::managed::{Manager, Object};
    use diesel_async::{AsyncConnection, AsyncConnectionCore, TransactionManager};
    use scopeguard::ScopeGuard;

    use super::*;
    use crate::driver::asynchronous::{Async, AsyncLockConnection};

    /// A deadpool connection that is closed at once if it is dropped inside a transaction.
    ///
    /// deadpool itself looks at a returned connection only when it is next asked for one, so a cancelled request
    /// would hold its locks until then. Use `Checkout::from(pool.get().await?)` in place of the connection.
    pub struct Checkout<M: Manager>(ScopeGuard<Object<M>, fn(Object<M>)>);

    impl<M: Manager<Type: AsyncConnection>> From<Object<M>> for Checkout<M> {
        fn from(conn: Object<M>) -> Self {
            Self(scopeguard::guard(conn, |mut conn| {
                if <M::Type as AsyncConnection>::TransactionManager::is_broken_transaction_manager(&mut conn)
                {
                    drop(Object::take(conn));
                }
            }))
        }
    }

    impl<M: Manager> Deref for Checkout<M> {
        type Target = M::Type;

        fn deref(&self) -> &M::Type {
            &self.0
        }
    }

    impl<M: Manager> DerefMut for Checkout<M> {
        fn deref_mut(&mut self) -> &mut M::Type {
            &mut self.0
        }
    }

    impl<M> Pool for deadpool::managed::Pool<M>
    where
        M: Manager<Type: AsyncLockConnection, Error: std::error::Error + Sync> + 'static,
    {
        type Backend = <M::Type as AsyncConnectionCore>::Backend;
        type Driver = Async<Checkout<M>>;

        fn checkout(&self, wait_limit: Option<Duration>) -> Reply<'_, Result<Self::Driver, Error>> {
            Reply::Pending(Box::pin(async move {
                let is_full = || self.status().size >= self.status().max_size;
                await_checkout(self.get(), wait_limit, is_full).await.map(|conn| Async::pooled(conn.into()))
            }))
        }

        fn spawn(task: impl Future<Output = ()> + Send + 'static) -> Result<(), Error> {
            spawn_on_tokio(task)
        }
    }
}
