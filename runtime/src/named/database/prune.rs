//! Deletes the rows of names that are no longer in use.

use std::time::Duration;

use super::Statement;
use crate::driver::Driver;
use crate::driver::blocking::LockConnection;
use crate::session::frame::Scope;
use crate::session::retry::Retry;
use crate::session::{Session, retried};
use crate::types::error::Error;
use crate::types::settings::Settings;

/// For each table: a page of candidates, and a delete that checks again. One DELETE for all could lock
/// the rows that are in use as well.
const LEASES: [&str; 2] = [
    "SELECT name, 0 FROM diesel_lock_leases WHERE name > {name} AND expires_at <= {now} ORDER BY name LIMIT 200",
    // The row that names an edit lock's owner is not renewed. It stays for as long as its fence holds.
    "DELETE FROM diesel_lock_leases WHERE name = {name} AND expires_at <= {now} AND NOT EXISTS \
     (SELECT 1 FROM diesel_lock_fences WHERE diesel_lock_fences.name = {fence} \
     AND token = diesel_lock_leases.holder AND stamped_at > {now})",
];
const FENCES: [&str; 2] = [
    "SELECT name, 0 FROM diesel_lock_fences WHERE name > {name} AND stamped_at <= {now} - {number} AND NOT EXISTS \
     (SELECT 1 FROM diesel_lock_leases WHERE diesel_lock_leases.name = diesel_lock_fences.name) \
     ORDER BY name LIMIT 200",
    "DELETE FROM diesel_lock_fences WHERE name = {name} AND stamped_at <= {now} - {number} AND NOT EXISTS \
     (SELECT 1 FROM diesel_lock_leases WHERE name = {name})",
];

/// Deletes the leases that have ended, and the fences of names that have no lease and were last acquired at least
/// `idle` ago. Gives the number of rows deleted.
///
/// It can run at any time and never lets an old holder write. The database cannot see a lease in another store,
/// though: there, a holder that has kept its lock for longer than `idle` finds its transactions refused.
pub fn prune<C: LockConnection>(conn: &mut C, idle: Duration) -> Result<usize, Error> {
    run!(blocking, "prune", "", conn, Settings::DEFAULT, delete_unused, idle = idle)
}

/// The async twin of [`prune`].
#[cfg(feature = "async")]
pub fn prune_async<C: crate::driver::asynchronous::AsyncLockConnection>(
    conn: &mut C,
    idle: Duration,
) -> impl Future<Output = Result<usize, Error>> + Send {
    run!(asynchronous, "prune", "", conn, Settings::DEFAULT, delete_unused, idle = idle)
}

async fn delete_unused<D: Driver>(session: &mut Session<'_, D>, idle: Duration) -> Result<usize, Error> {
    let (number, mut deleted) = (idle.as_millis().try_into().unwrap_or(i64::MAX), 0);
    for [find, delete] in [LEASES, FENCES] {
        let mut page = Statement::new(find, "").number("number", number);
        loop {
            session.retry = Retry::new(Settings::DEFAULT);
            let rows = retried!(session, Scope::Bare, page.run(session))?.rows;
            let Some((last, _)) = rows.last() else { break };
            // One commit each: a name is busy for as long as its row is locked.
            for (name, _) in &rows {
                let delete = Statement::new(delete, name)
                    .number("number", number)
                    .text("fence", name.rsplit_once('/').map_or("", |(fence, _)| fence));
                deleted += retried!(session, Scope::Bare, delete.run(session))?.count;
            }
            page = Statement::new(find, last).number("number", number);
        }
    }
    Ok(deleted)
}
