//! The retry wrappers. Their closures differ between the blocking and the async form, so each is written out.

use crate::driver::blocking::LockConnection;
use crate::model::Versioned;
use crate::model::filters::{Filters, NamesTenant};
use crate::model::key::Target;
use crate::model::policy::Policy;
use crate::model::values::Record;
use crate::ops::body::{Edit, Work, keeping_refusal};
use crate::ops::{modify, transaction};
use crate::session::closure_error::TransactionError;
use crate::types::error::Error;

/// Runs a closure in a transaction, and again after a stale version, a deadlock, a serialization failure or
/// SQLite's busy error.
///
/// `Ok` means that all of it is stored, even if the closure ignored a failed statement. Inside another transaction
/// this is a savepoint, and only stale versions are retried. On SQLite it begins by taking the write lock. The
/// closure must not commit by itself, which on MySQL and MariaDB includes running DDL.
///
/// The closure is `Fn`, so that it cannot keep a row from an attempt that was undone. Return what you need from it.
pub fn transaction<C: LockConnection, R, E: From<Error> + TransactionError<Kind>, Kind>(
    conn: &mut C,
    work: impl Fn(&mut C) -> Result<R, E>,
) -> Result<R, E> {
    Policy::new().transaction(conn, work)
}

/// # Transactions
impl<S> Policy<(), S> {
    /// [`transaction`] with these settings.
    pub fn transaction<C: LockConnection, R, E: From<Error> + TransactionError<Kind>, Kind>(
        self,
        conn: &mut C,
        work: impl Fn(&mut C) -> Result<R, E>,
    ) -> Result<R, E>
    where
        S: Filters<C::Backend>,
    {
        let (options, work) = (self.into_transaction_options(), Work::<_, Kind, false>::new(work));
        run!(blocking, "transaction", "", conn, options, transaction::run, work = work)
    }
}

/// # Loading, changing and saving
///
/// The row is named by its key or by [`matching`](crate::matching) a filter. The closure runs once for each attempt, on a
/// fresh copy, and must leave the key and the versions alone.
impl<M: Versioned, S, T> Policy<M, S, T> {
    /// Changes a row and returns it as stored.
    ///
    /// It writes the fields that the closure changed, and those whose type is not `PartialEq`. If there are none and
    /// no transaction is open, it writes nothing and the row keeps its version.
    pub fn modify<C: LockConnection, By>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M),
    ) -> Result<M, Error>
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
    {
        self.try_modify(conn, row, infallible(change))
    }

    /// As `modify`, where the closure may refuse with an error of its own. A refusal is not retried.
    pub fn try_modify<C: LockConnection, By, E: From<Error>>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M) -> Result<(), E>,
    ) -> Result<M, E>
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
    {
        let (table, options, mut refusal) = (M::LAYOUT.name(), self.into_options(), None);
        let result = {
            let change: &mut dyn FnMut(&mut M) -> _ = &mut keeping_refusal(change, &mut refusal);
            let body = Edit(change);
            run!(blocking, "modify", table, conn, options, modify::edit, row = row.locate(), body = body)
        };
        result.map_err(|error| refusal.filter(|_| error.is_refusal()).unwrap_or_else(|| error.into()))
    }

    /// As `try_modify`, with the closure's own statements in one transaction with the save. A deadlock or a stale
    /// version that they meet is retried too. The version advances even if no field has changed.
    ///
    /// What those statements write to the row itself stands. If they change a field that is also changed in the
    /// struct, the call fails with [`Error::WrittenTwice`].
    pub fn modify_in_transaction<C: LockConnection, By, R, E: From<Error> + TransactionError<Kind>, Kind>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        work: impl Fn(&mut C, &mut M) -> Result<R, E>,
    ) -> Result<(M, R), E>
    where
        M: Record<C::Backend>,
        S: Filters<C::Backend>,
        T: NamesTenant<M::Tenant>,
    {
        let (name, table, options) = ("modify_in_transaction", M::LAYOUT.name(), self.into_options());
        let body = Work::<_, Kind, true>::new(work);
        run!(blocking, name, table, conn, options, modify::modify, row = row.locate(), body = body)
    }
}

pub(crate) fn infallible<M>(mut change: impl FnMut(&mut M)) -> impl FnMut(&mut M) -> Result<(), Error> {
    move |row| {
        change(row);
        Ok(())
    }
}
