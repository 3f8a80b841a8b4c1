//! A PostgreSQL trigger calls a function, which sets the versions before the row is written.

use super::Postgres;
use crate::backend::catalog::Column;
use crate::backend::ddl::Ddl;
use crate::backend::ddl::plan::Plan;
use crate::backend::ddl::triggers::Event;

/// The quote around the body of a function.
const BODY_QUOTE: &str = "$diesel_lock$";

impl Ddl for Postgres {
    fn refuses_name(&self, name: &str, _: bool) -> Option<&'static str> {
        if name.len() > 63 {
            Some("PostgreSQL would cut it to 63 bytes")
        } else {
            name.contains(BODY_QUOTE).then_some("it holds the quote around the trigger's body")
        }
    }

    fn differs(&self, new: &str, old: &str) -> String {
        format!("record_image_ne(ROW({new}), ROW({old}))")
    }

    fn random(&self, range: i128) -> String {
        format!("(1 + CAST(floor(random() * {range}) AS bigint))")
    }

    fn create_trigger(&self, plan: &Plan, event: Event) -> String {
        let (name, table, verb) = (plan.object_name(event.prefix()), plan.quoted_table(), event.verb());
        let (qualified, assignments) = (plan.qualify(&name), plan.version_assignments(event));
        format!(
            "CREATE OR REPLACE FUNCTION {qualified}() RETURNS trigger LANGUAGE plpgsql AS {BODY_QUOTE}\n\
             BEGIN\n{};\n    RETURN NEW;\nEND\n{BODY_QUOTE};\n\
             CREATE TRIGGER {} BEFORE {verb} ON {table} FOR EACH ROW EXECUTE FUNCTION {qualified}();\n",
            assignments.join(";\n"),
            plan.quote(&name),
        )
    }

    fn drop_trigger(&self, plan: &Plan, name: &str) -> String {
        format!("DROP TRIGGER IF EXISTS {} ON {};\n", plan.quote(name), plan.quoted_table())
    }

    fn drop_trigger_support(&self, plan: &Plan) -> String {
        let functions =
            [Event::Update, Event::Insert].map(|event| plan.qualify(&plan.object_name(event.prefix())));
        functions.map(|function| format!("DROP FUNCTION IF EXISTS {function}();\n")).concat()
    }

    fn make_not_null(&self, plan: &Plan, column: &Column, _: &dyn Fn(String) -> String) -> String {
        let (fill, table, name) =
            (plan.fill_nulls(&column.name), plan.quoted_table(), plan.quote(&column.name));
        format!("{fill}ALTER TABLE {table} ALTER {name} SET DEFAULT 1, ALTER {name} SET NOT NULL;\n")
    }
}
