//! The retry wrappers. Their closures differ between the blocking and the async form, so each is written out.

use crate::driver::blocking::LockConnection;
use crate::model::Versioned;
use crate::model::key::Target;
use crate::model::policy::Policy;
use crate::model::values::Model;
use crate::ops::body::{Edit, Work};
use crate::ops::{modify, transaction};
use crate::session::closure_error::TransactionError;
use crate::types::error::Error;

/// Load, change and save a row, and go again after a conflict.
///
/// The row is named by its key or by [`matching`](crate::matching) a filter. The closure runs once for each
/// attempt, on a fresh copy, and must leave the key and the versions alone. [`Versioned::policy`] overrides the
/// model's strategy and retry settings for one call.
pub trait ModifyDsl: Versioned {
    /// Changes a row and returns it as stored.
    ///
    /// It writes the fields that the closure changed, and those whose type is not `PartialEq`. If there are none and
    /// no transaction is open, it writes nothing and the row keeps its version.
    fn modify<C: LockConnection, By>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self),
    ) -> Result<Self, Error>
    where
        Self: Model<C::Backend>,
    {
        Self::policy().modify(conn, row, change)
    }

    /// As `modify`, where the closure may refuse with an error of its own. A refusal is not retried.
    fn try_modify<C: LockConnection, By, E: From<Error>>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        change: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<Self, E>
    where
        Self: Model<C::Backend>,
    {
        Self::policy().try_modify(conn, row, change)
    }

    /// As `try_modify`, with the closure's own statements in one transaction with the save. A deadlock or a stale
    /// version that they meet is retried too. The version advances even if no field has changed.
    ///
    /// What those statements write to the row itself stands. If they change a field that is also changed in the
    /// struct, the call fails with [`Error::WrittenTwice`].
    fn modify_in_transaction<C: LockConnection, By, T, E: TransactionError<Kind>, Kind>(
        conn: &mut C,
        row: impl Target<Self, C::Backend, By>,
        work: impl Fn(&mut C, &mut Self) -> Result<T, E>,
    ) -> Result<(Self, T), E>
    where
        Self: Model<C::Backend>,
    {
        Self::policy().modify_in_transaction(conn, row, work)
    }
}

impl<M: Versioned> ModifyDsl for M {}

/// Runs a closure in a transaction, and again after a stale version, a deadlock, a serialization failure or
/// SQLite's busy error.
///
/// `Ok` means that all of it is stored, even if the closure ignored a failed statement. Inside another transaction
/// this is a savepoint, and only stale versions are retried. On SQLite it begins by taking the write lock. The
/// closure must not commit by itself, which on MySQL and MariaDB includes running DDL.
///
/// The closure is `Fn`, so that it cannot keep a row from an attempt that was undone. Return what you need from it.
pub fn transaction<C: LockConnection, T, E: TransactionError<Kind>, Kind>(
    conn: &mut C,
    work: impl Fn(&mut C) -> Result<T, E>,
) -> Result<T, E> {
    Policy::new().transaction(conn, work)
}

impl Policy {
    /// [`transaction`] with these settings.
    pub fn transaction<C: LockConnection, T, E: TransactionError<Kind>, Kind>(
        self,
        conn: &mut C,
        work: impl Fn(&mut C) -> Result<T, E>,
    ) -> Result<T, E> {
        run!(
            blocking,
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

impl<M: Versioned> Policy<M> {
    /// [`ModifyDsl::modify`] with these settings.
    pub fn modify<C: LockConnection, By>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M),
    ) -> Result<M, Error>
    where
        M: Model<C::Backend>,
    {
        self.try_modify(conn, row, infallible(change))
    }

    /// [`ModifyDsl::try_modify`] with these settings.
    pub fn try_modify<C: LockConnection, By, E: From<Error>>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        change: impl FnMut(&mut M) -> Result<(), E>,
    ) -> Result<M, E>
    where
        M: Model<C::Backend>,
    {
        run!(
            blocking,
            "modify",
            M::LAYOUT.name(),
            conn,
            self.settings,
            modify::edit,
            row = row.locate(),
            body = Edit(change)
        )
    }

    /// [`ModifyDsl::modify_in_transaction`] with these settings.
    pub fn modify_in_transaction<C: LockConnection, By, T, E: TransactionError<Kind>, Kind>(
        self,
        conn: &mut C,
        row: impl Target<M, C::Backend, By>,
        work: impl Fn(&mut C, &mut M) -> Result<T, E>,
    ) -> Result<(M, T), E>
    where
        M: Model<C::Backend>,
    {
        let (table, work) = (M::LAYOUT.name(), Work::<_, Kind, true>::new(work));
        run!(
            blocking,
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

pub(crate) fn infallible<M>(mut change: impl FnMut(&mut M)) -> impl FnMut(&mut M) -> Result<(), Error> {
    move |row| {
        change(row);
        Ok(())
    }
}
