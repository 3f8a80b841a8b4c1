//! The assignments and conditions behind `add`, `take` and `transition`. `V` is a bound value.

use std::ops::Bound;

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::Clause;
use crate::dialect::{Backend, Family};

#[derive(Clone, Copy)]
pub enum NumberKind {
    /// With the least and the most that the column holds. Past those, SQLite and lax InnoDB store something else.
    Integer(i128, i128),
    Decimal,
    Float,
}

/// A number column moved by an amount, with the bounds of the result.
pub(crate) struct Shift<V> {
    pub column: &'static str,
    pub kind: NumberKind,
    pub sign: &'static str,
    /// For the assignment, and for the condition.
    pub amount: [V; 2],
    pub bounds: [Bound<V>; 2],
}

impl<V> Shift<V> {
    /// The assignment and its condition.
    pub fn into_clauses<'a, DB: Backend>(self) -> (Clause<'a, DB>, Clause<'a, DB>)
    where
        V: QueryFragment<DB> + Send + 'a,
    {
        let Self { column, kind, sign, amount, bounds } = self;
        let [assign, result] = amount.map(|amount| Assign { column, kind, sign, amount });
        (Box::new(assign), Box::new(Within { result, bounds }))
    }
}

/// `column = column ± amount`
struct Assign<V> {
    column: &'static str,
    kind: NumberKind,
    sign: &'static str,
    amount: V,
}

impl<V> Assign<V> {
    fn result<'b, DB: Backend>(&'b self, widen: &str, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()>
    where
        V: QueryFragment<DB>,
    {
        // SQLite computes decimals as floats. Rounding to the digits that a float has makes 0.3 - 0.1 equal 0.2.
        let rounds = matches!(self.kind, NumberKind::Decimal) && DB::DIALECT.family == Family::Sqlite;
        pass.push_sql(if rounds { "round(" } else { "" });
        pass.push_identifier(self.column)?;
        pass.push_sql(widen);
        pass.push_sql(self.sign);
        value(self.kind, &self.amount, pass.reborrow())?;
        if rounds {
            pass.push_sql(", 15 - length(CAST(abs(");
            pass.push_identifier(self.column)?;
            pass.push_sql(") + ");
            self.amount.walk_ast(pass.reborrow())?;
            pass.push_sql(" AS INTEGER)))");
        }
        Ok(())
    }
}

fn value<'b, DB: Backend>(
    kind: NumberKind,
    value: &'b impl QueryFragment<DB>,
    mut pass: AstPass<'_, 'b, DB>,
) -> QueryResult<()> {
    let [before, after] = if matches!(kind, NumberKind::Decimal) { DB::DIALECT.decimal } else { ["", ""] };
    pass.push_sql(before);
    value.walk_ast(pass.reborrow())?;
    pass.push_sql(after);
    Ok(())
}

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Assign<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        pass.push_identifier(self.column)?;
        pass.push_sql(" = ");
        self.result("", pass)
    }
}

struct Within<V> {
    result: Assign<V>,
    bounds: [Bound<V>; 2],
}

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Within<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let mut widen = "";
        if let NumberKind::Integer(min, max) = self.result.kind {
            widen = DB::DIALECT.widen;
            self.result.result(widen, pass.reborrow())?;
            for (word, limit) in [(" BETWEEN ", min), (" AND ", max)] {
                pass.push_sql(word);
                pass.push_sql(itoa::Buffer::new().format(limit));
            }
        } else {
            pass.push_sql("1 = 1");
        }
        for (bound, [open, closed]) in self.bounds.iter().zip([[" > ", " >= "], [" < ", " <= "]]) {
            let (comparison, limit) = match bound {
                Bound::Included(limit) => (closed, limit),
                Bound::Excluded(limit) => (open, limit),
                Bound::Unbounded => continue,
            };
            pass.push_sql(" AND ");
            self.result.result(widen, pass.reborrow())?;
            pass.push_sql(comparison);
            value(self.result.kind, limit, pass.reborrow())?;
        }
        Ok(())
    }
}

/// `column IN (..)`. Diesel's `eq_any` is never cached on most backends, and on PostgreSQL needs an array type.
pub(crate) struct OneOf<V>(pub &'static str, pub Vec<V>);

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for OneOf<V> {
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
