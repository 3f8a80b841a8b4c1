//! Lends a driver to a dialect, which does not know its type.

use diesel::QueryResult;
use diesel::query_builder::QueryId;
use diesel::sql_types::Untyped;

use super::Driver;
use super::rows::{Strings, TextAndInteger};
use crate::backend::executor::Executor;
use crate::model::layout::TableName;
use crate::sql::syntax::Render;
use crate::sql::{ByText, Sql};
use crate::types::reply::{Reply, Rows};

pub(crate) struct Erased<'d, D>(pub &'d mut D);

/// The place in a connection's statement cache for the statement that begins its transactions.
#[derive(QueryId)]
struct BeginStatement;

impl<D: Driver> Executor for Erased<'_, D> {
    fn is_blocking(&self) -> bool {
        D::BLOCKING
    }

    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<()>> {
        self.0.script(sql)
    }

    fn defer(&mut self, sql: &str) -> bool {
        self.0.defer(sql)
    }

    fn prepared<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<usize>> {
        self.0.execute(Sql::from_text(sql).identify::<ByText, ()>())
    }

    fn prepared_begin<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<usize>> {
        self.0.execute(Sql::from_text(sql).identify::<BeginStatement, ()>())
    }

    fn strings<'a>(&'a mut self, template: &'static str, table: TableName<'a>) -> Rows<'a, [String; 3]> {
        let (mut sql, schema) = (Sql::new(), table.schema.unwrap_or_default());
        sql.template(template, |sql, name| match name {
            "table" => sql.node(D::Backend::bind_text(table.name.into())),
            "schema" => sql.node(D::Backend::bind_text(schema.into())),
            "catalog" => sql.name(schema),
            "qualified" => sql.named_table(table),
            _ => sql.unknown_placeholder(),
        });
        self.0.load(sql.identify::<ByText, Untyped>(), Strings)
    }

    fn labelled_integers(&mut self, sql: &'static str) -> Rows<'_, (String, i32)> {
        self.0.load(Sql::from_text(sql).identify::<ByText, Untyped>(), TextAndInteger)
    }

    fn clear_statement_cache(&mut self) -> QueryResult<()> {
        self.0.clear_statement_cache()
    }
}
