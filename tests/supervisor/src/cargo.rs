//! Builds the programs of the workspace, which are then run without Cargo so that they end with the supervisor.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::{Run, command};

/// Cargo with these arguments, in the root of the workspace.
pub fn cargo(line: &str) -> Command {
    let mut cargo = command("cargo", line);
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    cargo
}

/// The options of a build for every backend.
///
/// CI sets `TEST_FEATURES` to `stores`, so that the suite and the named locks share one build of their dependencies.
pub fn every_backend() -> String {
    let feature = std::env::var("TEST_FEATURES").unwrap_or("servers".into());
    format!("--workspace --features diesel-lock-tests/{feature}")
}

/// A program that Cargo has built.
pub struct Executable {
    /// Where it is.
    pub path: PathBuf,
    pub(crate) package: PathBuf,
}

impl Executable {
    /// Runs in its package's directory, as it would under `cargo test`.
    pub fn command(&self) -> Command {
        let mut command = command(&self.path, "");
        command.current_dir(&self.package);
        command
    }
}

/// Runs a Cargo command that only builds, and returns the targets with these names.
pub fn build<const N: usize>(line: &str, names: [&str; N]) -> Result<[Executable; N]> {
    let output = cargo(line).arg("--message-format=json-render-diagnostics").read()?;
    let messages: Vec<Value> = output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let find = |name: &str| {
        messages.iter().filter(|message| message["target"]["name"] == name).find_map(|message| {
            let package = PathBuf::from(message["manifest_path"].as_str()?).parent()?.into();
            Some(Executable { path: message["executable"].as_str()?.into(), package })
        })
    };
    let found: Vec<_> = names.into_iter().filter_map(find).collect();
    found.try_into().ok().with_context(|| format!("`cargo {line}` did not build all of {names:?}"))
}

/// Builds one test binary with these options of Cargo.
pub fn build_tests(name: &str, options: &str) -> Result<Executable> {
    let [tests] = build(&format!("test --no-run {options} --test {name}"), [name])?;
    Ok(tests)
}
