//! Writes what is pending in a round, and gives its callers the rows as they were stored.

use diesel::sql_types::Untyped;

use super::rows::Slot;
use super::{Pending, Round, Verdict};
use crate::combiner::job::{Answer, Obstacle};
use crate::combiner::probe;
use crate::combiner::worker::Patience;
use crate::dialect::Family;
use crate::driver::Driver;
use crate::model::change::{Twice, changed_fields};
use crate::model::layout::TableName;
use crate::ops::batch::{OUT_OF_ORDER, Writes, write_all};
use crate::ops::modify::after_own_writes;
use crate::ops::read::{self, Which};
use crate::ops::write::Sent;
use crate::schema::Unfoldable;
use crate::schema::catalog::{Column, Strings};
use crate::schema::folding::Check;
use crate::session::Session;
use crate::sql::batch::{self, Entry, Operand, Source};
use crate::sql::{ByText, Clause, Sql};
use crate::{Error, Model, Tag};

impl<M: Model<D::Backend, Id: Ord> + Clone, D: Driver> Round<'_, M, D> {
    pub(super) async fn write_everything(&mut self) -> Result<(), Error> {
        self.write_inserts().await?;
        self.write_pending().await
    }

    /// Writes the pending changes. The inserts can wait for more of their kind, unless a trigger might read them.
    pub(super) async fn write_turn(&mut self) -> Result<(), Error> {
        if M::LAYOUT.fold_triggers.is_empty() {
            self.write_pending().await
        } else {
            self.write_everything().await
        }
    }

    /// Notes whose statement has failed, in case a lock was the cause.
    fn blame(&mut self, job: Option<usize>) {
        if let Some(job) = job {
            self.verdicts.resize_with(self.verdicts.len().max(job + 1), || Verdict::Later);
            self.verdicts[job] = Verdict::Waits(Obstacle::Write);
        }
    }

    /// Whether inserts must be kept from waiting longer than InnoDB can be told to.
    pub(super) fn locks_ahead(&self) -> bool {
        Session::<D>::FAMILY == Family::InnoDb && self.patience != Patience::Brief
    }

    async fn write_inserts(&mut self) -> Result<(), Error> {
        let mut inserters = std::mem::take(&mut self.inserters).into_iter();
        for (table, insert) in self.inserts.take() {
            let job = inserters.next();
            self.write_insert(table, insert).await.inspect_err(|_| self.blame(job))?;
        }
        Ok(())
    }

    async fn write_insert(
        &mut self,
        table: TableName<'static>,
        mut insert: Clause<'static, D::Backend>,
    ) -> Result<(), Error> {
        if self.locks_ahead() {
            let rules = self.knowledge.insert_rules(self.session, table).await?;
            probe::lock_ahead(self.session, &mut insert, &rules.lookups, self.patience.wait()).await?;
        }
        self.session.execute::<ByText>(Sql::from_node(insert)).await?;
        Ok(())
    }

    /// Writes one closure's inserts, whose triggers may change its row. Gives the versions that the row must get next.
    pub(super) async fn write_inserts_that_react(
        &mut self,
        index: usize,
        fields: &[usize],
    ) -> Result<Tag, Error> {
        let before =
            read::fresh_as::<M, D, _>(self.session, Which::Key(&self.ids[index]), Twice { hashes: true })
                .await?;
        let before = read::single(M::LAYOUT, before)?.original;
        self.write_inserts().await?;
        let stored = after_own_writes(self.session, &before, fields).await?;
        let next = M::LAYOUT.next(&Tag::of(&stored), u64::MAX);
        self.rows[index].slot = Slot::Held(stored);
        next
    }

    async fn write_pending(&mut self) -> Result<(), Error> {
        let mut all = std::mem::take(&mut self.pending);
        let surplus = self.knowledge.version_surplus;
        self.check_folded(&all).await?;
        // A trigger can show the order: in its log, or by setting a unique column.
        let in_order =
            self.knowledge.rules.table.iter().any(|barrier| matches!(barrier.reason, Unfoldable::Trigger(_)));
        if !in_order {
            all.sort_by(|a, b| (&a.fields, a.row).cmp(&(&b.fields, b.row)));
        }
        for alike in all.chunk_by(|a, b| a.fields == b.fields) {
            let entries = alike
                .iter()
                .filter_map(|pending| entry(&self.ids[pending.row], &self.verdicts[pending.last]));
            let entries =
                entries.zip(alike).map(|(entry, pending)| Entry { next: pending.next.clone(), ..entry });
            let rules = &self.knowledge.rules;
            let is_foreseen = !rules.has_triggers && alike.iter().all(|pending| pending.barrier.is_none());
            // If a row's later changes keep the time of its first, as they do on PostgreSQL, we need not read it again.
            let keeps_stamps = Session::<D>::FAMILY == Family::InnoDb
                && is_foreseen
                && !M::LAYOUT.versions.is_empty()
                && alike.iter().all(|pending| self.rows[pending.row].is_written);
            let kept = if keeps_stamps { &rules.stamps[..] } else { &[] };
            let reads_back =
                Session::<D>::FAMILY == Family::Sqlite || !is_foreseen || kept.len() < rules.stamps.len();
            let writes = Writes { fields: &alike[0].fields, kept, reads_back, in_order };
            let sent = match write_all(self.session, entries.collect(), writes).await {
                Err(Error::Invalid(OUT_OF_ORDER)) => return Err(self.knowledge.order_failed()),
                sent => sent.inspect_err(|_| self.blame((alike.len() == 1).then_some(alike[0].last)))?,
            };
            for (pending, sent) in alike.iter().zip(sent) {
                (self.rows[pending.row].pending, self.rows[pending.row].is_written) = (None, true);
                if let Sent::Returned(stored) = sent {
                    self.settle(pending, stored, surplus)?;
                }
            }
        }
        Ok(())
    }

    /// Has the database evaluate its CHECKs for the changes that will not be written by themselves.
    async fn check_folded(&mut self, all: &[Pending]) -> Result<(), Error> {
        let (layout, family, rules) = (M::LAYOUT, Session::<D>::FAMILY, &self.knowledge.rules);
        let folds: Vec<_> = all.iter().filter(|pending| !pending.folded.is_empty()).collect();
        let source = |column: &Column| {
            let is_column = |name| family.same_name(name, &column.name);
            let field = layout.data.iter().position(|field| is_column(field.column));
            let field = field.filter(|field| folds.iter().any(|pending| pending.fields.contains(field)));
            field.map(Source::Data).or(layout
                .versions
                .iter()
                .position(|it| is_column(it.name))
                .map(Source::Next))
        };
        let is_affected =
            |check: &&Check| !folds.is_empty() && check.columns.iter().any(|it| source(it).is_some());
        let checks: Vec<_> = rules.checks.iter().filter(is_affected).collect();
        let mut operands = Vec::<Operand>::new();
        for column in checks.iter().flat_map(|check| &check.columns) {
            if operands.iter().all(|operand| operand.name != column.name) {
                let storage = match source(column) {
                    Some(Source::Data(field)) => rules.fields[field].storage.as_ref(),
                    _ => None,
                };
                let cast = storage.map(|storage| storage.cast(family)).unwrap_or_default();
                operands.push(Operand { name: &column.name, source: source(column), cast });
            }
        }
        let Some(changed) = operands.iter().find(|operand| operand.source.is_some()) else { return Ok(()) };
        let checks: Vec<_> = checks.iter().map(|check| check.sql.as_str()).collect();
        let steps = folds.iter().flat_map(|pending| pending.folded.iter().map(move |&job| (pending, job)));
        let entries: Vec<_> =
            steps.filter_map(|(pending, job)| entry(&self.ids[pending.row], &self.verdicts[job])).collect();
        for chunk in entries.chunks(batch::chunk_rows::<D::Backend>(layout.keys.len() + operands.len())) {
            let broken = self
                .session
                .driver
                .load(batch::violations(chunk, &operands, &checks).identify::<ByText, Untyped>(), Strings);
            // If the CHECK fails with an error, real writes will show for whom.
            if !broken.get().await.is_ok_and(|rows| rows.is_empty()) {
                let reason = Unfoldable::Constraint(changed.name.into());
                return Err(self.knowledge.fold_failed(reason));
            }
        }
        Ok(())
    }

    /// Takes the stored row for the round's copy, and for what its callers get. Their versions were computed with
    /// the `assumed` surplus.
    fn settle(&mut self, pending: &Pending, stored: M, assumed: i128) -> Result<(), Error> {
        if M::LAYOUT.counts_versions() && pending.barrier.is_none() {
            let surplus = |(slot, written)| M::version_of(&stored, slot) - written;
            let mut surpluses = pending.next.iter().map(surplus);
            let own = surpluses.next().unwrap_or(0);
            self.knowledge.version_surplus = own.max(0);
            // A trigger has decided the versions, so the earlier callers' ones may be wrong, or come again.
            if pending.is_assumed && (own != assumed || surpluses.any(|surplus| surplus != 0)) {
                // On SQLite, Diesel's trigger makes ours fire twice. Now that we know, folding can go on.
                let has_learnt = assumed == 0 && own > 0;
                return Err(if has_learnt {
                    self.knowledge.mistaken()
                } else {
                    self.knowledge.fold_failed(Unfoldable::Version)
                });
            }
        }
        // The earlier callers get their own values, beside what the database has set.
        let is_as_expected = !M::LAYOUT.computed
            && matches!(&self.rows[pending.row].slot, Slot::Held(row) if !pending.is_assumed || changed_fields(row, &stored).is_empty());
        for &job in pending.folded.iter().chain(&pending.readers).filter(|_| !is_as_expected) {
            if let Verdict::Answer(Answer::Saved(row)) = &mut self.verdicts[job] {
                let mut own = std::mem::replace(row, stored.clone());
                pending.fields.iter().for_each(|&field| M::swap_field(row, &mut own, field));
                Tag::of(&own).store_in(row);
            }
        }
        self.verdicts[pending.last] = Verdict::Answer(Answer::Saved(stored.clone()));
        self.rows[pending.row].slot = Slot::Held(stored);
        Ok(())
    }
}

/// A row as one of its jobs left it.
fn entry<'a, M: crate::Versioned>(id: &'a M::Id, verdict: &'a Verdict<M>) -> Option<Entry<'a, M>> {
    let Verdict::Answer(Answer::Saved(row)) = verdict else { return None };
    Some(Entry { id, row, expected: Tag::default(), next: Tag::of(row) })
}
