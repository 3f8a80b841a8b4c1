//! What a worker has read about its tables in the catalog, and for how long it trusts that.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use super::round::Stop;
use crate::backend::executor::Executor;
use crate::driver::Driver;
use crate::model::Versioned;
use crate::model::layout::TableName;
use crate::model::probe::Shown;
use crate::model::values::Record;
use crate::schema::folding::inserts::InsertRules;
use crate::schema::folding::unfoldable::Unfoldable;
use crate::schema::folding::{Barrier, Rules, Separation};
use crate::session::Session;
use crate::session::memory::LIFETIME;

/// A worker that has committed within this time is busy.
const BUSY_WINDOW: Duration = Duration::from_millis(100);
/// After folds have failed again and again, one round in this many tries another.
const LONGEST_PAUSE: u32 = 64;

pub(super) struct CachedRules<M: Versioned> {
    pub rules: Rules,
    inserts: Vec<(TableName<'static>, InsertRules)>,
    /// When the catalog was read, unless the worst is assumed without asking.
    read_at: Option<Instant>,
    /// How much triggers have added to the row's version beyond what was written.
    pub version_surplus: i128,
    last_commit: Option<Instant>,
    /// The cause of the last failed fold, and for how many more rounds nothing is folded.
    pause: Option<(Unfoldable, u32)>,
    next_pause: u32,
    /// Whether the server has written a list in an order of its own since the last commit.
    saw_reordering: bool,
    /// Whether the table's row policies may read a setting, and when that was asked.
    needs_settings: Option<(bool, Instant)>,
    model: PhantomData<fn() -> M>,
}

impl<M: Versioned> CachedRules<M> {
    pub fn new() -> Self {
        Self {
            rules: Rules::assuming_the_worst(M::LAYOUT),
            inserts: Vec::new(),
            read_at: None,
            version_surplus: 0,
            last_commit: None,
            pause: None,
            next_pause: 1,
            saw_reordering: false,
            needs_settings: None,
            model: PhantomData,
        }
    }

