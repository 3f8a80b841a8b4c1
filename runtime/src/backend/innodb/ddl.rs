//! A trigger of MySQL or MariaDB sets the versions before the row is written. DDL cannot be rolled back.

use super::InnoDb;
use crate::backend::catalog::Column;
use crate::backend::ddl::Ddl;
use crate::backend::ddl::plan::Plan;
use crate::backend::ddl::triggers::Event;

impl Ddl for InnoDb {
    fn refuses_name(&self, name: &str, _: bool) -> Option<&'static str> {
        if name.chars().count() > 64 {
            Some("it is longer than 64 characters")
        } else if name.ends_with(' ') {
            Some("it ends with a space")
        } else {
            name.contains(|letter| letter > '\u{ffff}').then_some("it holds a character above U+FFFF")
        }
    }

    fn preconditions(&self, plan: &Plan) -> String {
        let (probe, table) = (plan.qualify(&plan.object_name("diesel_lock_probe")), plan.quoted_table());
        format!(
            "\n-- Stops here if this account may not create triggers.\n\
             CREATE TRIGGER {probe} BEFORE UPDATE ON {table} FOR EACH ROW DO 0;\n\
             DROP TRIGGER {probe};\n"
        )
    }

    fn add_column(&self, statement: &str) -> String {
        let invisible = if self.is_mariadb { "INVISIBLE" } else { "/*!80023 INVISIBLE*/ /*M! INVISIBLE*/" };
        format!(
            "-- INVISIBLE keeps SELECT * and an INSERT without a column list as they were.\n\
             -- If the server refuses INSTANT, take it out: the table is then rebuilt.\n\
             {statement} {invisible}, ALGORITHM = INSTANT;\n"
        )
    }

    /// The cast alone would round a FLOAT.
    fn differs(&self, new: &str, old: &str) -> String {
        format!("NOT ({new} <=> {old} AND CAST({new} AS BINARY) <=> CAST({old} AS BINARY))")
    }

    fn random(&self, range: i128) -> String {
        format!("(1 + CAST(FLOOR(RAND() * {range}) AS SIGNED))")
    }

    /// A body of one statement needs no DELIMITER in the command-line clients.
    fn create_trigger(&self, plan: &Plan, event: Event) -> String {
        let (name, table) = (plan.qualify(&plan.object_name(event.prefix())), plan.quoted_table());
        let (verb, body) = (event.verb(), plan.version_assignments(event).join(",\n"));
        format!("CREATE TRIGGER {name} BEFORE {verb} ON {table} FOR EACH ROW SET\n{body};\n")
    }

    fn drop_trigger_support(&self, _: &Plan) -> String {
        String::new()
    }

    fn without_writers(&self, plan: &Plan, sql: String) -> String {
        format!("LOCK TABLES {} WRITE;\n{sql}UNLOCK TABLES;\n", plan.quoted_table())
    }

    /// Only the start of a long value can be indexed.
    fn indexed(&self, plan: &Plan, column: &Column) -> String {
        let is_long = ["text", "blob"].iter().any(|name| column.sql_type.ends_with(name));
        plan.quote(&column.name) + if is_long { "(191)" } else { "" }
    }

    fn make_not_null(&self, plan: &Plan, column: &Column, _: &dyn Fn(String) -> String) -> String {
        plan.fill_nulls(&column.name) + &redefine(plan, column, &column.sql_type)
    }

    fn widen(&self, plan: &Plan, column: &Column) -> String {
        redefine(plan, column, "BIGINT")
    }
}

fn redefine(plan: &Plan, column: &Column, sql_type: &str) -> String {
    let invisible = if column.invisible { " INVISIBLE" } else { "" };
    let (table, name) = (plan.quoted_table(), plan.quote(&column.name));
    format!("ALTER TABLE {table} MODIFY {name} {sql_type} NOT NULL DEFAULT 1{invisible};\n")
}
