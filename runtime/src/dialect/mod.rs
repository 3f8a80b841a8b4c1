//! How the backends differ. Each has a file that states its facts.

#[cfg(any(feature = "mysql", feature = "mariadb"))]
mod innodb;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

use diesel::deserialize;
use diesel::expression::QueryMetadata;
use diesel::row::Row;
use diesel::sql_types::Untyped;

use crate::sql::Node;

/// One of Diesel's backends whose feature is on in this crate.
#[diagnostic::on_unimplemented(
    message = "diesel-lock does not know the backend `{Self}`",
    note = "turn on its feature: `sqlite`, `postgres`, `mysql` or `mariadb`"
)]
pub trait Backend:
    diesel::backend::Backend<QueryBuilder: Default> + QueryMetadata<Untyped> + Default + Send + Sync + 'static
{
    #[doc(hidden)]
    const DIALECT: &'static Dialect;
    #[doc(hidden)]
    fn integer<'r>(row: &impl Row<'r, Self>, index: usize) -> deserialize::Result<i32>;
    #[doc(hidden)]
    fn bind_integer(value: i64) -> Node<'static, Self>;
    #[doc(hidden)]
    fn text<'r>(row: &impl Row<'r, Self>, index: usize) -> deserialize::Result<String>;
    #[doc(hidden)]
    fn bind_text(value: String) -> Node<'static, Self>;
    /// A hash of a value as the database sent it.
    #[doc(hidden)]
    fn hash_value(value: Self::RawValue<'_>) -> u64;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// One write lock for the whole database, and a RETURNING that misses triggers.
    Sqlite,
    /// Row locks and RETURNING. Any error aborts the transaction.
    Postgres,
    /// Row and gap locks, and no RETURNING. A deadlock ends the transaction, and later statements autocommit.
    InnoDb,
}

/// The statements that frame an outermost transaction.
pub struct Framing {
    pub begin: &'static str,
    /// Also takes the write lock, where that is a step of its own.
    pub begin_writing: &'static str,
    pub commit: &'static str,
    pub rollback: &'static str,
}

pub struct Dialect {
    pub family: Family,
    /// For transactions in which only our statements run. A Galera node refuses to begin one, with [`GALERA_MARK`].
    pub own: Framing,
    pub may_be_galera: bool,
    /// For transactions in which a closure may ignore a failed statement. This commit then fails.
    pub exposed: Framing,
    /// Puts an isolation level into a `begin`.
    pub isolate: fn(begin: &str, level: &str) -> String,
    /// Ends the transaction and opens one in which later statements can store nothing.
    pub abandon: &'static str,
    /// Whether a single control statement is better prepared than sent as text.
    pub prepares: fn(&str) -> bool,
    pub lock_exclusive: &'static str,
    pub lock_no_key: &'static str,
    pub lock_shared: &'static str,
    /// A statement's first word, with what makes a join with a list look up each row, so that it locks no others,
    /// and on InnoDB with a time limit.
    pub opening: fn(verb: &str, joins: bool, limit: Option<Duration>) -> String,
    /// Limits the waits for row and table locks, and keeps the old limits under the number `depth`.
    pub limit_waits: fn(Duration, depth: u32) -> String,
    /// Puts back the limits that were kept under this number.
    pub restore_waits: fn(depth: u32) -> String,
    /// A join that reads its left side first, where that can be asked for.
    pub ordered_join: &'static str,
    /// Goes around a listed value in the join, to compare the stored one with it.
    pub equals_listed: [&'static str; 2],
    /// What opens a row in `VALUES`.
    pub row: &'static str,
    /// An expression around a version column that fails with [`OVERFLOW_MARK`] in its message.
    pub overflow: [&'static str; 2],
    /// Appended to a number, makes arithmetic on it unable to overflow.
    pub widen: &'static str,
    /// Goes around a bound decimal, which MariaDB would compute with as a float if it arrives as text.
    pub decimal: [&'static str; 2],
    /// Goes around a bound `Timestamp`, which inside an expression MariaDB makes NULL unless it lies in 1970 to 2038.
    pub timestamp: Option<[&'static str; 2]>,
    /// The most rows in one batch statement.
    pub chunk_rows: usize,
    /// The most bytes of values in one batch statement.
    pub chunk_bytes: usize,
}

/// A number that appears in the error of [`Dialect::overflow`] in any server language.
pub const OVERFLOW_MARK: &str = "18446744073709551615";

/// A name that appears in a Galera node's refusal of [`Dialect::own`] in any server language. A MariaDB
/// that was built without the variable refuses likewise.
pub const GALERA_MARK: &str = "wsrep_on";

/// For PostgreSQL. Planning a long list costs as much as running it, and its values cannot improve the plan.
pub const GENERIC_PLANS: &str = "SET LOCAL plan_cache_mode = force_generic_plan";

/// Rounds up: to the servers, zero means no limit.
pub fn whole_millis(duration: Duration) -> u128 {
    duration.as_nanos().div_ceil(1_000_000).clamp(1, i32::MAX.unsigned_abs().into())
}

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql", feature = "mariadb"))]
macro_rules! backend {
    ($backend:ty, |$value:pat_param| $hash:expr, $dialect:expr) => {
        impl $crate::dialect::Backend for $backend {
            const DIALECT: &'static $crate::dialect::Dialect = &$dialect;

            fn integer<'r>(
                row: &impl diesel::row::Row<'r, Self>,
                index: usize,
            ) -> diesel::deserialize::Result<i32> {
                row.get_value::<diesel::sql_types::Integer, _, _>(index)
            }

            fn bind_integer(value: i64) -> $crate::sql::Node<'static, Self> {
                Box::new(diesel::IntoSql::into_sql::<diesel::sql_types::BigInt>(value))
            }

            fn text<'r>(
                row: &impl diesel::row::Row<'r, Self>,
                index: usize,
            ) -> diesel::deserialize::Result<String> {
                row.get_value::<diesel::sql_types::Text, _, _>(index)
            }

            fn bind_text(value: String) -> $crate::sql::Node<'static, Self> {
                Box::new(diesel::IntoSql::into_sql::<diesel::sql_types::Text>(value))
            }

            fn hash_value($value: Self::RawValue<'_>) -> u64 {
                $crate::model::change::hash($hash)
            }
        }
    };
}
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql", feature = "mariadb"))]
use backend;
