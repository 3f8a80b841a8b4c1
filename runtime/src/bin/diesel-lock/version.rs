//! `diesel-lock migration`.

use anyhow::{Result, bail};
use clap::ValueEnum;
use diesel_lock::migration::{ColumnType, Database, Migration, MigrationError, Scripts, Triggers};

#[derive(clap::Args)]
pub struct Options {
    /// The table, or SCHEMA.TABLE, as the database spells it and without quotes
    table: String,
    /// The database that the SQL is for
    #[arg(long, ignore_case = true)]
    backend: Database,
    /// The table's schema; with this, a dot in TABLE is part of its name
    #[arg(long)]
    schema: Option<String>,
    /// The name of the version column
    #[arg(long, default_value = "version")]
    column: String,
    /// The columns of the model's key
    #[arg(long, default_value = "id", value_name = "COLUMNS", value_delimiter = ',', value_parser = name)]
    key: Vec<String>,
    /// The version column, or a field version, exists and is a smallint, integer or bigint
    #[arg(long, value_name = "[COLUMN=]TYPE", value_parser = existing)]
    existing: Vec<(Option<String>, ColumnType)>,
    /// Add a version that guards only some columns; may be repeated
    #[arg(long, value_name = "VERSION=COLUMNS", value_parser = field_version)]
    field_version: Vec<(String, Vec<String>)>,
    /// Columns whose changes advance no version
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = name)]
    counter: Vec<String>,
    /// The table's columns; needed with --counter or --field-version
    #[arg(long, value_delimiter = ',', value_parser = name)]
    columns: Vec<String>,
    /// Columns that the database maintains, such as updated_at; matters with --counter or --field-version
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',', value_parser = name)]
    skip_update: Vec<String>,
    /// Leave all triggers out, so that other programs' writes go unnoticed
    #[arg(long, alias = "no-trigger")]
    no_triggers: bool,
    /// Let an INSERT keep the version that it gives, as another ORM on the same column expects
    #[arg(long, conflicts_with = "no_triggers")]
    no_insert_trigger: bool,
}

fn name(text: &str) -> Result<String> {
    Ok(text.trim().into())
}

fn existing(text: &str) -> Result<(Option<String>, ColumnType)> {
    let (column, column_type) =
        text.rsplit_once('=').map_or((None, text), |(name, it)| (Some(name.trim()), it));
    match ColumnType::from_str(column_type.trim(), true) {
        Ok(column_type) => Ok((column.map(String::from), column_type)),
        Err(_) => bail!("give the column's type (smallint, integer or bigint), and its name with --column"),
    }
}

fn field_version(text: &str) -> Result<(String, Vec<String>)> {
    let Some((version, columns)) = text.split_once('=') else {
        bail!("write the version and the columns that it guards, as in settings_version=theme,layout");
    };
    Ok((name(version)?, columns.split(',').map(name).collect::<Result<_>>()?))
}

impl Options {
    pub fn scripts(&self) -> Result<Scripts> {
        let mut migration = match (&self.schema, self.table.split_once('.')) {
            (Some(schema), _) => Migration::new(&self.table).schema(schema),
            (None, Some((schema, table))) => Migration::new(table).schema(schema),
            (None, None) => Migration::new(&self.table),
        };
        for (column, column_type) in &self.existing {
            migration = migration.existing(column.as_ref().unwrap_or(&self.column), *column_type);
        }
        for (version, columns) in &self.field_version {
            migration = migration.field_version(version, columns);
        }
        let triggers = match (self.no_triggers, self.no_insert_trigger) {
            (true, _) => Triggers::None,
            (_, true) => Triggers::UpdateOnly,
            _ => Triggers::All,
        };
        let migration = migration.column(&self.column).key(&self.key).triggers(triggers);
        let migration =
            migration.counters(&self.counter).columns(&self.columns).skip_update(&self.skip_update);
        match migration.scripts(self.backend) {
            Err(error @ MigrationError::NoColumns) => bail!("{error} with --columns"),
            scripts => Ok(scripts?),
        }
    }

    /// What to add to the model.
    pub fn advice(&self) -> String {
        let line = |column: &String, attribute: &str| {
            let existing =
                self.existing.iter().find(|(name, _)| name.as_ref().unwrap_or(&self.column) == column);
            let rust_type = match existing {
                Some((_, ColumnType::SmallInt)) => "i16",
                Some((_, ColumnType::Integer)) => "i32",
                _ => "i64",
            };
            format!("    {attribute}{}: {rust_type},\n", field(column))
        };
        let mut lines = line(&self.column, if self.column == "version" { "" } else { "#[version] " });
        for (version, columns) in &self.field_version {
            let fields: Vec<_> = columns.iter().map(|column| field(column)).collect();
            lines += &line(version, &format!("#[version(of({}))] ", fields.join(", ")));
        }
        for counter in &self.counter {
            lines += &format!(
                "    #[counter] {}: diesel_lock::Counter<i64>, // or the type it has\n",
                field(counter)
            );
        }
        format!("\nRun `diesel migration run`, derive `Versioned` for the model, and give it:\n\n{lines}")
    }
}

/// A field's name for a column.
fn field(column: &str) -> String {
    column.replace(|letter: char| !letter.is_alphanumeric(), "_")
}
