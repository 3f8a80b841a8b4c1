//! Locking reads for the caller's transaction.

use super::key_order::KeyOrder;
use super::read::{self, Which};
use crate::backend::locks::Timeouts;
use crate::driver::Driver;
use crate::model::lock::Locking;
use crate::model::values::{Clause, Record};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::types::error::{Error, Rejection};
use crate::types::tag::Tag;

/// Refuses a lock that would hold nothing, and gives the scope for one locking statement.
pub(crate) fn scope<D: Driver>(session: &mut Session<'_, D>) -> Result<Scope, Error> {
    if session.depth()? == 0 {
        return Err(Error::NotInTransaction);
    }
    session.take_injected();
    // A caller who limits the wait expects to go on after a refusal, which takes a savepoint if a timeout
    // fails the transaction.
    let limited =
        session.locks().timeouts == Timeouts::PerTransaction && session.retry.settings.lock_timeout.is_some();
    Ok(if limited || session.has_checks() { Scope::Atomic } else { Scope::Bare })
}

pub(crate) async fn find<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    locking: Locking,
) -> Result<M, Error> {
    let scope = scope(session)?;
    session.recall::<M>().await?;
    read::only(retried!(session, scope, read::locked(session, Which::Key(&id), locking))?)
}

pub(crate) async fn current<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    expected: Tag,
    locking: Locking,
) -> Result<(), Error> {
    let scope = scope(session)?;
    session.recall_to_check_version::<M>().await?;
    let rows = retried!(session, scope, read::locked::<M, D>(session, Which::Key(&id), locking))?;
    read::verify(&expected, &read::only(rows)?)
}

pub(crate) async fn find_all<M: Record<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<'_, D>,
    ids: Vec<M::Id>,
    locking: Locking,
) -> Result<Vec<M>, Error> {
    scope(session)?;
    let order = KeyOrder::of(&ids)?;
    session.recall::<M>().await?;
    retried!(session, Scope::Lists, async {
        let rows = order.lock::<M, D>(session, locking).await?;
        let missing = rows.iter().enumerate().filter(|(_, row)| row.is_none() && !locking.skip_locked);
        let missing: Vec<_> = missing
            .map(|(position, _)| Rejection { position, expected: Tag::default(), found: None })
            .collect();
        if missing.is_empty() {
            Ok(rows.into_iter().flatten().collect())
        } else {
            Err(Error::rejected(session.table, missing))
        }
    })
}

pub(crate) async fn load<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    mut order: Option<Clause<'_, D::Backend>>,
    limit: Option<u32>,
    locking: Locking,
) -> Result<Vec<M>, Error> {
    let (scope, limit) = (scope(session)?, limit.map(i64::from));
    session.recall::<M>().await?;
    let rows = retried!(session, scope, {
        read::locked(session, Which::Filter { filter: None, order: order.as_mut(), limit }, locking)
    })?;
    Ok(rows.into_iter().map(|(row, _)| row).collect())
}

pub(crate) async fn first<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    order: Option<Clause<'_, D::Backend>>,
    locking: Locking,
) -> Result<M, Error> {
    read::single(M::LAYOUT, load(session, order, Some(1), locking).await?)
}
