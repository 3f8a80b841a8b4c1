//! Uses the values of a Diesel INSERT in a condition.

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::Sql;
use super::syntax::Render;
use super::tokens::{group, items, source, tokens};
use crate::model::layout::Layout;
use crate::model::values::Clause;

/// The columns to which an INSERT of one row gives a value, each with the SQL of that value.
pub(crate) struct Inserted(Vec<(String, String)>);

impl Inserted {
    /// It has no columns if the statement is of any other form.
    pub fn of<DB: Render>(backend: &DB, insert: &dyn QueryFragment<DB>) -> QueryResult<Self> {
        let sql = backend.text_of(insert)?;
        let all = tokens(&sql, &backend.syntax().lexical);
        let pairs = group(&all).and_then(|(columns, rest)| {
            let (values, _) = group(rest).filter(|(_, end)| rest[0].is("VALUES") && end.is_empty())?;
            let pairs = items(columns).into_iter().zip(items(values));
            let given = pairs.filter(|(_, value)| !value[0].is("DEFAULT"));
            given
                .map(|(column, value)| Some((column[0].name()?.into(), source(&sql, value).into())))
                .collect()
        });
        // The condition holds the statement inside a comment.
        Ok(Self(pairs.filter(|_| !sql.contains("*/") && !sql.contains("/* ")).unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, column: &str) -> bool {
        self.0.iter().any(|(name, _)| name.eq_ignore_ascii_case(column))
    }

    /// Whether some value takes its type from the column that it goes into, which it cannot do in a subquery.
    pub fn has_untyped_literal(&self) -> bool {
        self.0.iter().any(|(_, value)| value.contains('\'') || value.to_ascii_uppercase().contains("NULL"))
    }

    /// The same INSERT as an `INSERT .. SELECT` that ends in a WHERE clause, so that it can have a guard. The original
    /// stands in a comment, from which Diesel takes the values. If it `names_values`, that clause can read them as the
    /// table's columns.
    pub fn with_condition<'a, DB: Render>(
        &'a self,
        layout: &Layout,
        insert: &'a dyn QueryFragment<DB>,
        names_values: bool,
    ) -> Sql<'a, DB> {
        let mut sql = Sql::new();
        sql.text("INSERT INTO ")
            .table(layout)
            .text(" (")
            .list(&self.0, ", ", |sql, (name, _)| sql.name(name));
        if names_values {
            sql.text(") SELECT * FROM (SELECT ");
            sql.list(&self.0, ", ", |sql, (name, value)| sql.text(value).text(" AS ").name(name));
            sql.text(") AS ").table(layout);
        } else {
            sql.text(") SELECT ").list(&self.0, ", ", |sql, (_, value)| sql.text(value));
        }
        sql.text(" /* ").clause(insert).text(" */ WHERE 1 = 1");
        sql
    }

    /// The condition that, in each of the `pairs`, a row's second column has the value that is inserted into the first.
    pub fn condition<'a, 'c, DB, S: AsRef<str>>(
        &self,
        insert: &'a mut Clause<'c, DB>,
        pairs: &[(S, S)],
    ) -> Matches<'a, 'c, DB> {
        let terms = self.0.iter().map(|(column, value)| {
            let pair = pairs.iter().find(|(inserted, _)| inserted.as_ref().eq_ignore_ascii_case(column));
            (value.clone(), pair.map(|(_, compared)| compared.as_ref().to_owned()))
        });
        Matches { terms: terms.collect(), insert }
    }
}

/// Diesel gives a statement's values only all at once and together with its SQL. So this has a term for each value, in
/// their order, and hides the statement in a comment.
pub(crate) struct Matches<'a, 'c, DB> {
    /// Each value, and the column that must equal it.
    terms: Vec<(String, Option<String>)>,
    insert: &'a mut Clause<'c, DB>,
}

impl<DB: Render> QueryFragment<DB> for Matches<'_, '_, DB> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        for (value, column) in &self.terms {
            match column {
                Some(column) => {
                    pass.push_identifier(column)?;
                    pass.push_sql(&format!(" = ({value}) AND "));
                }
                None => pass.push_sql(&format!("(({value}) IS NULL OR TRUE) AND ")),
            }
        }
        pass.push_sql("TRUE /* ");
        self.insert.walk_ast(pass.reborrow())?;
        pass.push_sql(" */");
        Ok(())
    }
}
