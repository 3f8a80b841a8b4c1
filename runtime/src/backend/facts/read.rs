//! Reads the facts about a table from the catalog, usually in one round trip.

use diesel::QueryResult;

use super::reach::{self, Reach};
use super::storage::Storage;
use super::{Facts, Key, Reaction};
use crate::backend::Dialect;
use crate::backend::catalog::{self, Column, Trigger};
use crate::backend::executor::Executor;
use crate::model::layout::{Layout, TableName, VersionColumn};
use crate::sql::restriction::PaddedKeys;
use crate::sql::syntax::Returning;
use crate::sql::tokens::Lexical;
use crate::types::version::Advance;

const NO_TRANSACTIONS: &str = "the table's storage engine has no transactions, so its locks would hold nothing and a \
    failed call could not be undone; convert it with `ALTER TABLE .. ENGINE = InnoDB`";
const UNLOCKABLE: &str = "the table is a view whose rows cannot be locked, such as one over a UNION, a WITH query \
    or a function; give the model a table, or a plain view of tables";

/// What one query has said about a table and about the connection that asked.
pub(crate) struct Reading {
    pub facts: Facts,
    /// What the guard of a statement computes in this database.
    pub database: String,
    /// The connection's number, where later connections have higher ones.
    pub connection: u64,
    /// Words for those of the connection's settings that break our promises.
    pub settings: String,
}

/// The rows of [`Catalog::facts`](catalog::Catalog::facts), sorted by kind.
#[derive(Default)]
struct Table {
    properties: String,
    columns: Vec<Column>,
    /// The columns of each unique index, and whether it covers all rows.
    indexes: Vec<(Vec<String>, bool)>,
    triggers: Vec<Trigger>,
}

pub(crate) async fn read(
    dialect: &'static dyn Dialect,
    conn: &mut dyn Executor,
    layout: &'static Layout,
    in_callers_transaction: bool,
) -> QueryResult<Reading> {
    let (name, lexical) = ((layout.table)(), &dialect.syntax().lexical);
    let mut rows = dialect.facts(conn, name, in_callers_transaction).get().await?;
    rows.sort();
    let mut reading =
        Reading { facts: Facts::default(), database: String::new(), connection: 0, settings: String::new() };
    let (mut table, mut minutes_ahead) = (Table::default(), 0);
    for alike in rows.chunk_by(|a, b| a[..2] == b[..2]) {
        let [kind, first, second] = alike[0].clone();
        let (kind, words) = kind.split_once(' ').unwrap_or((&kind, ""));
        match kind {
            "database" => (reading.database, reading.connection) = (first, second.parse().unwrap_or(0)),
            "settings" => reading.settings += &first,
            "table" => table.properties += &format!(" {first}"),
            "numbers" => {
                (minutes_ahead, reading.facts.lock_wait) =
                    (first.parse().unwrap_or(0), second.parse().unwrap_or(0))
            }
            "column" => table.columns.push(Column::from_row(dialect, [first, second, words.into()])),
            "generated" => reading.facts.generated.push(first),
            "unique" => {
                table.indexes.push((alike.iter().map(|row| row[2].clone()).collect(), words.is_empty()))
            }
            _ => table.triggers.extend(
                alike.iter().map(|row| dialect.trigger([first.clone(), row[2].clone(), words.into()])),
            ),
        }
    }
    table.describe(dialect, layout, minutes_ahead, &mut reading.facts);
    for trigger in table.triggers.iter().filter(|trigger| trigger.enabled) {
        let mut reaction = dialect.reaction(trigger, layout);
        if reaction == Reaction::Plain && dialect.catalog().triggers_write_own_table {
            let comes_back = logs_have_triggers(dialect, conn, trigger, lexical).await?;
            reaction = if comes_back { Reaction::Changes } else { reaction };
        }
        table.add_trigger(trigger, reaction, &mut reading.facts);
        if trigger.on_update && trigger.is_before && !trigger.is_ours() {
            trigger.add_restored(lexical, &mut reading.facts.restored);
        }
    }
    let sees_triggers = !reading.facts.is_partial
        && (!table.triggers.is_empty() || dialect.may_see_triggers(conn, name).get().await?);
    if !sees_triggers {
        reading.facts.update = reading.facts.update.max(Reaction::Changes);
        (reading.facts.has_update_triggers, reading.facts.has_unseen_triggers) = (true, true);
    }
    Ok(reading)
}

