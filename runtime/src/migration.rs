//! The SQL that gives an existing table its version columns, and triggers that make every writer advance them.
//!
//! The `diesel-lock migration` command writes the same SQL into a Diesel migration.
//!
//! ```
//! use diesel_lock::migration::{Database, Migration};
//!
//! let scripts = Migration::new("stock").scripts(Database::Postgres)?;
//! assert!(scripts.up.contains(r#"ADD COLUMN "version" BIGINT NOT NULL"#));
//! # Ok::<(), diesel_lock::migration::MigrationError>(())
//! ```

pub use crate::backend::Database;
use crate::backend::ddl::plan::{Plan, VersionPlan};
use crate::backend::ddl::triggers::Event;
use crate::backend::named_locks::NamedLockSql;

/// The type of a version column that a table has already. A row's random first version must fit it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum), value(rename_all = "lower"))]
#[non_exhaustive]
pub enum ColumnType {
    /// 16 bits
    SmallInt,
    /// 32 bits
    #[cfg_attr(feature = "cli", value(alias = "int"))]
    Integer,
    /// 64 bits
    BigInt,
}

/// The triggers that a migration creates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Triggers {
    /// Every UPDATE advances a version, and a row under a key that was used before gets a random one.
    #[default]
    All,
    /// An INSERT keeps the version that it gives, for a table that another ORM inserts into and then saves.
    UpdateOnly,
    /// Only writes through this crate advance a version.
    None,
}

/// What to add to one table. By default that is the column `version` and all triggers, for the key `id`.
#[derive(Debug, Clone)]
#[must_use = "`scripts` gives the SQL"]
pub struct Migration {
    schema: Option<String>,
    table: String,
    column: String,
    key: Vec<String>,
    existing: Vec<(String, ColumnType)>,
    field_versions: Vec<(String, Vec<String>)>,
    counters: Vec<String>,
    skipped: Vec<String>,
    columns: Vec<String>,
    triggers: Triggers,
}

/// The contents of a Diesel migration.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scripts {
    /// A name for its directory, of ASCII letters, digits and underscores.
    pub name: String,
    /// The text of `up.sql`.
    pub up: String,
    /// The text of `down.sql`.
    pub down: String,
}

/// Why a [`Migration`] gives no SQL.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MigrationError {
    /// The database cannot have a schema, table or column of this name.
    #[error("the name {name:?} cannot be used: {reason}")]
    Name {
        /// The name as it was given.
        name: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// A column is named twice among the key, the versions, their fields, the counters and the skipped columns.
    #[error("the column {0:?} has two roles; name it once")]
    TwoRoles(String),
    /// A column is said to exist, but is none of the versions.
    #[error("{0:?} is said to exist, but is neither the version column nor a field version; name it as one")]
    NotAVersion(String),
    /// A field version guards nothing.
    #[error("the field version {0:?} guards no column; name at least one")]
    NoFields(String),
    /// The key has no column.
    #[error("the key has no column; name at least one")]
    NoKey,
    /// There are counters or field versions, and [`Migration::columns`] was not called.
    #[error(
        "with counters or field versions a trigger must compare the other columns; list the table's columns"
    )]
    NoColumns,
    /// All versions exist, and triggers are left out.
    #[error("the column exists and triggers are left out, so there is nothing to add")]
    Empty,
}

impl Migration {
    /// Starts a migration for a table. Names are given as the database has them, without quotes.
    pub fn new(table: impl Into<String>) -> Self {
        Self {
            schema: None,
            table: table.into(),
            column: "version".into(),
            key: vec!["id".into()],
            existing: Vec::new(),
            field_versions: Vec::new(),
            counters: Vec::new(),
            skipped: Vec::new(),
            columns: Vec::new(),
            triggers: Triggers::All,
        }
    }

    /// Sets the table's schema, which MySQL and MariaDB call its database.
    pub fn schema(self, schema: impl Into<String>) -> Self {
        Self { schema: Some(schema.into()), ..self }
    }

    /// Names the row's version column.
    pub fn column(self, column: impl Into<String>) -> Self {
        Self { column: column.into(), ..self }
    }

    /// Sets the columns of the model's key.
    pub fn key(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { key: strings(columns), ..self }
    }

    /// Says that the table has this version column already. It is left as it is, and earlier triggers of this
    /// crate are replaced.
    pub fn existing(mut self, column: impl Into<String>, column_type: ColumnType) -> Self {
        self.existing.push((column.into(), column_type));
        self
    }

    /// Adds a version that guards only the columns `of`.
    pub fn field_version(
        mut self,
        column: impl Into<String>,
        of: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.field_versions.push((column.into(), strings(of)));
        self
    }

    /// Sets the table's counters, whose changes advance no version.
    pub fn counters(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { counters: strings(columns), ..self }
    }

    /// Sets the columns that the database maintains, so that they do not turn a counter's change into the row's.
    pub fn skip_update(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { skipped: strings(columns), ..self }
    }

    /// Lists the table's columns. Triggers need them beside counters or field versions, and not otherwise.
    pub fn columns(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { columns: strings(columns), ..self }
    }

    /// Chooses the triggers.
    pub fn triggers(self, triggers: Triggers) -> Self {
        Self { triggers, ..self }
    }

