//! The SQL that adds version columns and their triggers, and that mends a table.
//!
//! Databases keep this SQL, and the schema check looks for it there, so its names and its wording must stay as they
//! are.

pub(crate) mod names;
pub(crate) mod plan;
mod rules;
pub(crate) mod triggers;

use self::plan::Plan;
use self::triggers::Event;
use super::catalog::Column;

/// The methods with a body give standard SQL, or nothing where most databases need nothing.
pub trait Ddl {
    /// Why the database cannot have a schema, table or column of this name.
    fn refuses_name(&self, name: &str, is_table: bool) -> Option<&'static str>;

    /// Statements that fail before a migration has changed anything, if its triggers could not work.
    fn preconditions(&self, _plan: &Plan) -> String {
        String::new()
    }

    /// Completes the `statement` that adds a version column.
    fn add_column(&self, statement: &str) -> String {
        format!("{statement};\n")
    }

    /// The condition that two values differ in their bytes. A collation may ignore case, and some types have no
    /// equality.
    fn differs(&self, new: &str, old: &str) -> String;

    /// A random integer from 1 to `range`.
    fn random(&self, range: i128) -> String;

    fn create_trigger(&self, plan: &Plan, event: Event) -> String;

    fn drop_trigger(&self, plan: &Plan, name: &str) -> String {
        format!("DROP TRIGGER IF EXISTS {};\n", plan.qualify(name))
    }

    /// Drops the functions or tables that our triggers use.
    fn drop_trigger_support(&self, plan: &Plan) -> String;

    /// Drops what the insert trigger has recorded about keys.
    fn forget_keys(&self, _plan: &Plan) -> String {
        String::new()
    }

    /// Keeps others from writing while `sql` has a trigger away, unless the migration's transaction does that.
    fn without_writers(&self, _plan: &Plan, sql: String) -> String {
        sql
    }

    /// The index's name and its table's, as CREATE INDEX takes them.
    fn index_names(&self, plan: &Plan, index: &str) -> [String; 2] {
        [plan.quote(index), plan.quoted_table()]
    }

    /// A column as an index lists it.
    fn indexed(&self, plan: &Plan, column: &Column) -> String {
        plan.quote(&column.name)
    }

    /// Makes a version column NOT NULL. `without_triggers` wraps statements that our triggers would get in the way of.
    fn make_not_null(
        &self,
        plan: &Plan,
        column: &Column,
        without_triggers: &dyn Fn(String) -> String,
    ) -> String;

    /// Gives a version column 64 bits.
    fn widen(&self, plan: &Plan, column: &Column) -> String {
        format!("ALTER TABLE {} ALTER {} TYPE BIGINT;\n", plan.quoted_table(), plan.quote(&column.name))
    }
}
