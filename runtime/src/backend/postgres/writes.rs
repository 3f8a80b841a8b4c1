//! How PostgreSQL's writes and lists are spelled.

use crate::sql::syntax::{Arithmetic, Cells, Lists, Returning, Syntax};
use crate::sql::tokens::Lexical;

/// The planner may join in any order, so a subquery first locks the rows in the order of the list.
macro_rules! list_locked {
    ($lock:literal) => {
        concat!(
            "(SELECT diesel_lock_rows.* FROM {list}, LATERAL (SELECT FROM {table} WHERE {pairs_by_key}{and_filters} ",
            $lock,
            ") AS diesel_lock_held OFFSET 0) AS diesel_lock_rows"
        )
    };
}

pub(super) static SYNTAX: Syntax = Syntax {
    lexical: Lexical {
        name_quote: '"',
        case_sensitive: true,
        bracketed_names: false,
        hash_comments: false,
        backslash_escapes: false,
        string: |text| format!("E'{}'", text.replace('\\', "\\\\").replace('\'', "''")),
    },
    select: |_, _| "SELECT ".into(),
    returning: Returning::Always,
    default_schema: None,
    // Compared as text, the column would lose its padding and the value would not.
    padded: ["CAST(", " AS bpchar)"],
    // As a join, it would be checked again only against the partner that was found before the wait.
    latest_partner: " OFFSET 0",
    same: " IS NOT DISTINCT FROM ",
    stamp: "{value}",
    past_snapshot: str::to_owned,
    qualifies_targets: false,
    overflow: ["CAST(CAST(18446744073709551615 + 0 * ", " AS text) AS bigint)"],
    timestamp: None,
    compares_timestamps: true,
    unless_present: " ON CONFLICT ({keys}) DO NOTHING",
    generated_key: None,
    key_as_condition: Some("format('%I = %L', {column_name}, {column})"),
    arithmetic: Arithmetic {
        widen: " + 0.0",
        decimal: ["", ""],
        decimal_result: "{column}{sign}{amount}",
        // The subquery gives the scale of the column or of its domain. It is NULL for a plain `numeric`, which keeps
        // all places.
        keeps_places: "round({amount}, (SELECT (((nullif(greatest(atttypmod, typtypmod), -1) - 4) & 2047) # 1024) - 1024 \
            FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type ON pg_type.oid = atttypid WHERE attrelid = \
            to_regclass(coalesce(quote_ident(nullif({schema_name}, '')) || '.', '') || quote_ident({table_name})) \
            AND attname = {column_name})) = {amount} IS NOT FALSE",
    },
    lists: Lists {
        list: "(VALUES {rows}) AS diesel_lock_rows",
        row: "(",
        cells: Cells::Columns,
        // With a plain `=` the planner would rather hash the whole table for each chunk than use its index.
        equals: [" = ANY(ARRAY[", "])"],
        select_from: "{list} JOIN {table} ON {pairs}{where} ORDER BY diesel_lock_rows.column1",
        update_held: "UPDATE {table} SET {set} FROM {list}{where} AND {pairs}",
        update: concat!(
            "UPDATE {table} SET {set} FROM ",
            list_locked!("FOR NO KEY UPDATE"),
            "{where} AND {pairs}"
        ),
        delete_held: "DELETE FROM {table} USING {list}{where} AND {pairs}",
        delete: concat!("DELETE FROM {table} USING ", list_locked!("FOR UPDATE"), "{where} AND {pairs}"),
        max_values: 4096,
        max_rows: 1024,
        // A message may have 1 GB.
        max_bytes: Some(256 << 20),
    },
};
