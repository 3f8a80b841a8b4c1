//! Writes that a condition guards in place of a version.

use diesel::query_builder::QueryFragment;

use super::read::{self, Which};
use super::write::{Write, name_overflow};
use crate::driver::Driver;
use crate::model::lock::Locking;
use crate::model::number::NumberKind;
use crate::model::values::{Clause, Model};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::assignments::{Assignments, slot_of};
use crate::sql::condition::{Shift, ShiftClauses};
use crate::sql::row::{self, Set};
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::outcome::Guarded;
use crate::types::slots::Slots;
use crate::types::tag::Tag;

pub(crate) async fn update_if<'c, M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    condition: Clause<'c, D::Backend>,
    changes: Clause<'c, D::Backend>,
) -> Result<Guarded<M>, Error> {
    let mut changes = Assignments::check(session.backend, M::LAYOUT, changes)?;
    changes.slots = changes.slots.or_if_empty(Slots::ROW);
    guarded(session, &id, condition, changes).await
}

async fn guarded<'c, M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    mut condition: Clause<'c, D::Backend>,
    mut changes: Assignments<'c, D::Backend>,
) -> Result<Guarded<M>, Error> {
    let advance = changes.slots;
    let mut write = Write::<M, _>::new(id, Set::Changes(&mut changes), None, advance);
    write.condition = Some(&mut condition);
    let outcome = retried!(session, write.scope(session.syntax()), apply_or_refuse(session, &mut write))?;
    if let Some(outcome) = outcome {
        return Ok(outcome);
    }
    // The row changed between the refusal and the read. Under a lock the two agree.
    let outcome = retried!(session, Scope::Reread, async {
        read::locked::<M, D>(session, Which::Key(id), Locking::FOR_WRITE).await?;
        apply_or_refuse(session, &mut write).await
    })?;
    outcome.ok_or(Error::Invalid(
        "the row meets the condition but was not updated; check its triggers and row policies",
    ))
}

/// Gives `None` if the write was refused and yet the row that is read afterwards meets the condition.
async fn apply_or_refuse<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    write: &mut Write<'_, '_, M, D::Backend>,
) -> Result<Option<Guarded<M>>, Error> {
    let stored = write.try_apply(session).await?;
    if let Some(row) = stored {
        return Ok(Some(Guarded::Applied(row)));
    }
    let Some(condition) = write.condition.as_deref_mut() else { return Ok(None) };
    let rows = read::fresh(session, Which::KeyTested(write.id, condition)).await?;
    let meets = rows.iter().any(|&(_, meets)| meets == 1);
    Ok((!meets).then_some(Guarded::Refused(read::only(rows)?)))
}

pub(crate) async fn shift<M: Model<D::Backend>, D: Driver, V: QueryFragment<D::Backend> + Send>(
    session: &mut Session<D>,
    id: M::Id,
    shift: Result<Shift<V>, Error>,
) -> Result<Guarded<M>, Error> {
    let shift = shift?;
    let (column, can_round) = (shift.column, matches!(shift.kind, NumberKind::Decimal));
    let ShiftClauses { assignment: clause, condition, mut is_exact } =
        shift.into_clauses(session.backend, (M::LAYOUT.table)());
    let slots = if M::LAYOUT.counters.contains(&column) {
        Slots::NONE
    } else {
        Slots::only(slot_of(M::LAYOUT, column)?)
    };
    let outcome =
        guarded(session, &id, condition, Assignments { clause, columns: vec![column.into()], slots }).await?;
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

pub(crate) async fn update_where<'c, M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    mut filter: Clause<'c, D::Backend>,
    changes: Clause<'c, D::Backend>,
) -> Result<usize, Error> {
    let layout = M::LAYOUT;
    let mut changes = Assignments::check(session.backend, layout, changes)?;
    let advance = changes.slots.or_if_empty(Slots::ROW);
    if !advance.overlaps(layout.computed_slots()) {
        let mut set = Set::<M, _>::Changes(&mut changes);
        return retried!(session, Scope::Bare, update_matching(session, &mut set, advance, &mut filter));
    }
    // Each row's next version is computed from its own.
    retried!(session, Scope::Atomic, async {
        let which = Which::Filter { filter: &mut filter, order: None, limit: None };
        let rows = read::locked::<M, D>(session, which, Locking::FOR_WRITE).await?;
        for (row, _) in &rows {
            let (id, next) = (M::id_of(row), layout.next(&Tag::of(row), advance)?);
            Write::<M, _>::new(&id, Set::Changes(&mut changes), None, advance)
                .execute(session, None, next)
                .await?;
        }
        Ok(rows.len())
    })
}

async fn update_matching<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    set: &mut Set<'_, '_, M, D::Backend>,
    advance: Slots,
    filter: &mut Clause<'_, D::Backend>,
) -> Result<usize, Error> {
    let backend = session.backend;
    let count = session.execute::<ByText>({
        let mut sql: Sql<_> = row::update(backend, set, advance, &Tag::default());
        sql.text(" WHERE ").clause(&**filter);
        sql
    });
    count.await.map_err(|error| name_overflow(M::LAYOUT, error))
}
