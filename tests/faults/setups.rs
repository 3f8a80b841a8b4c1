//! The servers that the faults are run on, and what a crash means for each.

use anyhow::{Result, ensure};
use diesel_lock_supervisor::Database::{Mariadb, Mysql, Postgres};
use diesel_lock_supervisor::Server;
use diesel_lock_supervisor::cargo::{build_tests, every_backend};
use diesel_lock_supervisor::process::Run;
use diesel_lock_tests::Kind;

use crate::coordinator;

/// Left alone, MySQL's async driver would leave TCP for the server's socket, past any relay.
const OVER_TCP: &str = "?prefer_socket=false";

/// Kills a server, and returns when it or its successor is back.
pub type Crash<'a> = &'a mut dyn FnMut() -> Result<()>;

/// One run under faults.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Setup {
    /// What the report calls it.
    pub name: String,
    /// The nodes that the clients are spread over.
    pub urls: Vec<String>,
    pub seed: u64,
    /// The run goes on until this many calls were told `Ok`.
    pub writes: usize,
    /// How many faults are spread over those writes.
    pub faults: usize,
    /// Suits PgBouncer 1.18: blocking clients only, with Diesel's statement cache off and no `LISTEN`.
    pub bouncer: bool,
    /// Adds a writer without any guard, and succeeds only if the checker catches it.
    pub unguarded: bool,
}

impl Setup {
    pub fn kind(&self) -> Kind {
        match self.urls[0].split_once("://") {
            Some(("postgres", _)) => Kind::Postgres,
            Some(("mysql", _)) => Kind::Mysql,
            Some(("mariadb", _)) => Kind::Mariadb,
            _ => Kind::Sqlite,
        }
    }

    /// The connection module of a client. On MariaDB, one client of each flavor has MySQL's connections.
    pub fn connection(&self, client: u64) -> String {
        let is_mysql = self.kind() == Kind::Mariadb && matches!(client % coordinator::CLIENTS, 1 | 2);
        let backend = if is_mysql { "mysql_on_mariadb".into() } else { self.kind().name() };
        format!("{backend}_{}", if client % 2 == 1 && !self.bouncer { "async" } else { "sync" })
    }

    fn on(&self, name: &str, urls: impl Into<Vec<String>>) -> Self {
        Self { name: name.into(), urls: urls.into(), ..self.clone() }
    }

    fn run(&self, mut crash: impl FnMut() -> Result<()>) -> Result<()> {
        coordinator::run(self, Some(&mut crash))
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Topology {
    Sqlite,
    Postgres,
    Mysql,
    Mariadb,
    Pgbouncer,
    Standby,
    Galera,
    Newest,
}

impl Topology {
    pub fn run(self, base: &Setup) -> Result<()> {
        match self {
            Self::Sqlite => sqlite(base),
            Self::Postgres => postgres(base),
            Self::Mysql => mysql(base),
            Self::Mariadb => mariadb(base),
            Self::Pgbouncer => pgbouncer(base),
            Self::Standby => standby(base),
            Self::Galera => galera(base),
            Self::Newest => newest(base),
        }
    }
}

/// Runs the tests of the suite that need, or are worth repeating on, a setup's servers.
fn suite(arguments: &str, variables: &[(&str, String)]) -> Result<()> {
    let arguments: Vec<_> = arguments.split(' ').collect();
    build_tests("suite", &every_backend())?.tests(&arguments)?.arg("-q").envs(variables.to_vec()).run()
}

fn sqlite(base: &Setup) -> Result<()> {
    let directory = tempfile::tempdir()?;
    coordinator::run(&base.on("SQLite", [directory.path().join("faults.db").display().to_string()]), None)
}

fn postgres(base: &Setup) -> Result<()> {
    let mut server = Server::postgres()?;
    let urls = [Postgres.url(&server)];
    base.on("PostgreSQL", urls.clone()).run(|| server.crash())?;
    let setup = base.on("PostgreSQL with an unguarded writer", urls);
    coordinator::run(&Setup { writes: 1_000, faults: 0, unguarded: true, ..setup }, None)
}

fn mysql(base: &Setup) -> Result<()> {
    let mut server = Server::mysql("mysql")?;
    base.on("MySQL", [Mysql.url(&server) + OVER_TCP]).run(|| server.crash())
}

fn mariadb(base: &Setup) -> Result<()> {
    let mut server = Server::mariadb("--innodb-rollback-on-timeout")?;
    // These match the modules of MySQL's connections to MariaDB too.
    suite(
        "mariadb_sync::rollbacks:: mariadb_async::rollbacks::",
        &[(Mariadb.variable(), Mariadb.url(&server))],
    )?;
    base.on("MariaDB", [Mariadb.url(&server) + OVER_TCP]).run(|| server.crash())
}

fn pgbouncer(base: &Setup) -> Result<()> {
    let mut server = Server::postgres()?;
    let bouncer = server.pgbouncer()?;
    Setup { bouncer: true, ..base.on("PgBouncer", [Postgres.url(&bouncer)]) }.run(|| server.crash())
}

fn standby(base: &Setup) -> Result<()> {
    let primary = Server::postgres()?;
    let mut standby = primary.standby()?;
    let variables = [(Postgres.variable(), Postgres.url(&primary)), ("STANDBY_URL", Postgres.url(&standby))];
    suite("--ignored standby:: --test-threads 1", &variables)?;

    primary.psql("ALTER SYSTEM SET synchronous_standby_names = '*'")?;
    primary.psql("SELECT pg_reload_conf()")?;
    let both = format!("{},{}", primary.address, standby.address);
    let url = Postgres.url(&primary).replace(&primary.address, &both) + "?target_session_attrs=read-write";
    let mut primary = Some(primary);
    base.on("PostgreSQL with a failover", [url]).run(|| {
        // There is one standby, so later crashes hit the new primary.
        let Some(mut primary) = primary.take() else { return standby.crash() };
        primary.stop();
        ensure!(standby.psql("SELECT pg_promote()")? == "t", "the standby was not promoted");
        Ok(())
    })?;
    ensure!(primary.is_none(), "there was no failover");
    Ok(())
}

fn galera(base: &Setup) -> Result<()> {
    let mut nodes = Server::galera()?;
    let urls = nodes.each_ref().map(|node| Mariadb.url(node));
    let variables = [(Mariadb.variable(), urls[0].clone()), ("NODE2_URL", urls[1].clone())];
    suite("--ignored galera:: --test-threads 1", &variables)?;
    base.on("MariaDB Galera", urls.map(|url| url + OVER_TCP)).run(|| nodes[2].crash())
}

fn newest(base: &Setup) -> Result<()> {
    let mut server = Server::postgres_from("postgres")?;
    suite("postgres_sync:: postgres_async:: ::postgres::", &[(Postgres.variable(), Postgres.url(&server))])?;
    let name = format!("PostgreSQL {}", server.psql("SHOW server_version")?);
    base.on(&name, [Postgres.url(&server)]).run(|| server.crash())
}
