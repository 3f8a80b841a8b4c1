//! Locks by name that end with the caller's transaction.

use std::time::Duration;

use super::Statement;
use crate::backend::named_locks::TransactionLock;
use crate::driver::Driver;
use crate::driver::blocking::LockConnection;
use crate::named::name;
use crate::session::frame::Scope;
use crate::session::{Session, retried, scoped};
use crate::types::error::Error;
use crate::types::settings::Settings;

/// Holds the lock `name` until the open transaction commits or rolls back, waiting up to `timeout` for it.
///
/// It has no lease and needs no fence, because the lock and the writes end together. After [`Error::Busy`] the
/// transaction can go on. These names are apart from those of [`Locks`](crate::named::Locks).
///
/// PostgreSQL takes an advisory lock. MySQL and MariaDB lock a row of `diesel_lock_fences`, and round the timeout up
/// to whole seconds, at least one. SQLite takes its write lock, which covers every name.
pub fn lock_for_transaction<C: LockConnection>(
    conn: &mut C,
    name: &str,
    timeout: Duration,
) -> Result<(), Error> {
    run!(blocking, "lock_for_transaction", "", conn, waiting(timeout), lock, name = name)
}

/// The async twin of [`lock_for_transaction`].
#[cfg(feature = "async")]
pub fn lock_for_transaction_async<C: crate::driver::asynchronous::AsyncLockConnection>(
    conn: &mut C,
    name: &str,
    timeout: Duration,
) -> impl Future<Output = Result<(), Error>> + Send {
    run!(asynchronous, "lock_for_transaction", "", conn, waiting(timeout), lock, name = name)
}

fn waiting(timeout: Duration) -> Settings {
    Settings { lock_timeout: Some(timeout), ..Settings::DEFAULT }
}

async fn lock<D: Driver>(session: &mut Session<'_, D>, name: &str) -> Result<(), Error> {
    let timeout = session.lock_timeout().unwrap_or_default();
    let key = name::key(name)?;
    if session.depth()? == 0 {
        return Err(Error::NotInTransaction);
    }
    let result = match session.dialect().named_locks().transaction_lock {
        TransactionLock::Advisory { try_lock, lock } => {
            advisory(session, [try_lock, lock], &key, timeout).await
        }
        TransactionLock::Row(stamp) => row(session, stamp, &key, timeout).await,
        TransactionLock::Database(write) => {
            let write = Statement::new(write, "");
            retried!(session, Scope::Bare, write.run(session)).map(drop)
        }
    };
    match result {
        Err(Error::LockUnavailable(_)) if session.transaction_survived() => Err(Error::Busy),
        result => result,
    }
}

async fn advisory<D: Driver>(
    session: &mut Session<'_, D>,
    statements: [&'static str; 2],
    key: &str,
    timeout: Duration,
) -> Result<(), Error> {
    let number = name::digest(key).iter().take(8).fold(0_i64, |number, &byte| number << 8 | i64::from(byte));
    let [try_lock, lock] = statements.map(|sql| Statement::new(sql, "").number("number", number));
    let tried = try_lock.run(session).await?;
    if tried.rows.iter().any(|&(_, taken)| taken == 1) {
        return Ok(());
    } else if timeout.is_zero() {
        return Err(Error::Busy);
    }
    // A wait can time out just as the lock is granted. Rolling back the savepoint frees it then.
    scoped!(session, Scope::Atomic, lock.run(session)).map(drop)
}

async fn row<D: Driver>(
    session: &mut Session<'_, D>,
    stamp: &'static str,
    key: &str,
    timeout: Duration,
) -> Result<(), Error> {
    let restore = scoped!(session, Scope::Bare, async { Ok(session.limit_waits(timeout).await?) })?;
    // No key has a slash, so this is not the fence of any lock.
    let stamp = Statement::new(stamp, &format!("/{key}")).text("id", &name::random_id());
    let result = scoped!(session, Scope::Bare, stamp.run(session));
    // This cannot run in a frame, which a connection that has just lost its transaction would refuse.
    let restored = match &restore {
        Some(restore) => session.command(restore).await,
        None => Ok(()),
    };
    match (result, restored) {
        (Ok(_), Err(error)) => scoped!(session, Scope::Bare, async { Err(error.into()) }),
        (result, _) => result.map(drop),
    }
}
