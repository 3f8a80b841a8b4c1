//! The `diesel-lock` command, which writes Diesel migrations.

mod directory;
mod version;

use std::io::Write;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use diesel_lock::migration::{Database, idempotency_table, lock_tables};

use self::directory::Directory;

/// Writes the Diesel migrations that diesel-lock needs. It never connects to a database.
#[derive(Parser)]
#[command(name = "diesel-lock", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    directory: Directory,
}

#[derive(Subcommand)]
enum Command {
    /// Give a table a version column, and triggers that make every writer advance it
    Migration(Box<version::Options>),
    /// Create the tables of named locks and edit locks
    LockTables {
        /// The database that the SQL is for
        #[arg(long, ignore_case = true)]
        backend: Database,
    },
    /// Create the table of idempotency keys
    IdempotencyTable {
        /// The database that the SQL is for
        #[arg(long, ignore_case = true)]
        backend: Database,
    },
}

fn run(Arguments { command, directory }: Arguments) -> anyhow::Result<String> {
    let (scripts, advice) = match command {
        Command::Migration(options) => (options.scripts()?, options.advice()),
        Command::LockTables { backend } => (lock_tables(backend), String::new()),
        Command::IdempotencyTable { backend } => (idempotency_table(backend), String::new()),
    };
    Ok(directory.write(&scripts.name, &scripts.up, &scripts.down)? + &advice)
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(message) => {
            // The files are written, whether or not someone still reads this.
            drop(std::io::stdout().write_all(message.as_bytes()));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
