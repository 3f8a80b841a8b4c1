//! Decides what is wrong with a table.

use super::folding::Rules;
use super::{Finding, Problem, Report, fixes, maintained};
use crate::backend::Dialect;
use crate::backend::catalog::{self, Column, Hazard, Index, Trigger};
use crate::backend::ddl::plan::{Plan, VersionPlan};
use crate::backend::ddl::triggers::Event;
use crate::driver::Driver;
use crate::driver::rows::Strings;
use crate::model::layout::{Layout, TableName};
use crate::model::values::Record;
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::Sql;
use crate::types::error::Error;
use crate::types::version::Advance;

/// Above this, JavaScript clients would round a version.
const CEILING: i128 = 1 << 53;

pub(super) async fn check<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    lookups: Vec<&'static str>,
) -> Result<Report, Error> {
    let layout = M::LAYOUT;
    retried!(session, Scope::Bare, async {
        let catalog = Description::read(session, (layout.table)()).await?;
        let mut check = Check::new(session.dialect(), layout, &catalog);
        let mut unfoldable = Vec::new();
        check.settings();
        if catalog.columns.is_empty() {
            check.note(Problem::MissingTable, None);
        } else {
            check.table(&lookups);
            for slot in 0..layout.versions.len() {
                let Some(limit) = check.version(slot) else { continue };
                let is_exhausted = exceeds(session, layout, layout.versions[slot].name, limit).await?;
                if is_exhausted {
                    check.exhausted(slot, limit);
                }
            }
            check.triggers();
            unfoldable = Rules::read::<M, D>(session).await?.reasons();
        }
        Ok(Report { table: layout.name(), findings: check.findings, unfoldable })
    })
}

/// What the catalog says about the model's table.
struct Description {
    columns: Vec<Column>,
    indexes: Vec<Index>,
    triggers: Vec<Trigger>,
    hazards: Vec<Hazard>,
}

impl Description {
    async fn read<D: Driver>(session: &mut Session<'_, D>, table: TableName<'_>) -> Result<Self, Error> {
        let (dialect, in_transaction) = (session.dialect(), session.depth()? > 0);
        let conn = &mut session.executor();
        Ok(Self {
            columns: catalog::columns(dialect, conn, table).await?,
            indexes: catalog::indexes(dialect, conn, table).await?,
            triggers: catalog::triggers(dialect, conn, table).await?,
            hazards: dialect.hazards(conn, table, in_transaction).get().await?,
        })
    }
}

/// Whether some row has more than `limit` in a column.
async fn exceeds<D: Driver>(
    session: &mut Session<'_, D>,
    layout: &Layout,
    column: &'static str,
    limit: i128,
) -> Result<bool, Error> {
    let rows = {
        let mut sql = Sql::read();
        sql.text("SELECT 'yes' FROM ")
            .table(layout)
            .text(" WHERE ")
            .name(column)
            .text(format!(" > {limit} LIMIT 1"));
        session.load(sql, Strings)
    };
    Ok(!rows.await?.is_empty())
}

struct Check<'a> {
    layout: &'static Layout,
    catalog: &'a Description,
    /// The model's columns, which an installed trigger must know.
    model: Plan,
    /// The same with the table's other columns, to make new triggers from.
    plan: Plan,
    findings: Vec<Finding>,
}

impl<'a> Check<'a> {
    fn new(dialect: &'static dyn Dialect, layout: &'static Layout, catalog: &'a Description) -> Self {
        let [model, plan] = [(); 2].map(|()| plan_of(dialect, layout, catalog));
        let mut check = Self { layout, catalog, model, plan, findings: Vec::new() };
        // `skip_update` does not decide this: another program may write such a column.
        for column in catalog.columns.iter().filter(|column| !column.computed) {
            if !check.is_maintained(column) {
                check.plan.guard_the_rest([column.name.as_str()].into_iter());
            } else if !check.plan.columns().any(|known| check.plan.same_name(known, &column.name)) {
                check.plan.skipped.push(column.name.clone());
            }
        }
        check
    }

    fn note(&mut self, problem: Problem, fix: Option<String>) {
        self.findings.push(Finding { problem, fix });
    }

