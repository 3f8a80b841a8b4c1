//! The async twins of the retry wrappers.

use super::modify::infallible;
use crate::driver::asynchronous::AsyncLockConnection;
use crate::model::Versioned;
use crate::model::filters::{Filters, NamesTenant};
use crate::model::key::Target;
use crate::model::policy::Policy;
use crate::model::values::Record;
use crate::ops::body::asynchronous::{SendFn, SendRowFn};
use crate::ops::body::{Edit, Work, keeping_refusal};
use crate::ops::{modify, transaction};
use crate::session::closure_error::TransactionError;
use crate::types::error::Error;

/// The async twin of [`transaction`](crate::transaction). The closure is cloned for each attempt.
pub fn transaction_async<C: AsyncLockConnection, F, R: Send, E, Kind>(
    conn: &mut C,
    work: F,
) -> impl Future<Output = Result<R, E>> + Send
where
    for<'r> F: AsyncFnOnce(&'r mut C) -> Result<R, E> + SendFn<&'r mut C, Result<R, E>> + Clone + Send,
    E: From<Error> + TransactionError<Kind> + Send,
{
    Policy::new().transaction_async(conn, work)
}

impl<S> Policy<(), S> {
    /// [`transaction_async`] with these settings.
    pub fn transaction_async<C: AsyncLockConnection, F, R: Send, E, Kind>(
        self,
        conn: &mut C,
        work: F,
    ) -> impl Future<Output = Result<R, E>> + Send
    where
        S: Filters<C::Backend>,
        for<'r> F: AsyncFnOnce(&'r mut C) -> Result<R, E> + SendFn<&'r mut C, Result<R, E>> + Clone + Send,
        E: From<Error> + TransactionError<Kind> + Send,
    {
        let work = Work::<_, Kind, false>::new(work);
        run!(
            asynchronous,
            "transaction",
            "",
            conn,
            self.into_transaction_options(),
            transaction::run,
            work = work
        )
    }
}

impl<M: Versioned + Send + Sync, S, T> Policy<M, S, T> {
    /// The async twin of [`modify`](Self::modify).
    pub fn modify_async<C: AsyncLockConnection, By>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M) + Send,
    ) -> impl Future<Output = Result<M, Error>> + Send
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
    {
        self.try_modify_async(conn, row, infallible(change))
    }

    /// The async twin of [`try_modify`](Self::try_modify).
    #[allow(clippy::manual_async_fn, reason = "the signature promises `Send`")]
    pub fn try_modify_async<C: AsyncLockConnection, By, E: From<Error> + Send>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M) -> Result<(), E> + Send,
    ) -> impl Future<Output = Result<M, E>> + Send
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
    {
        async move {
            let mut refusal = None;
            let result = {
                let change: &mut (dyn FnMut(&mut M) -> _ + Send) = &mut keeping_refusal(change, &mut refusal);
                self.edit(conn, row, change).await
            };
            result.map_err(|error| refusal.filter(|_| error.is_refusal()).unwrap_or_else(|| error.into()))
        }
    }

    fn edit<C: AsyncLockConnection, By>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: &mut (dyn FnMut(&mut M) -> Result<(), Error> + Send),
    ) -> impl Future<Output = Result<M, Error>> + Send
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
    {
        let (table, body) = (M::LAYOUT.name(), Edit(change));
        run!(
            asynchronous,
            "modify",
            table,
            conn,
            self.into_options(),
            modify::edit,
            row = row.locate(),
            body = body
        )
    }

    /// The async twin of [`modify_in_transaction`](Self::modify_in_transaction). The closure is cloned for each attempt.
    pub fn modify_in_transaction_async<C: AsyncLockConnection, By, F, R: Send, E, Kind>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        work: F,
    ) -> impl Future<Output = Result<(M, R), E>> + Send
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
        F: Clone + Send,
        for<'r> F:
            AsyncFnOnce(&'r mut C, &'r mut M) -> Result<R, E> + SendRowFn<&'r mut C, &'r mut M, Result<R, E>>,
        E: From<Error> + TransactionError<Kind> + Send,
    {
        let (name, table) = ("modify_in_transaction", M::LAYOUT.name());
        let body = Work::<_, Kind, true>::new(work);
        run!(
            asynchronous,
            name,
            table,
            conn,
            self.into_options(),
            modify::modify,
            row = row.locate(),
            body = body
        )
    }
}
