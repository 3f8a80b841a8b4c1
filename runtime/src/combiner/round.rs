//! The inside of one transaction: lock the rows, run the closures, write the result.

use std::collections::{BTreeSet, HashMap};

use super::Inserts;
use super::job::{Answer, Job};
use crate::dialect::Family;
use crate::driver::Driver;
use crate::model::Seal;
use crate::ops::batch::write_all;
use crate::ops::read::{self, Locking, Which};
use crate::ops::write::rereads;
use crate::session::Session;
use crate::sql::batch::{Entry, chunk_rows};
use crate::sql::{ByText, Sql};
use crate::{Advance, Error, Model, Tag};

/// What becomes of a job if its round commits.
pub(super) enum Verdict<M> {
    Answer(Answer<M>),
    /// Someone else has locked its row.
    Blocked,
    /// Its row can take no more changes in this commit.
    Later,
}

enum Slot<M> {
    Missing,
    Blocked,
    /// A key that names the same row as the slot with this index, as a collation can make it.
    Alias(usize),
    /// The row, and the last job that changed it.
    Held(M, Option<usize>),
}

/// Gives each job a verdict. Unless it `waits`, rows that are locked elsewhere are left for later.
pub(super) async fn run<M: Model<D::Backend, Id: Ord> + Clone, D: Driver>(
    session: &mut Session<D>,
    jobs: &mut [Job<M, D::Backend>],
    verdicts: &mut Vec<Verdict<M>>,
    waits: bool,
) -> Result<(), Error> {
    verdicts.clear();
    let mut ids: Vec<_> = jobs.iter().map(|job| job.id.clone()).collect();
    ids.sort_unstable();
    ids.dedup();
    let mut slots = lock::<M, D>(session, &ids, waits).await?;
    let (mut inserts, mut stepped) = (Inserts::new(), BTreeSet::new());
    for (index, job) in jobs.iter_mut().enumerate() {
        let slot = ids.partition_point(|id| *id < job.id);
        let slot = if let Slot::Alias(first) = slots[slot] { first } else { slot };
        if let Slot::Held(_, Some(_)) = slots[slot] {
            stepped.insert(slot);
        }
        verdicts.push(apply(job, index, &mut slots[slot], &mut inserts));
    }

    let changed = ids.iter().zip(&slots).filter_map(|(id, slot)| match slot {
        Slot::Held(row, Some(last)) => {
            Some((Entry { id, row, expected: Tag::default(), next: written(row) }, *last))
        }
        _ => None,
    });
    let (entries, last_jobs): (Vec<_>, Vec<_>) = changed.unzip();
    let sent = write_all(session, entries).await?;
    for (sent, last) in sent.into_iter().zip(last_jobs) {
        verdicts[last] = match std::mem::replace(&mut verdicts[last], Verdict::Later) {
            Verdict::Answer(Answer::Saved(row)) => Verdict::Answer(Answer::Saved(sent.stored(row))),
            other => other,
        };
    }
    check_steps(session, &ids, &slots, &stepped, verdicts).await?;
    for insert in inserts.statements() {
        session.execute::<ByText>(Sql::from_node(insert)).await?;
    }
    Ok(())
}

