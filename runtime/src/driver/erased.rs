//! Lends a driver to a dialect, which does not know its type.

use std::any::TypeId;

use diesel::QueryResult;
use diesel::connection::CacheSize;
use diesel::sql_types::Untyped;

use super::Driver;
use super::rows::{Strings, TextAndInteger};
use crate::backend::executor::Executor;
use crate::model::layout::TableName;
use crate::sql::admission::Variation;
use crate::sql::syntax::Render;
use crate::sql::{ByText, Sql};
use crate::types::reply::{Reply, Rows};

pub(crate) struct Erased<'d, D>(pub &'d mut D);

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
        let mut statement = Sql::from_text(sql);
        // A number at the end is a timeout or the depth of a savepoint.
        if sql.ends_with(|last: char| last.is_ascii_digit()) {
            statement.vary(Variation::Limit).admit(self.0.backend(), TypeId::of::<()>());
        }
        self.0.execute(statement.identify::<ByText, ()>())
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

    fn renew_statement_cache(&mut self) {
        self.0.set_statement_cache(CacheSize::Disabled);
        self.0.set_statement_cache(CacheSize::Unbounded);
    }
}
