//! Asks MySQL and MariaDB what a table does with a write.

use diesel::QueryResult;

use super::catalog::{columns, triggers};
use super::transactions::unfit_setting;
use super::writes::SYNTAX;
use crate::backend::errors::is_inaccessible;
use crate::backend::executor::Executor;
use crate::model::layout::TableName;
use crate::sql::tokens::{Token, group, items, tokens};

/// The server, the database, and the settings on which the facts depend. MariaDB has no UUID of its own, but the upper
/// bits of a short one are its id and the time of its start.
macro_rules! database {
    () => {
        "CAST(CONCAT_WS('/', CRC32(CONCAT_WS(' ', @@sql_mode, @@time_zone, @@binlog_format, @@hostname, @@port
            /*!80000 , @@transaction_isolation*/)),
            /*!80000 @@server_uuid,*/ /*M! UUID_SHORT() >> 24,*/ HEX(DATABASE())) AS CHAR CHARACTER SET ascii)"
    };
}

/// Nothing cheap tells a database from one that was dropped and made again under its name. So a connection that is
/// newer than the facts asks for them anew.
pub(super) const GUARD: &str = concat!(
    "({confirmed} = 1 OR CONNECTION_ID() <= CAST(SUBSTRING_INDEX(SUBSTRING_INDEX(CAST({databases} AS BINARY),
        CAST(CONCAT('|', ",
    database!(),
    ", '|') AS BINARY), -1), '|', 1) AS UNSIGNED)
    AND ({in_transaction} = 1 OR @@autocommit AND @@completion_type = 'NO_CHAIN'))"
);

/// One row of the query. The catalog's columns differ in their collations, which a UNION refuses.
macro_rules! select {
    ($kind:expr, $first:expr, $second:expr) => {
        concat!(
            " SELECT CONVERT(",
            $kind,
            " USING utf8mb4), CONVERT(",
            $first,
            " USING utf8mb4), CONVERT(",
            $second,
            " USING utf8mb4) "
        )
    };
}

macro_rules! of_the_table {
    () => {
        " = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table} "
    };
}

/// The rows that are about the connection and its server.
macro_rules! of_the_connection {
    () => {
        concat!(
    select!("'database'", database!(), "CONNECTION_ID()"),
    "UNION ALL",
    select!("'settings'", concat!("CASE ", unfit_setting!(), " ELSE '' END"), "''"),
    "UNION ALL",
    select!("'numbers'", "TIMESTAMPDIFF(MINUTE, UTC_TIMESTAMP(), NOW())", "@@innodb_lock_wait_timeout"),
    "UNION ALL",
    select!("'table'", "IF(@@log_bin AND @@binlog_format = 'STATEMENT', 'replayed', '')", "''"),
    "/*!80000 UNION ALL",
    select!("'settings'", "@@transaction_isolation", "'mysql'"),
    "*/ /*M! UNION ALL",
    select!(
        "IF(variable_name LIKE 'INNODB%', 'table', 'settings')",
        "IF(variable_name LIKE 'INNODB%', 'snapshots', variable_value)",
        "''"
    ),
    "FROM information_schema.session_variables
        WHERE variable_name IN ('INNODB_SNAPSHOT_ISOLATION', 'TX_ISOLATION', 'TRANSACTION_ISOLATION') */ "
        )
    };
}

const QUERY: &str = concat!(
    of_the_connection!(),
    "UNION ALL",
    select!("'table'", "IF(e.transactions = 'YES', 'stored', 'untransactional')", "''"),
    "FROM information_schema.tables AS t JOIN information_schema.engines AS e ON e.engine = t.engine WHERE table_schema",
    of_the_table!(),
    "UNION ALL",
    select!("'table'", "'recursive'", "''"),
    "FROM information_schema.referential_constraints WHERE referenced_table_name = {table} AND constraint_schema",
    of_the_table!(),
    "UNION ALL",
    select!("'unique'", "index_name", "COALESCE(column_name, '')"),
    "FROM information_schema.statistics WHERE NOT non_unique AND table_schema",
    of_the_table!(),
    // System versioning adds the end of a row's period to each unique index.
    "AND (/*!80000 TRUE OR*/ column_name NOT IN (SELECT column_name FROM information_schema.columns
        WHERE generation_expression = 'ROW END' AND table_schema",
    of_the_table!(),
    ")) ",
    "UNION ALL",
    select!("CONCAT('column ', words)", "name", "detail"),
    "FROM (",
    columns!(),
    ") AS found UNION ALL",
    select!("CONCAT('trigger ', words)", "name", "detail"),
    "FROM (",
    triggers!(),
    ") AS found"
);

/// Gives a row if a view rests on a table of its schema that has no transactions. MariaDB does not list what a view
/// uses, so this looks for names in its definition. It also gives one if the view is read from a copy, as one with a
/// UNION is, since a lock on that holds nothing. MariaDB calls a view of such a view updatable.
const UNDER_A_VIEW: &str = "WITH RECURSIVE every_view AS (
        SELECT CONVERT(table_name USING utf8mb4) AS name, CONVERT(view_definition USING utf8mb4) AS body,
            is_updatable = 'NO' AS is_copy
        FROM information_schema.views WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE())
    ), used AS (
        SELECT name, body FROM every_view WHERE CAST(name AS BINARY) = CAST({table} AS BINARY)
        UNION SELECT v.name, v.body FROM used JOIN every_view AS v ON LOCATE(CONCAT('.`', v.name, '`'), used.body)
    ), sources AS (
        SELECT SUBSTRING(body, LOCATE(' from ', body)) AS source, is_copy FROM every_view
        WHERE CAST(name AS BINARY) = CAST({table} AS BINARY)
        UNION SELECT SUBSTRING(v.body, LOCATE(' from ', v.body)), v.is_copy FROM sources JOIN every_view AS v
        ON LOCATE(CONCAT('.`', v.name, '`'), SUBSTRING_INDEX(source, ' ', 3))
    ) SELECT 'table', 'untransactional', '' FROM used, information_schema.tables AS t
    JOIN information_schema.engines AS e ON e.engine = t.engine AND e.transactions <> 'YES'
    WHERE t.table_schema = COALESCE(NULLIF({schema}, ''), DATABASE())
    AND LOCATE(CAST(CONCAT('.`', t.table_name, '`') AS BINARY), CAST(used.body AS BINARY))
    UNION ALL SELECT 'table', 'unlockable', '' FROM sources WHERE is_copy OR source LIKE ' from (select %'";

