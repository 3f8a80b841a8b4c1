//! What a call knows or assumes about its model's table, and how it finds out when that is wrong.

use std::any::TypeId;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::frame::Scope;
use super::memory::{self, Subject};
use super::{Session, enclosing, scoped};
use crate::backend::facts::{self, Facts, Key, Reaction};
use crate::backend::locks::Timeouts;
use crate::driver::Driver;
use crate::driver::rows::Strings;
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::sql::Sql;
use crate::sql::restriction::{Guard, Restriction};
use crate::sql::scope::RowScope;
use crate::types::error::Error;
use crate::types::reply::Reply;

/// A call that is cancelled later than this is likely to have been waiting for a lock.
const LIKELY_WAITING: Duration = Duration::from_millis(20);

pub(super) struct Table {
    layout: &'static Layout,
    pub subject: Subject,
    facts: Arc<Facts>,
    in_callers_transaction: bool,
    /// While the facts are only assumed, the databases that have them.
    assumed_of: Option<Arc<str>>,
    /// Where a server goes on waiting for a client that has gone: when this async call began, until it ends in order.
    pub unfinished_since: Option<Instant>,
    /// Whether such calls of this model have lately been cancelled.
    pub expects_cancellation: bool,
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.unfinished_since.is_some_and(|start| start.elapsed() >= LIKELY_WAITING) {
            memory::note_cancellation(self.subject);
        }
    }
}

impl<'s, D: Driver> Session<'s, D> {
    /// Gets the facts about the table of `M`, from memory if they are likely to be there. Every call of a model begins
    /// with this. It refuses a table or a connection on which the call could not be right.
    pub async fn recall<M: Versioned>(&mut self) -> Result<(), Error> {
        self.read_scope(M::LAYOUT);
        let dialect = std::ptr::from_ref(self.syntax()).addr();
        let subject = Subject { model: TypeId::of::<M>(), dialect, is_blocking: D::BLOCKING };
        if self.guess(subject, M::LAYOUT) { Ok(()) } else { Box::pin(self.learn_first()).await }
    }

    fn read_scope(&mut self, layout: &Layout) {
        if let Some(conditions) = self.conditions.take() {
            self.scope = Some(RowScope::new(self.backend, layout, conditions));
        }
    }

