//! The benchmarks.

use anyhow::Result;
use diesel_lock_supervisor::cargo::{Executable, build};
use diesel_lock_supervisor::install::require_clients;
use diesel_lock_supervisor::process::{Run, command};
use diesel_lock_supervisor::{Database, Databases};

use crate::{STORES, require_protoc};

const COMPARE: &str = "-p diesel-lock-tests --features servers";

pub fn run(arguments: &[&str]) -> Result<()> {
    let (name, options, filters) = match arguments {
        ["build"] => return command("tests/build-time.sh", "").run(),
        ["toasty"] => return toasty(),
        ["named", sections @ ..] => require_protoc().map(|()| ("named", STORES, sections))?,
        filters => ("compare", COMPARE, filters),
    };
    let (databases, bench) = prepare(name, options)?;
    bench.command().args(filters).envs(databases.variables.clone()).run()
}

fn prepare(name: &str, options: &str) -> Result<(Databases, Executable)> {
    require_clients(&Database::ALL)?;
    let line = format!("bench --no-run {options} --bench {name}");
    let (databases, [bench]) = Databases::start_during(&Database::ALL, || build(&line, [name]))?;
    Ok((databases, bench))
}

fn toasty() -> Result<()> {
    let line = "build --release --manifest-path tests/toasty/Cargo.toml --target-dir target/toasty";
    let [toasty] = build(line, ["toasty-rival"])?;
    let (databases, compare) = prepare("compare", COMPARE)?;
    std::fs::write("target/toasty.json", toasty.command().envs(databases.variables.clone()).read()?)?;
    let same_workloads = [
        "update_optimistic/|modify_1/|modify_64_|sale_hot/|sale_spread/",
        "postgres|mysql|mariadb",
        "/async",
    ];
    compare.command().args(same_workloads).envs(databases.variables.clone()).run()?;
    compare.command().arg("charts").run()
}
