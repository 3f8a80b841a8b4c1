//! Writes what is pending in a round, and gives its callers the rows as they were stored.

use super::{Pending, Round};

use super::rows::RowState;
use super::{Outcome, Stop};
use crate::backend::locks::Timeouts;
use crate::combiner::job::{Answer, Obstacle};
use crate::combiner::probe;
use crate::combiner::worker::WaitPolicy;
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::layout::TableName;
use crate::model::values::{Clause, Record};
use crate::ops::change::{WithOriginal, changed_fields};
use crate::ops::read::{self, Which};
use crate::ops::reread::after_own_writes;
use crate::ops::write::Written;
use crate::ops::write_many::{WriteOptions, WrittenRows, write_all};
use crate::schema::folding::unfoldable::Unfoldable;
use crate::sql::list::Entry;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::tag::Tag;

impl<M: Record<D::Backend, Id: Ord> + Clone, D: Driver> Round<'_, M, D> {
    pub(super) async fn write_everything(&mut self) -> Result<(), Stop> {
        self.write_inserts().await?;
        self.write_pending().await
    }

    /// Writes the pending changes. The inserts can wait for more of their kind, unless a trigger might read them.
    pub(super) async fn write_changes(&mut self) -> Result<(), Stop> {
        if M::LAYOUT.fold_triggers.is_empty() {
            self.write_pending().await
        } else {
            self.write_everything().await
        }
    }

    /// Notes whose statement has failed, in case a lock was the cause.
    fn note_blocked(&mut self, job: Option<usize>) {
        if let Some(job) = job {
            self.outcomes.resize_with(self.outcomes.len().max(job + 1), || Outcome::Later);
            self.outcomes[job] = Outcome::Waits(Obstacle::Write);
        }
    }

    /// Whether each insert first locks the rows that it will look for. An INSERT cannot be told to wait for less than a
    /// second where timeouts are per connection, but a read can.
    pub(super) fn locks_ahead(&self) -> bool {
        self.session.locks().timeouts == Timeouts::PerConnection && self.waiting != WaitPolicy::Brief
    }

    async fn write_inserts(&mut self) -> Result<(), Stop> {
        let mut inserters = std::mem::take(&mut self.inserters).into_iter();
        for (table, insert) in self.inserts.take(self.session.backend) {
            let job = inserters.next();
            self.write_insert(table, insert).await.inspect_err(|_| self.note_blocked(job))?;
        }
        Ok(())
    }

    async fn write_insert(
        &mut self,
        table: TableName<'static>,
        mut insert: Clause<'static, D::Backend>,
    ) -> Result<(), Stop> {
        if self.locks_ahead() {
            let rules = self.cache.insert_rules(self.session, table).await?;
            probe::lock_ahead(self.session, &mut insert, &rules.lookups, self.waiting.queue_time()).await?;
        }
        self.session.execute::<ByText>(Sql::from_node(insert)).await?;
        Ok(())
    }

    /// Writes one closure's inserts, whose triggers may change its row. Gives the versions that the row must get next.
    pub(super) async fn write_inserts_that_react(
        &mut self,
        index: usize,
        fields: &[usize],
    ) -> Result<Tag, Stop> {
        let before = read::own_with::<M, D, _>(
            self.session,
            Which::Key(&self.ids[index]),
            WithOriginal { hashes: true },
        )
        .await?;
        let before = read::single(M::LAYOUT, before)?.original;
        self.write_inserts().await?;
        let stored = after_own_writes(self.session, &before, fields).await?;
        let next = M::LAYOUT.next_of_all(&Tag::of(&stored), self.session.facts().zone);
        self.rows[index].state = RowState::Held(stored);
        Ok(next?)
    }

    async fn write_pending(&mut self) -> Result<(), Stop> {
        let mut all = std::mem::take(&mut self.pending);
        let surplus = self.cache.version_surplus;
        self.check_folded(&all).await?;
        // A trigger can make the order of the writes visible, by logging them or by setting a unique column. Without
        // one, the changes are sorted so that those with the same fields share a statement.
        let in_order =
            self.cache.rules.table.iter().any(|barrier| matches!(barrier.reason, Unfoldable::Trigger(_)));
        if !in_order {
            all.sort_by(|a, b| (&a.fields, a.row).cmp(&(&b.fields, b.row)));
        }
        for alike in all.chunk_by(|a, b| a.fields == b.fields) {
            let written = self.write_alike(alike).await;
            let written =
                written.inspect_err(|_| self.note_blocked((alike.len() == 1).then_some(alike[0].last)))?;
            if in_order && written.were_reordered {
                return Err(self.cache.order_failed());
            }
            for (pending, written) in alike.iter().zip(written.rows) {
                (self.rows[pending.row].pending, self.rows[pending.row].is_written) = (None, true);
                if let Written::Returned(stored) = written {
                    self.check_versions(pending, &stored, surplus)?;
                    self.adopt_stored_row(pending, stored);
                }
            }
        }
        Ok(())
    }

    /// Writes changes that have the same fields.
    async fn write_alike(&mut self, alike: &[Pending]) -> Result<WrittenRows<M>, Error> {
        let entries = alike.iter().filter_map(|pending| {
            let entry = entry(&self.ids[pending.row], &self.outcomes[pending.last])?;
            Some(Entry { next: pending.next.clone(), ..entry })
        });
        let entries = entries.collect();
        let rules = &self.cache.rules;
        let is_foreseen = !rules.has_triggers && alike.iter().all(|pending| pending.barrier.is_none());
        // A row's later changes keep the `updated_at` of its first, so that the row need not be read again.
        let keeps_stamps = self.session.dialect().catalog().has_on_update
            && is_foreseen
            && !M::LAYOUT.versions.is_empty()
            && alike.iter().all(|pending| self.rows[pending.row].is_written);
        let kept = if keeps_stamps { &rules.stamps[..] } else { &[] };
        // Where our own trigger rewrites the row, even a foreseen write can end with another version.
        let is_rewritten = self.session.dialect().catalog().triggers_rewrite_rows;
        let reads_back = is_rewritten || !is_foreseen || kept.len() < rules.stamps.len();
        write_all(self.session, entries, WriteOptions { fields: &alike[0].fields, kept, reads_back }).await
    }

    /// Learns how much triggers add to a version. Stops the round if callers were given versions that rest on the
    /// `assumed` amount, since those may be wrong or come again.
    fn check_versions(&mut self, pending: &Pending, stored: &M, assumed: i128) -> Result<(), Stop> {
        if !M::LAYOUT.counts_versions() || pending.barrier.is_some() {
            return Ok(());
        }
        let mut surpluses = pending.next.iter().map(|(slot, written)| M::version_of(stored, slot) - written);
        let of_row = surpluses.next().unwrap_or(0);
        self.cache.version_surplus = of_row.max(0);
        if !pending.is_assumed || (of_row == assumed && surpluses.all(|surplus| surplus == 0)) {
            Ok(())
        } else if assumed == 0 && of_row > 0 {
            // Diesel's trigger for `updated_at` can make ours fire twice. Now that we know the amount, folding can go
            // on.
            Err(Stop::replan())
        } else {
            Err(self.cache.fold_failed(Unfoldable::Version))
        }
    }

    /// Takes the stored row for the round's copy, and for what its callers get.
    fn adopt_stored_row(&mut self, pending: &Pending, stored: M) {
        // The earlier callers get their own values, beside what the database has set.
        let is_unchanged =
            |row: &M| !pending.is_assumed || changed_fields(self.session.backend, row, &stored).is_empty();
        let is_as_expected = !M::LAYOUT.computed
            && matches!(&self.rows[pending.row].state, RowState::Held(row) if is_unchanged(row));
        for &job in pending.folded.iter().chain(&pending.readers).filter(|_| !is_as_expected) {
            if let Outcome::Answer(Answer::Saved(row)) = &mut self.outcomes[job] {
                let mut own = std::mem::replace(row, stored.clone());
                pending.fields.iter().for_each(|&field| M::swap_field(row, &mut own, field));
                Tag::of(&own).store_in(row);
            }
        }
        self.outcomes[pending.last] = Outcome::Answer(Answer::Saved(stored.clone()));
        self.rows[pending.row].state = RowState::Held(stored);
    }
}

/// A row as one of its jobs left it.
pub(super) fn entry<'a, M: Versioned>(id: &'a M::Id, outcome: &'a Outcome<M>) -> Option<Entry<'a, M>> {
    let Outcome::Answer(Answer::Saved(row)) = outcome else { return None };
    Some(Entry { id, row, expected: None, next: Tag::of(row) })
}
