//! Decides from the catalog whether the rows that closures insert may share a statement.

use super::definition::{Definition, Kind};
use super::reach::{self, Reach};
use super::{Apart, Barrier, Unfoldable};
use crate::Error;
use crate::driver::Driver;
use crate::migration::Event;
use crate::model::layout::{Layout, TableName};
use crate::schema::catalog::Trigger;
use crate::session::Session;
use crate::sql::tokens::{Token, group, items, tokens};

/// What the catalog says about inserts into one table.
#[derive(Default)]
pub(crate) struct InsertRules {
    pub barrier: Option<Barrier>,
    /// The rows for whose locks an insert can wait.
    pub lookups: Vec<Lookup>,
}

/// The row that a foreign or a unique key makes an insert look for.
pub(crate) struct Lookup {
    /// The schema and the table.
    pub table: (Option<String>, String),
    /// Each inserted column, and the column of that table which must equal it.
    pub pairs: Vec<(String, String)>,
}

impl InsertRules {
    /// Rules that are right for any table.
    pub fn assuming_the_worst() -> Self {
        Self {
            barrier: Some(Barrier { apart: Apart::Alone, reason: Unfoldable::NotPlainTable }),
            lookups: Vec::new(),
        }
    }

    /// For inserts into `table` that go with changes of the model.
    pub async fn read<D: Driver>(
        session: &mut Session<D>,
        layout: &Layout,
        table: TableName<'_>,
    ) -> Result<Self, Error> {
        let (family, definition) = (Session::<D>::FAMILY, Definition::read(session, table).await?);
        let reaches_out = |trigger: &&Trigger| {
            let is_harmless = Event::names_ours(&trigger.name)
                || layout.fold_triggers.iter().any(|name| family.same_name(name, &trigger.name))
                || (!trigger.deferred && reach::of(trigger, family) == Reach::Row(Vec::new()));
            trigger.on_insert && !is_harmless
        };
        let alone = |reason| Some(Barrier { apart: Apart::Alone, reason });
        let barrier = match definition
            .triggers
            .as_ref()
            .map(|all| all.iter().filter(reaches_out).max_by_key(|it| it.deferred))
        {
            Some(Some(trigger)) => {
                let apart = if trigger.deferred { Apart::Last } else { Apart::Alone };
                Some(Barrier { apart, reason: Unfoldable::Trigger(trigger.name.clone()) })
            }
            None => alone(Unfoldable::HiddenTriggers(table.name.into())),
            _ if definition.kind == Kind::Other || family.same_name(table.name, layout.name()) => {
                alone(Unfoldable::Insert(table.name.into()))
            }
            Some(None) => None,
        };
        let lookups = definition.clauses.iter().filter_map(|sql| Lookup::of(&tokens(sql, family), table));
        Ok(Self { barrier, lookups: lookups.collect() })
    }
}

impl Lookup {
    /// Reads a key as InnoDB prints it.
    fn of(clause: &[Token], table: TableName) -> Option<Self> {
        let name = |token: &Token| token.name().map(String::from);
        let names = |list| items(list).into_iter().map(|item| name(&item[0])).collect::<Option<Vec<_>>>();
        let ((own, rest), schema) = (group(clause)?, table.schema.map(String::from));
        let (table, theirs) = match rest {
            [word, schema, dot, parent, ..] if word.is("REFERENCES") && dot.is(".") => {
                ((name(schema), name(parent)?), group(rest)?.0)
            }
            [word, parent, ..] if word.is("REFERENCES") => ((schema, name(parent)?), group(rest)?.0),
            _ if clause[0].is_any(&["PRIMARY", "UNIQUE"]) => ((schema, table.name.into()), own),
            _ => return None,
        };
        Some(Self { table, pairs: names(own)?.into_iter().zip(names(theirs)?).collect() })
    }
}
