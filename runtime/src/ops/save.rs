//! Writes that check a version which the caller holds.

use super::careful;
use super::read::{self, Which};
use super::write::{Write, comparable};
use crate::backend::facts::Reaction;
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::protected::check_counters;
use crate::model::values::{Clause, Record};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::ByText;
use crate::sql::assignments::Assignments;
use crate::sql::row::{self, Set};
use crate::types::error::Error;
use crate::types::outcome::Guarded;
use crate::types::slots::Slots;
use crate::types::tag::{Expected, Tag};

pub(crate) async fn update<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    row: M,
) -> Result<M, Error> {
    check_counters(&row)?;
    session.recall_to_check_version::<M>().await?;
    let (id, expected) = (M::id_of(&row), Tag::of(&row));
    let mut write = Write::whole(&id, &row, Some(&expected));
    let written = retried!(session, write.scope(session), write.save_whole(session))?;
    Ok(written.stored(row))
}

/// Saves the fields that the version in `column` guards.
pub(crate) async fn update_group<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    row: M,
    column: &'static str,
) -> Result<M, Error> {
    let layout = M::LAYOUT;
    let Some(slot) = layout.versions.iter().position(|version| version.name == column) else {
        return Err(Error::Invalid(
            "that column is no version of the model; pass the column of a `#[version]` field",
        ));
    };
    session.recall_to_check_version::<M>().await?;
    let fields: Vec<_> = (0..layout.data.len()).filter(|&index| layout.data[index].slot == slot).collect();
    let (id, expected) = (M::id_of(&row), Tag::of(&row).only(Slots::only(slot)));
    let mut write = Write::new(&id, Set::Fields(&row, &fields), Some(&expected), Slots::only(slot));
    retried!(session, write.scope(session), write.save(session))
}

pub(crate) async fn touch<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    row: M,
) -> Result<M, Error> {
    session.recall_to_check_version::<M>().await?;
    let (id, expected) = (M::id_of(&row), Tag::of(&row));
    let mut write = Write::new(&id, Set::Nothing, Some(&expected), expected.slots());
    retried!(session, write.scope(session), write.save(session))
}

pub(crate) async fn patch<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    expected: Expected,
    changes: Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let layout = M::LAYOUT;
    let mut changes = Assignments::check(session.backend, layout, changes)?;
    session.will_write(layout, &changes.columns);
    let needed = changes.slots;
    let candidates = candidates(layout, expected, needed).map_err(|slot| {
        let written = |column: &&str| changes.columns.iter().any(|name| name == column);
        let mut grouped =
            layout.data.iter().filter(|field| field.slot == slot).filter_map(|field| field.column);
        layout.protected(grouped.find(written).unwrap_or(layout.versions[slot].name))
    })?;
    session.recall_to_check_version::<M>().await?;
    let mut found = None;
    for tag in &candidates {
        if is_ruled_out(tag.as_ref(), found.as_ref()) {
            continue;
        }
        // An empty patch still advances a version, or two of them at one version would both succeed.
        let first = tag.as_ref().and_then(|tag| tag.slots().first()).map_or(Slots::ROW, Slots::only);
        let mut write = Write::new(&id, Set::Changes(&mut changes), tag.as_ref(), needed.or_if_empty(first));
        match retried!(session, write.scope(session), write.apply(session))? {
            Guarded::Applied(row) => return Ok(row),
            Guarded::Refused(row) => found = Some(row),
        }
    }
    fail_as_stale(session, &id, candidates, found).await
}

pub(crate) async fn delete<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    expected: Expected,
) -> Result<(), Error> {
    let layout = M::LAYOUT;
    let candidates = candidates(layout, expected, layout.all_slots())
        .map_err(|slot| layout.protected(layout.versions[slot].name))?;
    session.recall_to_check_version::<M>().await?;
    let mut found = None;
    for tag in candidates.iter().map(Option::as_ref).filter(|tag| tag.is_none_or(|tag| layout.holds(tag))) {
        if !is_ruled_out(tag, found.as_ref()) {
            let scope = |session: &Session<'_, D>| match is_one_statement::<M, D>(session, tag) {
                true => Scope::Write,
                false => Scope::Atomic,
            };
            let Some(row) = retried!(session, scope(session), delete_at::<M, D>(session, &id, tag))? else {
                return Ok(());
            };
            found = Some(row);
        }
    }
    fail_as_stale(session, &id, candidates, found).await
}

/// Whether a row that an earlier try has found shows that this tag would miss too.
fn is_ruled_out<M: Versioned>(tag: Option<&Tag>, found: Option<&M>) -> bool {
    tag.zip(found).is_some_and(|(tag, found)| !tag.matches(found))
}

/// Whether a DELETE can check these versions, and its count be believed.
fn is_one_statement<M: Versioned, D: Driver>(session: &Session<'_, D>, tag: Option<&Tag>) -> bool {
    session.facts().delete == Reaction::Plain
        && tag.is_none_or(|tag| comparable(session.syntax(), M::LAYOUT, tag.slots()))
}

/// Deletes a row at these versions, or at any. If it has others, gives it as it is.
pub(super) async fn delete_at<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    tag: Option<&Tag>,
) -> Result<Option<M>, Error> {
    if !is_one_statement::<M, D>(session, tag) {
        return Box::pin(careful::delete(session, id, tag)).await;
    }
    read::lock_in_time::<M, D>(session, id).await?;
    let (backend, within) = (session.backend, session.guarded(true));
    let count = session.execute::<ByText>(row::delete::<M, _>(backend, &within, id, tag)).await?;
    if count > 0 {
        return Ok(None);
    }
    let found = read::only(read::fresh::<M, D>(session, Which::Key(id)).await?)?;
    if tag.is_none_or(|tag| tag.matches(&found)) { Err(session.distrust().await) } else { Ok(Some(found)) }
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
async fn fail_as_stale<M: Record<D::Backend>, D: Driver, T>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    mut candidates: Vec<Option<Tag>>,
    mut found: Option<M>,
) -> Result<T, Error> {
    let tag = candidates.pop().flatten();
    let miss = retried!(session, Scope::Bare, async {
        let found = match found.take() {
            Some(row) => row,
            None => read::only(read::fresh::<M, D>(session, Which::Key(id)).await?)?,
        };
        Err(read::stale(&tag.clone().unwrap_or_default(), &found))
    });
    // If the client sent no tag that could match, no retry can.
    miss.map_err(|error| if tag.is_none() { error.into_final() } else { error })
}
