//! Reads what a database says of one table.

use diesel::deserialize;
use diesel::row::Row;
use diesel::sql_types::Untyped;

use crate::Error;
use crate::dialect::{Backend, Family};
use crate::driver::{Decode, Driver};
use crate::model::layout::{Layout, TableName};
use crate::session::Session;
use crate::sql::tokens::tokens;
use crate::sql::{ByText, Sql, row};

pub(super) struct Catalog {
    pub columns: Vec<Column>,
    pub indexes: Vec<Index>,
    pub triggers: Vec<Trigger>,
    /// The storage engine, if it has no transactions.
    pub weak_engine: Option<String>,
    /// The tables that inherit from this one and have no update trigger of ours.
    pub unguarded_children: Vec<String>,
    pub autocommit: bool,
    pub dirty_reads: bool,
    pub read_only: bool,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub name: String,
    pub sql_type: String,
    pub nullable: bool,
    pub invisible: bool,
    /// Generated, or set `ON UPDATE`.
    pub computed: bool,
    /// Its default never repeats.
    pub fresh: bool,
}

pub(super) struct Index {
    pub columns: Vec<String>,
    pub unique: bool,
}

pub(super) struct Trigger {
    pub name: String,
    /// It is empty if the account may not see it.
    pub body: String,
    pub enabled: bool,
    /// It runs at the point of an UPDATE where it can set a column.
    pub can_maintain: bool,
    pub on_update: bool,
    pub on_insert: bool,
    /// It runs once for each row, and its body is SQL.
    pub plain: bool,
    /// It runs at the commit.
    pub deferred: bool,
    /// It is the one that `diesel_manage_updated_at` installs.
    pub diesels: bool,
}

/// Each gives three strings a row. `{table}` and `{schema}` are bound, `{catalog}` is the schema as a name, and
/// `{qualified}` the table as one.
struct Queries {
    /// The name, the type, and words for its properties.
    columns: &'static str,
    /// In their order: the index, the column, and `unique` if the index is.
    indexes: &'static str,
    /// The name, the body, and words for its properties.
    triggers: &'static str,
}

const SQLITE: Queries = Queries {
    columns: "SELECT name, type, iif(\"notnull\", '', 'nullable ') || iif(hidden > 1, 'computed ', '') || iif(pk AND EXISTS (
            SELECT 1 FROM {catalog}.sqlite_master WHERE name = {table} COLLATE NOCASE
            AND sql || ' ' LIKE '%PRIMARY%KEY%AUTOINCREMENT%'), 'fresh', '')
        FROM pragma_table_xinfo({table}, {schema})",
    indexes: "SELECT '', name, 'unique' FROM (SELECT name FROM pragma_table_info({table}, {schema}) WHERE pk ORDER BY pk)
        UNION ALL SELECT i.name, coalesce(c.name, ''), iif(i.\"unique\", 'unique', '')
        FROM pragma_index_list({table}, {schema}) AS i, pragma_index_info(i.name, {schema}) AS c WHERE NOT i.partial",
    triggers: "SELECT name, sql, iif(instr(substr(upper(sql), 1, instr(upper(sql), 'BEGIN')), 'UPDATE'), 'maintains', '')
            || iif(name GLOB '__diesel_manage_updated_at_*', ' diesels', '')
        FROM {catalog}.sqlite_master WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE",
};

macro_rules! postgres_table {
    () => {
        "to_regclass(concat_ws('.', quote_ident(nullif({schema}, '')), quote_ident({table})))"
    };
}
pub(super) use postgres_table;

const POSTGRES: Queries = Queries {
    columns: concat!(
        "SELECT attname::text, format_type(atttypid, atttypmod), concat_ws(' ',
            CASE WHEN NOT attnotnull THEN 'nullable' END,
            CASE WHEN attgenerated <> '' OR attidentity = 'a' THEN 'computed' END,
            CASE WHEN attidentity <> '' OR pg_get_expr(adbin, adrelid) ~ 'nextval[(]|uuid[a-z0-9_]*[(]' THEN 'fresh' END)
        FROM pg_attribute LEFT JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum
        WHERE attnum > 0 AND NOT attisdropped AND attrelid = ",
        postgres_table!(),
        " ORDER BY attnum"
    ),
    indexes: concat!(
        "SELECT indexrelid::text, coalesce(attname::text, ''), CASE WHEN indisunique THEN 'unique' ELSE '' END
        FROM pg_index CROSS JOIN generate_series(0, indnkeyatts - 1) AS place
        LEFT JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[place]
        WHERE indisvalid AND indpred IS NULL AND indrelid = ",
        postgres_table!(),
        " ORDER BY indexrelid, place"
    ),
    // The bits of 19 are FOR EACH ROW, BEFORE and UPDATE. The stock functions take their column as an argument.
    triggers: concat!(
        "SELECT tgname::text, CASE WHEN proname IN ('moddatetime', 'insert_username', 'tsvector_update_trigger')
                THEN 'BEGIN NEW.' || quote_ident(split_part(encode(tgargs, 'escape'), chr(92), 1)) || ' ='
                ELSE prosrc END,
            concat_ws(' ', CASE WHEN tgenabled NOT IN ('O', 'A') THEN 'disabled' END,
                CASE WHEN tgtype & 19 = 19 THEN 'maintains' END,
                CASE WHEN tgtype & 16 > 0 THEN 'update' END, CASE WHEN tgtype & 4 > 0 THEN 'insert' END,
                CASE WHEN tgtype & 1 = 0 OR lanname <> 'plpgsql' THEN 'opaque' END,
                CASE WHEN tginitdeferred THEN 'deferred' END,
                CASE WHEN proname = 'diesel_set_updated_at' THEN 'diesels' END)
        FROM pg_trigger JOIN pg_proc ON pg_proc.oid = tgfoid JOIN pg_language ON pg_language.oid = prolang
        WHERE NOT tgisinternal AND tgrelid = ",
        postgres_table!()
    ),
};

