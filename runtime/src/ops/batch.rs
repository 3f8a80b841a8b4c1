//! Saves and deletes of many rows.
//!
//! A batch does what its single calls would do in the caller's order, but takes its locks in key order. It writes lists
//! of rows where nobody could tell the difference.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::key_order::KeyOrder;
use super::read::Which;
use super::write::{Write, Written, comparable, stores_as_sent};
use super::write_many::{WriteOptions, write_all};
use super::{read, save};
use crate::backend::facts::{Facts, Reaction};
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::lock::Locking;
use crate::model::protected::check_counters;
use crate::model::values::Record;
use crate::session::frame::Scope;
use crate::session::{Session, retried, scoped};
use crate::sql::ByText;
use crate::sql::list::{self, Entry};
use crate::sql::scope::RowScope;
use crate::sql::syntax::Render;
use crate::sql::tokens::tokens;
use crate::types::error::{Error, Rejection};
use crate::types::outcome::Partial;
use crate::types::tag::Tag;

pub(crate) async fn update_all<M: Record<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<'_, D>,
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

pub(crate) async fn delete_all<M: Record<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<'_, D>,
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
        Error::Refused { batch, source: None, .. } => {
            batch.push(Rejection { position: 0, found: Some(expected.clone()), expected })
        }
        _ => {}
    }
    error
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Save,
    Delete,
}

pub(crate) async fn run<M: Record<D::Backend, Id: Ord>, D: Driver>(
    session: &mut Session<'_, D>,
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
    session.recall_to_check_version::<M>().await?;
    // If a savepoint keeps some locks of an attempt that is undone, the rest would then be taken out of order.
    let undoes_locks = !session.locks().savepoints_keep_row_locks || session.depth()? == 0;
    let can_be_unlocked = undoes_locks
        && comparable(session.syntax(), M::LAYOUT, M::LAYOUT.all_slots())
        && !read::locks_before_writing(session);
    let method = if can_be_unlocked { Method::Unlocked } else { Method::Locked };
    let mut batch = Batch { rows: &rows, ids: &ids, order, action, partial, method };
    let (written, rejected) = retried!(session, Scope::Lists, batch.attempt(session))?;
    Ok(partition(rows, written, rejected))
}

/// The ways to write a batch, from the fastest on. If one does not work out, it is undone and a later one is used.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Method {
    /// Lists in key order, which check the versions themselves. Most batches have no stale row, and need no read.
    Unlocked,
    /// The rows are locked and checked, and those that pass are written in lists.
    Locked,
    /// The rows are locked, and then each has its single call.
    Singly,
}

struct Batch<'a, M: Versioned> {
    rows: &'a [M],
    ids: &'a [M::Id],
    order: KeyOrder<'a, M::Id>,
    action: Action,
    partial: bool,
    method: Method,
}

/// The saved rows with their positions, and the rejected ones in the order of the batch.
type Results<M> = (Vec<(usize, Written<M>)>, Vec<Rejection>);

/// How much of the caller's order the writes must keep.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sequence {
    Any,
    /// Lists will do if they are in that order.
    Lists,
    /// A write may depend on the whole of the one before it.
    Single,
}

