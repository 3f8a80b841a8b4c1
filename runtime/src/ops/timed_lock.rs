//! Keeps a locking read to its timeout where the connection's own setting has only whole seconds.

use std::time::{Duration, Instant};

use super::read::{self, Form, Which};
use crate::backend::executor::Executor;
use crate::backend::locks::Wait;
use crate::driver::Driver;
use crate::driver::rows::RowMapper;
use crate::model::layout::Layout;
use crate::model::lock::LockMode;
use crate::model::values::Record;
use crate::session::Session;
use crate::sql::Sql;
use crate::sql::restriction::Restriction;
use crate::sql::syntax::Render;
use crate::types::error::Error;

const FIRST_STEP: Duration = Duration::from_millis(32);

/// The server's own limit can end a wait early, and ours can end a statement that never waited. So the wait goes on
/// while there is time, and the last try does not wait.
pub(super) async fn select_within<M: Record<D::Backend>, D: Driver, S: RowMapper<M> + Copy>(
    session: &mut Session<'_, D>,
    which: &mut Which<'_, '_, M, D::Backend>,
    within: Restriction,
    mode: LockMode,
    mut wait: Wait,
    timeout: Duration,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let (start, mut left) = (Instant::now(), timeout);
    // Each step is as long as those before it, so a wait outlives its cancelled caller by no more than it has lasted.
    let mut step = if session.waits_in_steps() { FIRST_STEP } else { timeout };
    open_table(session, M::LAYOUT, mode, timeout).await?;
    loop {
        let limit = (wait == Wait::Queue).then_some(left.min(step));
        step = step.saturating_mul(2);
        match read::select(
            session,
            which,
            &Form { within: within.clone(), lock: Some((mode, wait)), limit },
            mapper,
        )
        .await
        {
            Err(error) if wait == Wait::Queue => drop(expect_timeout(session, error).await?),
            rows => return rows,
        }
        left = timeout.saturating_sub(start.elapsed());
        if left.is_zero() {
            wait = Wait::Fail;
        }
    }
}

/// Takes the lock on a table's definition within `timeout`. Behind DDL, preparing a statement waits for that lock
/// whatever limit the statement carries, so this one is sent as text.
async fn open_table<D: Driver>(
    session: &mut Session<'_, D>,
    layout: &Layout,
    mode: LockMode,
    timeout: Duration,
) -> Result<(), Error> {
    // A busy server can run out of time without having waited, so a short timeout gets a few tries of this length.
    const SHORTEST_TRY: Duration = Duration::from_millis(30);
    const FEWEST_TRIES: u32 = 3;
    let (start, mut tries) = (Instant::now(), 0);
    loop {
        let limit = timeout.saturating_sub(start.elapsed()).max(SHORTEST_TRY);
        let script = {
            let mut sql = Sql::from_text((session.syntax().select)(false, Some(limit)));
            sql.text("1 FROM ").table(layout).text(" LIMIT 0");
            session.backend.text_of(sql.list((session.locks().clause)(mode, Wait::Queue), "", Sql::text))?
        };
        let Err(error) = session.executor().script(&script).get().await else { return Ok(()) };
        let error = expect_timeout(session, error.into()).await?;
        tries += 1;
        if tries >= FEWEST_TRIES && start.elapsed() >= timeout {
            return Err(error);
        }
    }
}

/// Gives the error as `Ok` if the server has only ended a wait for a lock, so that the statement can be tried again.
async fn expect_timeout<D: Driver>(session: &mut Session<'_, D>, error: Error) -> Result<Error, Error> {
    match session.diagnose(error).await {
        error @ Error::LockUnavailable(_) if session.transaction_survived() => Ok(error),
        error => Err(error),
    }
}
