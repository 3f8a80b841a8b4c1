//! Saves and deletes of many rows.

use std::collections::HashMap;

use super::write::{Written, comparable, rereads};
use super::write_many::{WriteOptions, write_all};
use super::{read, save};
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::lock::Locking;
use crate::model::protected::check_counters;
use crate::model::values::Model;
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::ByText;
use crate::sql::list::{self, Entry};
use crate::types::error::{Error, Rejection};
use crate::types::outcome::Partial;
use crate::types::tag::Tag;

/// The keys of a batch in the one order in which all our calls lock rows.
pub(crate) struct KeyOrder<'a, Id> {
    ids: Vec<&'a Id>,
    /// Where each of `ids` stands in the batch.
    positions: Vec<usize>,
}

impl<'a, Id: crate::model::Id + Ord> KeyOrder<'a, Id> {
    pub fn of(batch: &'a [Id]) -> Result<Self, Error> {
        let mut positions: Vec<_> = (0..batch.len()).collect();
        positions.sort_by_key(|&position| &batch[position]);
        if let Some(pair) = positions.windows(2).find(|pair| batch[pair[0]] == batch[pair[1]]) {
            return Err(Error::RepeatedKey { positions: [pair[0], pair[1]] });
        }
        Ok(Self { ids: positions.iter().map(|&position| &batch[position]).collect(), positions })
    }

    /// Locks the rows, and gives each at its position in the batch.
    pub async fn lock<M: Model<D::Backend, Id = Id>, D: Driver>(
        &self,
        session: &mut Session<D>,
        locking: Locking,
    ) -> Result<Vec<Option<M>>, Error> {
        let mut rows: Vec<_> = self.positions.iter().map(|_| None).collect();
        let mut seen = HashMap::with_capacity(rows.len());
        for (row, &position) in
            read::locked_list::<M, D>(session, &self.ids, locking).await?.into_iter().zip(&self.positions)
        {
            // Under a collation that ignores case, two keys that differ in Rust can name one row.
            let earlier = row.as_ref().and_then(|row| seen.insert(M::id_of(row), position));
            if let Some(other) = earlier {
                return Err(Error::RepeatedKey { positions: [other.min(position), other.max(position)] });
            }
            rows[position] = row;
        }
        Ok(rows)
    }

    /// Locks the rows and names those that are stale or missing, or whose position is in the sorted list `refused`.
    /// That is an error unless `partial`.
    async fn check<M: Model<D::Backend, Id = Id>, D: Driver>(
        &self,
        session: &mut Session<D>,
        rows: &[M],
        locking: Locking,
        partial: bool,
        refused: &[usize],
    ) -> Result<Vec<Rejection>, Error> {
        let stored = self.lock::<M, D>(session, locking).await?;
        let compared = rows.iter().zip(&stored).enumerate().map(|(position, (row, stored))| Rejection {
            position,
            expected: Tag::of(row),
            found: stored.as_ref().map(Tag::of),
        });
        let rejected: Vec<_> = compared
            .filter(|row| {
                row.found.as_ref() != Some(&row.expected) || refused.binary_search(&row.position).is_ok()
            })
            .collect();
        if partial || rejected.is_empty() {
            Ok(rejected)
        } else {
            let first = M::id_of(&rows[rejected[0].position]);
            Err(Error::rejected(session.table, rejected).about(&first))
        }
    }

    /// The positions of the rows that were not rejected and still exist.
    async fn remaining<M: Model<D::Backend, Id = Id>, D: Driver>(
        &self,
        session: &mut Session<D>,
        rejected: &[Rejection],
    ) -> Result<Vec<usize>, Error> {
        let (positions, ids) = self.accepted(rejected);
        let stored = read::locked_list::<M, D>(session, &ids, Locking::EXCLUSIVE).await?;
        Ok(positions.into_iter().zip(stored).filter_map(|(position, row)| row.map(|_| position)).collect())
    }

    /// The positions and keys that were not rejected, in key order.
    fn accepted(&self, rejected: &[Rejection]) -> (Vec<usize>, Vec<&'a Id>) {
        let accepted =
            |position: &usize| rejected.binary_search_by_key(position, |row| row.position).is_err();
        self.positions.iter().zip(&self.ids).filter(|(position, _)| accepted(position)).unzip()
    }
}

pub(crate) async fn update_all<M: Model<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<D>,
    rows: Vec<M>,
) -> Result<Vec<M>, Error> {
    match <[M; 1]>::try_from(rows) {
        Ok([row]) => {
            let expected = Tag::of(&row);
            save::update(session, row).await.map(|row| vec![row]).map_err(|error| as_batch(error, expected))
        }
        Err(rows) => run(session, rows, Action::Save, false).await.map(|outcome| outcome.written),
    }
}

pub(crate) async fn delete_all<M: Model<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<D>,
    rows: Vec<M>,
) -> Result<(), Error> {
    if let [row] = &rows[..] {
        let deleted = save::delete::<M, D>(session, M::id_of(row), Tag::of(row).into()).await;
        return deleted.map_err(|error| as_batch(error, Tag::of(row)));
    }
    run(session, rows, Action::Delete, false).await.map(drop)
}

