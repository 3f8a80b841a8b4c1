//! The database servers that the tests share, and the variables by which they find them.

use anyhow::Result;

use crate::Server;
use crate::innodb::mysql_client;

/// A kind of database server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Database {
    Postgres,
    Mysql,
    Mariadb,
}

impl Database {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Postgres, Self::Mysql, Self::Mariadb];

    /// The URL of a server of this kind.
    pub fn url(self, server: &Server) -> String {
        let address = &server.address;
        match self {
            Self::Postgres => format!("postgres://postgres@{address}/postgres"),
            Self::Mysql => format!("mysql://root@{address}/diesel_lock"),
            Self::Mariadb => format!("mariadb://root@{address}/diesel_lock"),
        }
    }

    /// The environment variable in which the tests look for the URL.
    pub fn variable(self) -> &'static str {
        match self {
            Self::Postgres => "POSTGRES_URL",
            Self::Mysql => "MYSQL_URL",
            Self::Mariadb => "MARIADB_URL",
        }
    }

    fn start(self) -> Result<Server> {
        match self {
            Self::Postgres => Server::postgres(),
            Self::Mysql => Server::mysql("mysql"),
            Self::Mariadb => Server::mariadb(""),
        }
    }
}

/// Database servers, which run until this is dropped.
#[derive(Default)]
pub struct Databases {
    /// The environment that leads a test to them.
    pub variables: Vec<(&'static str, String)>,
    servers: Vec<Server>,
}

impl Databases {
    /// Starts each of these whose URL the environment does not give.
    pub fn start(kinds: &[Database]) -> Result<Self> {
        let mut databases = Self::default();
        for &kind in kinds {
            if let Some(url) = std::env::var(kind.variable()).ok().filter(|url| !url.is_empty()) {
                databases.variables.push((kind.variable(), url));
                continue;
            }
            let server = kind.start()?;
            databases.variables.push((kind.variable(), kind.url(&server)));
            databases.servers.push(server);
            if kind == Database::Mysql {
                databases.variables.push(("MYSQL_CLIENT", mysql_client("mysql").display().to_string()));
            }
        }
        Ok(databases)
    }

    /// Starts them while `build` runs.
    pub fn start_during<T: Send>(
        kinds: &[Database],
        build: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(Self, T)> {
        // The servers end with the thread that starts them, so it is the build that gets a new one.
        std::thread::scope(|scope| {
            let building = scope.spawn(build);
            Ok((Self::start(kinds)?, building.join().expect("the build does not panic")?))
        })
    }
}
