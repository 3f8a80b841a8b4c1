//! How the writes and lists of MySQL and MariaDB are spelled.

use std::time::Duration;

use crate::sql::syntax::{Arithmetic, Cells, GeneratedKey, Lists, Returning, Syntax};
use crate::sql::tokens::Lexical;
use crate::types::settings::whole_millis;

/// MySQL 8.0.19 crashes in a statement with a list whose WHERE it has once found to be false before reading a row, as a
/// failed guard is. So before 8.4 the WHERE ends in an alternative that only the rows show to be false.
macro_rules! with_where {
    ($statement:literal) => {
        concat!($statement, "{where} /*!80000 OR diesel_lock_rows.column1 < 0*/ /*!80400 AND FALSE*/")
    };
}

// Without the join buffer each row is looked up, so that no other row is locked. A list is no table with a key, so
// `sql_safe_updates` would refuse it.
const UPDATE: &str = with_where!(
    "/*M! SET STATEMENT join_cache_level = 0, sql_safe_updates = 0 FOR*/ \
    UPDATE /*+ NO_BNL() SET_VAR(sql_safe_updates = OFF) */ {list} STRAIGHT_JOIN {table} ON {pairs} SET {set}"
);
const DELETE: &str = with_where!(
    "/*M! SET STATEMENT join_cache_level = 0, sql_safe_updates = 0 FOR*/ \
    DELETE /*+ NO_BNL() SET_VAR(sql_safe_updates = OFF) */ {table} FROM {list} STRAIGHT_JOIN {table} ON {pairs}"
);

pub(super) static SYNTAX: Syntax = Syntax {
    lexical: Lexical {
        name_quote: '`',
        case_sensitive: false,
        bracketed_names: false,
        hash_comments: true,
        backslash_escapes: true,
        // Whether a backslash escapes depends on `sql_mode`.
        string: |text| format!("X'{}'", text.bytes().map(|byte| format!("{byte:02X}")).collect::<String>()),
    },
    select,
    returning: Returning::Never,
    default_schema: None,
    padded: ["", ""],
    latest_partner: " LOCK IN SHARE MODE",
    same: " <=> ",
    stamp: "IF({column} <=> {value}, CURRENT_TIMESTAMP({digits}), {value})",
    past_snapshot,
    qualifies_targets: true,
    // Unlike an assignment that is out of range, this fails in every `sql_mode`.
    overflow: ["18446744073709551615 + ", ""],
    // Inside an expression, MariaDB makes a bound `Timestamp` NULL unless it lies between 1970 and 2038.
    timestamp: Some(["/*M! CAST(*/ ", " /*M! AS DATETIME(6))*/"]),
    compares_timestamps: true,
    // Unlike INSERT IGNORE this locks the row exclusively. The subquery then fails, so that no update trigger fires.
    unless_present: " ON DUPLICATE KEY UPDATE {first_key} = (SELECT {stored_first_key} UNION ALL SELECT {stored_first_key})",
    generated_key: Some(GeneratedKey { reset: "DO LAST_INSERT_ID(0)", value: "LAST_INSERT_ID()" }),
    key_as_condition: None,
    arithmetic: Arithmetic {
        widen: " + 0.0",
        // MariaDB would compute with a decimal as a float if it arrives as text.
        decimal: ["CAST(", " AS DECIMAL(65, 30))"],
        decimal_result: "{column}{sign}{amount}",
        // A stored decimal is printed with all the places of its column.
        keeps_places: "ROUND({amount}, LOCATE('.', REVERSE({column})) - SIGN(LOCATE('.', {column}))) = {amount}",
    },
    lists: Lists {
        // The empty branch names the position, and has the types of the keys.
        list: "(SELECT 0 AS column1, {keys_as_columns} FROM {table} WHERE FALSE UNION ALL VALUES {rows}) AS diesel_lock_rows",
        row: "/*!80000 ROW*/(",
        // The server would copy a table of values into columns whose types it guesses, which truncates text and damages
        // bytes.
        cells: Cells::Cases,
        equals: [" = ", ""],
        select_from: with_where!("{list} STRAIGHT_JOIN {table} ON {pairs}"),
        update_held: UPDATE,
        update: UPDATE,
        delete_held: DELETE,
        delete: DELETE,
        max_values: 1024,
        max_rows: 128,
        // This is a quarter of MariaDB's default `max_allowed_packet`.
        max_bytes: Some(4 << 20),
    },
};

fn select(joins: bool, limit: Option<Duration>) -> String {
    let (mut settings, mut hints) = (Vec::new(), Vec::new());
    if joins {
        settings.push("join_cache_level = 0".into());
        hints.push("NO_BNL()".into());
    }
    if let Some(millis) = limit.map(whole_millis) {
        settings.push(format!("max_statement_time = {}.{:03}", millis / 1000, millis % 1000));
        hints.push(format!("MAX_EXECUTION_TIME({millis})"));
    }
    if hints.is_empty() {
        return "SELECT ".into();
    }
    format!("/*M! SET STATEMENT {} FOR*/ SELECT /*+ {} */ ", settings.join(", "), hints.join(" "))
}

/// Of two SET STATEMENT clauses MariaDB heeds only the last, so this joins one that is there.
fn past_snapshot(start: &str) -> String {
    const OFF: &str = "/*M! SET STATEMENT innodb_snapshot_isolation = OFF";
    match start.strip_prefix("/*M! SET STATEMENT") {
        Some(rest) => format!("{OFF},{rest}"),
        None => format!("{OFF} FOR*/ {start}"),
    }
}
