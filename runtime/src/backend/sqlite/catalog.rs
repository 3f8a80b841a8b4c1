//! Reads SQLite's schema table and pragmas.

use diesel::QueryResult;

use super::Sqlite;
use super::errors::has_message;
use super::writes::SYNTAX;
use crate::backend::catalog::{Catalog, CatalogRules, Definition, Hazard, TableKind, Trigger, ask};
use crate::backend::ddl::triggers::REKEY;
use crate::backend::executor::Executor;
use crate::backend::facts::Reaction;
use crate::model::layout::{Layout, TableName, VersionColumn};
use crate::sql::tokens::tokens;
use crate::types::reply::Reply;

macro_rules! triggers {
    () => {
        "SELECT name, sql, iif(instr(substr(upper(sql), 1, instr(upper(sql), 'BEGIN')), 'UPDATE'), 'maintains', '')
            || iif(name GLOB '__diesel_manage_updated_at_*', ' diesels', '') AS words FROM "
    };
}

/// The table and all that belongs to it, with any temporary trigger, or a temporary table that hides it.
macro_rules! objects {
    ($($more:literal)?) => {
        concat!(
            "(SELECT type, name, sql FROM {catalog}.sqlite_master WHERE tbl_name = {table} COLLATE NOCASE ",
            $($more,)?
            " UNION ALL SELECT type, name, sql FROM temp.sqlite_master WHERE tbl_name = {table} COLLATE NOCASE)"
        )
    };
}

/// A database in memory has no name. So all that the facts depend on stands for the database: wherever that is the same,
/// so are they.
macro_rules! definitions {
    () => {
        concat!(
            "(SELECT total(length(sql)) || coalesce(group_concat(sql), '') FROM ",
            objects!("OR type = 'trigger' AND sql LIKE '%FAIL%'"),
            ")"
        )
    };
}

/// Finding the definitions scans the schema. Where that is long, the main file and its count of migrations are a cheaper
/// name for the same database. Elsewhere this is NULL.
macro_rules! file {
    () => {
        "iif({schema} = 'main' AND (SELECT max(rowid) FROM main.sqlite_master) > 60, (
            SELECT schema_version || ' ' || file FROM pragma_database_list, pragma_schema_version
            WHERE name = 'main' AND file <> '' AND NOT EXISTS (SELECT 1 FROM temp.sqlite_master) LIMIT 1), NULL)"
    };
}

const GUARD: &str = concat!(
    "({confirmed} = 1 OR instr({databases}, '|' || ",
    file!(),
    " || '|') > 0 OR instr({databases}, '|' || ",
    definitions!(),
    " || '|') > 0)"
);

