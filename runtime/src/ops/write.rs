//! The UPDATE of one row, which every single-row write comes down to.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::careful;
use super::read::{self, Which};
use crate::backend::Backend;
use crate::backend::facts::{Facts, Key, Reaction};
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::lock::Locking;
use crate::model::values::{Clause, Record};
use crate::session::Session;
use crate::session::frame::Scope;
use crate::sql::restriction::Restriction;
use crate::sql::row::{self, Set};
use crate::sql::syntax::{OVERFLOW_MARK, Returning, Syntax};
use crate::sql::{ByText, Save, SaveAndReturn, Sql};
use crate::types::error::Error;
use crate::types::outcome::Guarded;
use crate::types::slots::Slots;
use crate::types::tag::Tag;
use crate::types::version::Advance;

pub(crate) struct Write<'a, 'c, M: Versioned, DB> {
    pub id: &'a M::Id,
    pub set: Set<'a, 'c, M, DB>,
    /// The versions that the row must have, or `None` if any will do.
    pub expected: Option<&'a Tag>,
    /// The versions to advance.
    pub advance: Slots,
    pub condition: Option<&'a mut Clause<'c, DB>>,
    /// The `ON UPDATE` columns that must not move.
    pub kept: &'a [String],
    /// Whether we have locked the row, which then need no longer be inside the model's `base_query`.
    pub is_held: bool,
    /// Whether the fields of the struct that are not written are those of the stored row.
    pub knows_row: bool,
}

/// A write that matched its row.
pub(crate) enum Written<M> {
    Returned(M),
    /// The row was not read. These are the versions that were written.
    Counted(Tag),
}

/// Whether these versions can be checked in SQL.
pub(crate) fn comparable(syntax: &Syntax, layout: &Layout, versions: Slots) -> bool {
    syntax.compares_timestamps || !versions.overlaps(layout.computed_slots())
}

/// Whether a write of these fields of a row is known to store just what the struct holds.
pub(crate) fn stores_as_sent<M: Versioned, D: Driver>(
    session: &Session<'_, D>,
    row: &M,
    mut fields: impl Iterator<Item = usize>,
) -> bool {
    let facts = session.facts();
    let storage = |field: usize| facts.storage.get(field).and_then(Option::as_ref);
    facts.update == Reaction::Plain
        && M::LAYOUT.is_predictable()
        && fields.all(|field| storage(field).is_some_and(|storage| storage.keeps(M::show_field(row, field))))
}

/// Whether a trigger or a narrow column has kept a version that should have become `next`.
pub(crate) fn has_kept_a_version<M: Versioned>(stored: &M, next: &Tag) -> bool {
    let counts = |slot: usize| matches!(M::LAYOUT.versions[slot].advance, Advance::ByOne { .. });
    next.iter().any(|(slot, number)| counts(slot) && M::version_of(stored, slot) == number - 1)
}

/// Names the failure that a version at its maximum raises inside a statement.
pub(crate) fn name_overflow(layout: &Layout, error: DieselError) -> Error {
    match &error {
        DieselError::DatabaseError(DatabaseErrorKind::Unknown, details)
            if details.message().contains(OVERFLOW_MARK) =>
        {
            layout.overflow()
        }
        _ => error.into(),
    }
}

impl<'a, 'c, M: Record<DB>, DB: Backend> Write<'a, 'c, M, DB> {
    pub fn new(id: &'a M::Id, set: Set<'a, 'c, M, DB>, expected: Option<&'a Tag>, advance: Slots) -> Self {
        Self { id, set, expected, advance, condition: None, kept: &[], is_held: false, knows_row: false }
    }

    pub fn whole(id: &'a M::Id, row: &'a M, expected: Option<&'a Tag>) -> Self {
        Self {
            knows_row: expected.is_some(),
            ..Self::new(id, Set::Row(row), expected, M::LAYOUT.all_slots())
        }
    }

    /// Writes some data fields, and advances every version.
    pub fn fields(id: &'a M::Id, row: &'a M, fields: &'a [usize], expected: Option<&'a Tag>) -> Self {
        let set = if fields.len() == M::LAYOUT.data.len() { Set::Row(row) } else { Set::Fields(row, fields) };
        Self::new(id, set, expected, M::LAYOUT.all_slots())
    }

    /// The least that this write must run in.
    pub fn scope<D: Driver>(&self, session: &Session<'_, D>) -> Scope {
        let is_one_statement = !self.reads_first(session.syntax())
            && (returns_stored_row(session) || self.is_predictable(session));
        let facts = session.facts();
        if facts.update == Reaction::Anything || facts.may_undo_updates() {
            Scope::Atomic
        } else if self.may_be_put_back(facts) {
            // A savepoint for a trigger that is not known to exist would slow down every such call.
            if facts.has_unseen_triggers { Scope::Reread } else { Scope::Atomic }
        } else if is_one_statement && !session.retry.has_polled() {
            Scope::Write
        } else {
            // Only a COMMIT can keep new readers out while it waits for the old ones.
            Scope::Reread
        }
    }

