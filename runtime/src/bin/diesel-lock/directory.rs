//! Finds the migrations directory as the Diesel CLI does, and adds a migration to it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

#[derive(clap::Args)]
#[command(next_help_heading = "Where to write")]
pub struct Directory {
    /// The migrations directory [default: as diesel.toml says, or the nearest `migrations`]
    #[arg(long, global = true, env = "MIGRATION_DIRECTORY", value_name = "DIRECTORY")]
    migration_dir: Option<PathBuf>,
    /// Diesel's configuration [default: the nearest diesel.toml]
    #[arg(long, global = true, env = "DIESEL_CONFIG_FILE", value_name = "FILE")]
    config_file: Option<PathBuf>,
}

/// Like Diesel we refuse an unknown key: a misspelt one would send the migration elsewhere.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    migrations_directory: Option<Configured>,
    #[serde(rename = "print_schema")]
    _print_schema: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Configured {
    dir: PathBuf,
}

impl Directory {
    /// Writes a new migration, and gives the lines that say where.
    pub fn write(&self, name: &str, up: &str, down: &str) -> Result<String> {
        let directory = self.find()?;
        let cannot = |path: &Path| format!("cannot write to {}", path.display());
        fs::create_dir_all(&directory).with_context(|| cannot(&directory))?;
        let mut taken = Vec::new();
        for entry in fs::read_dir(&directory).with_context(|| cannot(&directory))? {
            let path = entry?.path();
            // Git may have turned the line ends into CRLF.
            if fs::read_to_string(path.join("up.sql")).is_ok_and(|text| text.lines().eq(up.lines())) {
                bail!("{} holds this migration already; nothing was written", path.display());
            }
            taken.push(path.file_name().unwrap_or_default().to_string_lossy().into_owned());
        }
        // Diesel runs only one of two migrations with the same version, so those of one second are numbered.
        let now = jiff::Timestamp::now().strftime("%Y-%m-%d-%H%M%S").to_string();
        let mut versions = (0..=u16::MAX).map(|number| format!("{now}-{number:04x}"));
        let version = versions.find(|version| !taken.iter().any(|name| name.starts_with(version)));
        let migration =
            directory.join(format!("{}_{name}", version.context("too many migrations in one second")?));
        // This fails if the directory exists, so no file is ever overwritten.
        fs::create_dir(&migration).with_context(|| cannot(&migration))?;
        let mut message = String::new();
        for (file, sql) in [("up.sql", up), ("down.sql", down)] {
            let path = migration.join(file);
            if let Err(error) = fs::write(&path, sql) {
                // Diesel would run half a migration.
                drop(fs::remove_dir_all(&migration));
                return Err(error).context(cannot(&path));
            }
            let shown = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
            message += &format!("Creating {}\n", shown.unwrap_or(&path).display());
        }
        Ok(message)
    }

    fn find(&self) -> Result<PathBuf> {
        if let Some(directory) = &self.migration_dir {
            return Ok(directory.clone());
        }
        let here = std::env::current_dir().context("cannot tell the current directory")?;
        let nearest = |name: &str| here.ancestors().map(|it| it.join(name)).find(|path| path.exists());
        let config = self.config_file.clone().or_else(|| nearest("diesel.toml"));
        if let Some(path) = &config {
            let cannot = || format!("cannot read {}", path.display());
            let parsed: Config =
                toml::from_str(&fs::read_to_string(path).with_context(cannot)?).with_context(cannot)?;
            if let Some(Configured { dir }) = parsed.migrations_directory {
                return Ok(path.with_file_name("").join(dir));
            }
        }
        let beside_project =
            || config.or_else(|| nearest("Cargo.toml")).map(|it| it.with_file_name("migrations"));
        Ok(nearest("migrations").or_else(beside_project).unwrap_or_else(|| here.join("migrations")))
    }
}