    /// The call's filters and tenant, once it has recalled its table.
    pub fn scope(&self) -> Option<&RowScope<'s, D::Backend>> {
        self.scope.as_ref()
    }

    /// Notes the columns that a changeset writes. It comes before `recall`.
    pub fn will_write(&mut self, layout: &Layout, columns: &[String]) {
        self.read_scope(layout);
        if let Some(scope) = &mut self.scope {
            scope.needs_check |= columns.iter().any(|column| scope.reads(column));
        }
    }

    /// An update that may move its row out of the call's scope goes the way that reads the row again and can be undone.
    fn for_scope(&self, facts: Arc<Facts>) -> Arc<Facts> {
        match &self.scope {
            Some(scope) if scope.needs_check || facts.generated.iter().any(|column| scope.reads(column)) => {
                Arc::new(Facts { update: Reaction::Anything, ..(*facts).clone() })
            }
            _ => facts,
        }
    }

    /// Whether the call has a scope, and a row outside it could have the same key as one inside.
    pub fn may_meet_twins(&self) -> bool {
        self.scope.is_some() && self.facts().key != Key::Unique
    }

    /// Whether the model's `base_query` or the call's scope leaves out some rows of the table.
    pub fn hides_rows(&self) -> bool {
        self.scope.is_some() || self.known.as_ref().is_some_and(|table| table.layout.has_base_query)
    }

    /// Says whether there was a guess to go by.
    fn guess(&mut self, subject: Subject, layout: &'static Layout) -> bool {
        let (now, in_callers_transaction) = (Instant::now(), self.depth().is_ok_and(|depth| depth > 0));
        let guess = memory::guess(subject, enclosing::address(&mut self.driver), now)
            .filter(|guess| guess.facts.unsuitable.is_none() && !guess.facts.replicates_statements)
            .filter(|guess| in_callers_transaction || !guess.facts.is_partial);
        let (facts, assumed_of) = guess.map(|guess| (guess.facts, guess.databases)).unzip();
        let can_be_orphaned = !D::BLOCKING && self.locks().timeouts == Timeouts::PerConnection;
        let has_guess = assumed_of.is_some();
        self.forget_table();
        self.known = Some(Table {
            layout,
            subject,
            facts: self.for_scope(facts.unwrap_or_default()),
            in_callers_transaction,
            assumed_of,
            unfinished_since: can_be_orphaned.then_some(now),
            expects_cancellation: can_be_orphaned && memory::expects_cancellation(subject),
        });
        has_guess
    }

    pub(super) fn forget_table(&mut self) {
        if let Some(mut table) = self.known.take() {
            table.unfinished_since = None;
        }
    }

    async fn learn_first(&mut self) -> Result<(), Error> {
        loop {
            let Err(error) = scoped!(self, Scope::Bare, self.learn()) else { return Ok(()) };
            self.pause(error).await?;
        }
    }

    /// Asks the catalog.
    async fn learn(&mut self) -> Result<(), Error> {
        let Some(Table { layout, subject, in_callers_transaction, .. }) = self.known else { return Ok(()) };
        let (dialect, in_transaction, start) = (self.dialect(), self.depth()? > 0, Instant::now());
        if in_transaction {
            // A transaction that has read can no longer wait for a lock on the whole database.
            self.take_write_lock(layout).await?;
        }
        let reading = Reply::of(facts::read(dialect, &mut self.executor(), layout, in_callers_transaction))
            .get()
            .await?;
        if let Some(reason) = dialect.unfit_setting(&reading.settings, in_transaction) {
            return Err(Error::Invalid(reason));
        }
        let facts = memory::remember(subject, enclosing::address(&mut self.driver), reading, start);
        let unsuitable = facts.unsuitable;
        self.adopt(facts);
        unsuitable.map_or(Ok(()), |reason| Err(Error::Invalid(reason)))
    }

    /// For statements that belong to no model: refuses a connection on which they would not be committed.
    #[cfg(feature = "named")]
    pub async fn check_settings(&mut self) -> Result<(), Error> {
        // Beginning a transaction makes that check. Without row locks it could wait, and there are no such settings.
        match self.locks().has_row_locks() {
            true => scoped!(self, Scope::Reread, async { Ok(()) }),
            false => Ok(()),
        }
    }

    fn adopt(&mut self, facts: Arc<Facts>) {
        let facts = self.for_scope(facts);
        if let Some(table) = &mut self.known {
            (table.facts, table.assumed_of) = (facts, None);
        }
    }

    pub fn facts(&self) -> &Facts {
        static NO_TABLE: LazyLock<Facts> = LazyLock::new(Facts::default);
        self.known.as_ref().map_or_else(|| &*NO_TABLE, |table| &table.facts)
    }

    pub fn is_in_callers_transaction(&self) -> bool {
        self.known.as_ref().is_some_and(|table| table.in_callers_transaction)
    }

    pub fn is_confirmed(&self) -> bool {
        self.known.as_ref().is_none_or(|table| table.assumed_of.is_none())
    }

    /// As `confirm`, after a statement with a guard. If that has touched some rows, it has proven the facts.
    pub async fn confirm_by(&mut self, rows: usize) -> Result<(), Error> {
        if rows == 0 {
            return self.confirm().await;
        }
        self.note_guard_held();
        Ok(())
    }

    fn note_guard_held(&mut self) {
        if let Some(table) = &mut self.known {
            table.assumed_of = None;
        }
    }

    /// Makes sure of the facts. If they were only assumed and the guard does not hold, it fails the attempt, which
    /// then starts again with the real ones. What the attempt has written must be in a frame that undoes it.
    pub async fn confirm(&mut self) -> Result<(), Error> {
        let Some(layout) = self.known.as_ref().filter(|_| !self.is_confirmed()).map(|table| table.layout)
        else {
            return Ok(());
        };
        let (backend, guard) = (self.backend, self.guarded(false).guard);
        let rows = self.load(
            {
                let mut sql = Sql::read();
                sql.text("SELECT 'yes' FROM (SELECT 1) AS one WHERE 1 = 1").and_guard(
                    backend,
                    (layout.table)(),
                    &guard,
                );
                sql
            },
            Strings,
        );
        let holds = !rows.await?.is_empty();
        if holds {
            self.note_guard_held();
            return Ok(());
        }
        self.must_learn = true;
        Err(self.start_again())
    }

    /// Learns the facts after a guard has failed. This waits until the attempt is undone, because asking can change a
    /// setting of the connection, which a rollback would put back.
    pub(super) async fn learn_if_wrong(&mut self) -> Result<(), Error> {
        if std::mem::take(&mut self.must_learn) { Box::pin(self.learn()).await } else { Ok(()) }
    }

    /// For a write that has missed a row which it should have hit. The attempt starts again: with the real facts if it
    /// had others, and otherwise trusting nothing about the table.
    pub async fn distrust(&mut self) -> Error {
        if let Err(error) = self.confirm().await {
            return error;
        }
        self.adopt(Arc::new(self.facts().distrusted()));
        self.start_again()
    }

    /// The error that ends this attempt. The next one follows at once, and counts as no retry.
    pub fn start_again(&mut self) -> Error {
        self.starts_again = true;
        Error::refusal()
    }

    /// Whether an attempt has failed with the error that `start_again` gave.
    pub fn is_starting_again(&self, error: &Error) -> bool {
        self.starts_again && error.is_refusal()
    }

    /// For a statement that is right on any table. If it `is_scoped`, it keeps to the model's `base_query` and the call's
    /// scope. It keeps to the latter in any case if a row of another tenant could have the same key.
    pub fn unguarded(&self, is_scoped: bool) -> Restriction {
        let Facts { padded_keys, stamps, .. } = self.facts();
        Restriction {
            is_scoped,
            has_filters: (is_scoped && self.scope.is_some()) || self.may_meet_twins(),
            pinned: Vec::new(),
            guard: Guard::Needless,
            padded_keys: padded_keys.clone(),
            stamps: stamps.clone(),
        }
    }

    /// For a statement that relies on the facts.
    pub fn guarded(&mut self, is_scoped: bool) -> Restriction {
        let guard = match self.facts().replicates_statements {
            true => Guard::Omitted,
            false => Guard::Present {
                template: self.dialect().catalog().guard,
                databases: self.known.as_ref().and_then(|table| table.assumed_of.clone()),
                in_transaction: self.depth().is_ok_and(|depth| depth > 0),
            },
        };
        Restriction { guard, ..self.unguarded(is_scoped) }
    }

    /// As `guarded`, for an UPDATE. It misses a row that it could move out of the call's scope.
    pub fn guarded_update(&mut self, is_scoped: bool) -> Restriction {
        let pinned = self.scope.as_ref().map(|scope| scope.pinned.clone()).unwrap_or_default();
        Restriction { pinned, ..self.guarded(is_scoped) }
    }

    /// Whether each wait for a lock must be made of short ones, so that a cancelled call leaves no session behind.
    pub fn waits_in_steps(&self) -> bool {
        self.known.as_ref().is_some_and(|table| table.expects_cancellation)
    }
}
