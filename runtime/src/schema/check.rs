//! Decides what is wrong with a table.

use super::catalog::{self, Catalog, Column, Trigger};
use super::folding::Rules;
use super::{Finding, Problem, Report, fixes, maintained};
use crate::dialect::Family;
use crate::driver::Driver;
use crate::migration::{Event, Plan, VersionPlan};
use crate::model::layout::{EMBEDDED, Layout};
use crate::session::{Scope, Session, retried};
use crate::{Advance, Error, Model};

/// Above this, JavaScript clients would round a version.
const CEILING: i128 = 1 << 53;

pub(super) async fn check<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    lookups: Vec<&'static str>,
) -> Result<Report, Error> {
    let layout = M::LAYOUT;
    retried!(session, Scope::Bare, async {
        let catalog = Catalog::read(session, layout).await?;
        let mut check = Check::new(Session::<D>::FAMILY, layout, &catalog);
        let mut unfoldable = Vec::new();
        check.connection();
        if catalog.columns.is_empty() {
            check.note(Problem::MissingTable, None);
        } else {
            check.table(&lookups);
            for slot in 0..layout.versions.len() {
                let name = layout.versions[slot].name;
                if let Some(limit) = check.version(slot)
                    && catalog::exceeds(session, layout, name, limit).await?
                {
                    check.exhausted(slot, limit);
                }
            }
            check.triggers();
            unfoldable = Rules::read::<M, D>(session).await?.reasons();
        }
        Ok(Report { table: layout.name(), findings: check.findings, unfoldable })
    })
}

struct Check<'a> {
    layout: &'static Layout,
    catalog: &'a Catalog,
    /// The model's columns, which an installed trigger must know.
    model: Plan,
    /// The same with the table's other columns, to make new triggers from.
    plan: Plan,
    findings: Vec<Finding>,
}

impl<'a> Check<'a> {
    fn new(family: Family, layout: &'static Layout, catalog: &'a Catalog) -> Self {
        let [model, plan] = [(); 2].map(|()| plan_of(family, layout, catalog));
        let mut check = Self { layout, catalog, model, plan, findings: Vec::new() };
        // `skip_update` does not decide this: another program may write such a column.
        for column in catalog.columns.iter().filter(|column| !column.computed) {
            if !check.is_maintained(column) {
                check.plan.guard_the_rest([column.name.as_str()].into_iter());
            } else if !check.plan.columns().any(|known| family.same_name(known, &column.name)) {
                check.plan.skipped.push(column.name.clone());
            }
        }
        check
    }

    fn note(&mut self, problem: Problem, fix: Option<String>) {
        self.findings.push(Finding { problem, fix });
    }

    fn column(&self, name: &str) -> Option<&'a Column> {
        find(self.plan.family, self.catalog, name)
    }

    fn is_maintained(&self, column: &Column) -> bool {
        let mut triggers = self.catalog.triggers.iter().filter(|it| it.enabled && it.can_maintain);
        column.computed
            || triggers.any(|it| maintained::sets(&it.body, &self.plan.table, &column.name, self.plan.family))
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

    fn connection(&mut self) {
        if self.catalog.read_only {
            self.note(Problem::ReadOnly, None);
        }
        if !self.catalog.autocommit {
            self.note(Problem::AutocommitOff, Some("SET autocommit = 1;\n".into()));
        }
        if self.catalog.dirty_reads {
            self.note(
                Problem::DirtyReads,
                Some("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;\n".into()),
            );
        }
    }

    fn table(&mut self, lookups: &[&'static str]) {
        let (family, indexes) = (self.plan.family, &self.catalog.indexes);
        if let Some(engine) = &self.catalog.weak_engine {
            let fix = format!("ALTER TABLE {} ENGINE = InnoDB;\n", self.plan.quoted_table());
            self.note(Problem::NoTransactions(engine.clone()), Some(fix));
        }
        let is_key = |name: &String| self.plan.key.iter().any(|key| family.same_name(key, name));
        if !indexes.iter().any(|index| index.unique && index.columns.iter().all(is_key)) {
            self.note(Problem::KeyNotUnique, Some(fixes::unique_key(&self.plan)));
        }
        for &lookup in lookups {
            if !indexes.iter().any(|index| family.same_name(&index.columns[0], lookup)) {
                let fix = self.column(lookup).map(|column| fixes::index(&self.plan, column));
                self.note(Problem::UnindexedLookup(lookup), fix);
            }
        }
        for field in self.layout.data {
            if self.column(field.column).is_some_and(|column| self.is_maintained(column)) {
                self.note(Problem::MaintainedColumn(field.column), None);
            }
        }
    }

    /// Checks a version's column, and gives the value above which a row is near its end.
    fn version(&mut self, slot: usize) -> Option<i128> {
        let (name, advance) = (self.layout.versions[slot].name, self.layout.versions[slot].advance);
        let counts = matches!(advance, Advance::ByOne { .. });
        let Some(column) = self.column(name) else {
            // `xmin` is no column of the table.
            if !matches!(advance, Advance::ByDatabase) || name != "xmin" {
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
        } else if max == column.max(self.plan.family) {
            (Problem::ExhaustedVersion(name), Some(fixes::widen(&self.plan, column)))
        } else {
            (Problem::NarrowField(name), None)
        };
        self.note(problem, fix);
    }

    /// Whether a trigger of ours compares a column that is gone, or one that PostgreSQL computes only after the
    /// trigger, so that it always looks changed.
    fn misnames(&self, trigger: &Trigger) -> bool {
        let unready = |column: &Column| {
            self.plan.family == Family::Postgres && column.computed && !self.plan.key.contains(&column.name)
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
        for child in &self.catalog.unguarded_children {
            self.note(Problem::UnguardedChild(child.clone()), None);
        }
        // The layout does not say which columns an embedded struct brings into a group.
        let known = !layout.data.iter().any(|field| field.column == EMBEDDED && field.slot > 0);
        let fresh_keys = self.plan.key.iter().any(|key| self.column(key).is_some_and(|column| column.fresh));
        for event in [Event::Update, Event::Insert] {
            let found = self.trigger(event);
            let problem = match (found, event) {
                (None, Event::Update) => Problem::MissingTrigger,
                (None, Event::Insert) if fresh_keys => continue,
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

fn find<'a>(family: Family, catalog: &'a Catalog, name: &str) -> Option<&'a Column> {
    catalog.columns.iter().find(|column| family.same_name(&column.name, name))
}

fn plan_of(family: Family, layout: &Layout, catalog: &Catalog) -> Plan {
    let table = (layout.table)();
    let versions = layout.versions.iter().enumerate().map(|(slot, version)| {
        let column = find(family, catalog, version.name);
        let field_max = if let Advance::ByOne { max } = version.advance { max } else { 0 };
        let fields = layout.data.iter().filter(|field| field.slot == slot && field.column != EMBEDDED);
        VersionPlan {
            column: version.name.into(),
            guards: fields.map(|field| field.column.into()).collect(),
            max: column.map_or(field_max, |column| field_max.min(column.max(family))),
            existing: column.is_some_and(|column| column.nullable),
        }
    });
    Plan {
        family,
        schema: table.schema.map(String::from),
        table: table.name.into(),
        key: layout.keys.iter().map(|key| key.name.into()).collect(),
        versions: versions.collect(),
        counters: layout.counters.iter().map(|&name| name.into()).collect(),
        skipped: Vec::new(),
    }
}