impl<M: Versioned<Id: Ord>> Batch<'_, M> {
    async fn attempt<D: Driver>(&mut self, session: &mut Session<'_, D>) -> Result<Results<M>, Error>
    where
        M: Record<D::Backend>,
    {
        let sequence = self.sequence(session, !session.facts().unique_fields.is_empty());
        let keeps_order =
            sequence == Sequence::Any || (sequence == Sequence::Lists && self.order.positions.is_sorted());
        if self.method == Method::Unlocked && keeps_order {
            let positions = self.order.positions.clone();
            return Ok((self.write_lists(session, positions, sequence).await?, Vec::new()));
        } else if self.method == Method::Unlocked {
            self.method = Method::Locked;
        }
        let locking = if self.action == Action::Save { Locking::FOR_WRITE } else { Locking::EXCLUSIVE };
        let stored = match self.order.lock::<M, D>(session, locking).await {
            // Only the single calls can tell for which rows a policy is the cause.
            Err(Error::Refused { .. }) => return self.write_singly(session, &[]).await,
            stored => stored?,
        };
        let found = stored.iter().map(|row| row.as_ref().map(Tag::of));
        let rejected = found.enumerate().map(|(position, found)| self.rejection(position, found));
        let rejected: Vec<_> = rejected.filter(|row| row.found.as_ref() != Some(&row.expected)).collect();
        self.check(session, &rejected)?;
        let sequence = self.sequence(session, self.changes_unique_field(session.facts(), &stored));
        if self.method == Method::Singly || sequence == Sequence::Single {
            return self.write_singly(session, &stored).await;
        }
        let is_accepted =
            |position: &usize| rejected.binary_search_by_key(position, |row| row.position).is_err();
        let positions = (0..self.rows.len()).filter(is_accepted).collect();
        Ok((self.write_lists(session, positions, sequence).await?, rejected))
    }

    fn sequence<D: Driver>(&self, session: &Session<'_, D>, changes_unique_field: bool) -> Sequence
    where
        M: Record<D::Backend>,
    {
        let (facts, rules) = (session.facts(), session.dialect().catalog());
        let is_single = match self.action {
            // No database deletes a list in its order.
            Action::Delete => {
                facts.delete != Reaction::Plain || facts.has_delete_triggers || facts.refers_to_itself
            }
            Action::Save => {
                let may_write_other_rows = facts.has_update_triggers
                    && facts.update == Reaction::Changes
                    && rules.triggers_write_own_table;
                // A foreign key may be checked only at the end of a statement, or pass a change on to other rows.
                let defeats_lists =
                    changes_unique_field && (facts.refers_to_itself || !rules.lists_keep_order);
                facts.update == Reaction::Anything || may_write_other_rows || defeats_lists
            }
        };
        // Through a subquery, the write of one row can hide another.
        let has_subquery =
            |sql: String| tokens(&sql, &session.syntax().lexical).iter().any(|word| word.is("SELECT"));
        if is_single
            || session.scope().is_some_and(RowScope::has_subquery)
            || (M::LAYOUT.has_base_query
                && session.backend.text_of(&*M::base_query()).is_ok_and(has_subquery))
        {
            Sequence::Single
        } else if self.action == Action::Save && (changes_unique_field || facts.has_update_triggers) {
            Sequence::Lists
        } else {
            Sequence::Any
        }
    }

    fn changes_unique_field(&self, facts: &Facts, stored: &[Option<M>]) -> bool {
        let changes = |row, stored| {
            facts.unique_fields.iter().any(|&field| M::field_equals(row, stored, field) != Some(true))
        };
        self.rows
            .iter()
            .zip(stored)
            .any(|(row, stored)| stored.as_ref().is_some_and(|stored| changes(row, stored)))
    }

    fn rejection(&self, position: usize, found: Option<Tag>) -> Rejection {
        Rejection { position, expected: Tag::of(&self.rows[position]), found }
    }

    /// Fails a batch that must be written whole, if it has rejected rows.
    fn check<D: Driver>(&self, session: &Session<'_, D>, rejected: &[Rejection]) -> Result<(), Error> {
        match rejected.first().filter(|_| !self.partial) {
            Some(first) => {
                Err(Error::rejected(session.table, rejected.into()).about(&self.ids[first.position]))
            }
            None => Ok(()),
        }
    }

    /// Writes the rows at these positions. If their single calls might have fared otherwise, the attempt starts again
    /// with a later method.
    async fn write_lists<D: Driver>(
        &mut self,
        session: &mut Session<'_, D>,
        positions: Vec<usize>,
        sequence: Sequence,
    ) -> Result<Vec<(usize, Written<M>)>, Error>
    where
        M: Record<D::Backend>,
    {
        let mut entries = Vec::with_capacity(positions.len());
        for &position in &positions {
            let (row, tag) = (&self.rows[position], Tag::of(&self.rows[position]));
            let next = match self.action {
                Action::Save => M::LAYOUT.next_of_all(&tag, session.facts().zone)?,
                Action::Delete => Tag::default(),
            };
            let expected = (self.method == Method::Unlocked).then_some(tag);
            entries.push(Entry { id: &self.ids[position], row, expected, next });
        }
        let result = match self.action {
            Action::Save => save_lists(session, entries, sequence).await,
            Action::Delete => delete_lists(session, &entries).await.map(|()| Some(Vec::new())),
        };
        self.method = match result {
            Ok(Some(written)) => return Ok(positions.into_iter().zip(written).collect()),
            Err(Error::Stale { .. }) if self.method == Method::Unlocked => Method::Locked,
            Ok(None) | Err(Error::Stale { .. }) => Method::Singly,
            Err(error) if self.may_depend_on_order(&error) => Method::Singly,
            Err(error) => return Err(error),
        };
        Err(session.start_again())
    }

    fn may_depend_on_order(&self, error: &Error) -> bool {
        use DatabaseErrorKind::{
            ExclusionViolation, ForeignKeyViolation, RestrictViolation, UniqueViolation,
        };
        matches!(
            (self.action, error),
            (
                Action::Save,
                Error::Database(DieselError::DatabaseError(UniqueViolation | ExclusionViolation, _))
            ) | (
                Action::Delete,
                Error::Database(DieselError::DatabaseError(ForeignKeyViolation | RestrictViolation, _))
            )
        )
    }

    /// Makes the single calls. `stored` has the rows as they were when they were locked, if they all could be.
    async fn write_singly<D: Driver>(
        &self,
        session: &mut Session<'_, D>,
        stored: &[Option<M>],
    ) -> Result<Results<M>, Error>
    where
        M: Record<D::Backend>,
    {
        let reaction =
            if self.action == Action::Save { session.facts().update } else { session.facts().delete };
        // If the batch goes on after a refusal, what a trigger did in place of the write must be undone.
        let scope = if self.partial && reaction != Reaction::Plain { Scope::Atomic } else { Scope::Bare };
        let was_current = |position: usize| {
            stored
                .get(position)
                .and_then(Option::as_ref)
                .is_some_and(|row| Tag::of(&self.rows[position]).matches(row))
        };
        let (mut written, mut rejected) = (Vec::new(), Vec::new());
        for position in 0..self.rows.len() {
            let result = match scope {
                Scope::Bare => self.write_one(session, position).await,
                _ => scoped!(session, scope, self.write_one(session, position)),
            };
            let found = match result {
                Ok(row) => {
                    written.extend(row.map(|row| (position, row)));
                    continue;
                }
                Err(Error::Stale { found, .. }) => Some(found),
                Err(Error::NotFound { .. }) if self.action == Action::Delete && was_current(position) => {
                    // A cascade from an earlier row of the batch may have deleted it, as the caller wanted.
                    let hidden = read::own::<M, D>(session, Which::Key(&self.ids[position])).await?;
                    if hidden.is_empty() {
                        continue;
                    }
                    None
                }
                Err(Error::NotFound { .. }) => None,
                Err(Error::Refused { source: None, .. }) => Some(Tag::of(&self.rows[position])),
                Err(error) => return Err(error),
            };
            rejected.push(self.rejection(position, found));
        }
        self.check(session, &rejected).map(|()| (written, rejected))
    }

    async fn write_one<D: Driver>(
        &self,
        session: &mut Session<'_, D>,
        position: usize,
    ) -> Result<Option<Written<M>>, Error>
    where
        M: Record<D::Backend>,
    {
        let (id, row, tag) = (&self.ids[position], &self.rows[position], Tag::of(&self.rows[position]));
        if self.action == Action::Save {
            return Write::whole(id, row, Some(&tag)).save_whole(session).await.map(Some);
        }
        let found = save::delete_at::<M, D>(session, id, Some(&tag)).await?;
        found.map_or(Ok(None), |found| Err(read::stale(&tag, &found)))
    }
}

/// Gives `None` if the server has not kept an order that matters.
async fn save_lists<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    entries: Vec<Entry<'_, M>>,
    sequence: Sequence,
) -> Result<Option<Vec<Written<M>>>, Error> {
    let fields: Vec<_> = (0..M::LAYOUT.data.len()).collect();
    let reads_back = !entries.iter().all(|entry| stores_as_sent(session, entry.row, 0..fields.len()));
    let written =
        write_all(session, entries, WriteOptions { fields: &fields, kept: &[], reads_back }).await?;
    Ok((sequence == Sequence::Any || !written.were_reordered).then_some(written.rows))
}

/// Fails as stale if a row is not deleted, or if a cascade has taken it first.
async fn delete_lists<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    entries: &[Entry<'_, M>],
) -> Result<(), Error> {
    let backend = session.backend;
    for chunk in entries.chunks(list::chunk_rows(backend, M::LAYOUT.keys.len() + M::LAYOUT.versions.len())) {
        let within = session.guarded(true);
        let count = session.execute::<ByText>(list::delete(backend, &within, chunk)).await?;
        session.confirm_by(count).await?;
        if count != chunk.len() {
            return Err(Error::stale_somewhere(session.table));
        }
    }
    Ok(())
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
