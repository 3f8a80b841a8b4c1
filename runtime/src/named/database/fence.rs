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
use crate::named::{Guard, StoreError, name};
use crate::ops::modify::Gate;
use crate::session::Session;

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
/// Galera's locks stay on their node, and only a write collides with a stamp on another.
const CHECK_GALERA: &str =
    "UPDATE diesel_lock_fences SET stamped_at = stamped_at + 1 WHERE name = {name} AND token = {id}";
/// Only MariaDB reads the comment, and some of its builds lack the variable.
const IS_GALERA: &str = "SELECT '', 0 /*M! + COUNT(*) FROM information_schema.global_variables \
    WHERE variable_name = 'WSREP_ON' AND variable_value = 'ON' */";

/// What a holder has stamped the fence with.
pub(in crate::named) struct Stamp {
    token: String,
    on_galera: bool,
}

/// Gives `None` if a transaction of an earlier holder is in the way.
pub(in crate::named) async fn stamp(
    database: Arc<dyn Database>,
    key: String,
) -> Result<Option<Stamp>, StoreError> {
    if database.family() == Family::InnoDb && database.galera().get().is_none() {
        let answer = database.run(Statement::new(IS_GALERA, "")).await?;
        database.galera().get_or_init(|| answer.rows.iter().any(|&(_, count)| count > 0));
    }
    // A stamp that failed may still land, after a later holder's. It must not let us back in then.
    let token = name::random_id();
    let steps: &[_] = match database.family() {
        Family::Sqlite => &[STAMP_SQLITE],
        Family::Postgres => &[STAMP_POSTGRES],
        Family::InnoDb => &[PROBE_INNODB, STAMP_INNODB],
    };
    for sql in steps {
        match database.run(Statement { id: token.clone(), ..Statement::new(sql, &key) }).await {
            Ok(_) => {}
            // SQLite's write lock may be anyone's, and says nothing about this name.
            Err(error @ Error::LockUnavailable(_)) if !error.is_sqlite_busy() => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Some(Stamp { token, on_galera: database.galera().get() == Some(&true) }))
}

impl Gate for Guard {
    async fn pass<D: Driver>(&self, session: &mut Session<D>) -> Result<(), Error> {
        let Some(Stamp { token, on_galera }) = &self.0.stamp else {
            return Err(Error::Invalid("these locks have no fence; make them with `Locks::with_store`"));
        };
        // Not needed for safety. It keeps a holder that knows better from delaying its successor's stamp.
        if self.is_lost() {
            return Err(Error::LockLost);
        }
        let check = Statement::new(if *on_galera { CHECK_GALERA } else { READ }, self.0.lease.claim.key());
        let fence = Statement { id: token.clone(), ..check }.run(session).await?;
        if fence.count == 1 && fence.rows.iter().all(|(latest, _)| latest == token) {
            return Ok(());
        }
        // The store may still count the lock as ours, but it is of no more use.
        self.0.lease.end();
        Err(Error::LockLost)
    }
}
