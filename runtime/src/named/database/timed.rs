//! Claims that last until a fixed time: the base of edit locks and of jobs that run once in a period.
//!
//! Such a claim is a row of `diesel_lock_fences` whose time lies in the future.

use std::time::Duration;

use crate::driver::Driver;
use crate::driver::blocking::LockConnection;
use crate::named::name;
use crate::session::frame::Scope;
use crate::session::statement::{self, Statement, advise};
use crate::session::{Session, retried};
use crate::types::error::Error;
use crate::types::settings::Settings;

const INSERT: &str =
    "INSERT INTO diesel_lock_fences (name, token, stamped_at) VALUES ({name}, {id}, {until}){unless_present}";
const REPLACE: &str = "UPDATE diesel_lock_fences SET token = {id}, stamped_at = {until} WHERE name = {name} AND stamped_at <= {ended}";

pub(in crate::named) fn advise_migration(error: Error) -> Error {
    advise(
        error,
        "the lock tables are missing, or the account may not use them; write their migration with \
         `diesel-lock lock-tables --backend <database>`, and run that",
    )
}

/// The name of a claim's row. No key of a named lock has a slash, and the hash leaves room for an owner's name.
pub(in crate::named) fn row_name(kind: &str, key: &str) -> String {
    let digits: String = name::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{kind}/{digits}")
}

pub(in crate::named) fn millis(duration: Duration) -> Result<i64, Error> {
    const LONGEST: i64 = 366 * 24 * 60 * 60 * 1000;
    let millis = duration.as_millis().try_into().ok().filter(|millis| (1..=LONGEST).contains(millis));
    millis.ok_or(Error::Invalid("an edit lock or a period must last from one millisecond to 366 days"))
}

/// Claims a row `until` some time, if it is missing or its own time is at most `ended`. Says whether it did.
pub(in crate::named) async fn claim<D: Driver>(
    session: &mut Session<'_, D>,
    name: &str,
    token: &str,
    [ended, until]: [i64; 2],
) -> Result<bool, Error> {
    let [insert, replace] = [INSERT, REPLACE]
        .map(|sql| Statement::new(sql, name).text("id", token).number("until", until).number("ended", ended));
    // The insert comes first, because an update of a missing row would lock a gap. It comes again in case the row has
    // been pruned between the two.
    Ok(insert.insert(session).await?
        || replace.run(session).await?.count > 0
        || insert.insert(session).await?)
}

/// Says whether this is the first caller with this name in the present period, among all that use the database.
///
/// Periods follow each other from 1970 on by the database's clock, so a day begins at midnight UTC. Inside a transaction
/// the claim ends with a rollback, and another server can then have the period. These names are apart from those of locks.
pub fn claim_period<C: LockConnection>(conn: &mut C, name: &str, period: Duration) -> Result<bool, Error> {
    run!(blocking, "claim_period", "", conn, Settings::DEFAULT, claim_present, name = name, period = period)
}

/// The async twin of [`claim_period`].
#[cfg(feature = "async")]
pub fn claim_period_async<C: crate::driver::asynchronous::AsyncLockConnection>(
    conn: &mut C,
    name: &str,
    period: Duration,
) -> impl Future<Output = Result<bool, Error>> + Send {
    run!(
        asynchronous,
        "claim_period",
        "",
        conn,
        Settings::DEFAULT,
        claim_present,
        name = name,
        period = period
    )
}

async fn claim_present<D: Driver>(
    session: &mut Session<'_, D>,
    name: &str,
    period: Duration,
) -> Result<bool, Error> {
    let (name, period) = (row_name("period", &name::key(name)?), millis(period)?);
    let claimed = retried!(session, Scope::Atomic, async {
        let now = statement::now(session).await?;
        claim(session, &name, &name::random_id(), [now, (now / period + 1) * period]).await
    });
    claimed.map_err(advise_migration)
}
