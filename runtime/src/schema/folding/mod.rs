//! Decides from the catalog which changes of a table a combiner may write together.

mod comparison;
pub(crate) mod inserts;
mod reader;
pub(crate) mod unfoldable;

use self::comparison::Comparison;
use self::inserts::InsertRules;
use self::reader::Reader;
use self::unfoldable::Unfoldable;
use crate::backend::catalog::{self, Column, TableKind};
use crate::backend::facts::storage::Storage;
use crate::driver::Driver;
use crate::model::layout::{Layout, TableName};
use crate::model::values::Record;
use crate::session::Session;
use crate::sql::syntax::Render;
use crate::sql::tokens::tokens;
use crate::types::error::Error;

/// How far a change that cannot be folded must be kept from the others. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Separation {
    /// It is written before its row is changed again. Other rows may share the statement.
    Sequential,
    /// It has a statement of its own, after which any row may be different.
    Alone,
    /// Only the commit checks it, so nothing may follow it.
    Last,
}

#[derive(Clone)]
pub(crate) struct Barrier {
    pub separation: Separation,
    pub reason: Unfoldable,
}

/// What the catalog says about the changes of one model.
pub(crate) struct Rules {
    /// What keeps every change from being folded.
    pub table: Vec<Barrier>,
    /// For each data field.
    pub fields: Vec<FieldRules>,
    /// The CHECKs that we can evaluate, and those that only the database can.
    pub comparisons: Vec<Comparison>,
    pub checks: Vec<Check>,
    /// The columns that the database sets to the time of a change, if a row's first change must be written for that to
    /// show.
    pub stamps: Vec<String>,
    /// Whether a trigger fires that is not one of ours.
    pub has_triggers: bool,
    /// The tables into which triggers insert, in the order of the changes.
    pub logs: Vec<String>,
}

#[derive(Default)]
pub(crate) struct FieldRules {
    /// Whether its column refuses NULL.
    pub is_required: bool,
    /// Without this it has a barrier.
    pub storage: Option<Storage>,
    pub barriers: Vec<Barrier>,
}

/// A CHECK that can be evaluated for a change without writing it.
pub(crate) struct Check {
    pub sql: String,
    /// The columns that it names.
    pub columns: Vec<Column>,
}

impl Rules {
    /// Rules that are right for any table.
    pub fn assuming_the_worst(layout: &Layout) -> Self {
        let mut rules = Self::none(layout);
        rules.table.push(Barrier { separation: Separation::Alone, reason: Unfoldable::NotPlainTable });
        rules
    }

    fn none(layout: &Layout) -> Self {
        let fields = layout.data.iter().map(|_| FieldRules::default()).collect();
        Self {
            table: Vec::new(),
            fields,
            comparisons: Vec::new(),
            checks: Vec::new(),
            stamps: Vec::new(),
            has_triggers: false,
            logs: Vec::new(),
        }
    }

    pub async fn read<M: Record<D::Backend>, D: Driver>(session: &mut Session<'_, D>) -> Result<Self, Error> {
        let (layout, table) = (M::LAYOUT, (M::LAYOUT.table)());
        let (dialect, lexical, facts) =
            (session.dialect(), &session.syntax().lexical, session.dialect().catalog());
        let definition = dialect.definition(&mut session.executor(), table).get().await?;
        let triggers = catalog::enabled_triggers(dialect, &mut session.executor(), table).await?;
        let columns = catalog::columns(dialect, &mut session.executor(), table).await?;
        let mut reader = Reader {
            layout,
            lexical,
            facts,
            columns: &columns,
            selected: Vec::new(),
            rules: Self::none(layout),
        };
        if definition.kind != TableKind::Plain {
            reader.bar_all(Separation::Alone, Unfoldable::NotPlainTable);
        }
        // An embedded struct can hide a `select_expression`, so this looks at the SQL.
        let selection = session.backend.text_of(&*M::selection())?;
        let selection = tokens(&selection, lexical);
        if !selection.iter().all(|token| token.is_any(&[".", ","]) || token.text.starts_with(['"', '`'])) {
            reader.bar_all(Separation::Alone, Unfoldable::SelectExpression);
        }
        if !layout.counts_versions() {
            reader.bar_all(Separation::Sequential, Unfoldable::Version);
        }
        reader.selected = reader.named(&selection);
        reader.fields();
        reader.clauses(&definition.clauses);
        if let Some(query) =
            facts.referenced_columns.filter(|_| reader.has_indexed_field(&definition.clauses))
        {
            let referenced = catalog::ask(dialect, &mut session.executor(), table, query).await?;
            referenced.iter().for_each(|[column, ..]| reader.referenced(column));
        }
        if layout.has_base_query {
            let filter = session.backend.text_of(&*M::base_query())?;
            reader.base_query(&tokens(&filter, lexical), triggers.as_deref().unwrap_or_default());
        }
        let Some(triggers) = &triggers else {
            reader.bar_all(Separation::Alone, Unfoldable::HiddenTriggers(table.name.into()));
            return Ok(reader.rules);
        };
        for trigger in triggers.iter().filter(|trigger| trigger.on_update) {
            let logs = reader.trigger(trigger);
            // The rows that two triggers insert would not keep the order of the changes.
            let mut is_orderly = logs.is_empty() || (reader.rules.logs.is_empty() && facts.lists_keep_order);
            for (schema, name) in logs {
                let schema = schema.as_deref().or(table.schema.filter(|_| facts.triggers_use_own_schema));
                let log = InsertRules::read(session, layout, TableName { schema, name: &name }).await?;
                is_orderly &= log.barrier.is_none();
                reader.rules.logs.push(name);
            }
            if !is_orderly {
                reader.bar_all(Separation::Alone, Unfoldable::Trigger(trigger.name.clone()));
            }
        }
        Ok(reader.rules)
    }

    /// Every reason, once.
    pub fn reasons(&self) -> Vec<Unfoldable> {
        let mut reasons = Vec::new();
        for barrier in self.table.iter().chain(self.fields.iter().flat_map(|field| &field.barriers)) {
            if !reasons.contains(&barrier.reason) {
                reasons.push(barrier.reason.clone());
            }
        }
        reasons
    }
}
