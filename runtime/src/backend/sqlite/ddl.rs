//! SQLite cannot change a row on its way, so its triggers write the row again.

use super::Sqlite;
use super::catalog::FULL_TEXT_TRIGGERS;
use super::writes::SYNTAX;
use crate::backend::catalog::Column;
use crate::backend::ddl::Ddl;
use crate::backend::ddl::plan::Plan;
use crate::backend::ddl::triggers::{Event, REKEY};

/// `diesel print-schema` leaves out tables that start with two underscores.
const USED_KEYS: &str = "__diesel_lock_keys";
/// The insert trigger sets a version with an UPDATE, and the update trigger lets it go down only from here.
const RESTARTING: i64 = i64::MAX;

impl Ddl for Sqlite {
    fn refuses_name(&self, name: &str, is_table: bool) -> Option<&'static str> {
        let hides_row = is_table && ["new", "old"].iter().any(|row| name.eq_ignore_ascii_case(row));
        hides_row.then_some("inside an SQLite trigger it would hide the row that is written")
    }

    fn preconditions(&self, plan: &Plan) -> String {
        key_is_unique(plan) + &full_text_index_is_safe(plan)
    }

    fn differs(&self, new: &str, old: &str) -> String {
        format!("{new} IS NOT {old} COLLATE BINARY")
    }

    fn random(&self, range: i128) -> String {
        format!("(1 + abs(random() % {range}))")
    }

    fn create_trigger(&self, plan: &Plan, event: Event) -> String {
        match event {
            Event::Update => update_trigger(plan),
            Event::Insert => insert_triggers(plan),
        }
    }

    fn drop_trigger_support(&self, plan: &Plan) -> String {
        self.forget_keys(plan)
    }

    fn forget_keys(&self, plan: &Plan) -> String {
        format!("DROP TABLE IF EXISTS {};\n", plan.qualify(&plan.object_name(USED_KEYS)))
    }

    fn index_names(&self, plan: &Plan, index: &str) -> [String; 2] {
        [plan.qualify(index), plan.quote(&plan.table)]
    }

    /// A column cannot be altered, so a new one takes its place.
    fn make_not_null(
        &self,
        plan: &Plan,
        column: &Column,
        without_triggers: &dyn Fn(String) -> String,
    ) -> String {
        let (table, name) = (plan.quoted_table(), plan.quote(&column.name));
        without_triggers(format!(
            "ALTER TABLE {table} RENAME COLUMN {name} TO diesel_lock_nullable;\n\
             ALTER TABLE {table} ADD COLUMN {name} {} NOT NULL DEFAULT 1;\n\
             UPDATE {table} SET {name} = diesel_lock_nullable WHERE diesel_lock_nullable <> 1;\n\
             ALTER TABLE {table} DROP COLUMN diesel_lock_nullable;\n",
            column.sql_type
        ))
    }
}

/// The triggers find their row again by its key, so a part of the key would change other rows' versions.
/// A bad JSON path is the only way to raise an error outside a trigger.
fn key_is_unique(plan: &Plan) -> String {
    let text = SYNTAX.lexical.string;
    let (table, schema) = (text(&plan.table), text(plan.schema.as_deref().unwrap_or("main")));
    let key = plan.key.iter().map(|name| text(name)).collect::<Vec<_>>().join(", ");
    format!(
        "
-- Stops here if no unique index covers the key.
SELECT json_extract('{{}}', iif(count(*), '$', 'the key is not unique: give all of its columns, or index it')) FROM (
    SELECT 1 FROM (
        SELECT '' AS holder, name FROM pragma_table_info({table}, {schema}) WHERE pk
        UNION ALL SELECT i.name, c.name FROM pragma_index_list({table}, {schema}) AS i,
            pragma_index_info(i.name, {schema}) AS c WHERE i.\"unique\" AND NOT i.partial
    ) GROUP BY holder HAVING min((name COLLATE NOCASE IN ({key})) IS 1)
);
"
    )
}

/// Our triggers write a row a second time, before such a trigger has indexed the first. It would then take text out of
/// the index that was never in it.
fn full_text_index_is_safe(plan: &Plan) -> String {
    let triggers = FULL_TEXT_TRIGGERS
        .replace("{catalog}", &plan.quote(plan.schema.as_deref().unwrap_or("main")))
        .replacen("{table}", &(SYNTAX.lexical.string)(&plan.table), 1);
    format!(
        "
-- Stops here if a trigger would damage a full-text index.
SELECT json_extract('{{}}', 'make the trigger ' || name || ' AFTER UPDATE OF the indexed columns') FROM (
    {triggers}
);
"
    )
}

