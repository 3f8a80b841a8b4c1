//! Where the servers and tools come from, and where they are kept.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::Database;
use crate::process::{Run, command, is_root};

const DEBIAN: &str = "postgresql mariadb-server galera-4 pgbouncer sqlite3 locales \
    libpq-dev libmariadb-dev libmariadb-dev-compat libsqlite3-dev pkg-config \
    redis-server memcached etcd-server zookeeper protobuf-compiler libprotobuf-dev \
    chromium chromium-driver fonts-dejavu-core";
/// A directory in the cache, a program in it, and the packages of conda-forge that fill it.
const CONDA: [(&str, &str, &str); 5] = [
    ("mysql", "mysqld", "mysql-server mysql-client"),
    ("mysql-8.0.19", "mysqld", "mysql-server=8.0.19 mysql-client=8.0.19"),
    ("mysql-8.4", "mysqld", "mysql-server=8.4 mysql-client=8.4"),
    ("postgres", "postgres", "postgresql"),
    ("postgres-12", "postgres", "postgresql=12 tzdata"),
];
const DIESEL_CLI: &str = "2.3.14";

/// The directory for what Debian does not package.
pub fn cache() -> PathBuf {
    // Servers do not run as root, and so could not read root's home.
    if is_root() {
        return "/var/cache/diesel-lock".into();
    }
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("diesel-lock")
}

fn find(file: &Path) -> Option<PathBuf> {
    // Joining an absolute path to a directory gives that path.
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(file)).find(|path| path.exists())
}

fn missing(what: impl std::fmt::Display, package: &str) -> String {
    format!("{what} is missing. Install {package}, or run: tests/run --install")
}

/// Finds a file by its absolute path or on `PATH`, or says how to install it.
pub fn require(file: impl AsRef<Path>, package: &str) -> Result<PathBuf> {
    find(file.as_ref()).with_context(|| missing(file.as_ref().display(), package))
}

/// Checks for the C libraries that Diesel links for these databases, whose absence would be an obscure build error.
pub fn require_clients(databases: &[Database]) -> Result<()> {
    databases.iter().try_for_each(|database| {
        let (library, package) = match database {
            Database::Postgres => ("libpq", "Debian's libpq-dev and pkg-config"),
            Database::Mysql | Database::Mariadb => ("mysqlclient", "Debian's libmariadb-dev-compat"),
        };
        let found = command("pkg-config", "--exists").arg(library).output()?.status.success();
        ensure!(found, missing(format!("The library {library}"), package));
        Ok(())
    })
}

/// Installs all that is absent.
pub fn install() -> Result<()> {
    let is_installed = |package: &&str| {
        let status = command("dpkg-query", "-W -f ${Status}").arg(package).output();
        status.is_ok_and(|status| status.stdout.ends_with(b"ok installed"))
    };
    let absent: Vec<_> = DEBIAN.split_whitespace().filter(|package| !is_installed(package)).collect();
    if !absent.is_empty() {
        let as_root = if is_root() { "env" } else { "sudo" };
        let apt = |line| command(as_root, &format!("env DEBIAN_FRONTEND=noninteractive apt-get -qq {line}"));
        apt("update").run()?;
        apt("install -y --no-install-recommends").args(absent).run()?;
    }
    for (directory, program, packages) in CONDA {
        let prefix = cache().join(directory);
        if !prefix.join("bin").join(program).exists() {
            let micromamba = find("micromamba".as_ref())
                .with_context(|| format!("micromamba is needed to install {packages} from conda-forge"))?;
            command(micromamba, &format!("create -y -q -c conda-forge {packages} -p")).arg(prefix).run()?;
        }
    }
    if !cache().join("diesel/bin/diesel").exists() {
        let line = format!("install diesel_cli --version {DIESEL_CLI} --locked --debug --root");
        command("cargo", &line).arg(cache().join("diesel")).env("CARGO_PROFILE_DEV_DEBUG", "false").run()?;
    }
    Ok(())
}
