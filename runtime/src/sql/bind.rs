//! Turns the value of a field into a part of a statement.

use std::any::TypeId;

use diesel::expression::{AsExpression, TypedExpressionType};
use diesel::query_builder::{AstPass, QueryFragment};
use diesel::sql_types::{Nullable, SqlType, Timestamp};
use diesel::{Column, QueryResult};

use super::syntax::Render;
use crate::model::values::Node;

/// A value for the column `C`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be written to the column `{C}` on `{DB}`")]
pub trait Bind<C, DB> {
    fn bind<'a>(self) -> Node<'a, DB>
    where
        Self: 'a;
}

impl<T, C, DB> Bind<C, DB> for T
where
    C: Column<SqlType: SqlType + TypedExpressionType + 'static>,
    T: AsExpression<C::SqlType, Expression: QueryFragment<DB>>,
    DB: Render,
{
    fn bind<'a>(self) -> Node<'a, DB>
    where
        Self: 'a,
    {
        let timestamps = [TypeId::of::<Timestamp>(), TypeId::of::<Nullable<Timestamp>>()];
        if timestamps.contains(&TypeId::of::<C::SqlType>()) {
            Box::new(BoundTimestamp(self.as_expression()))
        } else {
            Box::new(self.as_expression())
        }
    }
}

struct BoundTimestamp<V>(V);

impl<V: QueryFragment<DB>, DB: Render> QueryFragment<DB> for BoundTimestamp<V> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let [before, after] = pass.backend().syntax().timestamp.unwrap_or_default();
        pass.push_sql(before);
        self.0.walk_ast(pass.reborrow())?;
        pass.push_sql(after);
        Ok(())
    }
}

#[diagnostic::on_unimplemented(
    message = "this field's type does not fit the column `{C}`",
    label = "`{Self}` cannot be written to that column",
    note = "change the type, or use `#[diesel(serialize_as = ..)]`; mark a field that is never saved \
            `#[diesel(skip_update)]`, and a `Counter` `#[counter]`"
)]
pub trait Fits<C> {}

#[diagnostic::do_not_recommend]
impl<C: Column<SqlType: SqlType + TypedExpressionType>, T: AsExpression<C::SqlType>> Fits<C> for T {}

pub fn fits<C, T: Fits<C>>(value: T) -> T {
    value
}
