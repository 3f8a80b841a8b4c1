//! Applies a changeset to every row that matches a filter.

use diesel::result::DatabaseErrorKind;

use super::careful;
use super::read::{self, Which};
use super::write::{Write, name_overflow};
use crate::backend::Backend;
use crate::backend::facts::Reaction;
use crate::driver::Driver;
use crate::model::layout::Layout;
use crate::model::lock::Locking;
use crate::model::values::{Clause, Record};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::ByText;
use crate::sql::assignments::Assignments;
use crate::sql::list;
use crate::sql::row::{self, Set};
use crate::types::error::Error;
use crate::types::mark::database_error;
use crate::types::slots::Slots;
use crate::types::tag::Tag;
use crate::types::version::Advance;

pub(crate) async fn run<'c, M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    filter: Clause<'c, D::Backend>,
    changes: Clause<'c, D::Backend>,
) -> Result<usize, Error> {
    let changes = Assignments::check(session.backend, M::LAYOUT, changes)?;
    session.will_write(M::LAYOUT, &changes.columns);
    let mut update = Update { advance: changes.slots.or_if_empty(Slots::ROW), changes, filter };
    session.recall::<M>().await?;
    let scope = |is_one_statement| if is_one_statement { Scope::Write } else { Scope::Atomic };
    retried!(session, scope(update.is_one_statement(session, M::LAYOUT)), update.attempt::<M, D>(session))
}

struct Update<'c, DB> {
    filter: Clause<'c, DB>,
    changes: Assignments<'c, DB>,
    advance: Slots,
}

impl<DB: Backend> Update<'_, DB> {
    /// Whether no next version must be computed from its row's own, and the count can be believed.
    fn is_one_statement<D: Driver>(&self, session: &Session<'_, D>, layout: &Layout) -> bool {
        !self.advance.overlaps(layout.computed_slots()) && session.facts().update != Reaction::Anything
    }

    async fn attempt<M: Record<DB>, D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<usize, Error> {
        if self.is_one_statement(session, M::LAYOUT) {
            let count = self.execute::<M, D>(session).await?;
            return session.confirm_by(count).await.map(|()| count);
        }
        let which = Which::Filter { filter: Some(&mut self.filter), order: None, limit: None };
        let rows: Vec<_> = read::locked::<M, D>(session, which, Locking::FOR_WRITE).await?;
        session.confirm().await?;
        let mut versions =
            M::LAYOUT.versions.iter().enumerate().filter(|(slot, _)| self.advance.contains(*slot));
        if !M::LAYOUT.versions.is_empty()
            && versions.all(|(_, it)| matches!(it.advance, Advance::ByOne { .. }))
        {
            let count = self.execute::<M, D>(session).await?;
            if count > rows.len() && session.scope().is_some() && !session.facts().refuses_returning {
                // We do not know the keys of the others, and so cannot check that they are still in the scope.
                let late = "more rows came to match the filter after they were locked";
                return Err(database_error(DatabaseErrorKind::SerializationFailure, late).into());
            }
            for chunk in rows.chunks(list::chunk_rows(session.backend, M::LAYOUT.keys.len())) {
                self.check_versions(session, chunk).await?;
            }
            let ids: Vec<_> = rows.iter().map(|(row, _)| M::id_of(row)).collect();
            read::check_scope::<M, D>(session, &ids.iter().collect::<Vec<_>>()).await?;
            // Rows may have come to match since the lock. The count of a rule is that of some other statement.
            return Ok(if session.facts().refuses_returning { rows.len() } else { count.max(rows.len()) });
        }
        for (row, _) in &rows {
            self.write_alone(session, row).await?;
        }
        Ok(rows.len())
    }

    /// Makes sure that the versions of each of these rows have advanced.
    async fn check_versions<M: Record<DB>, D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        rows: &[(M, usize)],
    ) -> Result<(), Error> {
        let ids: Vec<_> = rows.iter().map(|(row, _)| M::id_of(row)).collect();
        let (ids, mut stored) = (ids.iter().collect::<Vec<_>>(), Vec::new());
        read::place(&mut stored, ids.len(), read::fresh::<M, D>(session, Which::each(&ids)).await?)?;
        // A row that is gone has left a view or the model's `base_query`.
        let has_advanced = |((before, _), after): (&(M, usize), &Option<M>)| {
            let differs = |(slot, old)| after.as_ref().is_none_or(|after| M::version_of(after, slot) != old);
            Tag::of(before).only(self.advance).iter().all(differs)
        };
        if rows.iter().zip(&stored).all(has_advanced) { Ok(()) } else { Err(Error::refused(session.table)) }
    }

    async fn write_alone<M: Record<DB>, D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        row: &M,
    ) -> Result<(), Error> {
        let (id, next) = (M::id_of(row), M::LAYOUT.next(&Tag::of(row), self.advance, session.facts().zone)?);
        let write = Write::<M, _>::new(&id, Set::Changes(&mut self.changes), None, self.advance);
        let mut write = Write { is_held: true, ..write };
        if session.facts().update == Reaction::Anything {
            return careful::update(session, &mut write, None).await.map(drop);
        }
        let written = write.execute(session, None, next).await?;
        if written.is_some() { Ok(()) } else { Err(session.distrust().await) }
    }

    /// Runs one UPDATE of the rows that match.
    async fn execute<M: Record<DB>, D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<usize, Error> {
        let (backend, within, set) =
            (session.backend, session.guarded(true), Set::<M, _>::Changes(&mut self.changes));
        let count = session.execute::<ByText>({
            let mut sql = row::update(backend, &within, &set, self.advance, &Tag::default());
            sql.where_within::<M>(backend, &within).and(&*self.filter);
            sql
        });
        count.await.map_err(|error| name_overflow(M::LAYOUT, error))
    }
}
