use super::{Dialect, Family, Framing, backend, whole_millis};

const FRAMING: Framing =
    Framing { begin: "BEGIN", begin_writing: "BEGIN", commit: "COMMIT", rollback: "ROLLBACK" };

backend!(
    diesel::pg::Pg,
    |value| value.as_bytes(),
    Dialect {
        family: Family::Postgres,
        own: FRAMING,
        may_be_galera: false,
        // In an aborted transaction COMMIT rolls back and reports success, but the SELECT fails first.
        exposed: Framing { commit: "SELECT 1; COMMIT", ..FRAMING },
        isolate: |begin, level| format!("{begin} ISOLATION LEVEL {level}"),
        abandon: "ROLLBACK; BEGIN READ ONLY",
        prepares: |_| false,
        lock_exclusive: " FOR UPDATE",
        lock_no_key: " FOR NO KEY UPDATE",
        lock_shared: " FOR SHARE",
        opening: |verb, _, _| format!("{verb} "),
        limit_waits: |limit, depth| {
            format!(
                "SELECT set_config('diesel_lock.wait_{depth}', current_setting('lock_timeout'), true); \
                 SET LOCAL lock_timeout = {}",
                whole_millis(limit)
            )
        },
        restore_waits: |depth| {
            format!("SELECT set_config('lock_timeout', current_setting('diesel_lock.wait_{depth}'), true)")
        },
        // With a plain `=` the planner would rather hash the whole table for each chunk than use its index.
        equals_listed: [" = ANY(ARRAY[", "])"],
        ordered_join: " JOIN ",
        row: "(",
        overflow: ["CAST(CAST(18446744073709551615 + 0 * ", " AS text) AS bigint)"],
        widen: " + 0.0",
        decimal: ["", ""],
        timestamp: None,
        chunk_rows: 1024,
        // A message may have 1 GB.
        chunk_bytes: 256 << 20,
    }
);