fn trigger(plan: &Plan, prefix: &str, verb: &str, condition: &str, statements: &[String]) -> String {
    let (name, table) = (plan.qualify(&plan.object_name(prefix)), plan.quote(&plan.table));
    let body: String = statements.iter().map(|statement| format!("    {statement};\n")).collect();
    format!("CREATE TRIGGER {name} AFTER {verb} ON {table} FOR EACH ROW{condition}\nBEGIN\n{body}END;\n")
}

fn rewrite(plan: &Plan, assignments: impl IntoIterator<Item = String>) -> String {
    let assignments: Vec<_> = assignments.into_iter().collect();
    let key: Vec<_> = plan.key.iter().map(|name| format!("{0} IS NEW.{0}", plan.quote(name))).collect();
    format!("UPDATE {} SET {} WHERE {}", plan.quote(&plan.table), assignments.join(", "), key.join(" AND "))
}

fn update_trigger(plan: &Plan) -> String {
    let columns: Vec<_> = plan.versions.iter().map(|version| plan.quote(&version.column)).collect();
    let advanced: Vec<_> = columns.iter().map(|column| format!("NEW.{column} > OLD.{column}")).collect();
    let condition =
        format!("\nWHEN ({}) IS NOT 1 AND OLD.{} IS NOT {RESTARTING}", advanced.join(" AND "), columns[0]);
    // Only a version that is too low is written, which also ends the recursion where that is turned on.
    let raise = |(slot, column)| {
        let next = plan.next_version(slot, "    ");
        format!("{} AND ({column} >= {next}) IS NOT 1", rewrite(plan, [format!("{column} = {next}")]))
    };
    let statements: Vec<_> = columns.iter().enumerate().map(raise).collect();
    trigger(plan, Event::Update.prefix(), "UPDATE", &condition, &statements)
}

/// RETURNING misses what a trigger writes, so a row under a new key must keep its version. To know which keys
/// are new we list those in use: a list of deleted ones would miss the rows that REPLACE removes.
fn insert_triggers(plan: &Plan) -> String {
    let used = plan.object_name(USED_KEYS);
    let (list, listed) = (plan.quote(&used), plan.qualify(&used));
    let places: Vec<_> = (1..=plan.key.len()).map(|place| format!("key_{place}")).collect();
    let new_key: Vec<_> = plan.key.iter().map(|name| format!("NEW.{}", plan.quote(name))).collect();
    // The first test ignores case and can use the index; the second has the key's own collation.
    let tests =
        places.iter().zip(&new_key).map(|(place, new)| format!("{place} IS +{new} AND {new} IS {place}"));
    let was_used = format!("EXISTS (SELECT 1 FROM {list} WHERE {})", tests.collect::<Vec<_>>().join(" AND "));
    let note = format!("INSERT INTO {list} SELECT {} WHERE NOT {was_used}", new_key.join(", "));
    let restart = |value: &dyn Fn(&str, String) -> String| {
        let assignments = plan.versions.iter().map(|version| {
            let column = plan.quote(&version.column);
            format!("{column} = {}", value(&column, plan.random_version(version.max)))
        });
        format!("{}\n        AND {was_used}", rewrite(plan, assignments))
    };
    let on_insert = [restart(&|_, _| RESTARTING.to_string()), restart(&|_, random| random), note.clone()];
    let on_rekey = [restart(&|column, random| format!("max({column}, {random})")), note];
    let definitions: Vec<_> = places.iter().map(|place| format!("{place} COLLATE NOCASE")).collect();
    [
        format!("CREATE TABLE IF NOT EXISTS {listed} ({});\n", definitions.join(", ")),
        format!(
            "INSERT INTO {listed} SELECT {} FROM {} EXCEPT SELECT * FROM {listed};\n",
            plan.quote_all(&plan.key),
            plan.quoted_table()
        ),
        format!(
            "CREATE INDEX IF NOT EXISTS {} ON {list} ({});\n",
            plan.qualify(&plan.object_name("__diesel_lock_index")),
            places.join(", ")
        ),
        trigger(plan, Event::Insert.prefix(), "INSERT", "", &on_insert),
        trigger(plan, REKEY, "UPDATE", &format!("\nWHEN {}", plan.key_changed()), &on_rekey),
    ]
    .concat()
}
