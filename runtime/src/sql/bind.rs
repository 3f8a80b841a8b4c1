//! Turns the value of a field into a part of a statement.

use std::any::TypeId;

use diesel::expression::{AsExpression, TypedExpressionType};
use diesel::query_builder::{AstPass, QueryFragment};
use diesel::sql_types::{Nullable, SingleValue, SqlType, Timestamp};
use diesel::{Column, QueryResult};

use super::syntax::Render;
use crate::model::values::{Clause, Node};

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

/// A value that Diesel's `eq` takes for the column `C`.
pub trait Assign<C> {
    type Assignment;
    fn assign(self) -> Self::Assignment;
}

impl<T: AsExpression<C::SqlType>, C: Column<SqlType: SingleValue + TypedExpressionType> + Default> Assign<C>
    for T
{
    type Assignment = diesel::dsl::Eq<C, T>;

    fn assign(self) -> Self::Assignment {
        diesel::ExpressionMethods::eq(C::default(), self)
    }
}

/// A value that a condition can compare with the column `C`.
pub trait Equals<C, DB> {
    fn condition(self) -> Clause<'static, DB>;
}

impl<T: Assign<C, Assignment: QueryFragment<DB> + Send + 'static>, C, DB: Render> Equals<C, DB> for T {
    fn condition(self) -> Clause<'static, DB> {
        Box::new(self.assign())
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
