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
        if self.family == Family::Sqlite {
            sql += &self.sqlite_key_is_unique();
        }
        sql
    }

    /// SQLite's triggers find their row again by its key, so a part of the key would change other rows' versions.
    /// A bad JSON path is the only way to raise an error outside a trigger.
    fn sqlite_key_is_unique(&self) -> String {
        let text = |name: &str| format!("'{}'", name.replace('\'', "''"));
        let (table, schema) = (text(&self.table), text(self.schema.as_deref().unwrap_or("main")));
        let key = self.key.iter().map(|name| text(name)).collect::<Vec<_>>().join(", ");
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