const WITHOUT_TRANSACTIONS: [&str; 7] =
    ["MyISAM", "MRG_MyISAM", "MEMORY", "CSV", "ARCHIVE", "BLACKHOLE", "FEDERATED"];

/// MySQL keeps its information schema in InnoDB tables, so reading it fixes the snapshot of an open transaction. If that
/// `matters`, this makes do with `SHOW CREATE TABLE`, which tells nothing of triggers.
pub(super) async fn read(
    conn: &mut dyn Executor,
    table: TableName<'_>,
    matters: bool,
) -> QueryResult<Vec<[String; 3]>> {
    let mut rows = if matters { conn.strings(of_the_connection!(), table).get().await? } else { Vec::new() };
    if !rows.iter().any(|row| row[1..] == ["REPEATABLE-READ", "mysql"]) {
        return read_all(conn, table).await;
    }
    rows.push(row("table", "partial", ""));
    match conn.strings("SHOW CREATE TABLE {qualified}", table).get().await {
        Ok(found) => match found.first().and_then(|[_, sql, _]| describe(sql, table.name)) {
            Some(described) => rows.extend(described),
            // Only the catalog tells whether the rows of a view can be locked.
            None => return read_all(conn, table).await,
        },
        // The table is missing, or the account has privileges on some of its columns only.
        Err(error) if is_inaccessible(&error) => {}
        Err(error) => return Err(error),
    }
    Ok(rows)
}

async fn read_all(conn: &mut dyn Executor, table: TableName<'_>) -> QueryResult<Vec<[String; 3]>> {
    let mut rows = conn.strings(QUERY, table).get().await?;
    if !rows.iter().any(|[kind, word, _]| kind == "table" && word == "stored") {
        rows.extend(conn.strings(UNDER_A_VIEW, table).get().await?);
    }
    Ok(rows)
}

fn row(kind: &str, first: &str, second: &str) -> [String; 3] {
    [kind, first, second].map(String::from)
}

/// The rows about a table, from its CREATE statement. A view has none.
fn describe(sql: &str, table: &str) -> Option<Vec<[String; 3]>> {
    let all = tokens(sql, &SYNTAX.lexical);
    let (clauses, options) = group(&all).filter(|_| all.iter().take(3).any(|word| word.is("TABLE")))?;
    let is_weak =
        options.windows(3).any(|words| words[0].is("ENGINE") && words[2].is_any(&WITHOUT_TRANSACTIONS));
    let mut rows = vec![row("table", if is_weak { "untransactional" } else { "stored" }, "")];
    let name = |token: &Token| token.name().unwrap_or_default().into_owned();
    for (index, clause) in items(clauses).into_iter().enumerate() {
        if clause[0].is_any(&["PRIMARY", "UNIQUE"]) {
            let columns = group(clause).map(|(columns, _)| items(columns)).unwrap_or_default();
            rows.extend(columns.iter().map(|column| row("unique", &index.to_string(), &name(&column[0]))));
        } else if clause.windows(2).any(|words| words[0].is("REFERENCES") && words[1].names(table)) {
            rows.push(row("table", "recursive", ""));
        } else if let [column, sql_type, rest @ ..] = clause
            && sql_type.is_any(&["timestamp", "datetime"])
        {
            let kind = if rest.iter().any(|word| word.is("UPDATE")) { "column stamped" } else { "column" };
            let digits = match rest {
                [open, digits, ..] if open.is("(") => digits.text,
                _ => "0",
            };
            rows.push(row(kind, &name(column), &format!("{}({digits})", sql_type.text)));
        }
    }
    Some(rows)
}
