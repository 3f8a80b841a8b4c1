//! Writes that a condition guards.

use std::ops::RangeBounds;

use diesel::expression::{AsExpression, TypedExpressionType};
use diesel::sql_types::SingleValue;
use diesel::{Column, ExpressionMethods, dsl};

use crate::model::key::{self, IntoKey};
use crate::model::number::{Number, Value};
use crate::model::policy::Policy;
use crate::model::values::{Changes, Clause, Filter};
use crate::model::{Checked, Versioned};
use crate::ops::{guard, update_where};
use crate::sql::condition::{OneOf, Shift};
use crate::types::error::Error;
use crate::types::outcome::Guarded;

fn shift<V: Column<SqlType: Number>, A: AsExpression<V::SqlType> + Clone + Default + PartialOrd>(
    sign: &'static str,
    amount: A,
    bounds: impl RangeBounds<A>,
) -> Result<Shift<A::Expression>, Error> {
    if amount.partial_cmp(&A::default()).is_none_or(|order| order.is_lt()) {
        return Err(Error::NegativeAmount);
    }
    Ok(Shift {
        column: V::NAME,
        sign,
        amount: [amount.clone(), amount.clone(), amount].map(A::as_expression),
        bounds: [bounds.start_bound(), bounds.end_bound()].map(|bound| bound.cloned().map(A::as_expression)),
        kind: V::SqlType::KIND,
    })
}

macro_rules! guarded_writes {
    ($declare:ident, $M:ident) => { $declare! {
        /// Applies a Diesel changeset to one row if the row meets `condition`.
        fn update_if / update_if_async [] (
            key: impl IntoKey<$M::Key>,
            condition: impl Filter<$M, C::Backend>,
            changes: impl Changes<$M, C::Backend>,
        ) -> Guarded<$M>
        where [$M: Checked] {
            guard::update_if, id = key::id::<M>(key), condition = Box::new(condition) as Clause<_>, changes = changes.clause()
        }

        /// Adds to a number if the result lies in `bounds`, such as `..=100` or `..`, and fits an integer column.
        ///
        /// On a `#[counter]` this leaves the versions alone. A negative amount is an error, and so is a decimal with
        /// more places than its column keeps.
        fn add / add_async [V: Column<Table = $M::Table, SqlType: Number> + Send, A] (
            key: impl IntoKey<$M::Key>,
            _column: V,
            amount: A,
            bounds: impl RangeBounds<A> + Send,
        ) -> Guarded<$M>
        where [$M: Checked, A: Value<V, C::Backend> + Clone + Default + PartialOrd] {
            guard::shift, id = key::id::<M>(key), shift = shift::<V, A>(" + ", amount, bounds), more = None
        }

        /// As `add`, and applies a Diesel changeset in the same write.
        fn add_with / add_with_async [V: Column<Table = $M::Table, SqlType: Number> + Send, A] (
            key: impl IntoKey<$M::Key>,
            _column: V,
            amount: A,
            bounds: impl RangeBounds<A> + Send,
            changes: impl Changes<$M, C::Backend>,
        ) -> Guarded<$M>
        where [$M: Checked, A: Value<V, C::Backend> + Clone + Default + PartialOrd] {
            guard::shift, id = key::id::<M>(key), shift = shift::<V, A>(" + ", amount, bounds), more = Some(changes.clause())
        }

        /// Takes from a number if the result lies in `bounds`, such as `0..`. Otherwise as `add`.
        fn take / take_async [V: Column<Table = $M::Table, SqlType: Number> + Send, A] (
            key: impl IntoKey<$M::Key>,
            _column: V,
            amount: A,
            bounds: impl RangeBounds<A> + Send,
        ) -> Guarded<$M>
        where [$M: Checked, A: Value<V, C::Backend> + Clone + Default + PartialOrd] {
            guard::shift, id = key::id::<M>(key), shift = shift::<V, A>(" - ", amount, bounds), more = None
        }

        /// As `take`, and applies a Diesel changeset in the same write.
        fn take_with / take_with_async [V: Column<Table = $M::Table, SqlType: Number> + Send, A] (
            key: impl IntoKey<$M::Key>,
            _column: V,
            amount: A,
            bounds: impl RangeBounds<A> + Send,
            changes: impl Changes<$M, C::Backend>,
        ) -> Guarded<$M>
        where [$M: Checked, A: Value<V, C::Backend> + Clone + Default + PartialOrd] {
            guard::shift, id = key::id::<M>(key), shift = shift::<V, A>(" - ", amount, bounds), more = Some(changes.clause())
        }

        /// Sets a status to `to` if it is one of `from`.
        fn transition / transition_async [V: Column<Table = $M::Table, SqlType: SingleValue + TypedExpressionType> + Send, A] (
            key: impl IntoKey<$M::Key>,
            column: V,
            from: impl IntoIterator<Item = A> + Send,
            to: A,
        ) -> Guarded<$M>
        where [$M: Checked, A: Value<V, C::Backend>, dsl::Eq<V, A>: Changes<$M, C::Backend>] {
            guard::transition,
            id = key::id::<M>(key),
            condition = Box::new(OneOf(V::NAME, from.into_iter().map(A::as_expression).collect())) as Clause<_>,
            change = ExpressionMethods::eq(column, to).clause(),
            more = None
        }

        /// As `transition`, and applies a Diesel changeset in the same write, such as the time of the payment.
        fn transition_with / transition_with_async [V: Column<Table = $M::Table, SqlType: SingleValue + TypedExpressionType> + Send, A] (
            key: impl IntoKey<$M::Key>,
            column: V,
            from: impl IntoIterator<Item = A> + Send,
            to: A,
            changes: impl Changes<$M, C::Backend>,
        ) -> Guarded<$M>
        where [$M: Checked, A: Value<V, C::Backend>, dsl::Eq<V, A>: Changes<$M, C::Backend>] {
            guard::transition,
            id = key::id::<M>(key),
            condition = Box::new(OneOf(V::NAME, from.into_iter().map(A::as_expression).collect())) as Clause<_>,
            change = ExpressionMethods::eq(column, to).clause(),
            more = Some(changes.clause())
        }

        /// Applies a Diesel changeset to every row that matches `filter`, and returns their number.
        fn update_where / update_where_async [] (filter: impl Filter<$M, C::Backend>, changes: impl Changes<$M, C::Backend>) -> usize
        where [$M: Checked] { update_where::run::<M, _>, filter = Box::new(filter) as Clause<_>, changes = changes.clause() }
    }};
}

/// # Writing under a condition
///
/// These writes need no prior read, because the check is a condition in the UPDATE itself. Each advances the versions of
/// the columns that it writes. A changeset with a key, a version or a counter is refused with [`Error::ProtectedColumn`].
impl<M: Versioned, S, T> Policy<M, S, T> {
    guarded_writes!(chained, M);
}