/// Fails if a version that was advanced by several steps was stored as less, as a trigger that always adds one
/// would do. An earlier caller's version would then be the stored one, or come again.
async fn check_steps<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    ids: &[M::Id],
    slots: &[Slot<M>],
    stepped: &BTreeSet<usize>,
    verdicts: &mut [Verdict<M>],
) -> Result<(), Error> {
    let mut rows = Vec::new();
    for &slot in stepped {
        if let Slot::Held(row, Some(last)) = &slots[slot]
            && let Verdict::Answer(Answer::Saved(saved)) = &verdicts[*last]
        {
            rows.push((&ids[slot], written(row), Tag::of(saved)));
        }
    }
    if Session::<D>::FAMILY == Family::InnoDb && !rereads::<D::Backend>(M::LAYOUT) {
        let ids: Vec<_> = rows.iter().map(|(id, ..)| *id).collect();
        let stored = read::locked_list::<M, D>(session, &ids, Locking::FOR_WRITE).await?;
        rows.iter_mut().zip(stored.iter().flatten()).for_each(|((.., tag), row)| *tag = Tag::of(row));
    }
    let counted = |slot: usize| matches!(M::LAYOUT.versions[slot].advance, Advance::ByOne { .. });
    let short = |written: &Tag, stored: &Tag| {
        written.iter().any(|(slot, number)| counted(slot) && stored.get(slot) < Some(number))
    };
    if rows.iter().any(|(_, written, stored)| short(written, stored)) {
        return Err(Error::Invalid("a trigger keeps the version from advancing as it was written"));
    }
    Ok(())
}

/// The versions of a row that are ours to write.
fn written<M: crate::Versioned>(row: &M) -> Tag {
    let ours = |slot: usize| !matches!(M::LAYOUT.versions[slot].advance, Advance::ByDatabase);
    Tag::new((0..M::LAYOUT.versions.len()).map(|slot| ours(slot).then(|| M::version_of(row, slot))))
}

async fn lock<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    ids: &[M::Id],
    waits: bool,
) -> Result<Vec<Slot<M>>, Error> {
    let ids: Vec<_> = ids.iter().collect();
    let rows =
        read::locked_list::<M, D>(session, &ids, Locking { skip_locked: !waits, ..Locking::FOR_WRITE })
            .await?;
    let (mut slots, mut absent, mut first_slots) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, row) in rows.into_iter().enumerate() {
        absent.extend(row.is_none().then_some(index));
        slots.push(match row.map(|row| (*first_slots.entry(M::id_of(&row)).or_insert(index), row)) {
            Some((first, row)) if first == index => Slot::Held(row, None),
            Some((first, _)) => Slot::Alias(first),
            None => Slot::Missing,
        });
    }
    if !waits && Session::<D>::FAMILY != Family::Sqlite {
        for chunk in absent.chunks(chunk_rows::<D::Backend>(M::LAYOUT.keys.len())) {
            let ids: Vec<_> = chunk.iter().map(|&index| ids[index]).collect();
            for (_, position) in read::plain::<M, D>(session, Which::each(&ids)).await? {
                slots[chunk[position]] = Slot::Blocked;
            }
        }
    }
    Ok(slots)
}

/// Runs a job on a copy of its row, which becomes the row if the closure accepts.
fn apply<M: crate::Versioned + Clone, DB: 'static>(
    job: &mut Job<M, DB>,
    index: usize,
    slot: &mut Slot<M>,
    inserts: &mut Inserts<DB>,
) -> Verdict<M> {
    let layout = M::LAYOUT;
    // Only integers can give each change in a commit a version of its own that the stored one is sure to pass.
    let counts = || layout.versions.iter().all(|version| matches!(version.advance, Advance::ByOne { .. }));
    let (row, last) = match slot {
        Slot::Held(_, Some(_)) if !counts() => return Verdict::Later,
        Slot::Held(row, last) => (row, last),
        Slot::Blocked => return Verdict::Blocked,
        Slot::Missing | Slot::Alias(_) => {
            return Verdict::Answer(Answer::Failed(Error::not_found(layout.name())));
        }
    };
    let (seal, mut copy) = (Seal::of(row), row.clone());
    let next = job
        .call
        .run(&mut copy, inserts)
        .then(|| seal.check(&copy).and_then(|()| layout.next(&seal.tag, u64::MAX)));
    inserts.settle(matches!(next, Some(Ok(_))));
    Verdict::Answer(match next {
        None => Answer::Refused,
        Some(Err(error)) => Answer::Failed(error),
        Some(Ok(next)) => {
            next.store_in(&mut copy);
            row.clone_from(&copy);
            *last = Some(index);
            Answer::Saved(copy)
        }
    })
}
