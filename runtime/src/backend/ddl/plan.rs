//! A table's columns by role, from which all DDL is made.

use crate::backend::Dialect;

pub struct Plan {
    pub dialect: &'static dyn Dialect,
    pub schema: Option<String>,
    pub table: String,
    pub key: Vec<String>,
    /// The row's version, then the field versions.
    pub versions: Vec<VersionPlan>,
    pub counters: Vec<String>,
    /// The columns that the database maintains.
    pub skipped: Vec<String>,
}

pub struct VersionPlan {
    pub column: String,
    pub guards: Vec<String>,
    /// The largest value that fits.
    pub max: i128,
    /// The column is not of our making, so it may hold NULL.
    pub existing: bool,
}

impl Plan {
    /// Gives the row's version those of these columns that have no role yet.
    pub fn guard_the_rest<'a>(&mut self, columns: impl Iterator<Item = &'a str>) {
        for column in columns {
            if !self.columns().any(|known| self.same_name(known, column))
                && let Some(row_version) = self.versions.first_mut()
            {
                row_version.guards.push(column.into());
            }
        }
    }

    /// Every column that has a role.
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        let versions = self.versions.iter().flat_map(|it| [&it.column].into_iter().chain(&it.guards));
        self.key.iter().chain(versions).chain(&self.counters).chain(&self.skipped)
    }

    /// The columns that can change without the row's version.
    pub fn exempt(&self) -> Vec<&String> {
        let groups = self.versions.iter().skip(1).flat_map(|it| [&it.column].into_iter().chain(&it.guards));
        groups.chain(&self.counters).collect()
    }

    /// Statements that fail before anything has changed. A trigger that names a missing column is accepted, and then
    /// breaks every write; and some databases cannot roll half a migration back.
    pub fn preconditions(&self) -> String {
        let table = self.quoted_table();
        let added = |name: &String| self.versions.iter().any(|it| !it.existing && it.column == *name);
        // Without its table, an unknown name could be read as a string.
        let columns: Vec<_> = self
            .columns()
            .filter(|name| !added(name))
            .map(|name| format!("t.{}", self.quote(name)))
            .collect();
        let sql = format!(
            "-- Stops here if the key or another column is not as it was given.\n\
             SELECT {} FROM {table} AS t WHERE 1 = 0;\n",
            columns.join(", ")
        );
        sql + &self.dialect.preconditions(self)
    }

    /// The default is a constant, which the databases record without touching a row.
    pub fn add_column(&self, version: &VersionPlan) -> String {
        let (table, column) = (self.quoted_table(), self.quote(&version.column));
        self.dialect.add_column(&format!("ALTER TABLE {table} ADD COLUMN {column} BIGINT NOT NULL DEFAULT 1"))
    }

    /// Gives version 1 to the rows that have none.
    pub fn fill_nulls(&self, column: &str) -> String {
        let (table, column) = (self.quoted_table(), self.quote(column));
        format!("UPDATE {table} SET {column} = 1 WHERE {column} IS NULL;\n")
    }

    pub fn drop_column(&self, version: &VersionPlan) -> String {
        format!("ALTER TABLE {} DROP COLUMN {};\n", self.quoted_table(), self.quote(&version.column))
    }
}
