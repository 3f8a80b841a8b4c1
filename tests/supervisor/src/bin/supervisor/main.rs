//! The commands of `tests/run`.

mod adopt;
mod bench;
mod selection;
mod variants;

use std::os::unix::fs::PermissionsExt;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use diesel_lock_supervisor::cargo::{build, build_tests, cargo, every_backend};
use diesel_lock_supervisor::install::{install, require, require_clients};
use diesel_lock_supervisor::process::{Run, command};
use diesel_lock_supervisor::{Database, Databases, filter};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::selection::Selection;

const USAGE: &str = "\
usage: tests/run [filter...]              run the suite on all four databases, blocking and async
       tests/run named [filter...]        run the named locks on every store
       tests/run faults [long] [setup...] check histories under faults, on each database and on clusters
       tests/run oldest [server...]       run the suite on postgres-12, mysql-8.0.19 and mysql-8.4
       tests/run snapshots                run the suite on MariaDB with snapshot isolation
       tests/run examples                 run the examples, and the flash sale on each database
       tests/run bench [filter...]        time diesel-lock beside hand-written Diesel
       tests/run bench costs [backend]    time what a scope, an idempotency key or a fence adds to a call
       tests/run bench toasty             time Toasty, the second rival, and diesel-lock on the same workloads
       tests/run bench named [section...] time named locks beside their rivals
       tests/run bench build              time what the derive adds to a build
       tests/run adopt [cost]             test with the Diesel CLI and Chromium, or count what tracing and metrics cost
       tests/run package                  package both crates, and run the README's example against them from outside
       tests/run mutants [option...]      run cargo-mutants, which takes hours
       tests/run servers                  print the URLs of the three database servers, and hold them until Ctrl-C
       tests/run --install                install the servers and their client libraries

A filter such as `postgres` or `postgres_sync::locks::` builds only what it names, and starts only that server. The names
are sqlite, postgres, mysql, mariadb and mysql_on_mariadb, each also with _sync or _async.

POSTGRES_URL, MYSQL_URL and MARIADB_URL name servers to use instead of throwaway ones.";

const STORES: &str = "--workspace --features diesel-lock-tests/stores";
const SUITE_THREADS: usize = 4;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = dispatch(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    result
        .inspect_err(|error| eprintln!("tests/run: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn dispatch(arguments: &[&str]) -> Result<()> {
    let _scratch = scratch()?;
    match arguments {
        ["-h" | "--help", ..] => {
            println!("{USAGE}");
            Ok(())
        }
        ["--install"] => install(),
        ["named", arguments @ ..] => named(arguments),
        ["faults", arguments @ ..] => faults(arguments),
        ["oldest", names @ ..] => variants::run(&variants::OLDEST, names),
        ["snapshots"] => variants::run(&variants::SNAPSHOT_ISOLATION, &[]),
        ["examples"] => examples(),
        ["bench", arguments @ ..] => bench::run(arguments),
        ["adopt"] => adopt::test(),
        ["adopt", "cost"] => adopt::count_observation_cost(),
        ["package"] => command("tests/package.sh", "").run(),
        ["mutants", options @ ..] => mutants(options),
        ["servers"] => hold_servers(),
        _ => suite(arguments),
    }
}

/// Makes the directory for the temporary files of this process and its children, which an interruption removes too.
fn scratch() -> Result<tempfile::TempDir> {
    let scratch = tempfile::Builder::new().prefix("diesel-lock-").tempdir()?;
    // Servers may run as another user.
    std::fs::set_permissions(&scratch, PermissionsExt::from_mode(0o755))?;
    let path = scratch.path().to_owned();
    ensure!(tempfile::env::override_temp_dir(&path).is_ok(), "the temporary directory is already set");
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::spawn(move || {
        let signal = signals.forever().next().unwrap_or_default();
        // The children run until this process exits, so a new file can foil a removal.
        (0..10).any(|_| std::fs::remove_dir_all(&path).is_ok());
        std::process::exit(128 + signal);
    });
    Ok(scratch)
}

fn suite(arguments: &[&str]) -> Result<()> {
    let selection = Selection::of_suite(&filter::split(arguments).0);
    let Selection { options, databases } = selection.unwrap_or_else(|| Selection::all(every_backend()));
    require_clients(&databases)?;
    let (databases, mut tests) =
        Databases::start_during(&databases, || build_tests("suite", &options)?.tests(arguments))?;
    tests.envs(databases.variables.clone()).envs(threads(SUITE_THREADS)).run()
}

/// Tests spend much of their time waiting for a server or a lease, so more of them run at once than CI has cores.
fn threads(default: usize) -> [(&'static str, String); 1] {
    [("RUST_TEST_THREADS", std::env::var("RUST_TEST_THREADS").unwrap_or(default.to_string()))]
}

fn named(arguments: &[&str]) -> Result<()> {
    let Selection { options, databases } = match Selection::of_named(&filter::split(arguments).0) {
        Some(selection) => selection,
        None => require_protoc().map(|()| Selection::all(STORES.into()))?,
    };
    require_clients(&databases)?;
    let (databases, mut tests) =
        Databases::start_during(&databases, || build_tests("named", &options)?.tests(arguments))?;
    tests.envs(databases.variables.clone()).envs(threads(6)).run()?;
    if arguments.is_empty() {
        // The manual's page on named locks compiles only with the clients of the stores.
        cargo(&format!("test {STORES},diesel-lock-manual/stores --doc")).run()?;
    }
    Ok(())
}

/// etcd's client needs it to build.
fn require_protoc() -> Result<()> {
    require("protoc", "Debian's protobuf-compiler").map(drop)
}

/// The fault suite kills servers, so it always starts its own.
fn faults(arguments: &[&str]) -> Result<()> {
    require_clients(&Database::ALL)?;
    match arguments {
        ["long", setups @ ..] => {
            let faults = build_tests("faults", "--release -p diesel-lock-tests --features servers")?;
            faults.command().arg("--long").args(setups).run()
        }
        setups => build_tests("faults", &every_backend())?.command().args(setups).run(),
    }
}

fn examples() -> Result<()> {
    let names = ["bank_transfer", "job_queue", "scheduled_job", "flash_sale"];
    // This builds the whole workspace, so that the dependencies are those that `cargo test` has built.
    let (databases, examples) = Databases::start_during(&Database::ALL, || build("test --no-run", names))?;
    examples.iter().try_for_each(|example| example.command().run())?;
    let [.., flash_sale] = examples;
    let mut urls = databases.variables.iter().filter(|(name, _)| name.ends_with("_URL"));
    urls.try_for_each(|(_, url)| flash_sale.command().args(["--database-url", url]).run())
}

fn mutants(options: &[&str]) -> Result<()> {
    require_clients(&Database::ALL)?;
    let installed = cargo("mutants --version").output()?.status.success();
    ensure!(installed, "cargo-mutants is missing. Run: cargo install cargo-mutants");
    let databases = Databases::start(&Database::ALL)?;
    cargo("mutants --in-place --output target").args(options).envs(databases.variables.clone()).run()
}

fn hold_servers() -> Result<()> {
    let databases = Databases::start(&Database::ALL)?;
    databases.variables.iter().for_each(|(name, value)| println!("export {name}='{value}'"));
    eprintln!("The servers run until this command is ended.");
    loop {
        std::thread::park();
    }
}
