//! The async twins of the retry wrappers.

use crate::ops::body::asynchronous::{SendFn, SendRowFn};

use super::modify::infallible;
use crate::driver::asynchronous::AsyncLockConnection;
use crate::model::Versioned;
use crate::model::key::Target;
use crate::model::policy::Policy;
use crate::model::values::Model;
use crate::ops::body::{Edit, Work};
use crate::ops::{modify, transaction};
use crate::session::closure_error::TransactionError;
use crate::types::error::Error;

/// The async twins of [`ModifyDsl`](crate::ModifyDsl).
pub trait AsyncModifyDsl: Versioned + Send + Sync {
    /// The async twin of [`modify`](crate::ModifyDsl::modify).
    fn modify_async<C: AsyncLockConnection, By>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self) + Send,
    ) -> impl Future<Output = Result<Self, Error>> + Send
    where
        Self: Model<C::Backend>,
    {
        Self::policy().modify_async(conn, row, change)
    }

    /// The async twin of [`try_modify`](crate::ModifyDsl::try_modify).
    fn try_modify_async<C: AsyncLockConnection, By, E: From<Error> + Send>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self) -> Result<(), E> + Send,
    ) -> impl Future<Output = Result<Self, E>> + Send
    where
        Self: Model<C::Backend>,
    {
        Self::policy().try_modify_async(conn, row, change)
    }

    /// The async twin of [`modify_in_transaction`](crate::ModifyDsl::modify_in_transaction). The closure is cloned
    /// for each attempt.
    fn modify_in_transaction_async<
        C: AsyncLockConnection,
        By,
        F,
        T: Send,
        E: TransactionError<Kind> + Send,
        Kind,
    >(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        work: F,
    ) -> impl Future<Output = Result<(Self, T), E>> + Send
    where
        Self: Model<C::Backend>,
        F: Clone + Send,
        for<'r> F: AsyncFnOnce(&'r mut C, &'r mut Self) -> Result<T, E>
            + SendRowFn<&'r mut C, &'r mut Self, Result<T, E>>,
    {
        Self::policy().modify_in_transaction_async(conn, row, work)
    }
}

impl<M: Versioned + Send + Sync> AsyncModifyDsl for M {}

/// The async twin of [`transaction`](crate::transaction). The closure is cloned for each attempt.
pub fn transaction_async<C: AsyncLockConnection, F, T: Send, E: TransactionError<Kind> + Send, Kind>(
    conn: &mut C,
    work: F,
) -> impl Future<Output = Result<T, E>> + Send
where
    for<'r> F: AsyncFnOnce(&'r mut C) -> Result<T, E> + SendFn<&'r mut C, Result<T, E>> + Clone + Send,
{
    Policy::new().transaction_async(conn, work)
}

impl Policy {
    /// [`transaction_async`] with these settings.
    pub fn transaction_async<C: AsyncLockConnection, F, T: Send, E: TransactionError<Kind> + Send, Kind>(
        self,
        conn: &mut C,
        work: F,
    ) -> impl Future<Output = Result<T, E>> + Send
    where
        for<'r> F: AsyncFnOnce(&'r mut C) -> Result<T, E> + SendFn<&'r mut C, Result<T, E>> + Clone + Send,
    {
        run!(
            asynchronous,
            "transaction",
            "",
            conn,
            self.settings,
            transaction::run,
            precondition = &(),
            body = Work::<_, Kind, false>::new(work)
        )
    }
}

impl<M: Versioned + Send + Sync> Policy<M> {
    /// [`AsyncModifyDsl::modify_async`] with these settings.
    pub fn modify_async<C: AsyncLockConnection, By>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M) + Send,
    ) -> impl Future<Output = Result<M, Error>> + Send
    where
        M: Model<C::Backend>,
    {
        self.try_modify_async(conn, row, infallible(change))
    }

    /// [`AsyncModifyDsl::try_modify_async`] with these settings.
    pub fn try_modify_async<C: AsyncLockConnection, By, E: From<Error> + Send>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M) -> Result<(), E> + Send,
    ) -> impl Future<Output = Result<M, E>> + Send
    where
        M: Model<C::Backend>,
    {
        run!(
            asynchronous,
            "modify",
            M::LAYOUT.name(),
            conn,
            self.settings,
            modify::edit,
            row = row.locate(),
            body = Edit(change)
        )
    }

    /// [`AsyncModifyDsl::modify_in_transaction_async`] with these settings.
    pub fn modify_in_transaction_async<
        C: AsyncLockConnection,
        By,
        F,
        T: Send,
        E: TransactionError<Kind> + Send,
        Kind,
    >(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        work: F,
    ) -> impl Future<Output = Result<(M, T), E>> + Send
    where
        M: Model<C::Backend>,
        F: Clone + Send,
        for<'r> F:
            AsyncFnOnce(&'r mut C, &'r mut M) -> Result<T, E> + SendRowFn<&'r mut C, &'r mut M, Result<T, E>>,
    {
        let (table, work) = (M::LAYOUT.name(), Work::<_, Kind, true>::new(work));
        run!(
            asynchronous,
            "modify_in_transaction",
            table,
            conn,
            self.settings,
            modify::modify,
            row = row.locate(),
            body = work
        )
    }
}
