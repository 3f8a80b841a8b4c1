//! Keeps each job of a round to its own scope, and runs it under its own settings.

use super::rows::RowState;
use super::{Round, Stop};
use crate::combiner::job::Job;
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::values::Record;
use crate::ops::read::{self, Which};
use crate::session::statement::Statement;
use crate::sql::scope::RowScope;
use crate::types::error::Error;

const NO_SETTINGS: Error =
    Error::Invalid("only PostgreSQL has settings for row-level security; leave `setting` out");
const NEEDS_SETTING: Error = Error::Invalid(
    "the table's row policies may read a setting of the connection, and a combiner works on a connection of its own; \
     give it the caller's with `combiner.setting(name, value)`",
);

impl<M: Record<D::Backend, Id: Ord> + Clone, D: Driver> Round<'_, M, D> {
    /// Gives the connection a job's settings until the next job's. `Err` inside is a reason to refuse the job.
    pub(super) async fn apply_settings(
        &mut self,
        settings: &[(String, String)],
    ) -> Result<Result<(), Error>, Stop> {
        if settings.is_empty() && self.needs_settings {
            return Ok(Err(NEEDS_SETTING));
        } else if settings == self.settings {
            return Ok(Ok(()));
        }
        let Some(sql) = &self.session.dialect().catalog().row_settings else { return Ok(Err(NO_SETTINGS)) };
        self.write_everything().await?;
        let old = std::mem::replace(&mut self.settings, settings.into());
        for (name, _) in old.iter().filter(|(name, _)| settings.iter().all(|(new, _)| new != name)) {
            Statement::new(sql.reset, name).run(self.session).await?;
        }
        for (name, value) in settings {
            Statement::new(sql.set, name).text("value", value).run(self.session).await?;
        }
        // Other rows are visible now.
        self.generation += 1;
        Ok(Ok(()))
    }

    /// Whether only the database can tell if the row at `index` is within a job's scope.
    pub(super) fn must_ask_about(&self, index: usize, job: &Job<M, D::Backend>) -> bool {
        job.is_scoped()
            && !matches!(&self.rows[index].state, RowState::Held(row) if job.has_only_the_tenant_of(row))
    }

    /// Whether the row at `index`, as the earlier jobs have left it, is within a job's scope.
    pub(super) async fn admits(&mut self, index: usize, job: &mut Job<M, D::Backend>) -> Result<bool, Stop> {
        let is_held = match &self.rows[index].state {
            RowState::Held(_) => true,
            RowState::Blocked => false,
            RowState::Missing | RowState::Alias(_) => return Ok(true),
        };
        let Some(scope) = job.scope(self.session.backend) else { return Ok(true) };
        let pending = self.rows[index].pending.map(|pending| &self.pending[pending].fields);
        if scope.has_subquery() || pending.is_some_and(|fields| self.may_leave(scope, fields)) {
            self.write_everything().await?;
        }
        let which = Which::KeyIf(&self.ids[index], &mut scope.condition);
        let rows = match is_held {
            true => read::fresh::<M, D>(self.session, which).await?,
            // A job must not wait for a row that it may not see.
            false => read::plain(self.session, which, Numbered(false)).await?,
        };
        Ok(!rows.is_empty())
    }

    /// Fails the round if the change that a job has just made to these fields has moved its row out of its scope.
    pub(super) async fn check_scope(
        &mut self,
        index: usize,
        job: &mut Job<M, D::Backend>,
        fields: &[usize],
    ) -> Result<(), Stop> {
        let Some(scope) = job.scope(self.session.backend).filter(|scope| self.may_leave(scope, fields))
        else {
            return Ok(());
        };
        self.write_everything().await?;
        let rows =
            read::own::<M, D>(self.session, Which::KeyIf(&self.ids[index], &mut scope.condition)).await?;
        if rows.is_empty() { Err(Error::OutOfScope { table: M::LAYOUT.name() }.into()) } else { Ok(()) }
    }

    fn may_leave(&self, scope: &RowScope<D::Backend>, fields: &[usize]) -> bool {
        scope.needs_check
            || fields.iter().any(|field| scope.pinned.contains(field))
            || self.session.facts().generated.iter().any(|column| scope.reads(column))
    }
}