    /// Reads the catalog again if it is time. A lone call on an idle worker is quicker without it, unless it is
    /// `needed`.
    pub async fn refresh<D: Driver>(&mut self, session: &mut Session<'_, D>, needed: bool) -> Result<(), Stop>
    where
        M: Record<D::Backend>,
    {
        if self.read_at.is_some_and(|at| at.elapsed() < LIFETIME) {
            return Ok(());
        }
        let is_busy = self.last_commit.is_some_and(|at| at.elapsed() < BUSY_WINDOW);
        self.read_at = (needed || is_busy).then(Instant::now);
        self.rules = Rules::assuming_the_worst(M::LAYOUT);
        self.inserts.clear();
        if self.read_at.is_some() {
            // If this fails, the round runs again on the worst assumptions.
            self.rules = Rules::read::<M, D>(session).await.map_err(Stop::Replan)?;
        }
        if self.saw_reordering {
            self.write_alone();
        }
        Ok(())
    }

    /// Whether a call would see other rows on the worker's connection than on its caller's.
    pub async fn needs_settings<D: Driver>(&mut self, session: &mut Session<'_, D>) -> Result<bool, Stop> {
        let sql = session.dialect().catalog().row_settings.as_ref();
        let Some(sql) = sql.filter(|_| session.facts().has_policies) else { return Ok(false) };
        if let Some((answer, _)) = self.needs_settings.filter(|(_, at)| at.elapsed() < LIFETIME) {
            return Ok(answer);
        }
        let (start, table) = (Instant::now(), (M::LAYOUT.table)());
        let answer = !session.executor().strings(sql.are_read, table).get().await?.is_empty();
        Ok(self.needs_settings.insert((answer, start)).0)
    }

    pub async fn insert_rules<D: Driver>(
        &mut self,
        session: &mut Session<'_, D>,
        table: TableName<'static>,
    ) -> Result<&InsertRules, Stop> {
        let index = self.inserts.iter().position(|(known, _)| *known == table).unwrap_or(self.inserts.len());
        if index == self.inserts.len() {
            self.inserts.push((table, InsertRules::assuming_the_worst()));
            if self.read_at.is_some() {
                let read = InsertRules::read(session, M::LAYOUT, table).await;
                let mut rules = read.map_err(Stop::Replan)?;
                // A trigger's rows and the closures' rows in one table must keep their order.
                if self.rules.logs.iter().any(|log| session.syntax().lexical.same_name(log, table.name)) {
                    let reason = Unfoldable::Insert(table.name.into());
                    rules.barrier.get_or_insert(Barrier { separation: Separation::Alone, reason });
                }
                self.inserts[index].1 = rules;
            }
        }
        Ok(&self.inserts[index].1)
    }

    /// The strongest reason why a change of these fields to the values in `row` cannot be folded into the next one.
    pub fn barrier(&self, row: &M, fields: &[usize]) -> Option<Barrier> {
        let mut of_values: Vec<_> =
            fields.iter().filter_map(|&field| self.barrier_of_value(row, field)).collect();
        // Even a field that has not changed can fail a CHECK that was added as NOT VALID.
        for comparison in
            self.rules.comparisons.iter().filter(|it| !it.accepts(|field| M::show_field(row, field)))
        {
            let column = M::LAYOUT.data.iter().enumerate().find(|(field, _)| comparison.reads(*field));
            let reason = Unfoldable::Constraint(column.map_or("", |(_, data)| data.name()).into());
            of_values.push(Barrier { separation: Separation::Alone, reason });
        }
        let of_fields = fields.iter().flat_map(|&field| &self.rules.fields[field].barriers);
        // Among equally strong barriers `max_by_key` takes the last, so the table's come last: their reasons are the
        // most useful.
        let strongest = of_values
            .iter()
            .chain(of_fields)
            .chain(&self.rules.table)
            .max_by_key(|barrier| barrier.separation);
        strongest.cloned().or_else(|| {
            Some(Barrier { separation: Separation::Sequential, reason: self.pause.as_ref()?.0.clone() })
        })
    }

    fn barrier_of_value(&self, row: &M, field: usize) -> Option<Barrier> {
        let (rules, data, value) =
            (&self.rules.fields[field], &M::LAYOUT.data[field], M::show_field(row, field));
        // With a BEFORE trigger, an UPDATE of many rows may store a blank where it should refuse a NULL.
        if rules.is_required && matches!(value, Shown::Null) {
            return Some(Barrier {
                separation: Separation::Alone,
                reason: Unfoldable::Constraint(data.name().into()),
            });
        }
        let is_kept = rules.storage.as_ref().is_some_and(|storage| storage.keeps(value));
        (!is_kept).then_some(Barrier {
            separation: Separation::Sequential,
            reason: Unfoldable::FieldType(data.field),
        })
    }

    /// Notes that a fold turned out wrong. The round runs again without folding, and so do ever more of the next ones.
    pub fn fold_failed(&mut self, reason: Unfoldable) -> Stop {
        self.pause = Some((reason, self.next_pause));
        self.next_pause = (2 * self.next_pause).min(LONGEST_PAUSE);
        Stop::replan()
    }

    /// Notes that rows in one statement were not written in their order.
    pub fn order_failed(&mut self) -> Stop {
        self.saw_reordering = true;
        self.write_alone();
        Stop::replan()
    }

    fn write_alone(&mut self) {
        self.rules
            .table
            .iter_mut()
            .for_each(|barrier| barrier.separation = barrier.separation.max(Separation::Alone));
    }

    pub fn committed(&mut self) {
        (self.last_commit, self.saw_reordering) = (Some(Instant::now()), false);
        match self.pause.take() {
            Some((reason, rounds)) => self.pause = (rounds > 1).then(|| (reason, rounds - 1)),
            None => self.next_pause = self.next_pause.div_ceil(2),
        }
    }
}
