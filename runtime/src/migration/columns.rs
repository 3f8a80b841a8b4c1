//! Adds and drops version columns.

use super::{Plan, VersionPlan};
use crate::dialect::Family;

impl Plan {
    /// Statements that fail before anything has changed. A trigger that names a missing column is accepted, and
    /// then breaks every write; and MySQL and MariaDB cannot roll half a migration back.
    pub(super) fn preconditions(&self) -> String {
        let table = self.quoted_table();
        let added = |name: &String| self.versions.iter().any(|it| !it.existing && it.column == *name);
        // SQLite would read an unknown name without its table as a string.
        let columns: Vec<_> = self
            .columns()
            .filter(|name| !added(name))
            .map(|name| format!("t.{}", self.quote(name)))
            .collect();
        let mut sql = format!(
            "-- Stops here if the key or another column is not as it was given.\n\
             SELECT {} FROM {table} AS t WHERE 1 = 0;\n",
            columns.join(", ")
        );
        if self.family == Family::InnoDb {
            let probe = self.qualify(&self.object_name("diesel_lock_probe"));
            sql += &format!(
                "\n-- Stops here if this account may not create triggers.\n\
                 CREATE TRIGGER {probe} BEFORE UPDATE ON {table} FOR EACH ROW DO 0;\n\
                 DROP TRIGGER {probe};\n"
            );
        }
        sql
    }

    /// The default is a constant, which the databases record without touching a row.
    pub fn add_column(&self, version: &VersionPlan) -> String {
        let (table, column) = (self.quoted_table(), self.quote(&version.column));
        let add = format!("ALTER TABLE {table} ADD COLUMN {column} BIGINT NOT NULL DEFAULT 1");
        match self.family {
            Family::Sqlite | Family::Postgres => format!("{add};\n"),
            Family::InnoDb => format!(
                "-- INVISIBLE keeps SELECT * and an INSERT without a column list as they were.\n\
                 -- If the server refuses INSTANT, take it out: the table is then rebuilt.\n\
                 {add} INVISIBLE, ALGORITHM = INSTANT;\n"
            ),
        }
    }

    pub(super) fn drop_column(&self, version: &VersionPlan) -> String {
        format!("ALTER TABLE {} DROP COLUMN {};\n", self.quoted_table(), self.quote(&version.column))
    }
}
