//! The tests of adoption that need the Diesel CLI, Chromium or large tables, and the cost of observability.

use std::{env, fs};

use anyhow::{Context, Result};
use diesel_lock_supervisor::cargo::{build, build_tests, every_backend};
use diesel_lock_supervisor::install::{cache, require, require_clients};
use diesel_lock_supervisor::process::{Run, command};
use diesel_lock_supervisor::{Database, Databases};

pub fn test() -> Result<()> {
    require_clients(&Database::ALL)?;
    require("chromedriver", "Debian's chromium and chromium-driver")?;
    let diesel = require(cache().join("diesel/bin/diesel"), "diesel_cli")
        .or_else(|_| require("diesel", "diesel_cli from crates.io"))?;
    // These are the features of a plain `cargo test` and of `tests/run`, so what they have built is used again.
    let (databases, ([ours, catalogue, shop], suite)) = Databases::start_during(&Database::ALL, || {
        let line = "test --no-run --workspace --test command --example catalogue --example shop";
        Ok((build(line, ["diesel-lock", "catalogue", "shop"])?, build_tests("suite", &every_backend())?))
    })?;
    let programs = [&ours.path, &diesel].into_iter().filter_map(|program| Some(program.parent()?.to_owned()));
    let path = env::join_paths(programs.chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?;
    suite
        .tests(&["--ignored", "adoption::tools"])?
        .envs(databases.variables.clone())
        .env("PATH", path)
        .run()?;
    shop.tests(&["--ignored", "tests::"])?.envs(databases.variables.clone()).run()?;
    catalogue.tests(&["--ignored", "tests::"])?.envs(databases.variables.clone()).run()
}

/// Counts the instructions of two calls with and without the features `tracing` and `metrics`.
pub fn count_observation_cost() -> Result<()> {
    const CALLS: u64 = 10_000;
    let (valgrind, counts) = (require("valgrind", "Debian's valgrind")?, tempfile::NamedTempFile::new()?);
    let output = format!("--callgrind-out-file={}", counts.path().display());
    for features in ["sqlite", "sqlite,tracing,metrics"] {
        let line = format!("bench --no-run -p diesel-lock --features {features} --bench observe_cost");
        let [program] = build(&line, ["observe_cost"])?;
        for call in ["update_optimistic", "modify"] {
            command(&valgrind, "-q --tool=callgrind").arg(&output).arg(&program.path).arg(call).run()?;
            let report = fs::read_to_string(&counts)?;
            let total = report.lines().find_map(|line| line.strip_prefix("summary: "));
            let total: u64 = total.context("Callgrind wrote no summary")?.parse()?;
            println!("{call} with {features}: {} instructions", total / CALLS);
        }
    }
    Ok(())
}
