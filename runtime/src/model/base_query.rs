//! Takes the filter out of a model's `base_query`.

use diesel::backend::Backend;
use diesel::internal::table_macro::SelectStatement;
use diesel::query_builder::{AstPass, IntoUpdateTarget, QueryFragment, QueryId};
use diesel::query_dsl::methods::FilterDsl;
use diesel::sql_types::Bool;
use diesel::{AppearsOnTable, Expression, QueryResult};

use super::values::Node;

/// The type of a query without its order, which makes no difference to the rows that it has.
#[diagnostic::on_unimplemented(
    message = "diesel-lock cannot keep its calls within a `base_query` of this type",
    note = "write it as the model's table with `filter` and `order`"
)]
pub trait Unordered {
    type Query;
}

impl<F, S, D, W, O> Unordered for SelectStatement<F, S, D, W, O> {
    type Query = SelectStatement<F, S, D, W>;
}

/// A query that is the table `T` with a filter, which is what an UPDATE can be limited to.
#[diagnostic::on_unimplemented(message = "the model's `base_query` cannot be used on `{DB}`")]
pub trait BaseQuery<T, DB> {
    fn where_clause(self) -> Node<'static, DB>;
}

impl<Q, T, DB: Backend> BaseQuery<T, DB> for Q
where
    Q: FilterDsl<Always, Output: IntoUpdateTarget<Table = T, WhereClause: QueryFragment<DB> + 'static>>,
{
    fn where_clause(self) -> Node<'static, DB> {
        // A second filter makes Diesel put the whole condition in parentheses, even if it is raw SQL with an OR.
        Box::new(self.filter(Always).into_update_target().where_clause)
    }
}

/// This needs no backend, so an unsuitable query is reported on the attribute and not at each call.
pub fn filters_only<T, Q: IntoUpdateTarget<Table = T>>(query: Q) -> Q {
    query
}

/// A condition that every row meets. Unlike raw SQL it lets a statement stay prepared.
#[derive(QueryId)]
pub struct Always;

impl Expression for Always {
    type SqlType = Bool;
}

impl<T> AppearsOnTable<T> for Always {}

impl<G> diesel::expression::ValidGrouping<G> for Always {
    type IsAggregate = diesel::expression::is_aggregate::Never;
}

impl<DB: Backend> QueryFragment<DB> for Always {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        pass.push_sql("1 = 1");
        Ok(())
    }
}
