use diesel::sqlite::SqliteType;

use super::{Dialect, Family, Framing, backend};

/// A failed statement leaves the transaction usable, or else Diesel refuses all that follow.
const FRAMING: Framing =
    Framing { begin: "BEGIN", begin_writing: "BEGIN IMMEDIATE", commit: "COMMIT", rollback: "ROLLBACK" };

backend!(
    diesel::sqlite::Sqlite,
    |mut value| match value.value_type() {
        Some(SqliteType::Long | SqliteType::Integer | SqliteType::SmallInt) =>
            (value.read_long(), 0, &[][..]),
        Some(SqliteType::Double | SqliteType::Float) => (0, value.read_double().to_bits(), &[][..]),
        _ => (0, 0, value.read_blob()),
    },
    Dialect {
        family: Family::Sqlite,
        own: FRAMING,
        may_be_galera: false,
        exposed: FRAMING,
        // Every transaction is serializable.
        isolate: |begin, _| begin.into(),
        abandon: "ROLLBACK; BEGIN",
        prepares: |_| true,
        lock_exclusive: "",
        lock_no_key: "",
        lock_shared: "",
        opening: |verb, _, _| format!("{verb} "),
        limit_waits: |_, _| String::new(),
        restore_waits: |_| String::new(),
        equals_listed: [" = ", ""],
        ordered_join: " CROSS JOIN ",
        row: "(",
        // Integers overflow into floats without an error, but a bad JSON path raises one.
        overflow: ["json_extract('{}', '18446744073709551615 ' || ", ")"],
        widen: "",
        decimal: ["", ""],
        timestamp: None,
        chunk_rows: 256,
        chunk_bytes: usize::MAX,
    }
);