    /// Gives the SQL for one database.
    pub fn scripts(&self, database: Database) -> Result<Scripts, MigrationError> {
        let plan = self.plan(database)?;
        let events: &[Event] = match self.triggers {
            Triggers::All => &[Event::Update, Event::Insert],
            Triggers::UpdateOnly => &[Event::Update],
            Triggers::None => &[],
        };
        let added: Vec<_> = plan.versions.iter().filter(|version| !version.existing).collect();
        let mut up: Vec<_> = added.iter().map(|version| plan.add_column(version)).collect();
        let mut down: Vec<_> = added.iter().rev().map(|version| plan.drop_column(version)).collect();
        if !events.is_empty() {
            up.insert(0, plan.preconditions());
            up.push(match self.existing.is_empty() {
                true => plan.create_triggers(events),
                false => plan.replace_triggers(&[Event::Update, Event::Insert], events),
            });
            down.insert(0, plan.remove_triggers());
        }
        if up.is_empty() {
            return Err(MigrationError::Empty);
        }
        Ok(Scripts { name: plan.object_name("version"), up: up.join("\n"), down: down.join("\n") })
    }

    fn plan(&self, database: Database) -> Result<Plan, MigrationError> {
        let version = |column: &String, guards: &[String]| {
            let existing = self.existing.iter().find(|(name, _)| name == column);
            let max = match existing {
                Some((_, ColumnType::SmallInt)) => i16::MAX.into(),
                Some((_, ColumnType::Integer)) => i32::MAX.into(),
                Some((_, ColumnType::BigInt)) | None => i64::MAX.into(),
            };
            VersionPlan { column: column.clone(), guards: guards.to_vec(), max, existing: existing.is_some() }
        };
        let groups = self.field_versions.iter().map(|(column, fields)| version(column, fields));
        let mut plan = Plan {
            dialect: database.dialect(),
            schema: self.schema.clone(),
            table: self.table.clone(),
            key: self.key.clone(),
            versions: [version(&self.column, &[])].into_iter().chain(groups).collect(),
            counters: self.counters.clone(),
            skipped: self.skipped.clone(),
        };
        plan.guard_the_rest(self.columns.iter().map(String::as_str));
        self.validate(&plan)?;
        Ok(plan)
    }

    fn validate(&self, plan: &Plan) -> Result<(), MigrationError> {
        if let Some((name, reason)) = plan.unusable_name() {
            return Err(MigrationError::Name { name: name.clone(), reason });
        }
        let columns: Vec<_> = plan.columns().collect();
        for (index, &column) in columns.iter().enumerate() {
            if columns[..index].iter().any(|earlier| plan.same_name(earlier, column)) {
                return Err(MigrationError::TwoRoles(column.clone()));
            }
        }
        let is_version = |name: &String| plan.versions.iter().any(|version| version.column == *name);
        if let Some((name, _)) = self.existing.iter().find(|(name, _)| !is_version(name)) {
            return Err(MigrationError::NotAVersion(name.clone()));
        }
        if let Some(version) = plan.versions[1..].iter().find(|version| version.guards.is_empty()) {
            return Err(MigrationError::NoFields(version.column.clone()));
        }
        if plan.key.is_empty() {
            return Err(MigrationError::NoKey);
        }
        if self.triggers != Triggers::None && self.columns.is_empty() && !plan.exempt().is_empty() {
            return Err(MigrationError::NoColumns);
        }
        Ok(())
    }
}

/// The migration that creates the tables of named locks.
pub fn lock_tables(database: Database) -> Scripts {
    let NamedLockSql { name_type: name, id_type: id, table_options: options, .. } =
        database.dialect().named_locks();
    let create = |table: &str, who: &str, time: &str| {
        format!(
            "CREATE TABLE {table} (\n    name {name} NOT NULL PRIMARY KEY,\n    {who} {id} NOT NULL,\n    \
             {time} BIGINT NOT NULL\n){options};\n"
        )
    };
    // A fenced transaction locks its fence's row, which must not hold up the renewal of its lease. So there are two
    // tables.
    Scripts {
        name: "diesel_lock_tables".into(),
        up: create("diesel_lock_leases", "holder", "expires_at")
            + &create("diesel_lock_fences", "token", "stamped_at"),
        down: "DROP TABLE diesel_lock_fences;\nDROP TABLE diesel_lock_leases;\n".into(),
    }
}

/// The migration that creates the table of idempotency keys.
pub fn idempotency_table(database: Database) -> Scripts {
    let NamedLockSql { name_type: hash, id_type: id, result_type: result, table_options: options, .. } =
        database.dialect().named_locks();
    Scripts {
        name: "diesel_lock_keys".into(),
        up: format!(
            "CREATE TABLE diesel_lock_keys (\n    name {hash} NOT NULL PRIMARY KEY,\n    request {hash} NOT NULL,\n    \
             caller {id} NOT NULL,\n    result {result} NOT NULL,\n    created_at BIGINT NOT NULL\n){options};\n\
             CREATE INDEX diesel_lock_keys_by_age ON diesel_lock_keys (created_at);\n"
        ),
        down: "DROP TABLE diesel_lock_keys;\n".into(),
    }
}

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}
