//! The tables.
//!
//! Leases and fences are apart because a fenced transaction locks its fence's row, which must not hold up the
//! renewal of its lease.

use crate::Backend;
use crate::dialect::Family;

/// The SQL that creates and drops the tables of named locks.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Migration {
    /// The contents of `up.sql`.
    pub up: String,
    /// The contents of `down.sql`.
    pub down: String,
}

/// The migration for a backend, such as `migration::<diesel::pg::Pg>()`.
pub fn migration<DB: Backend>() -> Migration {
    let (name, id, options) = match DB::DIALECT.family {
        Family::Sqlite => ("TEXT", "TEXT", " WITHOUT ROWID"),
        Family::Postgres => ("TEXT COLLATE \"C\"", "TEXT", ""),
        // The default collations would ignore case.
        Family::InnoDb => ("VARBINARY(767)", "VARBINARY(32)", " ENGINE = InnoDB"),
    };
    let create = |table: &str, who: &str, time: &str| {
        format!(
            "CREATE TABLE {table} (\n    name {name} NOT NULL PRIMARY KEY,\n    {who} {id} NOT NULL,\n    \
             {time} BIGINT NOT NULL\n){options};\n"
        )
    };
    Migration {
        up: create("diesel_lock_leases", "holder", "expires_at")
            + &create("diesel_lock_fences", "token", "stamped_at"),
        down: "DROP TABLE diesel_lock_fences;\nDROP TABLE diesel_lock_leases;\n".into(),
    }
}
