//! SQLite has one write lock for the whole database, and a RETURNING that misses the work of triggers.

mod catalog;
mod ddl;
#[cfg(feature = "sqlite")]
mod diesel_backend;
mod errors;
mod locks;
mod named_locks;
mod transactions;
mod writes;

use super::Dialect;
use super::locks::LockRules;
use super::named_locks::NamedLockSql;
use crate::sql::syntax::Syntax;

pub(super) struct Sqlite;

impl Dialect for Sqlite {
    fn syntax(&self) -> &'static Syntax {
        &writes::SYNTAX
    }

    fn locks(&self) -> &'static LockRules {
        &locks::RULES
    }

    fn named_locks(&self) -> &'static NamedLockSql {
        &named_locks::SQL
    }
}
