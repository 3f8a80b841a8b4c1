//! Writes of one row that are right on any table, because they believe only what they read.
//!
//! Each locks its row, writes, and reads the row again. If that shows no trace of the write, it fails as refused. It
//! must run in a frame that then undoes whatever a trigger did instead.

use super::read::{self, Which};
use super::write::{Write, name_overflow};
use crate::driver::Driver;
use crate::driver::rows::{Hashed, Numbered};
use crate::model::layout::FieldType;
use crate::model::lock::Locking;
use crate::model::values::Model;
use crate::session::Session;
use crate::sql::ByText;
use crate::sql::row::{self, Set};
use crate::sql::syntax::Returning;
use crate::types::error::Error;
use crate::types::outcome::Guarded;
use crate::types::tag::Tag;

/// As [`Write::apply`]. The versions become `next`, or else those that follow the stored ones.
pub(super) async fn update<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    write: &mut Write<'_, '_, M, D::Backend>,
    next: Option<Tag>,
) -> Result<Guarded<M>, Error> {
    let (layout, is_scoped) = (M::LAYOUT, write.is_scoped(session));
    let which = Which::<M, _>::tested(write.id, write.condition.as_deref_mut());
    let (mapper, locking) = (Hashed(which.numbering()), Locking { is_scoped, ..Locking::FOR_WRITE });
    let (found, hash_before) =
        read::single(layout, read::locked_with(session, which, locking, mapper).await?)?;
    if !write.accepts(&found) {
        return Ok(Guarded::Refused(found.0));
    }
    let before = found.0;
    let next =
        next.map_or_else(|| layout.next(&Tag::of(&before), write.advance, session.facts().zone), Ok)?;
    // The lock keeps the condition true.
    let condition = write.condition.take();
    let answer = execute(session, write, &next).await;
    write.condition = condition;
    let (count, returned) = answer?;

    let rows = read::own_with::<M, D, _>(session, Which::Key(write.id), Hashed(Numbered(false))).await?;
    let (after, has_changed) = match (read::single(layout, rows), returned) {
        (Ok(((after, _), hash)), _) => (after, hash != hash_before),
        // The write has moved the row out of a view, or among hidden rows that have its key.
        (Err(_), Some(returned)) if count == 1 => (returned, true),
        (Err(Error::NotFound { .. }), _) => return Err(Error::refused(session.table)),
        (Err(error), _) => return Err(error),
    };
    let is_stored = if next.is_empty() {
        let is_counted = count > 0 || session.dialect().catalog().may_count_only_changes;
        has_changed || writes_nothing(&write.set) || (is_counted && !must_change(&write.set, &before))
    } else {
        next.iter().all(|(slot, _)| M::version_of(&after, slot) != M::version_of(&before, slot))
    };
    if is_stored { Ok(Guarded::Applied(after)) } else { Err(Error::refused(session.table)) }
}

/// Runs the UPDATE of a locked row. Gives the count that the server reports, and any row that it returns.
async fn execute<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    write: &mut Write<'_, '_, M, D::Backend>,
    next: &Tag,
) -> Result<(usize, Option<M>), Error> {
    let (backend, within) = (session.backend, session.unguarded(write.is_scoped(session)));
    let answer = if session.syntax().returning == Returning::Always && !session.facts().refuses_returning {
        let rows = session
            .fetch::<M, ByText, _>(write.statement(backend, &within, None, next, true), Numbered(false));
        rows.await.map(|mut rows| (rows.len(), rows.pop().map(|(row, _)| row)))
    } else {
        let count = session.execute::<ByText>(write.statement(backend, &within, None, next, false));
        count.await.map(|count| (count, None))
    };
    answer.map_err(|error| name_overflow(M::LAYOUT, error))
}

fn writes_nothing<M, DB>(set: &Set<M, DB>) -> bool {
    matches!(set, Set::Fields(_, []) | Set::Nothing)
}

/// Whether the write has a value that differs from the stored one, and that no column would round to it.
fn must_change<M: Model<DB>, DB: diesel::backend::Backend>(set: &Set<M, DB>, before: &M) -> bool {
    let differs = |row: &M, field: usize| {
        matches!(M::LAYOUT.data[field].field_type(), FieldType::Integer | FieldType::Bool | FieldType::Text)
            && M::field_equals(row, before, field) == Some(false)
    };
    match *set {
        Set::Row(row) => (0..M::LAYOUT.data.len()).any(|field| differs(row, field)),
        Set::Fields(row, fields) => fields.iter().any(|&field| differs(row, field)),
        Set::Changes(_) | Set::Nothing => false,
    }
}

/// Deletes a row at these versions, or at any. If it has others, gives it as it is.
///
/// A trigger may only mark the row. That counts as deleted if it hides the row from the model.
pub(super) async fn delete<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    expected: Option<&Tag>,
) -> Result<Option<M>, Error> {
    let before = read::only(read::locked::<M, D>(session, Which::Key(id), Locking::EXCLUSIVE).await?)?;
    if expected.is_some_and(|tag| !tag.matches(&before)) {
        return Ok(Some(before));
    }
    let (backend, within) = (session.backend, session.unguarded(true));
    let count = session.execute::<ByText>(row::delete::<M, _>(backend, &within, id, None)).await?;
    if count > 1 {
        return Err(Error::Ambiguous { table: session.table });
    }
    let is_gone = read::fresh::<M, D>(session, Which::Key(id)).await?.is_empty();
    if is_gone { Ok(None) } else { Err(Error::refused(session.table)) }
}
