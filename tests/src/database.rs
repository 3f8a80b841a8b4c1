//! A database of its own for each test.

use diesel::{Connection, SqliteConnection, connection::SimpleConnection};
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection,
};
use diesel_lock::migration;

/// One of the four databases.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Sqlite,
    Postgres,
    Mysql,
    Mariadb,
}

impl Kind {
    /// Whether this is MySQL or MariaDB.
    pub fn is_innodb(self) -> bool {
        matches!(self, Self::Mysql | Self::Mariadb)
    }

    /// The lower-case name.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Chooses a value by family.
    pub fn pick<T>(self, sqlite: T, postgres: T, innodb: T) -> T {
        match self {
            Self::Sqlite => sqlite,
            Self::Postgres => postgres,
            Self::Mysql | Self::Mariadb => innodb,
        }
    }

    /// The same database, for writing migrations.
    pub fn database(self) -> migration::Database {
        match self {
            Self::Sqlite => migration::Database::Sqlite,
            Self::Postgres => migration::Database::Postgres,
            Self::Mysql => migration::Database::Mysql,
            Self::Mariadb => migration::Database::Mariadb,
        }
    }

    /// A row trigger with one statement. `event` is such as `AFTER UPDATE ON item`.
    pub fn trigger(self, name: &str, event: &str, statement: &str) -> String {
        let head = format!("CREATE TRIGGER {name} {event} FOR EACH ROW");
        let row = if event.contains("DELETE") { "OLD" } else { "NEW" };
        self.pick(
            format!("{head} BEGIN {statement}; END;"),
            format!(
                "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN {row}; END $$;
                {head} EXECUTE FUNCTION {name}();"
            ),
            format!("{head} {statement};"),
        )
    }

    /// The definition of a column `updated_at`, which [`manage_updated_at`](Self::manage_updated_at) completes.
    pub fn updated_at_column(self) -> &'static str {
        self.pick(
            "updated_at TIMESTAMP NOT NULL DEFAULT '2001-01-01 00:00:00'",
            "updated_at TIMESTAMP NOT NULL DEFAULT '2001-01-01 00:00:00'",
            "updated_at DATETIME(6) NOT NULL DEFAULT '2001-01-01 00:00:00' ON UPDATE CURRENT_TIMESTAMP(6)",
        )
    }

    /// Has the database keep a table's `updated_at` as a Diesel project does.
    pub fn manage_updated_at(self, table: &str) -> String {
        let postgres = format!(
            "CREATE OR REPLACE FUNCTION diesel_set_updated_at() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF (NEW IS DISTINCT FROM OLD AND NEW.updated_at IS NOT DISTINCT FROM OLD.updated_at) THEN
                    NEW.updated_at := current_timestamp;
                END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER set_updated_at BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE PROCEDURE diesel_set_updated_at();"
        );
        self.pick(format!("SELECT diesel_manage_updated_at('{table}');"), postgres, String::new())
    }

    fn server_url(self) -> String {
        let variable = format!("{}_URL", self.name().to_uppercase());
        std::env::var(&variable)
            .unwrap_or_else(|_| panic!("{variable} is not set; `tests/run` starts the servers"))
    }

    fn run(self, url: &str, sql: &str) {
        let result = crate::block_on(async {
            match self {
                // The library may be writing in the background, for instance to release a named lock.
                Self::Sqlite => {
                    SqliteConnection::establish(url)?
                        .batch_execute(&format!("PRAGMA busy_timeout = 10000; {sql}"))?;
                }
                Self::Postgres => AsyncPgConnection::establish(url).await?.batch_execute(sql).await?,
                Self::Mysql => AsyncMysqlConnection::establish(url).await?.batch_execute(sql).await?,
                Self::Mariadb => AsyncMariadbConnection::establish(url).await?.batch_execute(sql).await?,
            }
            anyhow::Ok(())
        });
        result.unwrap_or_else(|error| panic!("{self:?} failed on `{sql}`: {error:#}"));
    }
}

/// An empty database, or on PostgreSQL a schema, that is dropped with this value.
pub struct Database {
    /// What connections to it are opened with.
    pub url: String,
    kind: Kind,
    name: String,
    _directory: tempfile::TempDir,
}

impl Database {
    /// Creates one and runs `sql` in it. SQLite's is in WAL mode.
    pub fn new(kind: Kind, sql: &str) -> Self {
        let name = format!(
            "diesel_lock_{:016x}",
            fastrand::Rng::with_seed(uuid::Uuid::new_v4().as_u64_pair().1).u64(..)
        );
        let directory = tempfile::tempdir().expect("a temporary directory");
        let url = if kind == Kind::Sqlite {
            directory.path().join("test.db").display().to_string()
        } else {
            let server = kind.server_url();
            kind.run(&server, &format!("CREATE SCHEMA {name}"));
            let (address, query) = server.split_once('?').unwrap_or((&server, ""));
            let (host, _) = address.rsplit_once('/').expect("the URL names a database");
            let path = format!("{address}?options=-csearch_path%3D{name}&{query}");
            // Left alone, the async driver would leave TCP for the server's socket, past any relay.
            kind.pick(String::new(), path, format!("{host}/{name}?prefer_socket=false&{query}"))
                .trim_end_matches(['?', '&'])
                .into()
        };
        let database = Self { url, kind, name, _directory: directory };
        database.run(&format!("{}{sql}", kind.pick("PRAGMA journal_mode = WAL;", "SELECT 1;", "SELECT 1;")));
        database
    }

    /// The URL of the same database on another node, whose own URL is `node`.
    pub fn url_on(&self, node: &str) -> String {
        self.url.replace(crate::relay::address_in(&self.url), crate::relay::address_in(node))
    }

    /// Runs statements on a connection of their own.
    pub fn run(&self, sql: &str) {
        self.kind.run(&self.url, sql);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // After a failure, a connection that still holds a lock would block the drop.
        if self.kind != Kind::Sqlite && !std::thread::panicking() {
            let sql = format!("DROP SCHEMA {}{}", self.name, self.kind.pick("", " CASCADE", ""));
            self.kind.run(&self.kind.server_url(), &sql);
        }
    }
}
