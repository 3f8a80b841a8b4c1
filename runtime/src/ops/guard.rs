//! Writes that a condition guards in place of a version.

use diesel::query_builder::QueryFragment;

use super::read::{self, Which};
use super::write::Write;
use crate::driver::Driver;
use crate::model::number::NumberKind;
use crate::model::values::{Clause, Record};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::assignments::{Assignments, slot_of};
use crate::sql::condition::{Shift, ShiftClauses};
use crate::sql::row::Set;
use crate::types::error::Error;
use crate::types::outcome::Guarded;
use crate::types::slots::Slots;

pub(crate) async fn update_if<'c, M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    condition: Clause<'c, D::Backend>,
    changes: Clause<'c, D::Backend>,
) -> Result<Guarded<M>, Error> {
    let mut changes = Assignments::check(session.backend, M::LAYOUT, changes)?;
    changes.slots = changes.slots.or_if_empty(Slots::ROW);
    guarded(session, &id, condition, changes).await
}

pub(crate) async fn transition<'c, M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    condition: Clause<'c, D::Backend>,
    change: Clause<'c, D::Backend>,
    more: Option<Clause<'c, D::Backend>>,
) -> Result<Guarded<M>, Error> {
    let change = Assignments { is_exact: true, ..Assignments::check(session.backend, M::LAYOUT, change)? };
    guarded(session, &id, condition, change.and(session.backend, M::LAYOUT, more)?).await
}

async fn guarded<'c, M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    mut condition: Clause<'c, D::Backend>,
    mut changes: Assignments<'c, D::Backend>,
) -> Result<Guarded<M>, Error> {
    session.will_write(M::LAYOUT, &changes.columns);
    session.recall::<M>().await?;
    let advance = changes.slots;
    let mut write = Write::<M, _>::new(id, Set::Changes(&mut changes), None, advance);
    write.condition = Some(&mut condition);
    retried!(session, write.scope(session), write.apply(session))
}

pub(crate) async fn shift<'c, M: Record<D::Backend>, D: Driver, V: QueryFragment<D::Backend> + Send + 'c>(
    session: &mut Session<'_, D>,
    id: M::Id,
    shift: Result<Shift<V>, Error>,
    more: Option<Clause<'c, D::Backend>>,
) -> Result<Guarded<M>, Error> {
    let shift = shift?;
    let (column, can_round) = (shift.column, matches!(shift.kind, NumberKind::Decimal));
    let is_float = shift.kind == NumberKind::Float;
    let ShiftClauses { assignment: clause, condition, mut is_exact } =
        shift.into_clauses(session.backend, (M::LAYOUT.table)());
    let slots = if M::LAYOUT.counters.contains(&column) {
        Slots::NONE
    } else {
        Slots::only(slot_of(M::LAYOUT, column)?)
    };
    let change = Assignments { clause, columns: vec![column.into()], slots, is_exact: !is_float };
    let outcome = guarded(session, &id, condition, change.and(session.backend, M::LAYOUT, more)?).await?;
    if can_round && matches!(outcome, Guarded::Refused(_)) {
        let rows = retried!(
            session,
            Scope::Bare,
            read::fresh::<M, D>(session, Which::KeyTested(&id, &mut is_exact))
        )?;
        if rows.iter().any(|&(_, passed)| passed == 0) {
            return Err(Error::InexactAmount { table: M::LAYOUT.name(), column });
        }
    }
    Ok(outcome)
}
