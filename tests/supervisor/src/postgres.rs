//! PostgreSQL, its standby, and PgBouncer.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::install::{cache, require};
use crate::server::{Recipe, Server, Step};

/// The directory that `POSTGRES_BIN` names, or that of Debian's highest version.
fn installed() -> PathBuf {
    std::env::var_os("POSTGRES_BIN").map(Into::into).unwrap_or_else(|| {
        let entries = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let version = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok()).max();
        format!("/usr/lib/postgresql/{}/bin", version.unwrap_or_default()).into()
    })
}

fn serve(bin: &Path, prepare: Vec<Step>) -> Result<Server> {
    let options =
        "-D data -p $PORT -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=400";
    Recipe {
        prepare,
        serve: Step::new(bin.join("postgres"), options),
        probe: Some(Step::new(bin.join("pg_isready"), "-h 127.0.0.1 -p $PORT -U postgres")),
        quits: true,
        ..Recipe::default()
    }
    .start()
}

fn primary(bin: &Path, package: &str) -> Result<Server> {
    let initdb = require(bin.join("initdb"), package)?;
    // Errors must be recognised in any server language, so the tests need a second one.
    require("/usr/share/i18n/locales/de_DE", "Debian's locales")?;
    let german = Step::new("localedef", "-i de_DE -f UTF-8 ./de_DE.UTF-8");
    serve(bin, vec![german, Step::new(initdb, "-D data -U postgres -A trust -E UTF8 --no-sync")])
}

impl Server {
    /// Starts PostgreSQL.
    pub fn postgres() -> Result<Self> {
        primary(&installed(), "Debian's postgresql")
    }

    /// Starts a release that Debian does not have, from this directory of the cache.
    pub fn postgres_from(release: &str) -> Result<Self> {
        primary(&cache().join(release).join("bin"), "conda-forge's postgresql")
    }

    /// Starts a standby that streams from this PostgreSQL.
    pub fn standby(&self) -> Result<Self> {
        let options = format!("-h 127.0.0.1 -p {} -U postgres -D data -R -c fast --no-sync", self.port);
        serve(&installed(), vec![Step::new(installed().join("pg_basebackup"), &options)])
    }

    /// Starts PgBouncer before this PostgreSQL, with few connections and another one for each transaction.
    pub fn pgbouncer(&self) -> Result<Self> {
        let settings = format!(
            "[databases]\npostgres = user=postgres host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr=127.0.0.1\nlisten_port=$PORT\nunix_socket_dir=\nauth_type=any\n\
             pool_mode=transaction\ndefault_pool_size=10\nserver_round_robin=1\nserver_login_retry=0.2\n",
            self.port
        );
        let serve = Step::new(require("/usr/sbin/pgbouncer", "Debian's pgbouncer")?, "pgbouncer.ini");
        Recipe { files: vec![("pgbouncer.ini", settings)], serve, ..Recipe::default() }.start()
    }

    /// Runs a statement on this PostgreSQL, and returns its result as text.
    pub fn psql(&self, sql: &str) -> Result<String> {
        let psql = Step::new(installed().join("psql"), "-XqAt -h 127.0.0.1 -p $PORT -U postgres -c");
        Ok(self.run(&psql.arg(sql))?.trim().into())
    }
}
