//! The caller's closures behind one interface.

use std::marker::PhantomData;

use crate::driver::Driver;
use crate::driver::blocking::{Blocking, LockConnection};
use crate::session::Session;
use crate::session::closure_error::{self, TransactionError};
use crate::types::error::Error;
use crate::types::reply::Reply;

/// A closure that runs once per attempt on the driver `D` and a row `M`.
pub(crate) trait Body<D, M, T, E> {
    /// Whether it can use the connection.
    const USES_CONNECTION: bool;

    fn call<'a>(&'a mut self, driver: &'a mut D, row: &'a mut M) -> Reply<'a, Result<T, E>>
    where
        Result<T, E>: 'a;

    /// An error of ours that is retried exactly if `error` should be.
    fn stand_in(error: &E) -> Error;
}

/// Calls a body. Its error is put into `failed`, and a stand-in drives the rollback and the retry.
pub(crate) async fn call<B: Body<D, M, T, E>, D: Driver, M, T, E>(
    body: &mut B,
    session: &mut Session<'_, D>,
    row: &mut M,
    failed: &mut Option<E>,
) -> Result<T, Error> {
    body.call(session.lend_to_closure(), row).get().await.map_err(|error| B::stand_in(failed.insert(error)))
}

/// The error for the caller, once the last attempt has failed with `error`.
pub(crate) fn conclude<E: From<Error>>(error: Error, failed: Option<E>) -> E {
    match failed {
        Some(own) if !matches!(error, Error::RetriesExhausted { .. }) => own,
        _ => error.into(),
    }
}

/// A closure that sees only the row. Its error is a refusal.
pub(crate) struct Edit<F>(pub F);

impl<D, M, F: FnMut(&mut M) -> Result<(), Error>> Body<D, M, (), Error> for Edit<F> {
    const USES_CONNECTION: bool = false;

    fn call<'a>(&'a mut self, _: &'a mut D, row: &'a mut M) -> Reply<'a, Result<(), Error>>
    where
        Result<(), Error>: 'a,
    {
        Reply::Ready(self.0(row))
    }

    fn stand_in(_: &Error) -> Error {
        Error::refusal()
    }
}

/// Keeps a closure's own error aside. As a `dyn FnMut`, the result then lets `modify` be compiled once for each model, and
/// not for each closure.
pub(crate) fn keeping_refusal<M, E>(
    mut change: impl FnMut(&mut M) -> Result<(), E>,
    refusal: &mut Option<E>,
) -> impl FnMut(&mut M) -> Result<(), Error> {
    move |row| {
        *refusal = change(row).err();
        if refusal.is_some() { Err(Error::refusal()) } else { Ok(()) }
    }
}

/// A closure that gets the connection, and the row unless `ROW` is false.
pub(crate) struct Work<F, Marker, const ROW: bool>(F, PhantomData<fn() -> Marker>);

impl<F, Marker, const ROW: bool> Work<F, Marker, ROW> {
    pub fn new(work: F) -> Self {
        Self(work, PhantomData)
    }
}

macro_rules! work {
    ($work_type:ty, $driver:ty, [$($generics:ident)?], [$($bounds:tt)*], |$work:ident, $d:ident, $m:pat_param| $call:expr) => {
        impl<C, M, T, E, F, Marker, $($generics)?> Body<$driver, M, T, E> for $work_type
        where
            E: TransactionError<Marker>,
            $($bounds)*
        {
            const USES_CONNECTION: bool = true;

            fn call<'a>(&'a mut self, $d: &'a mut $driver, $m: &'a mut M) -> Reply<'a, Result<T, E>>
            where
                Result<T, E>: 'a,
            {
                let $work = &mut self.0;
                $call
            }

            fn stand_in(error: &E) -> Error {
                closure_error::stand_in(error.as_error())
            }
        }
    };
}

work!(Work<F, Marker, false>, Blocking<&mut C>, [], [C: LockConnection, F: Fn(&mut C) -> Result<T, E>], |work, driver, _| {
    Reply::Ready(work(driver.0))
});
work!(Work<F, Marker, true>, Blocking<&mut C>, [], [C: LockConnection, F: Fn(&mut C, &mut M) -> Result<T, E>], |work, driver, row| {
    Reply::Ready(work(driver.0, row))
});

/// A closure that gets a connection which we have taken from a pool.
#[cfg(all(feature = "idempotency", any(feature = "r2d2", feature = "deadpool", feature = "bb8")))]
pub(crate) mod pooled {
    use std::ops::DerefMut;

    use super::*;
    #[cfg(feature = "async")]
    use crate::driver::asynchronous::{Async, AsyncLockConnection};

    pub(crate) struct PooledWork<F, Marker>(pub F, pub PhantomData<fn() -> Marker>);

    work!(
        PooledWork<F, Marker>,
        Blocking<H>,
        [H],
        [H: DerefMut<Target = C>, C: LockConnection, F: Fn(&mut C) -> Result<T, E>],
        |work, driver, _| Reply::Ready(work(&mut driver.0))
    );
    #[cfg(feature = "async")]
    work!(
        PooledWork<F, Marker>,
        Async<H>,
        [H],
        [
            H: DerefMut<Target = C>,
            C: AsyncLockConnection + 'static,
            F: for<'r> super::asynchronous::SendFn<&'r mut C, Result<T, E>> + Clone
        ],
        |work, driver, _| Reply::Pending(Box::pin(work.clone()(&mut driver.conn)))
    );
}

#[cfg(feature = "async")]
pub(crate) mod asynchronous {
    use super::*;
    use crate::driver::asynchronous::{Async, AsyncLockConnection};

    /// Names the future of an async closure, so that a bound can say that it is `Send`.
    pub trait SendFn<C, R>: FnOnce(C) -> <Self as SendFn<C, R>>::Future {
        /// The future.
        type Future: Future<Output = R> + Send;
    }

    impl<C, R, F: FnOnce(C) -> Fut, Fut: Future<Output = R> + Send> SendFn<C, R> for F {
        type Future = Fut;
    }

    /// As [`SendFn`], with a row as the second argument.
    pub trait SendRowFn<C, M, R>: FnOnce(C, M) -> <Self as SendRowFn<C, M, R>>::Future {
        /// The future.
        type Future: Future<Output = R> + Send;
    }

    impl<C, M, R, F: FnOnce(C, M) -> Fut, Fut: Future<Output = R> + Send> SendRowFn<C, M, R> for F {
        type Future = Fut;
    }

    work!(Work<F, Marker, false>, Async<&mut C>, [], [C: AsyncLockConnection, F: for<'r> SendFn<&'r mut C, Result<T, E>> + Clone], |work, driver, _| {
        Reply::Pending(Box::pin(work.clone()(driver.conn)))
    });
    work!(
        Work<F, Marker, true>,
        Async<&mut C>,
        [],
        [C: AsyncLockConnection, F: for<'r> SendRowFn<&'r mut C, &'r mut M, Result<T, E>> + Clone],
        |work, driver, row| Reply::Pending(Box::pin(work.clone()(driver.conn, row)))
    );
}
