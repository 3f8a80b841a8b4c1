//! Locks by name that end with the caller's transaction.

use std::time::Duration;

use super::Statement;
use super::fence::STAMP_INNODB;
use crate::api::policy::Settings;
use crate::dialect::Family;
use crate::driver::Driver;
use crate::named::name;
use crate::session::{Scope, Session, retried, scoped};
use crate::{Error, LockConnection};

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
pub fn lock_for_transaction_async<C: crate::AsyncLockConnection>(
    conn: &mut C,
    name: &str,
    timeout: Duration,
) -> impl Future<Output = Result<(), Error>> + Send {
    run!(asynchronous, "lock_for_transaction", "", conn, waiting(timeout), lock, name = name)
}

fn waiting(timeout: Duration) -> Settings {
    Settings { lock_timeout: Some(timeout), ..Settings::DEFAULT }
}

async fn lock<D: Driver>(session: &mut Session<D>, name: &str) -> Result<(), Error> {
    let timeout = session.lock_timeout().unwrap_or_default();
    let key = name::key(name)?;
    if session.depth()? == 0 {
        return Err(Error::NotInTransaction);
    }
    let result = match Session::<D>::FAMILY {
        Family::Postgres => advisory(session, &key, timeout).await,
        Family::InnoDb => row(session, &key, timeout).await,
        Family::Sqlite => {
            let write = Statement::new("DELETE FROM diesel_lock_fences WHERE 0", "");
            retried!(session, Scope::Bare, write.run(session)).map(drop)
        }
    };
    match result {
        Err(Error::LockUnavailable(_)) if session.survived() => Err(Error::Busy),
        result => result,
    }
}

async fn advisory<D: Driver>(session: &mut Session<D>, key: &str, timeout: Duration) -> Result<(), Error> {
    let number = name::digest(key).iter().take(8).fold(0_i64, |number, &byte| number << 8 | i64::from(byte));
    let sql = "SELECT '', CAST(pg_try_advisory_xact_lock({millis}) AS integer)";
    let tried = Statement { millis: number, ..Statement::new(sql, "") }.run(session).await?;
    if tried.rows.iter().any(|&(_, taken)| taken == 1) {
        return Ok(());
    } else if timeout.is_zero() {
        return Err(Error::Busy);
    }
    let wait = format!("SELECT pg_advisory_xact_lock({number})");
    // A wait can time out just as the lock is granted. Rolling back the savepoint frees it then.
    scoped!(session, Scope::Atomic, async { Ok(session.command(&wait).await?) })
}

/// `GET_LOCK` would outlive the transaction. A locking read of a row that is missing would lock a gap, which holds
/// up other names and not this one.
async fn row<D: Driver>(session: &mut Session<D>, key: &str, timeout: Duration) -> Result<(), Error> {
    let (dialect, depth) = (Session::<D>::DIALECT, session.depth()?);
    let limit = (dialect.limit_waits)(timeout, depth);
    scoped!(session, Scope::Bare, script(session, &limit))?;
    // No key has a slash. The row must really change, or Galera would not see two holders collide.
    let stamp = Statement { id: name::random_id(), ..Statement::new(STAMP_INNODB, &format!("/{key}")) };
    let result = scoped!(session, Scope::Bare, stamp.run(session));
    // Not in a frame, which a connection that has just lost its transaction would refuse.
    let restored = match script(session, &(dialect.restore_waits)(depth)).await {
        Err(error) if result.is_ok() => scoped!(session, Scope::Bare, async { Err(error) }),
        restored => restored,
    };
    result.and(restored)
}

async fn script<D: Driver>(session: &mut Session<D>, sql: &str) -> Result<(), Error> {
    Ok(session.driver.script(sql).get().await?)
}