    /// Whether a trigger may put back a column of a changeset, which neither the count nor the version would show.
    pub(super) fn may_be_put_back(&self, facts: &Facts) -> bool {
        let Set::Changes(changes) = &self.set else { return false };
        (changes.is_exact && facts.has_unseen_triggers)
            || changes.columns.iter().any(|it| facts.restored.has(it))
    }

    /// Writes, and gives the stored row. If the row is at other versions or fails the condition, gives it as it is.
    pub async fn apply<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<Guarded<M>, Error> {
        if session.facts().update == Reaction::Anything || self.may_be_put_back(session.facts()) {
            return Box::pin(careful::update(session, self, None)).await;
        }
        match self.check_and_execute(session).await? {
            None => Box::pin(self.explain_miss(session)).await.map(Guarded::Refused),
            Some(Written::Returned(row)) => Ok(Guarded::Applied(row)),
            Some(Written::Counted(next)) => self.read_back(session, &next).await.map(Guarded::Applied),
        }
    }

    /// Reads the row that was just written with these versions.
    pub(super) async fn read_back<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        next: &Tag,
    ) -> Result<M, Error> {
        let stored = read::own::<M, D>(session, Which::Key(self.id)).await?.pop().map(|(row, _)| row);
        if stored.is_none() && session.facts().may_undo_updates() {
            // A trigger has deleted the row, which only the answer of the UPDATE itself can show.
            return Err(session.distrust().await);
        }
        stored.filter(|row| !has_kept_a_version(row, next)).ok_or_else(|| Error::refused(session.table))
    }

    /// As `apply`, where a row at other versions is stale.
    pub async fn save<D: Driver<Backend = DB>>(&mut self, session: &mut Session<'_, D>) -> Result<M, Error> {
        self.apply(session).await?.into_result().map_err(|found| self.stale(&found))
    }

    /// As `save` for a caller who has the whole row, which is read back only if it may differ from what was sent.
    pub async fn save_whole<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<Written<M>, Error> {
        if !self.is_predictable(session) {
            return self.save(session).await.map(Written::Returned);
        }
        match self.check_and_execute(session).await? {
            Some(written) => Ok(written),
            None => Err(Box::pin(self.explain_miss(session)).await.map(|found| self.stale(&found))?),
        }
    }

    /// Gives the row that kept the write from matching.
    async fn explain_miss<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<M, Error> {
        let which = Which::<M, _>::tested(self.id, self.condition.as_deref_mut());
        let found = read::single(M::LAYOUT, read::fresh(session, which).await?)?;
        // The guard has failed, a policy has hidden the row from the write, the write could move the row out of the
        // call's scope, or the row has changed again since.
        if self.accepts(&found) { Err(session.distrust().await) } else { Ok(found.0) }
    }

    /// Whether a row, as `Which::tested` numbers it, is one to write.
    pub(super) fn accepts(&self, (row, meets): &(M, usize)) -> bool {
        self.expected.is_none_or(|tag| tag.matches(row)) && (self.condition.is_none() || *meets == 1)
    }

    pub fn stale(&self, found: &M) -> Error {
        read::stale(&self.expected.cloned().unwrap_or_default(), found)
    }

    /// Runs the UPDATE and nothing else, with these versions to check and to write. Gives `None` if no row matched.
    pub async fn execute<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
        checked: Option<&Tag>,
        next: Tag,
    ) -> Result<Option<Written<M>>, Error> {
        let within = session.guarded_update(self.is_scoped(session));
        let returns = returns_stored_row(session) && !self.is_predictable(session);
        let (backend, is_whole) = (session.backend, matches!(self.set, Set::Row(_)));
        let is_plain_save = is_whole
            && self.condition.is_none()
            && self.kept.is_empty()
            && checked.map_or(Slots::NONE, Tag::slots) == M::LAYOUT.all_slots();
        let written = if returns {
            let rows = match is_plain_save {
                true => {
                    {
                        let sql = self.statement(backend, &within, checked, &next, true);
                        session.fetch::<M, SaveAndReturn<M>, _>(sql, Numbered(false))
                    }
                    .await
                }
                false => {
                    {
                        let sql = self.statement(backend, &within, checked, &next, true);
                        session.fetch::<M, ByText, _>(sql, Numbered(false))
                    }
                    .await
                }
            };
            rows.map(|mut rows| rows.pop().map(|(row, _)| Written::Returned(row)))
        } else {
            let count = match is_plain_save {
                true => {
                    session.execute::<Save<M>>(self.statement(backend, &within, checked, &next, false)).await
                }
                false => {
                    session.execute::<ByText>(self.statement(backend, &within, checked, &next, false)).await
                }
            };
            count.map(|count| (count > 0).then_some(Written::Counted(next)))
        };
        written.map_err(|error| name_overflow(M::LAYOUT, error))
    }

    /// Works out the next versions, and has the expected ones checked by the UPDATE or else under a lock.
    pub async fn check_and_execute<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<'_, D>,
    ) -> Result<Option<Written<M>>, Error> {
        let (layout, expected) = (M::LAYOUT, self.expected);
        let is_expected = |(stored, _): &(M, usize)| expected.is_none_or(|tag| tag.matches(stored));
        if expected.is_some_and(|tag| !layout.holds(tag)) {
            return Ok(None);
        }
        if self.reads_first(session.syntax()) {
            let locking = Locking { is_scoped: self.is_scoped(session), ..Locking::FOR_WRITE };
            let stored = read::locked::<M, D>(session, Which::Key(self.id), locking).await?.pop();
            let Some((stored, _)) = stored.filter(is_expected) else { return Ok(None) };
            let next = layout.next(&Tag::of(&stored), self.advance, session.facts().zone)?;
            return self.execute(session, None, next).await;
        }
        if !self.is_held {
            read::lock_in_time::<M, D>(session, self.id).await?;
        }
        match expected.map(|tag| layout.next(tag, self.advance, session.facts().zone)).transpose() {
            Ok(next) => self.execute(session, expected, next.unwrap_or_default()).await,
            // A client may claim the maximum for a row that is nowhere near it.
            Err(overflow) => {
                let stored = read::fresh::<M, D>(session, Which::Key(self.id)).await?.pop();
                if stored.as_ref().is_some_and(is_expected) { Err(overflow) } else { Ok(None) }
            }
        }
    }

    pub(super) fn is_scoped<D: Driver>(&self, session: &Session<'_, D>) -> bool {
        !self.is_held || session.facts().key != Key::Unique
    }

    /// Whether the struct that is written will be the stored row, once it has its next versions.
    fn is_predictable<D: Driver>(&self, session: &Session<'_, D>) -> bool {
        match self.set {
            Set::Row(row) if self.knows_row => stores_as_sent(session, row, 0..M::LAYOUT.data.len()),
            Set::Fields(row, fields) if self.knows_row => {
                stores_as_sent(session, row, fields.iter().copied())
            }
            _ => false,
        }
    }

    /// Whether the row must be locked and read first, to compare a version or to compute the next.
    fn reads_first(&self, syntax: &Syntax) -> bool {
        let known = self.expected.map_or(Slots::NONE, Tag::slots);
        self.advance.without(known).overlaps(M::LAYOUT.computed_slots())
            || !comparable(syntax, M::LAYOUT, known)
    }

    pub(super) fn statement(
        &self,
        backend: &DB,
        within: &Restriction,
        checked: Option<&Tag>,
        next: &Tag,
        returns: bool,
    ) -> Sql<'_, DB> {
        let mut sql = row::update(backend, within, &self.set, self.advance, next);
        sql.keep(M::LAYOUT, self.kept).where_key::<M>(backend, within, self.id).and_versions::<M>(checked);
        for &field in &within.pinned {
            let row = match self.set {
                Set::Row(row) => row,
                Set::Fields(row, fields) if fields.contains(&field) => row,
                _ => continue,
            };
            sql.and_pinned(backend, M::LAYOUT, field, |sql| sql.node(M::data_value(row, field, backend)));
        }
        if let Some(condition) = &self.condition {
            sql.and(&***condition);
        }
        if returns {
            sql.returning::<M>();
        }
        sql
    }
}

/// Whether an UPDATE of one row can show that row as it is stored, and that is faster than reading it.
fn returns_stored_row<D: Driver>(session: &Session<'_, D>) -> bool {
    let is_faster = match session.syntax().returning {
        Returning::Never => false,
        Returning::SingleRows => !(D::BLOCKING && session.is_in_callers_transaction()),
        Returning::Always => true,
    };
    is_faster && session.facts().update == Reaction::Plain
}

impl<M: Versioned> Written<M> {
    /// The stored row, given the one that was sent.
    pub fn stored(self, mut sent: M) -> M {
        match self {
            Self::Returned(row) => row,
            Self::Counted(next) => {
                next.store_in(&mut sent);
                sent
            }
        }
    }
}