/// The error of a single write as that of a batch of one.
fn as_batch(mut error: Error, expected: Tag) -> Error {
    match &mut error {
        Error::Stale { found, batch, .. } => {
            batch.push(Rejection { position: 0, expected, found: Some(found.clone()) })
        }
        Error::NotFound { batch, .. } => batch.push(Rejection { position: 0, expected, found: None }),
        _ => {}
    }
    error
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Save,
    Delete,
}

pub(crate) async fn run<M: Model<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<D>,
    rows: Vec<M>,
    action: Action,
    partial: bool,
) -> Result<Partial<M>, Error> {
    if action == Action::Save {
        rows.iter().try_for_each(check_counters)?;
    }
    let ids: Vec<_> = rows.iter().map(M::id_of).collect();
    let order = KeyOrder::of(&ids)?;
    if rows.is_empty() {
        return Ok(partition(rows, Vec::new(), Vec::new()));
    }
    // Most batches have no stale row, and then need no read. After a miss the work is undone and done again
    // under locks, where each row can be checked. But if a savepoint keeps some locks of the undone
    // attempt, the rest would then be taken out of order.
    let undoes_locks = !session.locks().savepoints_keep_row_locks || session.depth()? == 0;
    if undoes_locks && comparable(session.syntax(), M::LAYOUT, M::LAYOUT.all_slots()) {
        match retried!(session, Scope::Atomic, write_accepted(session, &rows, &order, action, None)) {
            Err(Error::Stale { .. }) => {}
            sent => return Ok(partition(rows, sent?, Vec::new())),
        }
    }
    let locking = if action == Action::Save { Locking::FOR_WRITE } else { Locking::EXCLUSIVE };
    // A trigger or a row policy can keep a row from being deleted. The attempt is then undone, and the next one
    // rejects that row from the start.
    let mut undeletable = Vec::new();
    loop {
        let known = undeletable.len();
        let outcome = retried!(session, Scope::Atomic, async {
            let rejected = order.check(session, &rows, locking, partial, &undeletable).await?;
            match write_accepted(session, &rows, &order, action, Some(&rejected)).await {
                Err(error @ Error::Stale { .. }) if action == Action::Delete => {
                    // The count is also short if a cascade has taken some of the rows first.
                    let remaining = order.remaining::<M, D>(session, &rejected).await?;
                    if remaining.is_empty() {
                        return Ok((Vec::new(), rejected));
                    }
                    undeletable.extend(remaining);
                    undeletable.sort_unstable();
                    Err(error)
                }
                sent => Ok((sent?, rejected)),
            }
        });
        if undeletable.len() == known {
            return outcome.map(|(sent, rejected)| partition(rows, sent, rejected));
        }
    }
}

/// Writes the rows that were not `rejected` under their locks. Without that list, the statements check each row.
async fn write_accepted<M: Model<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<D>,
    rows: &[M],
    order: &KeyOrder<'_, M::Id>,
    action: Action,
    rejected: Option<&[Rejection]>,
) -> Result<Vec<(usize, Written<M>)>, Error> {
    let (positions, ids) = order.accepted(rejected.unwrap_or_default());
    let mut entries = Vec::with_capacity(ids.len());
    for (&position, id) in positions.iter().zip(ids) {
        let (row, tag) = (&rows[position], Tag::of(&rows[position]));
        let next = if action == Action::Save { M::LAYOUT.next_of_all(&tag)? } else { Tag::default() };
        entries.push(Entry { id, row, expected: rejected.is_none().then_some(tag), next });
    }
    if action == Action::Save {
        let fields: Vec<_> = (0..M::LAYOUT.data.len()).collect();
        let options =
            WriteOptions { fields: &fields, kept: &[], reads_back: rereads(session.syntax(), M::LAYOUT) };
        return Ok(positions.into_iter().zip(write_all(session, entries, options).await?.rows).collect());
    }
    let backend = session.backend;
    let mut deleted = 0;
    for chunk in entries.chunks(list::chunk_rows(backend, M::LAYOUT.keys.len() + M::LAYOUT.versions.len())) {
        let count = session.execute::<ByText>(list::delete(backend, chunk)).await?;
        deleted += count;
        if count != chunk.len() && rejected.is_none() {
            break;
        }
    }
    if deleted == entries.len() { Ok(Vec::new()) } else { Err(Error::stale_somewhere(session.table)) }
}

/// Splits the batch, in its own order, into the rows as they were written and those that were rejected.
fn partition<M: Versioned>(
    rows: Vec<M>,
    mut sent: Vec<(usize, Written<M>)>,
    rejected: Vec<Rejection>,
) -> Partial<M> {
    sent.sort_by_key(|(position, _)| *position);
    let (mut sent, mut rejected) = (sent.into_iter(), rejected.into_iter().peekable());
    let mut outcome = Partial { written: Vec::with_capacity(rows.len()), rejected: Vec::new() };
    for (position, row) in rows.into_iter().enumerate() {
        if let Some(rejection) = rejected.next_if(|rejection| rejection.position == position) {
            outcome.rejected.push((row, rejection));
        } else {
            outcome.written.push(match sent.next() {
                Some((_, sent)) => sent.stored(row),
                None => row,
            });
        }
    }
    outcome
}
