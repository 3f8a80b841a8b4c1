//! Writes of one row that are right on any table, because they believe only what they read.
//!
//! Each locks its row, writes, and reads the row again. If that shows no trace of the write, it fails as refused. It
//! must run in a frame that then undoes whatever a trigger did instead.

use super::read::{self, Which};
use super::write::{Write, name_overflow};
use crate::backend::facts::{Key, Restored};
use crate::driver::Driver;
use crate::driver::rows::{ColumnHashes, Hashed, Numbered};
use crate::model::layout::FieldType;
use crate::model::lock::Locking;
use crate::model::values::Record;
use crate::session::Session;
use crate::sql::ByText;
use crate::sql::row::{self, Set};
use crate::sql::syntax::Returning;
use crate::types::error::Error;
use crate::types::outcome::Guarded;
use crate::types::tag::Tag;

/// As [`Write::apply`]. The versions become `next`, or else those that follow the stored ones.
pub(super) async fn update<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    write: &mut Write<'_, '_, M, D::Backend>,
    next: Option<Tag>,
) -> Result<Guarded<M>, Error> {
    let (layout, is_scoped) = (M::LAYOUT, write.is_scoped(session));
    let which = Which::<M, _>::tested(write.id, write.condition.as_deref_mut());
    let (mapper, locking) = (Hashed(which.numbering()), Locking { is_scoped, ..Locking::FOR_WRITE });
    let (found, columns_before) =
        read::single(layout, read::locked_with(session, which, locking, mapper).await?)?;
    if !write.accepts(&found) {
        return Ok(Guarded::Refused(found.0));
    }
    let before = found.0;
    let next =
        next.map_or_else(|| layout.next(&Tag::of(&before), write.advance, session.facts().zone), Ok)?;
    let twins = twins::<M, D>(session, write.id, &columns_before).await?;
    // The lock keeps the condition true.
    let condition = write.condition.take();
    let answer = execute(session, write, &next).await;
    write.condition = condition;
    let (count, returned) = answer?;
    read::check_scope::<M, D>(session, &[write.id]).await?;

    let mut rows = read::own_with::<M, D, _>(session, Which::Key(write.id), Hashed(Numbered(false))).await?;
    if rows.len() > 1 {
        rows.retain(|(_, columns)| !twins.contains(columns));
    }
    let (after, columns_after) = match (read::single(layout, rows), returned) {
        (Ok(((after, _), columns)), _) => (after, columns),
        // The write has moved the row out of a view, or a trigger has deleted it since.
        (Err(_), Some(returned)) if count == 1 => (returned, ColumnHashes::default()),
        (Err(Error::NotFound { .. }), _) => return Err(Error::refused(session.table)),
        (Err(error), _) => return Err(error),
    };
    let is_counted = count > 0 || session.dialect().catalog().may_count_only_changes;
    let has_trace = columns_after != columns_before
        || writes_nothing(&write.set)
        || (is_counted && !must_change(&write.set, &before));
    let mut is_stored = has_trace || !next.is_empty();
    for (slot, _) in
        next.iter().filter(|(slot, _)| M::version_of(&after, *slot) == M::version_of(&before, *slot))
    {
        is_stored &= has_trace && count > 0 && is_transaction_time::<M, D>(session, write.id, slot).await?;
    }
    // Another trigger may have advanced the version of a row that was put back.
    let is_put_back = match (write.may_be_put_back(session.facts()), &mut write.set) {
        (true, Set::Changes(changes)) => {
            let is_same = |name: &String| {
                columns_before.get(name).is_some_and(|old| columns_after.get(name) == Some(old))
            };
            changes.columns.iter().all(is_same)
                && !read::own::<M, D>(session, Which::KeyWithout(write.id, &mut changes.clause))
                    .await?
                    .is_empty()
        }
        (_, set) => has_fields_put_back(set, &before, &after, &session.facts().restored),
    };
    if is_stored && !is_put_back { Ok(Guarded::Applied(after)) } else { Err(Error::refused(session.table)) }
}

/// The hidden rows that have the key of our `own`, from which it must be told after a write that hides it too.
async fn twins<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    own: &ColumnHashes,
) -> Result<Vec<ColumnHashes>, Error> {
    if !M::LAYOUT.has_base_query || session.facts().key == Key::Unique {
        return Ok(Vec::new());
    }
    let rows = read::unscoped_with::<M, D, _>(session, Which::Key(id), Hashed(Numbered(false))).await?;
    Ok(rows.into_iter().map(|(_, columns)| columns).filter(|columns| columns != own).collect())
}

/// Whether a version is the time of this transaction, which a trigger stores again in each of its writes.
async fn is_transaction_time<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    slot: usize,
) -> Result<bool, Error> {
    match session.dialect().catalog().is_transaction_time.filter(|_| M::LAYOUT.versions[slot].is_time) {
        Some(test) => Ok(!read::own::<M, D>(session, Which::KeyAt(id, slot, test)).await?.is_empty()),
        None => Ok(false),
    }
}

/// Runs the UPDATE of a locked row. Gives the count that the server reports, and any row that it returns.
async fn execute<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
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

/// The written data fields whose values differ from those of the stored row.
fn new_fields<M: Record<DB>, DB: diesel::backend::Backend>(set: &Set<M, DB>, before: &M) -> Vec<usize> {
    let differs = |row: &M, field: &usize| M::field_equals(row, before, *field) == Some(false);
    match *set {
        Set::Row(row) => (0..M::LAYOUT.data.len()).filter(|field| differs(row, field)).collect(),
        Set::Fields(row, fields) => fields.iter().copied().filter(|field| differs(row, field)).collect(),
        Set::Changes(_) | Set::Nothing => Vec::new(),
    }
}

/// Whether the write has a value that differs from the stored one, and that no column would round to it.
fn must_change<M: Record<DB>, DB: diesel::backend::Backend>(set: &Set<M, DB>, before: &M) -> bool {
    let is_exact = |field: usize| {
        matches!(M::LAYOUT.data[field].field_type(), FieldType::Integer | FieldType::Bool | FieldType::Text)
    };
    new_fields(set, before).into_iter().any(is_exact)
}

/// Whether a trigger that can put values back has left none of the new ones.
fn has_fields_put_back<M: Record<DB>, DB: diesel::backend::Backend>(
    set: &Set<M, DB>,
    before: &M,
    after: &M,
    restored: &Restored,
) -> bool {
    let fields = new_fields(set, before);
    fields.iter().any(|&field| restored.has(M::LAYOUT.data[field].name()))
        && fields.iter().all(|&field| M::field_equals(after, before, field) == Some(true))
}

/// Deletes a row at these versions, or at any. If it has others, gives it as it is.
///
/// A trigger may only mark the row. That counts as deleted if it hides the row from the model.
pub(super) async fn delete<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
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
