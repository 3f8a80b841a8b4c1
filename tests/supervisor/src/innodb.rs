//! MySQL, MariaDB, and a Galera cluster of MariaDB.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::install::{cache, require};
use crate::server::{Recipe, Server, Step, free_port};

const DATA: &str = "--no-defaults --datadir=$DIR/data";

/// The command-line client of the MySQL in this directory of the cache.
pub fn mysql_client(release: &str) -> PathBuf {
    cache().join(release).join("bin/mysql")
}

fn query(client: &Path, sql: &str) -> Step {
    Step::new(client, "--no-defaults -u root -S $DIR/socket -e").arg(sql)
}

fn recipe(server: &Path, client: &Path, prepare: Step, options: &str) -> Recipe {
    let options = format!(
        "{DATA} --bind-address=127.0.0.1 --port=$PORT --socket=$DIR/socket --max-connections=400 \
         --character-set-server=utf8mb4 {options}"
    );
    // A Galera node refuses to read a table until it has joined.
    let probe = Some(query(client, "SELECT count(*) FROM mysql.db"));
    Recipe { prepare: vec![prepare], serve: Step::new(server, &options), probe, ..Recipe::default() }
}

fn start_with_database(recipe: Recipe, client: &Path) -> Result<Server> {
    let server = recipe.start()?;
    server.run(&query(client, "CREATE DATABASE diesel_lock"))?;
    Ok(server)
}

fn mariadb(options: &str) -> Result<Recipe> {
    let server = require("/usr/sbin/mariadbd", "Debian's mariadb-server")?;
    let install = format!("{DATA} --auth-root-authentication-method=normal --skip-test-db");
    Ok(recipe(&server, "mariadb".as_ref(), Step::new("mariadb-install-db", &install), options))
}

/// A node that listens for the others on `port`. Without a `peer` it begins a cluster.
fn galera_node(port: u32, peer: &str) -> Result<Recipe> {
    let library = require("/usr/lib/galera/libgalera_smm.so", "Debian's galera-4")?;
    let options = format!(
        "--binlog-format=ROW --innodb-autoinc-lock-mode=2 --wsrep-on --wsrep-provider={} --wsrep-sst-method=local \
         --wsrep-cluster-address=gcomm://{peer} --wsrep-node-address=127.0.0.1:{port} \
         --wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{port};ist.recv_addr=127.0.0.1:{};pc.recovery=false",
        library.display(),
        free_port()
    );
    let files = vec![("wsrep_sst_local", include_str!("wsrep_sst_local").into())];
    Ok(Recipe { files, ..mariadb(&options)? })
}

/// A node that was killed must find out where it stopped before it can join again.
fn recover_position(node: &Server) -> Result<String> {
    let log = node.run(&node.recipe.serve.clone().arg("--wsrep-recover"))?;
    let position = log.lines().find_map(|line| Some(line.split_once("Recovered position:")?.1.trim()));
    Ok(format!("--wsrep-start-position={}", position.with_context(|| format!("no position in:\n{log}"))?))
}

impl Server {
    /// Starts the MySQL in this directory of the cache.
    pub fn mysql(release: &str) -> Result<Self> {
        let server =
            require(cache().join(release).join("bin/mysqld"), "conda-forge's mysql-server and mysql-client")?;
        let (initialise, client) =
            (Step::new(&server, &format!("{DATA} --initialize-insecure")), mysql_client(release));
        // The build of 8.0.19 looks for its messages in the wrong place.
        let options =
            format!("--mysqlx=OFF --lc-messages-dir={}", cache().join(release).join("share/mysql").display());
        start_with_database(recipe(&server, &client, initialise, &options), &client)
    }

    /// Starts MariaDB with further options.
    pub fn mariadb(options: &str) -> Result<Self> {
        start_with_database(mariadb(options)?, "mariadb".as_ref())
    }

    /// Starts a Galera cluster. Any node but the first can be crashed.
    pub fn galera() -> Result<[Self; 3]> {
        let port = free_port();
        let mut first = start_with_database(galera_node(port, "")?, "mariadb".as_ref())?;
        // The others begin as copies of the first after a clean shutdown, so they need no state transfer.
        first.end(Signal::TERM);
        let copy = Step::new("cp", "-a").arg(&format!("{}/data", first.directory.path().display())).arg(".");
        let joiner = || {
            let node = galera_node(free_port(), &format!("127.0.0.1:{port}"))?;
            Recipe { prepare: vec![copy.clone()], ..node }.prepare()
        };
        let mut nodes = [first, joiner()?, joiner()?];
        for node in &mut nodes {
            node.start()?;
            node.recipe.recover = Some(recover_position);
        }
        Ok(nodes)
    }
}
