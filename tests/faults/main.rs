//! Runs bank transfers and a flash sale from several processes under faults, and then holds what each call was told
//! against the database. `tests/faults.sh` starts the servers and calls this once for each setup.

#![allow(clippy::duplicate_mod, reason = "each kind of connection compiles the same files")]

mod check;
mod history;
mod server;
mod supervisor;
mod tables;
mod workload;

use clap::Parser;
use diesel_lock_tests::Kind;

#[derive(Clone, Parser)]
struct Setup {
    /// What the report calls this setup.
    name: String,
    /// The nodes that the clients are spread over. Tables in them are dropped, and connections to them killed.
    #[arg(required = true)]
    urls: Vec<String>,
    #[arg(long)]
    seed: u64,
    /// The run goes on until this many calls were told `Ok`.
    #[arg(long)]
    writes: usize,
    /// How many faults are spread over those writes.
    #[arg(long)]
    faults: usize,
    /// A shell command that kills the server, which must then come back.
    #[arg(long)]
    crash: Option<String>,
    /// Suits PgBouncer 1.18: blocking clients only, with Diesel's statement cache off and no `LISTEN`.
    #[arg(long)]
    bouncer: bool,
    /// Adds a writer without any guard, and succeeds only if the checker catches it.
    #[arg(long)]
    unguarded: bool,
    /// Makes this process the client with that number.
    #[arg(long, hide = true)]
    client: Option<u64>,
    /// Where a client connects.
    #[arg(long, hide = true)]
    via: Option<String>,
}

impl Setup {
    fn kind(&self) -> Kind {
        match self.urls[0].split_once("://") {
            Some(("postgres", _)) => Kind::Postgres,
            Some(("mysql", _)) => Kind::Mysql,
            Some(("mariadb", _)) => Kind::Mariadb,
            _ => Kind::Sqlite,
        }
    }

    fn is_async(&self, client: u64) -> bool {
        client % 2 == 1 && !self.bouncer
    }
}

/// What is written once for each kind of connection.
struct Connector {
    kind: Kind,
    is_async: bool,
    client: fn(Setup, u64, String),
    query: fn(url: &str, script: &str, query: &str) -> anyhow::Result<Vec<tables::Numbers>>,
}

macro_rules! each {
    ($kind:ident, $flavor:ident) => {
        include!("each/mod.rs");
        include!(concat!("each/", stringify!($flavor), ".rs"));
    };
}

diesel_lock_tests::on_every_connection!(each);

fn connector(kind: Kind, is_async: bool) -> Connector {
    macro_rules! all {
        ($($feature:literal: $($module:ident)*;)*) => { [$($(#[cfg(feature = $feature)] $module::CONNECTOR,)*)*] };
    }
    let all = all! {
        "sqlite": sqlite_sync sqlite_async;
        "postgres": postgres_sync postgres_async;
        "mysql": mysql_sync mysql_async;
        "mariadb": mariadb_sync mariadb_async;
    };
    let found = all.into_iter().find(|it| (it.kind, it.is_async) == (kind, is_async));
    found.expect("the feature of the database is on")
}

fn main() -> anyhow::Result<()> {
    let setup = Setup::parse();
    if let (Some(client), Some(url)) = (setup.client, setup.via.clone()) {
        (connector(setup.kind(), setup.is_async(client)).client)(setup, client, url);
        return Ok(());
    }
    supervisor::run(&setup)
}
