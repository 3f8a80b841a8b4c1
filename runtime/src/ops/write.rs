//! The UPDATE of one row, which every single-row write comes down to.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::read::{self, Locking, Which};
use crate::dialect::{Backend, Family, OVERFLOW_MARK};
use crate::driver::Driver;
use crate::model::layout::Layout;
use crate::session::{Progress, Scope, Session};
use crate::sql::row::{self, Set};
use crate::sql::{ByText, Clause, Save, Sql};
use crate::{Error, Model, Tag, Versioned};

pub(crate) struct Write<'a, 'c, M: Versioned, DB> {
    pub id: &'a M::Id,
    pub set: Set<'a, 'c, M, DB>,
    /// The versions that the row must have.
    pub expected: &'a Tag,
    /// The versions to advance.
    pub advance: u64,
    pub condition: Option<&'a mut Clause<'c, DB>>,
    /// InnoDB's `ON UPDATE` columns that must not move.
    pub kept: &'a [String],
}

/// A write that matched its row.
pub(crate) enum Sent<M> {
    Returned(M),
    /// The backend returns nothing. These are the versions that were written.
    Counted(Tag),
}

/// Whether `expected` can be checked in SQL. SQLite compares timestamps as text, and one time has many spellings.
pub(crate) fn comparable<DB: Backend>(layout: &Layout, expected: u64) -> bool {
    DB::DIALECT.family != Family::Sqlite || expected & layout.computed_slots() == 0
}

/// Whether a row that was written whole must be read back to show what the database made of it.
pub(crate) fn rereads<DB: Backend>(layout: &Layout) -> bool {
    match DB::DIALECT.family {
        Family::Sqlite => true,
        Family::Postgres => false,
        Family::InnoDb => !layout.is_predictable(),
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
    pub fn new(id: &'a M::Id, set: Set<'a, 'c, M, DB>, expected: &'a Tag, advance: u64) -> Self {
        Self { id, set, expected, advance, condition: None, kept: &[] }
    }

    pub fn whole(id: &'a M::Id, row: &'a M, expected: &'a Tag) -> Self {
        Self::new(id, Set::Row(row), expected, M::LAYOUT.all_slots())
    }

    /// Writes some data fields, and advances every version.
    pub fn fields(id: &'a M::Id, row: &'a M, fields: &'a [usize], expected: &'a Tag) -> Self {
        let set = if fields.len() == M::LAYOUT.data.len() { Set::Row(row) } else { Set::Fields(row, fields) };
        Self::new(id, set, expected, M::LAYOUT.all_slots())
    }

    /// The least that this write must run in.
    pub fn scope(&self) -> Scope {
        let returns = DB::DIALECT.family == Family::Postgres;
        let whole = matches!(self.set, Set::Row(_)) && !self.expected.is_empty();
        let alone = !self.reads_first() && (returns || (whole && !rereads::<DB>(M::LAYOUT)));
        if alone { Scope::Bare } else { Scope::Reread }
    }

    /// Whether the row must be locked and read first, to compare a version or to compute the next.
    fn reads_first(&self) -> bool {
        let known = self.expected.slots();
        self.advance & !known & M::LAYOUT.computed_slots() != 0 || !comparable::<DB>(M::LAYOUT, known)
    }

    fn statement(&self, checked: &Tag, next: &Tag) -> Sql<'_, DB> {
        let mut sql = row::update(&self.set, self.advance, next);
        sql.keep(M::LAYOUT, self.kept).where_key::<M>(self.id).and_versions::<M>(checked);
        if let Some(condition) = &self.condition {
            sql.and(&***condition);
        }
        if DB::DIALECT.family == Family::Postgres {
            sql.returning::<M>();
        }
        sql
    }

    /// Writes, and gives `None` if no row matched.
    pub async fn send<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<Option<Sent<M>>, Error> {
        let layout = M::LAYOUT;
        if !layout.holds(self.expected) {
            return Ok(None);
        }
        if self.reads_first() {
            let stored = read::locked::<M, D>(session, Which::Key(self.id), Locking::FOR_WRITE).await?.pop();
            let Some((stored, _)) = stored.filter(|(stored, _)| self.expected.matches(stored)) else {
                return Ok(None);
            };
            let next = layout.next(&Tag::of(&stored), self.advance)?;
            return self.transmit(session, &Tag::default(), next).await;
        }
        read::lock_in_time::<M, D>(session, self.id).await?;
        match layout.next(self.expected, self.advance) {
            Ok(next) => self.transmit(session, self.expected, next).await,
            // A client may claim the maximum for a row that is nowhere near it.
            Err(overflow) => {
                let stored = read::fresh::<M, D>(session, Which::Key(self.id)).await?.pop();
                if stored.is_some_and(|(stored, _)| self.expected.matches(&stored)) {
                    Err(overflow)
                } else {
                    Ok(None)
                }
            }
        }
    }

    /// Runs the statement with these versions to check and to write.
    pub async fn transmit<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
        checked: &Tag,
        next: Tag,
    ) -> Result<Option<Sent<M>>, Error> {
        let all = M::LAYOUT.all_slots();
        let fixed = matches!(self.set, Set::Row(_))
            && self.condition.is_none()
            && self.kept.is_empty()
            && checked.slots() == all;
        session.progress = Progress::Sent;
        let sent = if DB::DIALECT.family == Family::Postgres {
            let rows = match fixed {
                true => M::fetch::<D, Save<M>>(&mut session.driver, self.statement(checked, &next), false),
                false => M::fetch::<D, ByText>(&mut session.driver, self.statement(checked, &next), false),
            };
            rows.get().await.map(|mut rows| rows.pop().map(|(row, _)| Sent::Returned(row)))
        } else {
            let count = match fixed {
                true => session.execute::<Save<M>>(self.statement(checked, &next)).await,
                false => session.execute::<ByText>(self.statement(checked, &next)).await,
            };
            count.map(|count| (count > 0).then_some(Sent::Counted(next)))
        };
        let sent = sent.map_err(|error| name_overflow(M::LAYOUT, error))?;
        session.progress = if sent.is_some() { Progress::Applied } else { Progress::Unwritten };
        Ok(sent)
    }

    /// Writes, and gives the stored row, or `None` if no row matched.
    pub async fn run<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<Option<M>, Error> {
        Ok(match self.send(session).await? {
            None => None,
            Some(Sent::Returned(row)) => Some(row),
            Some(Sent::Counted(_)) => Some(read::only(read::fresh(session, Which::Key(self.id)).await?)?),
        })
    }

    /// As `run`, where a miss means that the row is stale or gone.
    pub async fn run_checked<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<M, Error> {
        match self.run(session).await? {
            Some(row) => Ok(row),
            None => Err(read::explain_miss::<M, D>(session, self.id, self.expected).await),
        }
    }

    /// As `run_checked` for a whole row, which is read back only if it may differ from what was sent.
    pub async fn save<D: Driver<Backend = DB>>(
        &mut self,
        session: &mut Session<D>,
    ) -> Result<Sent<M>, Error> {
        if rereads::<DB>(M::LAYOUT) {
            return self.run_checked(session).await.map(Sent::Returned);
        }
        match self.send(session).await? {
            Some(sent) => Ok(sent),
            None => Err(read::explain_miss::<M, D>(session, self.id, self.expected).await),
        }
    }
}

impl<M: Versioned> Sent<M> {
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
