//! The SQL that mends a finding.

use super::catalog::{Column, Trigger};
use crate::dialect::Family;
use crate::migration::{Event, Plan};

/// The events that have a trigger, and the SQL that drops them.
type Installed = (Vec<Event>, String);

pub(super) fn unique_key(plan: &Plan) -> String {
    create_index(plan, "UNIQUE INDEX", &plan.object_name("unique_key"), &plan.quote_all(&plan.key))
}

pub(super) fn index(plan: &Plan, column: &Column) -> String {
    let name = Plan::name_for("index", &format!("{}_{}", plan.table, column.name));
    // InnoDB indexes only the start of these types.
    let long =
        plan.family == Family::InnoDb && ["text", "blob"].iter().any(|it| column.sql_type.ends_with(it));
    create_index(
        plan,
        "INDEX",
        &name,
        &format!("{}{}", plan.quote(&column.name), if long { "(191)" } else { "" }),
    )
}

fn create_index(plan: &Plan, kind: &str, name: &str, columns: &str) -> String {
    let (name, table) = match plan.family {
        Family::Sqlite => (plan.qualify(name), plan.quote(&plan.table)),
        _ => (plan.quote(name), plan.quoted_table()),
    };
    format!("CREATE {kind} {name} ON {table} ({columns});\n")
}

pub(super) fn not_null(plan: &Plan, column: &Column, installed: Installed) -> String {
    let (table, name) = (plan.quoted_table(), plan.quote(&column.name));
    let fill = format!("UPDATE {table} SET {name} = 1 WHERE {name} IS NULL;\n");
    match plan.family {
        Family::Postgres => {
            format!("{fill}ALTER TABLE {table} ALTER {name} SET DEFAULT 1, ALTER {name} SET NOT NULL;\n")
        }
        Family::InnoDb => fill + &redefine(plan, column, &column.sql_type),
        // SQLite cannot alter a column, so a new one takes its place.
        Family::Sqlite => without_triggers(
            plan,
            installed,
            format!(
                "ALTER TABLE {table} RENAME COLUMN {name} TO diesel_lock_nullable;\n\
                 ALTER TABLE {table} ADD COLUMN {name} {} NOT NULL DEFAULT 1;\n\
                 UPDATE {table} SET {name} = diesel_lock_nullable WHERE diesel_lock_nullable <> 1;\n\
                 ALTER TABLE {table} DROP COLUMN diesel_lock_nullable;\n",
                column.sql_type
            ),
        ),
    }
}

pub(super) fn widen(plan: &Plan, column: &Column) -> String {
    let alter = match plan.family {
        Family::InnoDb => redefine(plan, column, "BIGINT"),
        _ => format!("ALTER TABLE {} ALTER {} TYPE BIGINT;\n", plan.quoted_table(), plan.quote(&column.name)),
    };
    format!("-- This rewrites the table. Make the model's field an i64 with it.\n{alter}")
}

fn redefine(plan: &Plan, column: &Column, sql_type: &str) -> String {
    let invisible = if column.invisible { " INVISIBLE" } else { "" };
    let (table, name) = (plan.quoted_table(), plan.quote(&column.name));
    format!("ALTER TABLE {table} MODIFY {name} {sql_type} NOT NULL DEFAULT 1{invisible};\n")
}

/// Gives the rows above `limit` a random version, as if they were new.
pub(super) fn restart(plan: &Plan, column: &Column, limit: i128, installed: Installed) -> String {
    let (table, name, random) =
        (plan.quoted_table(), plan.quote(&column.name), plan.random_version(i64::MAX.into()));
    without_triggers(
        plan,
        installed,
        format!("UPDATE {table} SET {name} = {random} WHERE {name} > {limit};\n"),
    )
}

fn without_triggers(plan: &Plan, (events, drop): Installed, sql: String) -> String {
    plan.without_writers(format!("{drop}{sql}{}", plan.create_triggers(&events)))
}

pub(super) fn trigger(plan: &Plan, event: Event, found: Option<&Trigger>) -> String {
    let renamed = found.filter(|trigger| trigger.name != plan.object_name(event.prefix()));
    let mut drop = renamed.map_or_else(String::new, |trigger| plan.drop_trigger(&trigger.name));
    drop += &plan.drop_triggers(&[event]);
    // The keys that SQLite's insert trigger has listed are then those of other columns.
    if event == Event::Insert && found.is_some_and(|trigger| !plan.has_key_in(&trigger.body, event)) {
        drop += &plan.drop_used_keys();
    }
    plan.without_writers(drop + &plan.create_triggers(&[event]))
}

pub(super) fn enable(plan: &Plan, trigger: &str) -> String {
    format!("ALTER TABLE {} ENABLE TRIGGER {};\n", plan.quoted_table(), plan.quote(trigger))
}
