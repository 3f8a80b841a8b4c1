//! Runs the suite on servers other than the usual ones.

use anyhow::{Result, ensure};
use diesel_lock_supervisor::cargo::{build_tests, every_backend};
use diesel_lock_supervisor::install::require_clients;
use diesel_lock_supervisor::process::Run;
use diesel_lock_supervisor::{Database, Server, mysql_client};

use crate::{SUITE_THREADS, threads};

/// A release or a configuration of a server.
pub struct Variant {
    /// For a release, also its directory in the cache.
    name: &'static str,
    database: Database,
    /// The tests of what the manual says that it lacks.
    skipped: &'static [&'static str],
}

/// The oldest releases that the manual names and conda-forge has, and MySQL's long-term release.
pub const OLDEST: [Variant; 3] = [
    Variant {
        name: "postgres-12",
        database: Database::Postgres,
        skipped: &["calls_that_time_out_behind_a_lock"],
    },
    Variant {
        name: "mysql-8.0.19",
        database: Database::Mysql,
        skipped: &["programs_that_know_no_version", "embedded_migrations_run_and_revert"],
    },
    Variant { name: "mysql-8.4", database: Database::Mysql, skipped: &[] },
];

/// This is MariaDB's default from 11.6.2 on.
pub const SNAPSHOT_ISOLATION: [Variant; 1] =
    [Variant { name: "mariadb with snapshot isolation", database: Database::Mariadb, skipped: &[] }];

/// Runs the variants that are named, or else all.
pub fn run(variants: &[Variant], names: &[&str]) -> Result<()> {
    let is_known = |name: &&str| variants.iter().any(|variant| variant.name == *name);
    let known: Vec<_> = variants.iter().map(|variant| variant.name).collect();
    ensure!(names.iter().all(is_known), "the servers are {}", known.join(", "));
    require_clients(&Database::ALL)?;
    let suite = build_tests("suite", &every_backend())?;
    for Variant { name, database, skipped } in
        variants.iter().filter(|it| names.is_empty() || names.contains(&it.name))
    {
        eprintln!("== {name}");
        let (server, filters) = match database {
            Database::Postgres => {
                (Server::postgres_from(name)?, ["postgres_sync::", "postgres_async::", "::postgres::"])
            }
            Database::Mysql => (Server::mysql(name)?, ["mysql_sync::", "mysql_async::", "::mysql::"]),
            Database::Mariadb => (
                Server::mariadb("--innodb-snapshot-isolation=ON")?,
                ["mariadb_sync::", "mariadb_async::", "::mariadb::"],
            ),
        };
        let mut tests = suite.tests(&filters)?;
        tests.args(skipped.iter().flat_map(|test| ["--skip", test]));
        tests
            .env(database.variable(), database.url(&server))
            .env("MYSQL_CLIENT", mysql_client(name))
            .envs(threads(SUITE_THREADS))
            .run()?;
    }
    Ok(())
}
