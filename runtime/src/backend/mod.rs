//! Everything that differs between databases.
//!
//! A [`Dialect`] holds one family's differences. Each of its parts is declared in a file here, and has a file of the
//! same name in `postgres/`, `sqlite/` and `innodb/`. Other modules ask the dialect for an operation or a capability,
//! and never for its name.

pub(crate) mod catalog;
pub(crate) mod ddl;
pub(crate) mod errors;
pub(crate) mod executor;
pub(crate) mod facts;
mod innodb;
pub(crate) mod locks;
pub(crate) mod named_locks;
#[cfg(feature = "async")]
pub(crate) mod pipeline;
pub(crate) mod postgres;
mod sqlite;
pub(crate) mod transactions;
pub(crate) mod values;

use self::catalog::Catalog;
use self::ddl::Ddl;
use self::errors::Errors;
use self::locks::LockRules;
use self::named_locks::NamedLockSql;
use self::transactions::Transactions;
use self::values::Scalars;
use crate::model::values::Node;
use crate::sql::syntax::{Render, Syntax};

/// The SQL and the behaviour of one family of databases.
#[doc(hidden)]
pub trait Dialect: Errors + Transactions + Catalog + Ddl + Sync {
    /// How writes and lists are spelled.
    fn syntax(&self) -> &'static Syntax;
    fn locks(&self) -> &'static LockRules;
    fn named_locks(&self) -> &'static NamedLockSql;
}

/// Every dialect, for errors that come without their connection.
const DIALECTS: [&dyn Dialect; 3] = [&postgres::Postgres, &sqlite::Sqlite, &innodb::MYSQL];

/// One of Diesel's backends whose feature is on in this crate, or the `MultiBackend` of an enum that derives
/// `LockConnection`.
#[diagnostic::on_unimplemented(
    message = "diesel-lock does not know the backend `{Self}`",
    note = "turn on its feature: `sqlite`, `postgres`, `mysql` or `mariadb`",
    note = "for a `MultiBackend`, add `#[derive(diesel_lock::LockConnection)]` to the enum of connections"
)]
pub trait Backend: Scalars + Send + Sync + 'static {
    #[doc(hidden)]
    fn dialect(&self) -> &'static dyn Dialect;
    #[doc(hidden)]
    fn query_builder(&self) -> Self::QueryBuilder;
    /// A hash of a value as the database sent it.
    #[doc(hidden)]
    fn hash_value(value: Self::RawValue<'_>) -> u64;
}

/// Tells which backend a connection has, which for a `MultiBackend` is known only at run time.
///
/// `State` is the type of the connection's transaction state. For an enum of connections that is the enum itself, even
/// behind a pool's wrapper.
#[doc(hidden)]
pub trait Detect<State>: Backend {
    fn detect(state: &State) -> &'static Self;
}

impl<DB: Backend> Render for DB {
    fn syntax(&self) -> &'static Syntax {
        self.dialect().syntax()
    }

    fn empty_query(&self) -> Self::QueryBuilder {
        self.query_builder()
    }

    fn bind_integer(value: i64) -> Node<'static, Self> {
        Self::integer_node(value)
    }

    fn bind_text(value: String) -> Node<'static, Self> {
        Self::text_node(value)
    }
}

/// The database that a migration is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Database {
    /// SQLite
    Sqlite,
    /// PostgreSQL
    #[cfg_attr(feature = "cli", value(alias = "postgresql"))]
    Postgres,
    /// MySQL
    Mysql,
    /// MariaDB
    Mariadb,
}

impl Database {
    pub(crate) fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Sqlite => &sqlite::Sqlite,
            Self::Postgres => &postgres::Postgres,
            Self::Mysql => &innodb::MYSQL,
            Self::Mariadb => &innodb::MARIADB,
        }
    }
}

/// Makes one of Diesel's backends ours. The closure gives something to hash for a raw value.
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql", feature = "mariadb"))]
macro_rules! implement_backend {
    ($backend:path, $dialect:expr, |$value:pat_param| $hashed:expr) => {
        impl $crate::backend::Backend for $backend {
            #[inline]
            fn dialect(&self) -> &'static dyn $crate::backend::Dialect {
                &$dialect
            }

            fn query_builder(&self) -> Self::QueryBuilder {
                Default::default()
            }

            fn hash_value($value: Self::RawValue<'_>) -> u64 {
                $crate::types::hash($hashed)
            }
        }

        impl<State> $crate::backend::Detect<State> for $backend {
            fn detect(_: &State) -> &'static Self {
                &$backend
            }
        }
    };
}
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql", feature = "mariadb"))]
use implement_backend;
