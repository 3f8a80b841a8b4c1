//! Runs bank transfers and a flash sale from several processes under faults, and then holds what each call was told
//! against the database. `tests/run faults` runs this.

#![allow(clippy::duplicate_mod, reason = "each kind of connection compiles the same files")]

mod check;
mod coordinator;
mod history;
mod node;
mod setups;
mod tables;
mod workload;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};

use self::setups::{Setup, Topology};

/// `SEED` repeats a run's choices, though not its timing. `WRITES` and `FAULTS` set the size of a long run.
#[derive(Parser)]
#[command(bin_name = "tests/run faults")]
struct Options {
    /// All of them, if none is given.
    setups: Vec<Topology>,
    #[arg(long, hide = true)]
    long: bool,
    /// Makes this process a client. It holds the setup, the client's number and its URL, as JSON.
    #[arg(long, hide = true)]
    client: Option<String>,
}

/// What is written once for each kind of connection.
struct Connector {
    name: &'static str,
    client: fn(Setup, u64, String),
    query: fn(url: &str, script: &str, query: &str) -> Result<Vec<tables::Numbers>>,
}

macro_rules! each {
    ($kind:ident, $flavor:ident) => {
        include!("each/mod.rs");
        include!(concat!("each/", stringify!($flavor), ".rs"));
    };
}

diesel_lock_tests::on_every_connection!(each);

fn connector(name: &str) -> Connector {
    let all = diesel_lock_tests::from_every_connection!(CONNECTOR);
    all.into_iter().find(|connector| connector.name == name).expect("the feature of the database is on")
}

fn number_from(variable: &str, default: usize) -> Result<usize> {
    std::env::var(variable)
        .map_or(Ok(default), |text| text.parse().context(format!("{variable} is no number")))
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(client) = options.client {
        let (setup, number, url): (Setup, _, _) = serde_json::from_str(&client)?;
        (connector(&setup.connection(number)).client)(setup, number, url);
        return Ok(());
    }
    let (writes, faults) = if options.long {
        (number_from("WRITES", 125_000)?, number_from("FAULTS", 125)?)
    } else {
        (1_000, 12)
    };
    let base = Setup { seed: number_from("SEED", 7)? as u64, writes, faults, ..Setup::default() };
    let chosen = if options.setups.is_empty() { Topology::value_variants() } else { &options.setups };
    chosen.iter().try_for_each(|topology| topology.run(&base))
}
