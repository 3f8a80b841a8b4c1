//! Writes that check a version which the caller holds.

use super::read::{self, Locking, Which};
use super::write::{Write, comparable};
use crate::driver::Driver;
use crate::model::check_counters;
use crate::model::layout::Layout;
use crate::session::{Progress, Scope, Session, retried};
use crate::sql::assignments::Assignments;
use crate::sql::row::{self, Set};
use crate::sql::{ByText, Clause, Sql};
use crate::{Error, Expected, Model, Tag};

pub(crate) async fn update<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    row: M,
) -> Result<M, Error> {
    check_counters(&row)?;
    let (id, expected) = (M::id_of(&row), Tag::of(&row));
    let mut write = Write::whole(&id, &row, &expected);
    let sent = retried!(session, write.scope(), write.save(session))?;
    Ok(sent.stored(row))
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
    let (id, expected) = (M::id_of(&row), Tag::of(&row).only(1 << slot));
    let mut write = Write::new(&id, Set::Fields(&row, &fields), &expected, 1 << slot);
    retried!(session, write.scope(), write.run_checked(session))
}

pub(crate) async fn touch<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    row: M,
) -> Result<M, Error> {
    let (id, expected) = (M::id_of(&row), Tag::of(&row));
    let mut write = Write::new(&id, Set::Nothing, &expected, expected.slots());
    retried!(session, write.scope(), write.run_checked(session))
}

pub(crate) async fn patch<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    expected: Expected,
    changes: Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let layout = M::LAYOUT;
    let mut changes = Assignments::check(layout, changes)?;
    let needed = changes.slots;
    let mut tags = Candidates::new(layout, expected, needed).map_err(|slot| {
        let written = |column: &&str| changes.columns.iter().any(|name| name == column);
        let mut grouped = layout.data.iter().filter(|field| field.slot == slot).map(|field| field.column);
        layout.protected(grouped.find(written).unwrap_or(layout.versions[slot].name))
    })?;
    while let Some(tag) = tags.next() {
        // An empty patch still advances a version, or two of them at one version would both succeed.
        let advance = if needed == 0 { 1 << tag.iter().next().map_or(0, |(slot, _)| slot) } else { needed };
        let mut write = Write::new(&id, Set::Changes(&mut changes), tag, advance);
        if let Some(row) = retried!(session, write.scope(), write.run(session))? {
            return Ok(row);
        }
    }
    tags.explain::<M, D, M>(session, &id).await
}

pub(crate) async fn delete<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    expected: Expected,
) -> Result<(), Error> {
    let layout = M::LAYOUT;
    let mut tags = Candidates::new(layout, expected, layout.all_slots())
        .map_err(|slot| layout.protected(layout.versions[slot].name))?;
    while let Some(tag) = tags.next() {
        let scope = if comparable::<D::Backend>(layout, tag.slots()) { Scope::Bare } else { Scope::Reread };
        if layout.holds(tag) && retried!(session, scope, delete_at::<M, D>(session, &id, tag))? {
            return Ok(());
        }
    }
    tags.explain::<M, D, ()>(session, &id).await
}

async fn delete_at<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    tag: &Tag,
) -> Result<bool, Error> {
    let in_sql = comparable::<D::Backend>(M::LAYOUT, tag.slots());
    if !in_sql {
        let stored = read::only(read::locked::<M, D>(session, Which::Key(id), Locking::EXCLUSIVE).await?)?;
        if !tag.matches(&stored) {
            return Ok(false);
        }
    }
    read::lock_in_time::<M, D>(session, id).await?;
    let statement = || -> Sql<D::Backend> {
        let mut sql = row::delete(M::LAYOUT);
        sql.where_key::<M>(id).and_versions::<M>(&tag.only(if in_sql { u64::MAX } else { 0 }));
        sql
    };
    session.progress = Progress::Sent;
    Ok(session.execute::<ByText>(statement()).await? > 0)
}

/// The tags that a client sent, to be tried in turn. The empty tag matches any row.
struct Candidates {
    tags: Vec<Tag>,
    tried: usize,
}

impl Candidates {
    /// Keeps the tags that have all `needed` versions. If that leaves none, gives a slot that was missing.
    fn new(layout: &Layout, expected: Expected, needed: u64) -> Result<Self, usize> {
        let Expected::OneOf(mut tags) = expected else {
            return Ok(Self { tags: vec![Tag::default()], tried: 0 });
        };
        tags.retain(|tag| !tag.is_empty());
        // A tag that no row could have is stale, whatever else it lacks.
        let missing =
            tags.iter().find(|tag| layout.holds(tag)).map(|tag| (needed & !tag.slots()).trailing_zeros());
        tags.retain(|tag| needed & !tag.slots() == 0 || !layout.holds(tag));
        match missing {
            Some(slot) if tags.is_empty() => Err(slot as usize),
            _ => Ok(Self { tags, tried: 0 }),
        }
    }

    fn next(&mut self) -> Option<&Tag> {
        self.tried += 1;
        self.tags.get(self.tried - 1)
    }

    /// The error after none has matched.
    async fn explain<M: Model<D::Backend>, D: Driver, T>(
        mut self,
        session: &mut Session<D>,
        id: &M::Id,
    ) -> Result<T, Error> {
        let tag = self.tags.pop().unwrap_or_default();
        let miss = retried!(session, Scope::Bare, async {
            Err(read::explain_miss::<M, D>(session, id, &tag).await)
        });
        // If the client sent no tag that could match, no retry can.
        miss.map_err(|error| if tag.is_empty() { error.into_final() } else { error })
    }
}
