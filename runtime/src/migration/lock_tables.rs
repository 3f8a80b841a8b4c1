//! The tables of named locks.
//!
//! Leases and fences are apart because a fenced transaction locks its fence's row, which must not hold up the
//! renewal of its lease.

use super::{Database, Scripts};

/// The migration that creates the tables of named locks.
pub fn lock_tables(database: Database) -> Scripts {
    let (name, id, options) = match database {
        Database::Sqlite => ("TEXT", "TEXT", " WITHOUT ROWID"),
        Database::Postgres => ("TEXT COLLATE \"C\"", "TEXT", ""),
        // The default collations would ignore case.
        Database::Mysql | Database::Mariadb => ("VARBINARY(767)", "VARBINARY(32)", " ENGINE = InnoDB"),
    };
    let create = |table: &str, who: &str, time: &str| {
        format!(
            "CREATE TABLE {table} (\n    name {name} NOT NULL PRIMARY KEY,\n    {who} {id} NOT NULL,\n    \
             {time} BIGINT NOT NULL\n){options};\n"
        )
    };
    Scripts {
        name: "diesel_lock_tables".into(),
        up: create("diesel_lock_leases", "holder", "expires_at")
            + &create("diesel_lock_fences", "token", "stamped_at"),
        down: "DROP TABLE diesel_lock_fences;\nDROP TABLE diesel_lock_leases;\n".into(),
    }
}
