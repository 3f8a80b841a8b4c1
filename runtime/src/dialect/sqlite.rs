use super::{Dialect, Family, Framing, backend};

/// A failed statement leaves the transaction usable, or else Diesel refuses all that follow.
const FRAMING: Framing =
    Framing { begin: "BEGIN", begin_writing: "BEGIN IMMEDIATE", commit: "COMMIT", rollback: "ROLLBACK" };

backend!(
    diesel::sqlite::Sqlite,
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
        limit_waits: |_| String::new(),
        restore_waits: "",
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