const INNODB: Queries = Queries {
    columns: "SELECT column_name, column_type, CONCAT_WS(' ', IF(is_nullable = 'YES', 'nullable', NULL),
            IF(LOWER(extra) LIKE '%invisible%', 'invisible', NULL),
            IF(LOWER(extra) LIKE '%on update%' OR generation_expression <> '', 'computed', NULL),
            IF(LOWER(extra) LIKE '%auto_increment%' OR LOWER(column_default) LIKE '%uuid%(%', 'fresh', NULL))
        FROM information_schema.columns
        WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table} ORDER BY ordinal_position",
    indexes: "SELECT index_name, COALESCE(column_name, ''), IF(non_unique, '', 'unique') FROM information_schema.statistics
        WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table}
        AND index_type IN ('BTREE', 'HASH') ORDER BY index_name, seq_in_index",
    triggers: "SELECT trigger_name, COALESCE(action_statement, ''),
            CONCAT(LOWER(event_manipulation), IF(event_manipulation = 'UPDATE' AND action_timing = 'BEFORE', ' maintains', ''))
        FROM information_schema.triggers
        WHERE event_object_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND event_object_table = {table}",
};

const WEAK_ENGINE: &str = "SELECT t.engine FROM information_schema.tables AS t
    JOIN information_schema.engines AS e ON e.engine = t.engine AND e.transactions <> 'YES'
    WHERE table_schema = COALESCE(NULLIF({schema}, ''), DATABASE()) AND table_name = {table}";
/// The names differ between the servers and their releases, and only SHOW puts up with an unknown one.
const INNODB_SETTINGS: &str = "SHOW VARIABLES WHERE Variable_name IN
    ('autocommit', 'read_only', 'innodb_read_only', 'transaction_read_only', 'tx_read_only',
    'transaction_isolation', 'tx_isolation')";
/// A partition gets its parent's triggers, and any other child does not.
const UNGUARDED_CHILDREN: &str = concat!(
    "SELECT relname::text FROM pg_inherits JOIN pg_class ON pg_class.oid = inhrelid WHERE NOT relispartition
    AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = inhrelid AND starts_with(tgname, 'diesel_lock_update'))
    AND inhparent = ",
    postgres_table!()
);
const POSTGRES_READ_ONLY: &str = "SELECT 'yes' WHERE current_setting('transaction_read_only') = 'on'";

impl Catalog {
    pub async fn read<D: Driver>(session: &mut Session<D>, layout: &Layout) -> Result<Self, Error> {
        let table = (layout.table)();
        let mut catalog = Self {
            columns: columns(session, table).await?,
            indexes: indexes(&ask(session, table, queries::<D>().indexes).await?),
            triggers: triggers(session, table).await?,
            weak_engine: None,
            unguarded_children: Vec::new(),
            autocommit: true,
            dirty_reads: false,
            read_only: false,
        };
        match Session::<D>::FAMILY {
            // No pragma tells of a file that was opened read-only, but a write of no row does.
            Family::Sqlite => {
                let write = session.execute::<ByText>(row::take_write_lock(layout)).await;
                catalog.read_only = write.is_err_and(|error| error.to_string().contains("readonly database"));
            }
            Family::Postgres => {
                catalog.read_only = !ask(session, table, POSTGRES_READ_ONLY).await?.is_empty();
                let children = ask(session, table, UNGUARDED_CHILDREN).await?;
                catalog.unguarded_children = children.into_iter().map(|[child, ..]| child).collect();
            }
            Family::InnoDb => {
                catalog.weak_engine =
                    ask(session, table, WEAK_ENGINE).await?.pop().map(|[engine, ..]| engine);
                for [name, value, _] in ask(session, table, INNODB_SETTINGS).await? {
                    match name.as_str() {
                        // Our own transactions turn it off while they last.
                        "autocommit" => catalog.autocommit = value != "OFF" || session.depth()? > 0,
                        "transaction_isolation" | "tx_isolation" => {
                            catalog.dirty_reads = value == "READ-UNCOMMITTED"
                        }
                        _ => catalog.read_only |= value != "OFF",
                    }
                }
            }
        }
        Ok(catalog)
    }
}

