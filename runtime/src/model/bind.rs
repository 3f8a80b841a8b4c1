//! Diesel's values, filters, changesets and inserts as parts of our statements.

use std::any::TypeId;

use diesel::expression::{AppearsOnTable, AsExpression, TypedExpressionType};
use diesel::query_builder::{AsChangeset, AstPass, InsertStatement, QueryFragment};
use diesel::sql_types::{BoolOrNullableBool, Nullable, SqlType, Timestamp};
use diesel::{Column, Insertable, QueryResult, Table};

use crate::Versioned;
use crate::dialect::Backend;
use crate::sql::{Clause, Node, Sql};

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
    DB: Backend,
{
    fn bind<'a>(self) -> Node<'a, DB>
    where
        Self: 'a,
    {
        let value = Box::new(self.as_expression());
        let timestamps = [TypeId::of::<Timestamp>(), TypeId::of::<Nullable<Timestamp>>()];
        match DB::DIALECT.timestamp {
            Some([before, after]) if timestamps.contains(&TypeId::of::<C::SqlType>()) => {
                let mut sql = Sql::from_text(before);
                sql.node(value).text(after);
                Box::new(sql)
            }
            _ => value,
        }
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

pub fn store<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

/// Fails the statement that it is part of.
pub(crate) struct Failure(pub Box<dyn Fn() -> diesel::result::Error>);

impl<DB: Backend> QueryFragment<DB> for Failure {
    fn walk_ast<'b>(&'b self, _: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        Err(self.0())
    }
}

/// The value for an index that a model does not have.
pub fn absent<DB: Backend>() -> Node<'static, DB> {
    Box::new(Failure(Box::new(|| crate::Error::Invalid("the model has no such value").into())))
}

/// A Diesel condition on the table of `M`, such as `stock::quantity.gt(0)`.
pub trait Filter<M, DB: Backend>: QueryFragment<DB> + Send {}

impl<M: Versioned, DB: Backend, F> Filter<M, DB> for F where
    F: AppearsOnTable<M::Table, SqlType: BoolOrNullableBool> + QueryFragment<DB> + Send
{
}

/// A Diesel changeset for the table of `M`: whatever `update(..).set(..)` takes.
pub trait Changes<M, DB>: Send {
    #[doc(hidden)]
    fn clause<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a;
}

impl<M: Versioned, DB: Backend, A> Changes<M, DB> for A
where
    A: AsChangeset<Target = M::Table, Changeset: QueryFragment<DB> + Send> + Send,
{
    fn clause<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a,
    {
        Box::new(self.as_changeset())
    }
}

/// A row to insert into the table `T`: whatever `insert_into(..).values(..)` takes for one row.
pub trait Values<T, DB>: Send {
    #[doc(hidden)]
    fn insert<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a;
}

impl<T: Table + Default + 'static, DB: Backend, V: Insertable<T> + Send> Values<T, DB> for V
where
    InsertStatement<T, V::Values>: QueryFragment<DB> + Send,
{
    fn insert<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a,
    {
        Box::new(diesel::insert_into(T::default()).values(self))
    }
}
