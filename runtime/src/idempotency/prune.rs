//! Deletes the keys that no client will send again.

use std::time::Duration;

use crate::backend::values::Scalars;
use crate::driver::Driver;
use crate::driver::blocking::LockConnection;
use crate::ops::once::{advise_migration, among};
use crate::session::frame::Scope;
use crate::session::retry::Retry;
use crate::session::statement::Statement;
use crate::session::{Session, retried};
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::settings::Settings;

const PAGE: &str =
    "SELECT name, 0 FROM diesel_lock_keys WHERE created_at <= {before} ORDER BY created_at LIMIT 256";

/// Deletes the keys that were stored at least `age` ago, and gives their number.
///
/// A request that is repeated after its key has been deleted is done again, so choose an age beyond any client's
/// retries, such as a day or a week.
pub fn prune<C: LockConnection>(conn: &mut C, age: Duration) -> Result<usize, Error> {
    run!(blocking, "prune_keys", "", conn, Settings::DEFAULT, delete_old, age = age)
}

/// The async twin of [`prune`].
#[cfg(feature = "async")]
pub fn prune_async<C: crate::driver::asynchronous::AsyncLockConnection>(
    conn: &mut C,
    age: Duration,
) -> impl Future<Output = Result<usize, Error>> + Send {
    run!(asynchronous, "prune_keys", "", conn, Settings::DEFAULT, delete_old, age = age)
}

async fn delete_old<D: Driver>(session: &mut Session<'_, D>, age: Duration) -> Result<usize, Error> {
    let now = retried!(session, Scope::Bare, crate::session::statement::now(session))?;
    let before = now.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
    let (page, mut deleted) = (Statement::new(PAGE, "").number("before", before), 0);
    loop {
        session.retry = Retry::new(Settings::DEFAULT);
        // Deleting by name locks no range, in which new keys would have to wait.
        let rows = retried!(session, Scope::Bare, page.run(session)).map_err(advise_migration)?.rows;
        let names: Vec<_> = rows.into_iter().map(|(name, _)| name).collect();
        if names.is_empty() {
            return Ok(deleted);
        }
        let count = retried!(session, Scope::Bare, async {
            let delete = session.execute::<ByText>({
                let mut sql = Sql::new();
                among(sql.text("DELETE FROM diesel_lock_keys"), &names);
                sql.text(" AND created_at <= ").node(D::Backend::integer_node(before));
                sql
            });
            Ok(delete.await?)
        })?;
        // Someone else is pruning too, and an old snapshot would show us the same page for ever.
        if count == 0 {
            return Ok(deleted);
        }
        deleted += count;
    }
}