    fn column(&self, name: &str) -> Option<&'a Column> {
        find(self.plan.dialect, self.catalog, name)
    }

    fn is_maintained(&self, column: &Column) -> bool {
        let mut triggers = self.catalog.triggers.iter().filter(|it| it.enabled && it.can_set_columns);
        column.computed
            || triggers.any(|it| {
                maintained::sets(
                    &it.body,
                    &self.plan.table,
                    &column.name,
                    &self.plan.dialect.syntax().lexical,
                )
            })
    }

    /// A trigger keeps its name when its table is renamed.
    fn trigger(&self, event: Event) -> Option<&'a Trigger> {
        self.catalog.triggers.iter().find(|trigger| trigger.name.starts_with(event.prefix()))
    }

    /// The events that have a trigger, and the SQL that drops those under whatever name.
    fn installed(&self) -> (Vec<Event>, String) {
        let events = [Event::Update, Event::Insert].into_iter().filter(|&it| self.trigger(it).is_some());
        let ours = self.catalog.triggers.iter().filter(|it| Event::names_ours(&it.name));
        (events.collect(), ours.map(|trigger| self.plan.drop_trigger(&trigger.name)).collect())
    }

    fn settings(&mut self) {
        for hazard in &self.catalog.hazards {
            match hazard {
                Hazard::ReadOnly => self.note(Problem::ReadOnly, None),
                Hazard::AutocommitOff { fix } => self.note(Problem::AutocommitOff, Some(fix.clone())),
                Hazard::DirtyReads { fix } => self.note(Problem::DirtyReads, Some(fix.clone())),
                Hazard::NoTransactions { engine, fix } => {
                    self.note(Problem::NoTransactions(engine.clone()), Some(fix.clone()))
                }
                Hazard::UnguardedCascade(column) => {
                    let lexical = &self.plan.dialect.syntax().lexical;
                    let is_saved = self.layout.data.iter().any(|field| field.has_column(lexical, column));
                    if is_saved && !self.layout.versions.is_empty() {
                        self.note(Problem::UnguardedCascade(column.clone()), None);
                    }
                }
                // These matter only to a model that can have triggers.
                Hazard::UnguardedChild(_) | Hazard::FullTextTrigger(_) => {}
            }
        }
    }

    fn table(&mut self, lookups: &[&'static str]) {
        let indexes = &self.catalog.indexes;
        let is_key = |name: &String| self.plan.key.iter().any(|key| self.plan.same_name(key, name));
        if !indexes.iter().any(|index| index.unique && index.columns.iter().all(is_key)) {
            self.note(Problem::KeyNotUnique, Some(fixes::unique_key(&self.plan)));
        }
        for &lookup in lookups {
            if !indexes.iter().any(|index| self.plan.same_name(&index.columns[0], lookup)) {
                let fix = self.column(lookup).map(|column| fixes::index(&self.plan, column));
                self.note(Problem::UnindexedLookup(lookup), fix);
            }
        }
        for name in self.layout.data.iter().filter_map(|field| field.column) {
            if self.column(name).is_some_and(|column| self.is_maintained(column)) {
                self.note(Problem::MaintainedColumn(name), None);
            }
        }
    }

    /// Checks a version's column, and gives the value above which a row is near its end.
    fn version(&mut self, slot: usize) -> Option<i128> {
        let (name, advance) = (self.layout.versions[slot].name, self.layout.versions[slot].advance);
        let counts = matches!(advance, Advance::ByOne { .. });
        let Some(column) = self.column(name) else {
            let is_system_column = self.plan.dialect.catalog().system_columns.contains(&name);
            if !matches!(advance, Advance::ByDatabase) || !is_system_column {
                let fix = counts.then(|| self.plan.add_column(&self.plan.versions[slot]));
                self.note(Problem::MissingVersion(name), fix);
            }
            return None;
        };
        if column.nullable {
            let fix = counts.then(|| fixes::not_null(&self.plan, column, self.installed()));
            self.note(Problem::NullableVersion(name), fix);
        }
        counts.then(|| self.plan.versions[slot].max.min(CEILING) * 9 / 10)
    }

    fn exhausted(&mut self, slot: usize, limit: i128) {
        let (name, max) = (self.layout.versions[slot].name, self.plan.versions[slot].max);
        let Some(column) = self.column(name) else { return };
        let (problem, fix) = if max >= CEILING {
            (
                Problem::ExhaustedVersion(name),
                Some(fixes::restart(&self.plan, column, limit, self.installed())),
            )
        } else if max == column.max {
            (Problem::ExhaustedVersion(name), Some(fixes::widen(&self.plan, column)))
        } else {
            (Problem::NarrowField(name), None)
        };
        self.note(problem, fix);
    }

    /// Whether a trigger of ours compares a column that is gone, or one that the database computes only after the
    /// trigger, so that it always looks changed.
    fn misnames(&self, trigger: &Trigger) -> bool {
        let unready = |column: &Column| {
            !self.plan.dialect.catalog().triggers_see_generated
                && column.computed
                && !self.plan.key.contains(&column.name)
        };
        let mut body = trigger.body.to_lowercase();
        for column in self.catalog.columns.iter().filter(|column| !unready(column)) {
            body = body.replace(&format!("NEW.{}", self.plan.quote(&column.name)).to_lowercase(), "");
        }
        body.contains("new.\"") || body.contains("new.`")
    }

    /// Triggers count, so other kinds of version have none.
    fn triggers(&mut self) {
        let layout = self.layout;
        if layout.versions.is_empty() || !layout.counts_versions() {
            return;
        }
        for hazard in &self.catalog.hazards {
            match hazard {
                Hazard::UnguardedChild(child) => self.note(Problem::UnguardedChild(child.clone()), None),
                Hazard::FullTextTrigger(name) => self.note(Problem::FullTextTrigger(name.clone()), None),
                _ => {}
            }
        }
        // The layout does not say which columns an embedded struct brings into a group.
        let known = !layout.data.iter().any(|field| field.column.is_none() && field.slot > 0);
        let keys_never_repeat =
            self.plan.key.iter().any(|key| self.column(key).is_some_and(|column| column.never_repeats));
        for event in [Event::Update, Event::Insert] {
            let found = self.trigger(event);
            let problem = match (found, event) {
                (None, Event::Update) => Problem::MissingTrigger,
                (None, Event::Insert) if keys_never_repeat => continue,
                (None, Event::Insert) => Problem::ReusableKeys,
                (Some(trigger), _) if !self.model.has_key_in(&trigger.body, event) => {
                    Problem::OutdatedTrigger(trigger.name.clone())
                }
                (Some(trigger), Event::Update)
                    if !self.model.is_followed_by(&trigger.body) || self.misnames(trigger) =>
                {
                    Problem::OutdatedTrigger(trigger.name.clone())
                }
                (Some(trigger), Event::Insert) if !self.model.is_started_by(&trigger.body) => {
                    Problem::OutdatedTrigger(trigger.name.clone())
                }
                (Some(trigger), _) if !trigger.enabled => {
                    let fix = fixes::enable(&self.plan, &trigger.name);
                    self.note(Problem::DisabledTrigger(trigger.name.clone()), Some(fix));
                    continue;
                }
                (Some(_), _) => continue,
            };
            let fix = (known || event == Event::Insert).then(|| fixes::trigger(&self.plan, event, found));
            self.note(problem, fix);
        }
    }
}

fn find<'a>(dialect: &'static dyn Dialect, catalog: &'a Description, name: &str) -> Option<&'a Column> {
    catalog.columns.iter().find(|column| dialect.syntax().lexical.same_name(&column.name, name))
}

fn plan_of(dialect: &'static dyn Dialect, layout: &Layout, catalog: &Description) -> Plan {
    let table = (layout.table)();
    let versions = layout.versions.iter().enumerate().map(|(slot, version)| {
        let column = find(dialect, catalog, version.name);
        let field_max = if let Advance::ByOne { max } = version.advance { max } else { 0 };
        let fields = layout.data.iter().filter(|field| field.slot == slot);
        VersionPlan {
            column: version.name.into(),
            guards: fields.filter_map(|field| field.column.map(String::from)).collect(),
            max: column.map_or(field_max, |column| field_max.min(column.max)),
            existing: column.is_some_and(|column| column.nullable),
        }
    });
    Plan {
        dialect,
        schema: table.schema.map(String::from),
        table: table.name.into(),
        key: layout.keys.iter().map(|key| key.name.into()).collect(),
        versions: versions.collect(),
        counters: layout.counters.iter().map(|&name| name.into()).collect(),
        skipped: Vec::new(),
    }
}
