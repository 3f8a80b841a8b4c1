//! The UPDATE of one row, which every single-row write comes down to.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::read::{self, Which};
use crate::backend::Backend;
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::lock::Locking;
use crate::model::values::{Clause, Model};
use crate::session::Session;
use crate::session::frame::Scope;
use crate::sql::row::{self, Set};
use crate::sql::syntax::{OVERFLOW_MARK, Returning, Syntax};
use crate::sql::{ByText, Save, Sql};
use crate::types::error::Error;
use crate::types::slots::Slots;
use crate::types::tag::Tag;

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

/// Whether a row that was written whole must be read back to show what the database made of it.
pub(crate) fn rereads(syntax: &Syntax, layout: &Layout) -> bool {
    match syntax.returning {
        Returning::BeforeTriggers => true,
        Returning::Stored => false,
        Returning::Nothing => !layout.is_predictable(),
    }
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

impl<'a, 'c, M: Model<DB>, DB: Backend> Write<'a, 'c, M, DB> {
    pub fn new(id: &'a M::Id, set: Set<'a, 'c, M, DB>, expected: Option<&'a Tag>, advance: Slots) -> Self {
        Self { id, set, expected, advance, condition: None, kept: &[] }
    }

    pub fn whole(id: &'a M::Id, row: &'a M, expected: Option<&'a Tag>) -> Self {
        Self::new(id, Set::Row(row), expected, M::LAYOUT.all_slots())
    }

    /// Writes some data fields, and advances every version.
    pub fn fields(id: &'a M::Id, row: &'a M, fields: &'a [usize], expected: Option<&'a Tag>) -> Self {
        let set = if fields.len() == M::LAYOUT.data.len() { Set::Row(row) } else { Set::Fields(row, fields) };
        Self::new(id, set, expected, M::LAYOUT.all_slots())
    }

    /// The least that this write must run in.
    pub fn scope(&self, syntax: &Syntax) -> Scope {
        let is_whole = matches!(self.set, Set::Row(_)) && !self.expected_slots().is_empty();
        let needs_no_read_back =
            syntax.returning == Returning::Stored || (is_whole && !rereads(syntax, M::LAYOUT));
        if needs_no_read_back && !self.reads_first(syntax) { Scope::Bare } else { Scope::Reread }
    }

    /// Writes, and gives the stored row, or `None` if no row matched.
    pub async fn try_apply<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<Option<M>, Error> {
        Ok(match self.check_and_execute(session).await? {
            None => None,
            Some(Written::Returned(row)) => Some(row),
            Some(Written::Counted(_)) => Some(read::only(read::fresh(session, Which::Key(self.id)).await?)?),
        })
    }

    /// As `try_apply`, where a miss means that the row is stale or gone.
    pub async fn apply<D: Driver<Backend = DB>>(&mut self, session: &mut Session<D>) -> Result<M, Error> {
        match self.try_apply(session).await? {
            Some(row) => Ok(row),
            None => Err(read::explain_miss::<M, D>(session, self.id, self.expected).await),
        }
    }

    /// As `apply` for a caller who has the whole row, which is read back only if it may differ from what was sent.
    pub async fn apply_whole<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<Written<M>, Error> {
        if rereads(session.syntax(), M::LAYOUT) {
            return self.apply(session).await.map(Written::Returned);
        }
        match self.check_and_execute(session).await? {
            Some(written) => Ok(written),
            None => Err(read::explain_miss::<M, D>(session, self.id, self.expected).await),
        }
    }

    /// Runs the UPDATE and nothing else, with these versions to check and to write. Gives `None` if no row matched.
    pub async fn execute<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        checked: Option<&Tag>,
        next: Tag,
    ) -> Result<Option<Written<M>>, Error> {
        let backend = session.backend;
        let is_plain_save = matches!(self.set, Set::Row(_))
            && self.condition.is_none()
            && self.kept.is_empty()
            && checked.map_or(Slots::NONE, Tag::slots) == M::LAYOUT.all_slots();
        let written = if session.syntax().returning == Returning::Stored {
            let rows = match is_plain_save {
                true => {
                    session
                        .fetch::<M, Save<M>, _>(self.statement(backend, checked, &next), Numbered(false))
                        .await
                }
                false => {
                    session
                        .fetch::<M, ByText, _>(self.statement(backend, checked, &next), Numbered(false))
                        .await
                }
            };
            rows.map(|mut rows| rows.pop().map(|(row, _)| Written::Returned(row)))
        } else {
            let count = match is_plain_save {
                true => session.execute::<Save<M>>(self.statement(backend, checked, &next)).await,
                false => session.execute::<ByText>(self.statement(backend, checked, &next)).await,
            };
            count.map(|count| (count > 0).then_some(Written::Counted(next)))
        };
        written.map_err(|error| name_overflow(M::LAYOUT, error))
    }

    /// Works out the next versions, and has the expected ones checked by the UPDATE or else under a lock.
    async fn check_and_execute<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<Option<Written<M>>, Error> {
        let (layout, expected) = (M::LAYOUT, self.expected);
        let is_expected = |(stored, _): &(M, usize)| expected.is_none_or(|tag| tag.matches(stored));
        if expected.is_some_and(|tag| !layout.holds(tag)) {
            return Ok(None);
        }
        if self.reads_first(session.syntax()) {
            let stored = read::locked::<M, D>(session, Which::Key(self.id), Locking::FOR_WRITE).await?.pop();
            let Some((stored, _)) = stored.filter(is_expected) else { return Ok(None) };
            let next = layout.next(&Tag::of(&stored), self.advance)?;
            return self.execute(session, None, next).await;
        }
        read::lock_in_time::<M, D>(session, self.id).await?;
        match expected.map(|tag| layout.next(tag, self.advance)).transpose() {
            Ok(next) => self.execute(session, expected, next.unwrap_or_default()).await,
            // A client may claim the maximum for a row that is nowhere near it.
            Err(overflow) => {
                let stored = read::fresh::<M, D>(session, Which::Key(self.id)).await?.pop();
                if stored.as_ref().is_some_and(is_expected) { Err(overflow) } else { Ok(None) }
            }
        }
    }

    fn expected_slots(&self) -> Slots {
        self.expected.map_or(Slots::NONE, Tag::slots)
    }

    /// Whether the row must be locked and read first, to compare a version or to compute the next.
    fn reads_first(&self, syntax: &Syntax) -> bool {
        let known = self.expected_slots();
        self.advance.without(known).overlaps(M::LAYOUT.computed_slots())
            || !comparable(syntax, M::LAYOUT, known)
    }

    fn statement(&self, backend: &DB, checked: Option<&Tag>, next: &Tag) -> Sql<'_, DB> {
        let mut sql = row::update(backend, &self.set, self.advance, next);
        sql.keep(M::LAYOUT, self.kept).where_key::<M>(self.id).and_versions::<M>(checked);
        if let Some(condition) = &self.condition {
            sql.and(&***condition);
        }
        if backend.dialect().syntax().returning == Returning::Stored {
            sql.returning::<M>();
        }
        sql
    }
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
