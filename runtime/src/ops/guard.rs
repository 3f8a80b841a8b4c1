//! Writes that a condition guards in place of a version.

use std::ops::Bound;

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::read::{self, Locking, Which};
use super::write::{Write, name_overflow};
use crate::driver::Driver;
use crate::session::{Progress, Scope, Session, retried};
use crate::sql::assignments::{Assignments, slot_of};
use crate::sql::row::{self, Set};
use crate::sql::{ByText, Clause, Sql};
use crate::{Backend, Error, Guarded, Model, Tag};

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

/// A number column moved by an amount, with the bounds of the result. `V` is a bound value.
pub(crate) struct Shift<V> {
    pub column: &'static str,
    pub sign: &'static str,
    /// For the assignment, and for the condition.
    pub amount: [V; 2],
    pub bounds: [Bound<V>; 2],
    /// What the column's type can hold. Past that, SQLite and lax InnoDB would store something else.
    pub range: Option<[i128; 2]>,
}

pub(crate) async fn shift<M: Model<D::Backend>, D: Driver, V: QueryFragment<D::Backend> + Send>(
    session: &mut Session<D>,
    id: M::Id,
    shift: Result<Shift<V>, Error>,
) -> Result<Guarded<M>, Error> {
    let Shift { column, sign, amount: [added, tested], bounds, range } = shift?;
    let slots = if M::LAYOUT.counters.contains(&column) { 0 } else { slot_of(M::LAYOUT, column)? };
    let clause = Box::new(Assign { column, sign, amount: added });
    let within = Box::new(Within { result: Assign { column, sign, amount: tested }, bounds, range });
    guarded(session, &id, within, Assignments { clause, columns: vec![column.into()], slots }).await
}

/// `column = column ± amount`
struct Assign<V> {
    column: &'static str,
    sign: &'static str,
    amount: V,
}

impl<V> Assign<V> {
    fn result<'b, DB: Backend>(&'b self, widen: &str, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()>
    where
        V: QueryFragment<DB>,
    {
        pass.push_identifier(self.column)?;
        pass.push_sql(widen);
        pass.push_sql(self.sign);
        self.amount.walk_ast(pass)
    }
}

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Assign<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        pass.push_identifier(self.column)?;
        pass.push_sql(" = ");
        self.result("", pass)
    }
}

struct Within<V> {
    result: Assign<V>,
    bounds: [Bound<V>; 2],
    range: Option<[i128; 2]>,
}

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Within<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let widen = if self.range.is_some() { DB::DIALECT.widen } else { "" };
        match self.range {
            Some([min, max]) => {
                self.result.result(widen, pass.reborrow())?;
                pass.push_sql(&format!(" BETWEEN {min} AND {max}"));
            }
            None => pass.push_sql("1 = 1"),
        }
        for (bound, [open, closed]) in self.bounds.iter().zip([[" > ", " >= "], [" < ", " <= "]]) {
            let (comparison, limit) = match bound {
                Bound::Included(limit) => (closed, limit),
                Bound::Excluded(limit) => (open, limit),
                Bound::Unbounded => continue,
            };
            pass.push_sql(" AND ");
            self.result.result(widen, pass.reborrow())?;
            pass.push_sql(comparison);
            limit.walk_ast(pass.reborrow())?;
        }
        Ok(())
    }
}

/// `column IN (..)`. Diesel's `eq_any` is never cached on most backends, and on PostgreSQL needs an array type.
pub(crate) struct OneOf<V>(pub &'static str, pub Vec<V>);

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for OneOf<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        const MAX_CACHED: usize = 16;
        if self.1.len() > MAX_CACHED {
            pass.unsafe_to_cache_prepared();
        }
        pass.push_identifier(self.0)?;
        pass.push_sql(" IN (NULL");
        for value in &self.1 {
            pass.push_sql(", ");
            value.walk_ast(pass.reborrow())?;
        }
        pass.push_sql(")");
        Ok(())
    }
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
