//! Reads SQLite's schema table and pragmas.

use diesel::QueryResult;

use super::Sqlite;
use super::errors::has_message;
use super::writes::SYNTAX;
use crate::backend::catalog::{Catalog, CatalogRules, Definition, Hazard, TableKind, Trigger, ask};
use crate::backend::executor::Executor;
use crate::model::layout::TableName;
use crate::sql::tokens::tokens;
use crate::types::reply::Reply;

static RULES: CatalogRules = CatalogRules {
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
    default_schema: Some("main"),
    referenced_columns: None,
    system_columns: &[],
    has_decimals: false,
    has_on_update: false,
    triggers_see_generated: true,
    triggers_rewrite_rows: true,
    triggers_use_own_schema: true,
    lists_keep_order: false,
    list_updates_blank_nulls: false,
    versions_repeat_in_transaction: false,
};

const DEFINITION: &str = "SELECT type, sql FROM {catalog}.sqlite_master
    WHERE tbl_name = {table} COLLATE NOCASE AND type IN ('table', 'index') AND sql IS NOT NULL
    UNION ALL SELECT 'temporary', '' FROM temp.sqlite_master WHERE tbl_name = {table} COLLATE NOCASE";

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
            Ok(if is_read_only { vec![Hazard::ReadOnly] } else { Vec::new() })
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
            statements_start: event.end(),
            ..trigger
        }
    }

    fn largest_integer(&self, _: &str) -> i128 {
        i64::MAX.into()
    }

    fn cast_target(&self, _: Option<[usize; 2]>, _: bool) -> Option<String> {
        Some("INTEGER".into())
    }
}
