//! MySQL and MariaDB have row and gap locks, and no RETURNING. A deadlock ends the transaction, after which each
//! statement would be committed by itself.
//!
//! Diesel's `Mysql` backend may be talking to either server, so each statement is written for both, and the server
//! picks its part: only MariaDB runs what is in `/*M! .. */`, and only MySQL runs what is in `/*!80000 .. */`.

mod catalog;
mod ddl;
#[cfg(any(feature = "mysql", feature = "mariadb"))]
mod diesel_backend;
mod errors;
mod facts;
mod locks;
mod named_locks;
mod transactions;
mod writes;

use super::Dialect;
use super::locks::LockRules;
use super::named_locks::NamedLockSql;
use crate::sql::syntax::Syntax;

pub(super) struct InnoDb {
    /// Whether Diesel's backend promises MariaDB. This only spares round trips and comments, and never changes what
    /// a statement does.
    is_mariadb: bool,
}

pub(super) static MYSQL: InnoDb = InnoDb { is_mariadb: false };
pub(super) static MARIADB: InnoDb = InnoDb { is_mariadb: true };

impl Dialect for InnoDb {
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
