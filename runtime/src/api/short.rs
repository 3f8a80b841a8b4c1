//! The short forms of the calls.

use std::ops::RangeBounds;

use diesel::expression::TypedExpressionType;
use diesel::sql_types::SingleValue;
use diesel::{Column, dsl};

#[cfg(feature = "async")]
use crate::driver::asynchronous::AsyncLockConnection;
use crate::driver::blocking::LockConnection;
use crate::model::filters::NamesTenant;
use crate::model::key::{IntoKey, Target};
use crate::model::number::{Number, Value};
#[cfg(doc)]
use crate::model::policy::Policy;
use crate::model::values::{Changes, Filter, NewRow, Record, Values};
use crate::model::{Checked, Diff, HasVersion, Versioned};
#[cfg(feature = "async")]
use crate::ops::body::asynchronous::SendRowFn;
use crate::session::closure_error::TransactionError;
use crate::types::error::Error;
use crate::types::outcome::{Changed, Guarded, OnConflict, Partial};
use crate::types::tag::Expected;

/// The calls of a [`Policy`], with the model's own settings and no filter.
///
/// A model that has a `#[tenant]` cannot use them, because they name none.
pub trait ModelDsl: Versioned {
    saves!(short, Self);
    inserts!(short, Self);
    guarded_writes!(short, Self);
    batches!(short, Self);
    locks!(short, Self);

    /// The short form of [`Policy::modify`].
    fn modify<C: LockConnection, By>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self),
    ) -> Result<Self, Error>
    where
        Self: Record<C::Backend>,
        (): NamesTenant<Self::Tenant>,
    {
        Self::policy().modify(conn, row, change)
    }

    /// The short form of [`Policy::modify_async`].
    #[cfg(feature = "async")]
    fn modify_async<C: AsyncLockConnection, By>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self) + Send,
    ) -> impl Future<Output = Result<Self, Error>> + Send
    where
        Self: Record<C::Backend> + Send + Sync,
        (): NamesTenant<Self::Tenant>,
    {
        Self::policy().modify_async(conn, row, change)
    }

    /// The short form of [`Policy::try_modify`].
    fn try_modify<C: LockConnection, By, E: From<Error>>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<Self, E>
    where
        Self: Record<C::Backend>,
        (): NamesTenant<Self::Tenant>,
    {
        Self::policy().try_modify(conn, row, change)
    }

    /// The short form of [`Policy::try_modify_async`].
    #[cfg(feature = "async")]
    fn try_modify_async<C: AsyncLockConnection, By, E: From<Error> + Send>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self) -> Result<(), E> + Send,
    ) -> impl Future<Output = Result<Self, E>> + Send
    where
        Self: Record<C::Backend> + Send + Sync,
        (): NamesTenant<Self::Tenant>,
    {
        Self::policy().try_modify_async(conn, row, change)
    }

    /// The short form of [`Policy::modify_in_transaction`].
    fn modify_in_transaction<C: LockConnection, By, R, E: From<Error> + TransactionError<Kind>, Kind>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        work: impl Fn(&mut C, &mut Self) -> Result<R, E>,
    ) -> Result<(Self, R), E>
    where
        Self: Record<C::Backend>,
        (): NamesTenant<Self::Tenant>,
    {
        Self::policy().modify_in_transaction(conn, row, work)
    }

    /// The short form of [`Policy::modify_in_transaction_async`].
    #[cfg(feature = "async")]
    fn modify_in_transaction_async<C: AsyncLockConnection, By, F, R: Send, E, Kind>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        work: F,
    ) -> impl Future<Output = Result<(Self, R), E>> + Send
    where
        Self: Record<C::Backend> + Send + Sync,
        (): NamesTenant<Self::Tenant>,
        F: Clone + Send,
        for<'r> F: AsyncFnOnce(&'r mut C, &'r mut Self) -> Result<R, E>
            + SendRowFn<&'r mut C, &'r mut Self, Result<R, E>>,
        E: From<Error> + TransactionError<Kind> + Send,
    {
        Self::policy().modify_in_transaction_async(conn, row, work)
    }
}

impl<M: Versioned> ModelDsl for M {}
