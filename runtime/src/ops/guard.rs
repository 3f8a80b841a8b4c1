//! Writes that a condition guards in place of a version.

use diesel::query_builder::QueryFragment;

use super::read::{self, Locking, Which};
use super::write::{Write, name_overflow};
use crate::driver::Driver;
use crate::session::{Progress, Scope, Session, retried};
use crate::sql::assignments::{Assignments, slot_of};
use crate::sql::condition::{NumberKind, Shift};
use crate::sql::row::{self, Set};
use crate::sql::{ByText, Clause, Sql};
use crate::{Error, Guarded, Model, Tag};

pub(crate) async fn update_if<'c, M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    condition: Clause<'c, D::Backend>,
    changes: Clause<'c, D::Backend>,
) -> Result<Guarded<M>, Error> {
    let mut changes = Assignments::check(M::LAYOUT, changes)?;
    changes.slots = changes.slots.max(1);
    guarded(session, &id, condition, changes).await
}

async fn guarded<'c, M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    mut condition: Clause<'c, D::Backend>,
    mut changes: Assignments<'c, D::Backend>,
) -> Result<Guarded<M>, Error> {
    let (any, advance) = (Tag::default(), changes.slots);
    let mut write = Write::<M, _>::new(id, Set::Changes(&mut changes), &any, advance);
    write.condition = Some(&mut condition);
    if let Some(outcome) = retried!(session, write.scope(), judge(session, &mut write))? {
        return Ok(outcome);
    }
    // The row changed between the refusal and the read. Under a lock the two agree.
    let outcome = retried!(session, Scope::Reread, async {
        read::locked::<M, D>(session, Which::Key(id), Locking::FOR_WRITE).await?;
        judge(session, &mut write).await
    })?;
    outcome.ok_or(Error::Invalid(
        "the row meets the condition but was not updated; check its triggers and row policies",
    ))
}

/// Gives `None` if the write was refused and yet the row that is read afterwards meets the condition.
async fn judge<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    write: &mut Write<'_, '_, M, D::Backend>,
) -> Result<Option<Guarded<M>>, Error> {
    if let Some(row) = write.run(session).await? {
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
    let [clause, within, mut exact] = shift.into_clauses((M::LAYOUT.table)());
    let slots = if M::LAYOUT.counters.contains(&column) { 0 } else { slot_of(M::LAYOUT, column)? };
    let outcome =
        guarded(session, &id, within, Assignments { clause, columns: vec![column.into()], slots }).await?;
    if can_round && matches!(outcome, Guarded::Refused(_)) {
        let rows =
            retried!(session, Scope::Bare, read::fresh::<M, D>(session, Which::KeyTested(&id, &mut exact)))?;
        if rows.iter().any(|&(_, is_exact)| is_exact == 0) {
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
    let mut changes = Assignments::check(layout, changes)?;
    let (any, advance) = (Tag::default(), changes.slots.max(1));
    if advance & layout.computed_slots() == 0 {
        let mut set = Set::<M, _>::Changes(&mut changes);
        return retried!(session, Scope::Bare, update_matching(session, &mut set, advance, &mut filter));
    }
    // Each row's next version is computed from its own.
    retried!(session, Scope::Atomic, async {
        let which = Which::Filter { filter: &mut filter, order: None, limit: None };
        let rows = read::locked::<M, D>(session, which, Locking::FOR_WRITE).await?;
        for (row, _) in &rows {
            let (id, next) = (M::id_of(row), layout.next(&Tag::of(row), advance)?);
            Write::<M, _>::new(&id, Set::Changes(&mut changes), &any, advance)
                .transmit(session, &any, next)
                .await?;
        }
        Ok(rows.len())
    })
}

async fn update_matching<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    set: &mut Set<'_, '_, M, D::Backend>,
    advance: u64,
    filter: &mut Clause<'_, D::Backend>,
) -> Result<usize, Error> {
    session.progress = Progress::Sent;
    let count = session.execute::<ByText>({
        let mut sql: Sql<_> = row::update(set, advance, &Tag::default());
        sql.text(" WHERE ").clause(&**filter);
        sql
    });
    count.await.map_err(|error| name_overflow(M::LAYOUT, error))
}