/// Whether a trigger inserts into a table that has triggers of its own, which could write our row.
async fn logs_have_triggers(
    dialect: &'static dyn Dialect,
    conn: &mut dyn Executor,
    trigger: &Trigger,
    lexical: &Lexical,
) -> QueryResult<bool> {
    let Reach::Row(logs) = reach::of(trigger, lexical) else { return Ok(false) };
    for (schema, name) in &logs {
        let triggers =
            catalog::triggers(dialect, conn, TableName { schema: schema.as_deref(), name }).await?;
        if triggers.iter().any(|trigger| trigger.enabled && trigger.on_insert) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Table {
    fn is(&self, property: &str) -> bool {
        self.properties.split(' ').any(|word| word == property)
    }

    /// Fills in all that does not depend on triggers.
    fn describe(&self, dialect: &dyn Dialect, layout: &Layout, minutes_ahead: i128, facts: &mut Facts) {
        let lexical = &dialect.syntax().lexical;
        let column = |name: &str| self.columns.iter().find(|column| lexical.same_name(&column.name, name));
        let has_type = |name, prefix| column(name).is_some_and(|column| column.sql_type.starts_with(prefix));
        let of_fields = || layout.data.iter().map(|field| (field, field.column.and_then(column)));

        facts.unsuitable = self
            .is("untransactional")
            .then_some(NO_TRANSACTIONS)
            .or(self.is("unlockable").then_some(UNLOCKABLE));
        facts.key = self.key(layout, lexical);
        facts.unique_fields = self.unique_fields(layout, lexical);
        facts.padded_keys = PaddedKeys(
            (0..layout.keys.len()).filter(|&index| has_type(layout.keys[index].name, "bpchar")).collect(),
        );
        let generated = self.columns.iter().filter(|column| column.computed && column.stamp_digits.is_none());
        facts.generated.extend(generated.map(|column| column.name.clone()));
        facts.is_partial = self.is("partial");
        facts.has_policies = self.is("policed");
        facts.refers_to_itself = self.is("recursive");
        facts.enforces_snapshots = self.is("snapshots");
        facts.replicates_statements = self.is("replayed");
        facts.stamps = of_fields()
            .enumerate()
            .filter_map(|(field, (_, column))| Some((field, column?.stamp_digits?)))
            .collect();
        // Only a TIMESTAMP is converted from the connection's time zone.
        if layout.versions.iter().any(|version| version.is_time && has_type(version.name, "timestamp")) {
            facts.zone = minutes_ahead * 60_000_000_000;
        }
        if dialect.syntax().returning != Returning::Always {
            let has_decimals = dialect.catalog().has_decimals;
            facts.storage = of_fields()
                .map(|(field, column)| Storage::of(has_decimals, field.field_type(), column?))
                .collect();
        }

        // A row that is routed to a partition cannot return a system column.
        let has_system_version = layout.versions.iter().any(|version| {
            matches!(version.advance, Advance::ByDatabase)
                && dialect.catalog().system_columns.contains(&version.name)
        });
        facts.refuses_returning = self.is("silent") || (self.is("partitioned") && has_system_version);
        let reaction = match facts.key {
            Key::Unindexed | Key::Unknown => Reaction::Anything,
            // A statement that fails there can keep what it has written so far.
            Key::Unique if self.is("halting") => Reaction::Anything,
            Key::Unique if facts.refuses_returning => Reaction::Changes,
            Key::Unique => Reaction::Plain,
        };
        (facts.insert, facts.update, facts.delete) = (reaction, reaction, reaction);
        // The same holds in a trigger that a foreign key's action fires, after a change of a unique column or a delete.
        if self.is("halting_cascades") {
            facts.delete = Reaction::Anything;
            facts.update = if facts.unique_fields.is_empty() { facts.update } else { Reaction::Anything };
        }
        // A column that is too narrow for the next version may keep the old one.
        let may_clamp = |version: &VersionColumn| {
            matches!((version.advance, column(version.name)), (Advance::ByOne { max }, Some(column))
                if column.max < max && !column.refuses_overflow)
        };
        if layout.versions.iter().any(may_clamp)
            || of_fields().any(|(_, column)| column.is_some_and(|it| it.computed))
        {
            facts.update = facts.update.max(Reaction::Changes);
        }
    }

    fn key(&self, layout: &Layout, lexical: &Lexical) -> Key {
        let is_key = |name: &String| layout.keys.iter().any(|key| lexical.same_name(key.name, name));
        if !self.is("stored") {
            Key::Unknown
        } else if self.indexes.iter().any(|(columns, is_whole)| *is_whole && columns.iter().all(is_key)) {
            Key::Unique
        } else {
            Key::Unindexed
        }
    }

    fn unique_fields(&self, layout: &Layout, lexical: &Lexical) -> Vec<usize> {
        let has = |columns: &[String], name| columns.iter().any(|column| lexical.same_name(column, name));
        // Two rows never clash in an index that has the whole key.
        let can_clash =
            self.indexes.iter().filter(|(columns, _)| !layout.keys.iter().all(|key| has(columns, key.name)));
        let depends_on = |field: usize, (columns, is_whole): &(Vec<String>, bool)| {
            let is_field = |name: &String| layout.data.iter().any(|field| field.has_column(lexical, name));
            let is_key = |name: &String| layout.keys.iter().any(|key| lexical.same_name(key.name, name));
            // A condition, an expression or a column that the database sets may depend on any field.
            let is_direct = *is_whole && columns.iter().all(|name| is_field(name) || is_key(name));
            !is_direct || layout.data[field].column.is_some_and(|name| has(columns, name))
        };
        (0..layout.data.len())
            .filter(|&field| can_clash.clone().any(|index| depends_on(field, index)))
            .collect()
    }

    fn add_trigger(&self, trigger: &Trigger, reaction: Reaction, facts: &mut Facts) {
        // An UPDATE that moves a row to another partition deletes and inserts it.
        let on_update = trigger.on_update || self.is("partitioned");
        for (fires, known) in [
            (trigger.on_insert, &mut facts.insert),
            (on_update, &mut facts.update),
            (trigger.on_delete, &mut facts.delete),
        ] {
            *known = if fires { reaction.max(*known) } else { *known };
        }
        facts.has_update_triggers |= trigger.on_update && !trigger.is_ours() && !trigger.diesels;
        facts.has_delete_triggers |= trigger.on_delete;
    }
}
