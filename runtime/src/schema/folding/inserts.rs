//! Decides from the catalog whether the rows that closures insert may share a statement.

use super::unfoldable::Unfoldable;
use super::{Barrier, Separation};
use crate::backend::catalog::{self, TableKind, Trigger};
use crate::backend::ddl::triggers::Event;
use crate::backend::facts::reach::{self, Reach};
use crate::driver::Driver;
use crate::model::layout::{Layout, TableName};
use crate::session::Session;
use crate::sql::tokens::{Token, group, items, tokens};
use crate::types::error::Error;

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
            barrier: Some(Barrier { separation: Separation::Alone, reason: Unfoldable::NotPlainTable }),
            lookups: Vec::new(),
        }
    }

    /// For inserts into `table` that go with changes of the model.
    pub async fn read<D: Driver>(
        session: &mut Session<'_, D>,
        layout: &Layout,
        table: TableName<'_>,
    ) -> Result<Self, Error> {
        let (dialect, lexical, conn) =
            (session.dialect(), &session.syntax().lexical, &mut session.executor());
        let definition = dialect.definition(conn, table).get().await?;
        let triggers = catalog::enabled_triggers(dialect, conn, table).await?;
        let reaches_out = |trigger: &&Trigger| {
            let is_harmless = Event::names_ours(&trigger.name)
                || layout.fold_triggers.iter().any(|name| lexical.same_name(name, &trigger.name))
                || (!trigger.deferred && reach::of(trigger, lexical) == Reach::Row(Vec::new()));
            trigger.on_insert && !is_harmless
        };
        let alone = |reason| Some(Barrier { separation: Separation::Alone, reason });
        let barrier =
            match triggers.as_ref().map(|all| all.iter().filter(reaches_out).max_by_key(|it| it.deferred)) {
                Some(Some(trigger)) => {
                    let separation = if trigger.deferred { Separation::Last } else { Separation::Alone };
                    Some(Barrier { separation, reason: Unfoldable::Trigger(trigger.name.clone()) })
                }
                None => alone(Unfoldable::HiddenTriggers(table.name.into())),
                _ if definition.kind == TableKind::Other || lexical.same_name(table.name, layout.name()) => {
                    alone(Unfoldable::Insert(table.name.into()))
                }
                Some(None) => None,
            };
        let lookups = definition.clauses.iter().filter_map(|sql| Lookup::of(&tokens(sql, lexical), table));
        Ok(Self { barrier, lookups: lookups.collect() })
    }
}

impl Lookup {
    /// Reads the clause of a primary, unique or foreign key.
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
