//! Writes that check a version which the caller holds.

use super::read::{self, Which};
use super::write::{Write, comparable};
use crate::driver::Driver;
use crate::model::layout::Layout;
use crate::model::lock::Locking;
use crate::model::protected::check_counters;
use crate::model::values::{Clause, Model};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::assignments::Assignments;
use crate::sql::row::{self, Set};
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::slots::Slots;
use crate::types::tag::{Expected, Tag};

pub(crate) async fn update<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    row: M,
) -> Result<M, Error> {
    check_counters(&row)?;
    let (id, expected) = (M::id_of(&row), Tag::of(&row));
    let mut write = Write::whole(&id, &row, Some(&expected));
    let written = retried!(session, write.scope(session.syntax()), write.apply_whole(session))?;
    Ok(written.stored(row))
}

/// Saves the fields that the version in `column` guards.
pub(crate) async fn update_group<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    row: M,
    column: &'static str,
) -> Result<M, Error> {
    let layout = M::LAYOUT;
    let Some(slot) = layout.versions.iter().position(|version| version.name == column) else {
        return Err(Error::Invalid(
            "that column is no version of the model; pass the column of a `#[version]` field",
        ));
    };
    let fields: Vec<_> = (0..layout.data.len()).filter(|&index| layout.data[index].slot == slot).collect();
    let (id, expected) = (M::id_of(&row), Tag::of(&row).only(Slots::only(slot)));
    let mut write = Write::new(&id, Set::Fields(&row, &fields), Some(&expected), Slots::only(slot));
    retried!(session, write.scope(session.syntax()), write.apply(session))
}

pub(crate) async fn touch<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    row: M,
) -> Result<M, Error> {
    let (id, expected) = (M::id_of(&row), Tag::of(&row));
    let mut write = Write::new(&id, Set::Nothing, Some(&expected), expected.slots());
    retried!(session, write.scope(session.syntax()), write.apply(session))
}

pub(crate) async fn patch<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    expected: Expected,
    changes: Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let layout = M::LAYOUT;
    let mut changes = Assignments::check(session.backend, layout, changes)?;
    let needed = changes.slots;
    let candidates = candidates(layout, expected, needed).map_err(|slot| {
        let written = |column: &&str| changes.columns.iter().any(|name| name == column);
        let mut grouped =
            layout.data.iter().filter(|field| field.slot == slot).filter_map(|field| field.column);
        layout.protected(grouped.find(written).unwrap_or(layout.versions[slot].name))
    })?;
    for tag in &candidates {
        // An empty patch still advances a version, or two of them at one version would both succeed.
        let first = tag.as_ref().and_then(|tag| tag.slots().first()).map_or(Slots::ROW, Slots::only);
        let mut write = Write::new(&id, Set::Changes(&mut changes), tag.as_ref(), needed.or_if_empty(first));
        let stored = retried!(session, write.scope(session.syntax()), write.try_apply(session))?;
        if let Some(row) = stored {
            return Ok(row);
        }
    }
    explain_misses::<M, D, M>(session, &id, candidates).await
}

pub(crate) async fn delete<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    expected: Expected,
) -> Result<(), Error> {
    let layout = M::LAYOUT;
    let candidates = candidates(layout, expected, layout.all_slots())
        .map_err(|slot| layout.protected(layout.versions[slot].name))?;
    for tag in &candidates {
        if tag.as_ref().is_some_and(|tag| !layout.holds(tag)) {
            continue;
        }
        let deleted = match tag {
            Some(tag) if !comparable(session.syntax(), layout, tag.slots()) => {
                retried!(session, Scope::Reread, compare_and_delete::<M, D>(session, &id, tag))?
            }
            tag => retried!(session, Scope::Bare, delete_at::<M, D>(session, &id, tag.as_ref()))?,
        };
        if deleted {
            return Ok(());
        }
    }
    explain_misses::<M, D, ()>(session, &id, candidates).await
}

/// Deletes a row whose version must be compared under a lock. Says whether it did.
async fn compare_and_delete<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    tag: &Tag,
) -> Result<bool, Error> {
    let stored = read::only(read::locked::<M, D>(session, Which::Key(id), Locking::EXCLUSIVE).await?)?;
    if tag.matches(&stored) { delete_at::<M, D>(session, id, None).await } else { Ok(false) }
}

/// Deletes a row at these versions, or at any. Says whether it did.
async fn delete_at<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    tag: Option<&Tag>,
) -> Result<bool, Error> {
    read::lock_in_time::<M, D>(session, id).await?;
    let statement = || -> Sql<D::Backend> {
        let mut sql = row::delete(M::LAYOUT);
        sql.where_key::<M>(id).and_versions::<M>(tag);
        sql
    };
    Ok(session.execute::<ByText>(statement()).await? > 0)
}

/// The tags to try in turn, where `None` matches any row. It keeps those that have all `needed` versions. If that
/// leaves none, the error is a slot that was missing.
fn candidates(layout: &Layout, expected: Expected, needed: Slots) -> Result<Vec<Option<Tag>>, usize> {
    let Expected::OneOf(mut tags) = expected else { return Ok(vec![None]) };
    tags.retain(|tag| !tag.is_empty());
    // A tag that no row could have is stale, whatever else it lacks.
    let missing = |tag: &Tag| needed.without(tag.slots()).first().filter(|_| layout.holds(tag));
    let first_missing = tags.iter().find_map(missing);
    tags.retain(|tag| missing(tag).is_none());
    match first_missing {
        Some(slot) if tags.is_empty() => Err(slot),
        _ => Ok(tags.into_iter().map(Some).collect()),
    }
}

/// The error after none of the candidates has matched.
async fn explain_misses<M: Model<D::Backend>, D: Driver, T>(
    session: &mut Session<D>,
    id: &M::Id,
    mut candidates: Vec<Option<Tag>>,
) -> Result<T, Error> {
    let tag = candidates.pop().flatten();
    let miss = retried!(session, Scope::Bare, async {
        Err(read::explain_miss::<M, D>(session, id, tag.as_ref()).await)
    });
    // If the client sent no tag that could match, no retry can.
    miss.map_err(|error| if tag.is_none() { error.into_final() } else { error })
}