/// A view and a virtual table have no RETURNING that shows a stored row. `FAIL` ends a statement without undoing it,
/// also in a trigger that a foreign key's action fires.
const FACTS: &str = concat!(
    "SELECT 'database', coalesce(",
    file!(),
    " || '|', '') || ",
    definitions!(),
    ", '' UNION ALL SELECT 'table',
        CASE WHEN count(*) = 1 AND min(sql LIKE 'CREATE TABLE%') THEN 'stored' WHEN count(*) THEN 'silent' ELSE '' END
        || iif(max(sql LIKE '%CONFLICT FAIL%'), ' halting', ''), '' FROM ",
    objects!(),
    " WHERE type IN ('table', 'view')
    UNION ALL SELECT 'table', 'halting_cascades', '' FROM {catalog}.sqlite_master
        WHERE type = 'trigger' AND (replace(sql, ' ', '') LIKE '%RAISE(FAIL%' OR sql LIKE '% OR FAIL %')
    UNION ALL SELECT 'table', 'recursive', '' FROM pragma_foreign_key_list({table}, {schema})
        WHERE \"table\" = {table} COLLATE NOCASE
    UNION ALL SELECT iif(\"notnull\", 'column', 'column nullable') || iif(hidden > 1, ' computed', ''), name, type
        FROM pragma_table_xinfo({table}, {schema})
    UNION ALL SELECT 'unique', '', name FROM pragma_table_info({table}, {schema}) WHERE pk
    UNION ALL SELECT iif(i.partial, 'unique partly', 'unique'), i.name, coalesce(c.name, '')
        FROM pragma_index_list({table}, {schema}) AS i, pragma_index_info(i.name, {schema}) AS c WHERE i.\"unique\"
    UNION ALL SELECT 'trigger ' || words, name, sql FROM (",
    triggers!(),
    objects!(),
    " WHERE type = 'trigger')"
);

static RULES: CatalogRules = CatalogRules {
    columns: "SELECT name, type, iif(\"notnull\", '', 'nullable ') || iif(hidden > 1, 'computed ', '') || iif(pk AND EXISTS (
            SELECT 1 FROM {catalog}.sqlite_master WHERE name = {table} COLLATE NOCASE
            AND sql || ' ' LIKE '%PRIMARY%KEY%AUTOINCREMENT%'), 'fresh', '')
        FROM pragma_table_xinfo({table}, {schema})",
    indexes: "SELECT '', name, 'unique' FROM (SELECT name FROM pragma_table_info({table}, {schema}) WHERE pk ORDER BY pk)
        UNION ALL SELECT i.name, coalesce(c.name, ''), iif(i.\"unique\", 'unique', '')
        FROM pragma_index_list({table}, {schema}) AS i, pragma_index_info(i.name, {schema}) AS c WHERE NOT i.partial",
    triggers: concat!(triggers!(), "{catalog}.sqlite_master WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE"),
    guard: GUARD,
    may_count_only_changes: false,
    triggers_write_own_table: false,
    referenced_columns: None,
    system_columns: &[],
    has_decimals: false,
    has_on_update: false,
    row_settings: None,
    triggers_see_generated: true,
    triggers_rewrite_rows: true,
    triggers_use_own_schema: true,
    lists_keep_order: false,
    list_updates_blank_nulls: false,
    versions_repeat_in_transaction: false,
    is_transaction_time: None,
};

const DEFINITION: &str = "SELECT type, sql FROM {catalog}.sqlite_master
    WHERE tbl_name = {table} COLLATE NOCASE AND type IN ('table', 'index') AND sql IS NOT NULL
    UNION ALL SELECT 'temporary', '' FROM temp.sqlite_master WHERE tbl_name = {table} COLLATE NOCASE";

/// The triggers that take a row's old text out of an FTS5 index after any UPDATE, and so after ours too.
pub(super) const FULL_TEXT_TRIGGERS: &str = "SELECT name FROM {catalog}.sqlite_master
    WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE AND sql LIKE '%''delete''%'
    AND replace(replace(replace(replace(sql, char(10), ''), char(13), ''), char(9), ''), ' ', '') LIKE '%UPDATEON%BEGIN%'
    AND EXISTS (SELECT 1 FROM {catalog}.sqlite_master AS fts WHERE fts.sql LIKE 'CREATE VIRTUAL TABLE%fts5%'
        AND instr(lower(sqlite_master.sql), lower(fts.name)))";

impl Catalog for Sqlite {
    fn catalog(&self) -> &'static CatalogRules {
        &RULES
    }

    fn definition<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
    ) -> Reply<'a, QueryResult<Definition>> {
        Reply::of(async move {
            let mut definition = Definition::UNKNOWN;
            for [what, sql, _] in ask(&Self, conn, table, DEFINITION).await? {
                match what.as_str() {
                    "table" => definition.add_create_table(&sql, &SYNTAX.lexical),
                    "index" => definition.clauses.push(sql),
                    _ => definition.kind = TableKind::Other,
                }
            }
            Ok(definition)
        })
    }

    fn hazards<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        _: bool,
    ) -> Reply<'a, QueryResult<Vec<Hazard>>> {
        Reply::of(async move {
            // No pragma tells of a file that was opened read-only, but a write of no row does.
            let write = conn.strings("DELETE FROM {qualified} WHERE 0", table).get().await;
            let is_read_only =
                write.is_err_and(|error| has_message(&error, "attempt to write a readonly database"));
            let indexers = ask(&Self, conn, table, FULL_TEXT_TRIGGERS).await?;
            let indexers = indexers.into_iter().map(|[name, ..]| Hazard::FullTextTrigger(name));
            Ok(is_read_only.then_some(Hazard::ReadOnly).into_iter().chain(indexers).collect())
        })
    }

    /// SQLite keeps only the whole statement, in which the event comes before any other such word.
    fn trigger(&self, row: [String; 3]) -> Trigger {
        let trigger = Trigger::from_row(row);
        let words = tokens(&trigger.body, &SYNTAX.lexical);
        let Some(event) = words.iter().find(|word| word.is_any(&["update", "insert", "delete"])) else {
            return trigger;
        };
        Trigger {
            on_update: event.is("update"),
            on_insert: event.is("insert"),
            on_delete: event.is("delete"),
            statements_start: event.end(),
            ..trigger
        }
    }

    fn facts<'a>(
        &self,
        conn: &'a mut dyn Executor,
        table: TableName<'a>,
        _: bool,
    ) -> Reply<'a, QueryResult<Vec<[String; 3]>>> {
        Reply::of(ask(&Self, conn, table, FACTS))
    }

    /// Any trigger can end a statement's work on a row with `RAISE(IGNORE)`, and RETURNING shows the work of none.
    fn reaction(&self, trigger: &Trigger, layout: &Layout) -> Reaction {
        // Our update trigger does nothing if the write has advanced each version that it knows.
        let has_our_version = |version: &VersionColumn| {
            let name = SYNTAX.lexical.quote(version.name);
            trigger.body.contains(&format!("WHEN (NEW.{name} > OLD.{name}) IS NOT 1"))
        };
        let is_idle =
            matches!(layout.versions, [only] if has_our_version(only)) && layout.counters.is_empty();
        if trigger.is_ours() && (is_idle || trigger.name.starts_with(REKEY)) {
            Reaction::Plain
        } else if trigger.is_ours() || trigger.diesels {
            Reaction::Changes
        } else {
            Reaction::Anything
        }
    }

    fn largest_integer(&self, _: &str) -> i128 {
        i64::MAX.into()
    }

    fn cast_target(&self, _: Option<[usize; 2]>, _: bool) -> Option<String> {
        Some("INTEGER".into())
    }
}
