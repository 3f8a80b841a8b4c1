//! The assignments and conditions behind `add`, `take` and `transition`. `V` is a bound value.

use std::ops::Bound;

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::Clause;
use crate::dialect::{Backend, Family};
use crate::model::layout::TableName;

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
    /// For the assignment, for the condition, and for the test of the amount alone.
    pub amount: [V; 3],
    pub bounds: [Bound<V>; 2],
}

impl<V> Shift<V> {
    /// The assignment, its condition, and the part of that condition which says that the column can hold the amount.
    pub fn into_clauses<'a, DB: Backend>(self, table: TableName<'static>) -> [Clause<'a, DB>; 3]
    where
        V: QueryFragment<DB> + Send + 'a,
    {
        let Self { column, kind, sign, amount, bounds } = self;
        let [assign, result, alone] = amount.map(|amount| Assign { column, kind, sign, amount });
        let within = Within { exact: Exact { table, result }, bounds };
        [Box::new(assign), Box::new(within), Box::new(Exact { table, result: alone })]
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
            self.sqlite_places(pass)?;
        }
        Ok(())
    }

    /// Ends a call of `round` with the number of places that a float has left beside the result's whole part.
    fn sqlite_places<'b, DB: Backend>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()>
    where
        V: QueryFragment<DB>,
    {
        pass.push_sql(", 15 - length(CAST(abs(");
        pass.push_identifier(self.column)?;
        pass.push_sql(") + ");
        self.amount.walk_ast(pass.reborrow())?;
        pass.push_sql(" AS INTEGER)))");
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

/// Whether a decimal column keeps every place of the amount.
struct Exact<V> {
    table: TableName<'static>,
    result: Assign<V>,
}

/// PostgreSQL's scale of a column or of its domain. It is NULL for a plain `numeric`, which keeps all places.
const POSTGRES_SCALE: &str = "(SELECT (((nullif(greatest(atttypmod, typtypmod), -1) - 4) & 2047) # 1024) - 1024 \
    FROM pg_catalog.pg_attribute JOIN pg_catalog.pg_type ON pg_type.oid = atttypid WHERE attrelid = to_regclass(";

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Exact<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let Assign { column, kind, amount, .. } = &self.result;
        let template = match DB::DIALECT.family {
            _ if !matches!(kind, NumberKind::Decimal) => "1 = 1",
            // The amount is a float here, so it may be a few bits off.
            Family::Sqlite => "abs(round({amount}{places} - {amount}) <= {amount} * 1e-15",
            Family::Postgres => "round({amount}, {scale}) = {amount} IS NOT FALSE",
            // A stored decimal is printed with all the places of its column.
            Family::InnoDb => {
                "ROUND({amount}, LOCATE('.', REVERSE({column})) - SIGN(LOCATE('.', {column}))) = {amount}"
            }
        };
        for piece in template.split(['{', '}']) {
            match piece {
                "amount" => value(*kind, amount, pass.reborrow())?,
                "column" => pass.push_identifier(column)?,
                "places" => self.result.sqlite_places(pass.reborrow())?,
                "scale" => {
                    let names = self.table.schema.into_iter().chain([self.table.name]);
                    let names: Vec<_> =
                        names.map(|name| format!("quote_ident({})", postgres_literal(name))).collect();
                    pass.push_sql(POSTGRES_SCALE);
                    pass.push_sql(&names.join(" || '.' || "));
                    pass.push_sql(&format!(") AND attname = {})", postgres_literal(column)));
                }
                text => pass.push_sql(text),
            }
        }
        Ok(())
    }
}

/// A name from `table!` as a string, in the form that no setting of the server reads differently.
fn postgres_literal(name: &str) -> String {
    format!("E'{}'", name.replace('\\', "\\\\").replace('\'', "''"))
}

struct Within<V> {
    exact: Exact<V>,
    bounds: [Bound<V>; 2],
}

impl<V: QueryFragment<DB>, DB: Backend> QueryFragment<DB> for Within<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let (result, mut widen) = (&self.exact.result, "");
        if let NumberKind::Integer(min, max) = result.kind {
            widen = DB::DIALECT.widen;
            result.result(widen, pass.reborrow())?;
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
            result.result(widen, pass.reborrow())?;
            pass.push_sql(comparison);
            value(result.kind, limit, pass.reborrow())?;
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