fn queries<D: Driver>() -> Queries {
    match Session::<D>::FAMILY {
        Family::Sqlite => SQLITE,
        Family::Postgres => POSTGRES,
        Family::InnoDb => INNODB,
    }
}

pub(super) async fn columns<D: Driver>(
    session: &mut Session<D>,
    table: TableName<'_>,
) -> Result<Vec<Column>, Error> {
    let column = |[name, sql_type, is]: [String; 3]| Column {
        name,
        sql_type,
        nullable: is.contains("nullable"),
        invisible: is.contains("invisible"),
        computed: is.contains("computed"),
        fresh: is.contains("fresh"),
    };
    Ok(ask(session, table, queries::<D>().columns).await?.into_iter().map(column).collect())
}

pub(super) async fn triggers<D: Driver>(
    session: &mut Session<D>,
    table: TableName<'_>,
) -> Result<Vec<Trigger>, Error> {
    let trigger = |[name, body, mut is]: [String; 3]| {
        // SQLite keeps only the whole statement, in which the event comes before any other such word.
        if Session::<D>::FAMILY == Family::Sqlite {
            let event = tokens(&body, Family::Sqlite)
                .into_iter()
                .find(|word| word.is_any(&["update", "insert", "delete"]));
            is.extend(event.map(|event| format!(" {}", event.text.to_lowercase())));
        }
        Trigger {
            name,
            enabled: !is.contains("disabled"),
            can_maintain: is.contains("maintains"),
            on_update: is.contains("update"),
            on_insert: is.contains("insert"),
            plain: !is.contains("opaque") && !body.is_empty(),
            deferred: is.contains("deferred"),
            diesels: is.contains("diesels"),
            body,
        }
    };
    Ok(ask(session, table, queries::<D>().triggers).await?.into_iter().map(trigger).collect())
}

fn indexes(rows: &[[String; 3]]) -> Vec<Index> {
    let index = |rows: &[[String; 3]]| Index {
        columns: rows.iter().map(|[_, column, _]| column.clone()).collect(),
        unique: rows[0][2] == "unique",
    };
    rows.chunk_by(|a, b| a[0] == b[0]).map(index).collect()
}

/// Runs a query of ours about a table.
pub(super) async fn ask<D: Driver>(
    session: &mut Session<D>,
    table: TableName<'_>,
    query: &'static str,
) -> Result<Vec<[String; 3]>, Error> {
    let schema = table.schema.unwrap_or(if Session::<D>::FAMILY == Family::Sqlite { "main" } else { "" });
    let rows = {
        let mut sql = Sql::new();
        for piece in query.split(['{', '}']) {
            match piece {
                "table" => sql.node(D::Backend::bind_text(table.name.into())),
                "schema" => sql.node(D::Backend::bind_text(schema.into())),
                "catalog" => sql.name(schema),
                "qualified" => sql.named_table(table),
                text => sql.text(text),
            };
        }
        session.driver.load(sql.identify::<ByText, Untyped>(), Strings)
    };
    Ok(rows.get().await?)
}

/// Whether some row has more than `limit` in a column.
pub(super) async fn exceeds<D: Driver>(
    session: &mut Session<D>,
    layout: &Layout,
    column: &'static str,
    limit: i128,
) -> Result<bool, Error> {
    let rows = {
        let mut sql = Sql::new();
        sql.text("SELECT 'yes' FROM ")
            .table(layout)
            .text(" WHERE ")
            .name(column)
            .text(format!(" > {limit} LIMIT 1"));
        session.driver.load(sql.identify::<ByText, Untyped>(), Strings)
    };
    Ok(!rows.get().await?.is_empty())
}

/// Reads up to three strings of a row.
pub(crate) struct Strings;

impl<DB: Backend> Decode<DB> for Strings {
    type Output = [String; 3];

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<[String; 3]> {
        let text = |index| if index < row.field_count() { DB::text(row, index) } else { Ok(String::new()) };
        Ok([text(0)?, text(1)?, text(2)?])
    }
}

impl Column {
    /// The largest integer that the column holds.
    pub fn max(&self, family: Family) -> i128 {
        let sql_type = self.sql_type.to_lowercase();
        let bits = match sql_type.split(['(', ' ']).next() {
            _ if family == Family::Sqlite => return i64::MAX.into(),
            Some("tinyint") => 8,
            Some("smallint") => 16,
            Some("mediumint") => 24,
            Some("int" | "integer") => 32,
            _ => 64,
        };
        (1 << (bits - u32::from(!sql_type.contains("unsigned")))) - 1
    }
}
