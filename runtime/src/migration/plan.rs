//! A table's columns by role, from which all SQL is made.

use super::{ColumnType, Database, Migration, MigrationError, Triggers};
use crate::dialect::Family;

pub(crate) struct Plan {
    pub family: Family,
    pub schema: Option<String>,
    pub table: String,
    pub key: Vec<String>,
    /// The row's version, then the field versions.
    pub versions: Vec<VersionPlan>,
    pub counters: Vec<String>,
    /// The columns that the database maintains.
    pub skipped: Vec<String>,
}

pub(crate) struct VersionPlan {
    pub column: String,
    pub guards: Vec<String>,
    /// The largest value that fits.
    pub max: i128,
    /// The column is not of our making, so it may hold NULL.
    pub existing: bool,
}

impl Plan {
    pub(super) fn new(migration: &Migration, database: Database) -> Result<Self, MigrationError> {
        let version = |column: &String, guards: &[String]| {
            let existing = migration.existing.iter().find(|(name, _)| name == column);
            let max = match existing {
                Some((_, ColumnType::SmallInt)) => i16::MAX.into(),
                Some((_, ColumnType::Integer)) => i32::MAX.into(),
                Some((_, ColumnType::BigInt)) | None => i64::MAX.into(),
            };
            VersionPlan { column: column.clone(), guards: guards.to_vec(), max, existing: existing.is_some() }
        };
        let groups = migration.field_versions.iter().map(|(column, fields)| version(column, fields));
        let mut plan = Self {
            family: match database {
                Database::Sqlite => Family::Sqlite,
                Database::Postgres => Family::Postgres,
                Database::Mysql | Database::Mariadb => Family::InnoDb,
            },
            schema: migration.schema.clone(),
            table: migration.table.clone(),
            key: migration.key.clone(),
            versions: [version(&migration.column, &[])].into_iter().chain(groups).collect(),
            counters: migration.counters.clone(),
            skipped: migration.skipped.clone(),
        };
        plan.guard_the_rest(migration.columns.iter().map(String::as_str));
        plan.validate(migration)?;
        Ok(plan)
    }

    /// Gives the row's version those of these columns that have no role yet.
    pub fn guard_the_rest<'a>(&mut self, columns: impl Iterator<Item = &'a str>) {
        for column in columns {
            if !self.columns().any(|known| self.family.same_name(known, column))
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

    fn validate(&self, migration: &Migration) -> Result<(), MigrationError> {
        self.validate_names()?;
        let columns: Vec<_> = self.columns().collect();
        for (index, &column) in columns.iter().enumerate() {
            if columns[..index].iter().any(|earlier| self.family.same_name(earlier, column)) {
                return Err(MigrationError::TwoRoles(column.clone()));
            }
        }
        let is_version = |name: &String| self.versions.iter().any(|version| version.column == *name);
        if let Some((name, _)) = migration.existing.iter().find(|(name, _)| !is_version(name)) {
            return Err(MigrationError::NotAVersion(name.clone()));
        }
        if let Some(version) = self.versions[1..].iter().find(|version| version.guards.is_empty()) {
            return Err(MigrationError::NoFields(version.column.clone()));
        }
        if self.key.is_empty() {
            return Err(MigrationError::NoKey);
        }
        if migration.triggers != Triggers::None && migration.columns.is_empty() && !self.exempt().is_empty() {
            return Err(MigrationError::NoColumns);
        }
        Ok(())
    }
}
