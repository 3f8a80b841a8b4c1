//! PostgreSQL has row locks and RETURNING. Any error aborts its transaction.

mod catalog;
mod ddl;
#[cfg(feature = "postgres")]
mod diesel_backend;
mod errors;
mod facts;
mod locks;
mod named_locks;
#[cfg(all(feature = "postgres", any(feature = "deadpool", feature = "bb8")))]
pub(super) mod pipeline;
mod transactions;
mod writes;
#[cfg(feature = "postgres")]
pub(crate) mod xmin;

use super::Dialect;
use super::locks::LockRules;
use super::named_locks::NamedLockSql;
use crate::sql::syntax::Syntax;

pub(super) struct Postgres;

impl Dialect for Postgres {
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
