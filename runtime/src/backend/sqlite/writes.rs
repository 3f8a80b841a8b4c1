//! How SQLite's writes and lists are spelled.

use crate::sql::syntax::{Arithmetic, Cells, Lists, Returning, Syntax};
use crate::sql::tokens::Lexical;

const UPDATE: &str = "UPDATE {table} SET {set} FROM {list}{where} AND {pairs}";
const DELETE: &str = "DELETE FROM {table}{where} AND ({keys}) IN (SELECT {stored_keys} FROM {list} CROSS JOIN {table} ON {pairs})";

pub(super) static SYNTAX: Syntax = Syntax {
    lexical: Lexical {
        name_quote: '"',
        case_sensitive: false,
        bracketed_names: true,
        hash_comments: false,
        backslash_escapes: false,
        string: |text| format!("'{}'", text.replace('\'', "''")),
    },
    select: |_, _| "SELECT ".into(),
    returning: Returning::SingleRows,
    default_schema: Some("main"),
    padded: ["", ""],
    latest_partner: "",
    same: " IS ",
    stamp: "{value}",
    past_snapshot: str::to_owned,
    qualifies_targets: false,
    // Integers overflow into floats without an error, but a bad JSON path raises one.
    overflow: ["json_extract('{}', '18446744073709551615 ' || ", ")"],
    timestamp: None,
    // They are compared as text, and one time has many spellings.
    compares_timestamps: false,
    unless_present: " ON CONFLICT ({keys}) DO NOTHING",
    generated_key: None,
    key_as_condition: None,
    arithmetic: Arithmetic {
        widen: "",
        decimal: ["", ""],
        // Decimals are computed as floats. Rounding to the 15 digits that a float has makes 0.3 - 0.1 equal 0.2.
        decimal_result: "round({column}{sign}{amount}, 15 - length(CAST(abs({column}) + {amount} AS INTEGER)))",
        // The amount is a float too, so it may be a few bits off.
        keeps_places: "abs(round({amount}, 15 - length(CAST(abs({column}) + {amount} AS INTEGER))) - {amount}) \
            <= {amount} * 1e-15",
    },
    lists: Lists {
        list: "(VALUES {rows}) AS diesel_lock_rows",
        row: "(",
        cells: Cells::Columns,
        equals: [" = ", ""],
        select_from: "{list} CROSS JOIN {table} ON {pairs}{where}",
        update_held: UPDATE,
        update: UPDATE,
        delete_held: DELETE,
        delete: DELETE,
        max_values: 4096,
        max_rows: 256,
        max_bytes: None,
    },
};
