//! Lets the protected database refuse every holder but the latest.
//!
//! A new holder stamps the name's row with a random token before it reads anything. A fenced transaction begins by
//! locking that row, shared, and finding its own token there. So it either ends before the next stamp or is refused,
//! whatever the store believes. Tokens never repeat, so deleting a row can only refuse more.

use std::sync::Arc;

use super::{Database, Statement};
use crate::Error;
use crate::dialect::Family;
use crate::driver::Driver;
use crate::named::{Guard, StoreError};
use crate::ops::body::{self, Body};
use crate::session::{Scope, Session, retried};

/// A stamp must not queue behind an old holder's transaction: it would land after its claim was given up, and shut
/// out the rightful holder. The setting ends with the statement's own transaction.
const STAMP_POSTGRES: &str = "INSERT INTO diesel_lock_fences (name, token, stamped_at) \
    SELECT {name}, {id}, {now} FROM set_config('lock_timeout', '50', true) \
    ON CONFLICT (name) DO UPDATE SET token = excluded.token, stamped_at = excluded.stamped_at";
const STAMP_SQLITE: &str =
    "REPLACE INTO diesel_lock_fences (name, token, stamped_at) VALUES ({name}, {id}, {now})";
pub(super) const STAMP_INNODB: &str = "INSERT INTO diesel_lock_fences (name, token, stamped_at) \
    VALUES ({name}, {id}, {now}) ON DUPLICATE KEY UPDATE token = {id}, stamped_at = {now}";
/// MySQL cannot limit the wait of one write, so there we look first.
const PROBE_INNODB: &str = "SELECT token, 0 FROM diesel_lock_fences WHERE name = {name} FOR UPDATE NOWAIT";
const READ: &str = "SELECT token, 0 FROM diesel_lock_fences WHERE name = {name}{share}";

/// Gives `false` if a transaction of an earlier holder is in the way.
pub(in crate::named) async fn stamp(
    database: Arc<dyn Database>,
    key: String,
    token: String,
) -> Result<bool, StoreError> {
    let steps: &[_] = match database.family() {
        Family::Sqlite => &[STAMP_SQLITE],
        Family::Postgres => &[STAMP_POSTGRES],
        Family::InnoDb => &[PROBE_INNODB, STAMP_INNODB],
    };
    for sql in steps {
        match database.run(Statement { id: token.clone(), ..Statement::new(sql, &key) }).await {
            Ok(_) => {}
            // SQLite's write lock may be anyone's, and says nothing about this name.
            Err(error @ Error::LockUnavailable(_)) if !error.is_busy() => return Ok(false),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(true)
}

pub(in crate::named) async fn transaction<B: Body<D, (), T, E>, D: Driver, T, E: From<Error>>(
    session: &mut Session<D>,
    guard: &Guard,
    mut work: B,
) -> Result<T, E> {
    session.retry.rereads = true;
    let mut failed = None;
    let result = retried!(session, Scope::Exposed { writing: true }, async {
        failed = None;
        check(session, guard).await?;
        body::call(&mut work, &mut session.driver, &mut (), &mut failed).await
    });
    result.map_err(|error| body::conclude(error, failed))
}

async fn check<D: Driver>(session: &mut Session<D>, guard: &Guard) -> Result<(), Error> {
    let Some(token) = &guard.0.token else {
        return Err(Error::Invalid("these locks have no fence; make them with `Locks::with_store`"));
    };
    // Not needed for safety. It keeps a holder that knows better from delaying its successor's stamp.
    if guard.is_lost() {
        return Err(Error::LockLost);
    }
    let fence = Statement::new(READ, guard.0.lease.claim.key()).run(session).await?;
    if fence.rows.iter().any(|(latest, _)| latest == token) {
        return Ok(());
    }
    // The store may still count the lock as ours, but it is of no more use.
    guard.0.lease.end();
    Err(Error::LockLost)
}
