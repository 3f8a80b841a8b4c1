//! The assignments and conditions behind `add`, `take` and `transition`. `V` is a bound value.

use std::ops::Bound;

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::syntax::{Render, Syntax};
use super::template::{self, Piece};
use crate::model::layout::TableName;
use crate::model::number::NumberKind;
use crate::model::values::Clause;

/// A number column moved by an amount, with the bounds of the result.
pub(crate) struct Shift<V> {
    pub column: &'static str,
    pub kind: NumberKind,
    pub sign: &'static str,
    /// One copy for each of the [`ShiftClauses`].
    pub amount: [V; 3],
    pub bounds: [Bound<V>; 2],
}

pub(crate) struct ShiftClauses<'a, DB> {
    pub assignment: Clause<'a, DB>,
    pub condition: Clause<'a, DB>,
    /// The part of the condition which says that the column can hold the amount.
    pub is_exact: Clause<'a, DB>,
}

impl<V> Shift<V> {
    pub fn into_clauses<'a, DB: Render>(self, backend: &DB, table: TableName<'static>) -> ShiftClauses<'a, DB>
    where
        V: QueryFragment<DB> + Send + 'a,
    {
        let (Self { column, kind, sign, amount, bounds }, syntax) = (self, backend.syntax());
        let [assigned, tested, alone] =
            amount.map(|amount| Sum { syntax, table, column, kind, sign, amount });
        ShiftClauses {
            assignment: Box::new(Assign(assigned)),
            condition: Box::new(Within { exact: Exact(tested), bounds }),
            is_exact: Box::new(Exact(alone)),
        }
    }
}

/// A column plus or minus an amount.
struct Sum<V> {
    syntax: &'static Syntax,
    table: TableName<'static>,
    column: &'static str,
    kind: NumberKind,
    sign: &'static str,
    amount: V,
}

impl<V> Sum<V> {
    /// Adds the result. `widen` is appended to the column of an integer.
    fn result<'b, DB: Render>(&'b self, widen: &str, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()>
    where
        V: QueryFragment<DB>,
    {
        if self.kind == NumberKind::Decimal {
            return self.expand(self.syntax.arithmetic.decimal_result, pass);
        }
        pass.push_identifier(self.column)?;
        pass.push_sql(widen);
        pass.push_sql(self.sign);
        self.amount.walk_ast(pass)
    }

    fn expand<'b, DB: Render>(
        &'b self,
        template: &'static str,
        mut pass: AstPass<'_, 'b, DB>,
    ) -> QueryResult<()>
    where
        V: QueryFragment<DB>,
    {
        let string = self.syntax.lexical.string;
        for piece in template::pieces(template) {
            match piece {
                Piece::Text(text) => pass.push_sql(text),
                Piece::Placeholder("column") => pass.push_identifier(self.column)?,
                Piece::Placeholder("sign") => pass.push_sql(self.sign),
                Piece::Placeholder("amount") => self.value(&self.amount, pass.reborrow())?,
                Piece::Placeholder("schema_name") => {
                    pass.push_sql(&string(self.table.schema.unwrap_or_default()))
                }
                Piece::Placeholder("table_name") => pass.push_sql(&string(self.table.name)),
                Piece::Placeholder("column_name") => pass.push_sql(&string(self.column)),
                Piece::Placeholder(_) => template::UNKNOWN_PLACEHOLDER.walk_ast(pass.reborrow())?,
            }
        }
        Ok(())
    }

    /// Adds a bound value of the column's type.
    fn value<'b, DB: Render>(&self, value: &'b V, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()>
    where
        V: QueryFragment<DB>,
    {
        let [before, after] =
            if self.kind == NumberKind::Decimal { self.syntax.arithmetic.decimal } else { ["", ""] };
        pass.push_sql(before);
        value.walk_ast(pass.reborrow())?;
        pass.push_sql(after);
        Ok(())
    }
}

/// `column = column ± amount`
struct Assign<V>(Sum<V>);

impl<V: QueryFragment<DB>, DB: Render> QueryFragment<DB> for Assign<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        pass.push_identifier(self.0.column)?;
        pass.push_sql(" = ");
        self.0.result("", pass)
    }
}

/// Whether the column keeps every decimal place of the amount.
struct Exact<V>(Sum<V>);

impl<V: QueryFragment<DB>, DB: Render> QueryFragment<DB> for Exact<V> {
    fn walk_ast<'b>(&'b self, pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let Self(sum) = self;
        sum.expand(
            if sum.kind == NumberKind::Decimal { sum.syntax.arithmetic.keeps_places } else { "1 = 1" },
            pass,
        )
    }
}

/// Whether the result fits the column and lies within the caller's bounds.
struct Within<V> {
    exact: Exact<V>,
    bounds: [Bound<V>; 2],
}

impl<V: QueryFragment<DB>, DB: Render> QueryFragment<DB> for Within<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let (sum, mut widen) = (&self.exact.0, "");
        if let NumberKind::Integer { min, max } = sum.kind {
            widen = sum.syntax.arithmetic.widen;
            sum.result(widen, pass.reborrow())?;
            for (word, limit) in [(" BETWEEN ", min), (" AND ", max)] {
                pass.push_sql(word);
                pass.push_sql(itoa::Buffer::new().format(limit));
            }
        } else {
            self.exact.walk_ast(pass.reborrow())?;
        }
        for (bound, [open, closed]) in self.bounds.iter().zip([[" > ", " >= "], [" < ", " <= "]]) {
            let (comparison, limit) = match bound {
                Bound::Included(limit) => (closed, limit),
                Bound::Excluded(limit) => (open, limit),
                Bound::Unbounded => continue,
            };
            pass.push_sql(" AND ");
            sum.result(widen, pass.reborrow())?;
            pass.push_sql(comparison);
            sum.value(limit, pass.reborrow())?;
        }
        Ok(())
    }
}

/// `column IN (..)`. Diesel's `eq_any` is never cached on some backends, and on others needs an array type.
pub(crate) struct OneOf<V>(pub &'static str, pub Vec<V>);

impl<V: QueryFragment<DB>, DB: Render> QueryFragment<DB> for OneOf<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        const MAX_CACHED: usize = 16;
        if self.1.len() > MAX_CACHED {
            pass.unsafe_to_cache_prepared();
        }
        pass.push_identifier(self.0)?;
        pass.push_sql(" IN (NULL");
        for value in &self.1 {
            pass.push_sql(", ");
            value.walk_ast(pass.reborrow())?;
        }
        pass.push_sql(")");
        Ok(())
    }
}
