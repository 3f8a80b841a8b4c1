//! The SQL that mends a finding.

use crate::backend::catalog::{Column, Trigger};
use crate::backend::ddl::plan::Plan;
use crate::backend::ddl::triggers::Event;

/// The events that have a trigger, and the SQL that drops them.
type Installed = (Vec<Event>, String);

pub(super) fn unique_key(plan: &Plan) -> String {
    create_index(plan, "UNIQUE INDEX", &plan.object_name("unique_key"), &plan.quote_all(&plan.key))
}

pub(super) fn index(plan: &Plan, column: &Column) -> String {
    let name = Plan::name_for("index", &format!("{}_{}", plan.table, column.name));
    create_index(plan, "INDEX", &name, &plan.dialect.indexed(plan, column))
}

fn create_index(plan: &Plan, kind: &str, name: &str, columns: &str) -> String {
    let [name, table] = plan.dialect.index_names(plan, name);
    format!("CREATE {kind} {name} ON {table} ({columns});\n")
}

pub(super) fn not_null(plan: &Plan, column: &Column, installed: Installed) -> String {
    plan.dialect.make_not_null(plan, column, &|sql| without_triggers(plan, installed.clone(), sql))
}

pub(super) fn widen(plan: &Plan, column: &Column) -> String {
    let alter = plan.dialect.widen(plan, column);
    format!("-- This rewrites the table. Make the model's field an i64 with it.\n{alter}")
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
    plan.dialect.without_writers(plan, format!("{drop}{sql}{}", plan.create_triggers(&events)))
}

pub(super) fn trigger(plan: &Plan, event: Event, found: Option<&Trigger>) -> String {
    let renamed = found.filter(|trigger| trigger.name != plan.object_name(event.prefix()));
    let mut drop = renamed.map_or_else(String::new, |trigger| plan.drop_trigger(&trigger.name));
    drop += &plan.drop_triggers(&[event]);
    // Any keys that the old trigger has recorded are those of other columns.
    if event == Event::Insert && found.is_some_and(|trigger| !plan.has_key_in(&trigger.body, event)) {
        drop += &plan.dialect.forget_keys(plan);
    }
    plan.dialect.without_writers(plan, drop + &plan.create_triggers(&[event]))
}

pub(super) fn enable(plan: &Plan, trigger: &str) -> String {
    format!("ALTER TABLE {} ENABLE TRIGGER {};\n", plan.quoted_table(), plan.quote(trigger))
}
