//! Writes that a condition guards.

use std::ops::RangeBounds;

use diesel::expression::{AsExpression, TypedExpressionType};
use diesel::sql_types::SingleValue;
use diesel::{Column, ExpressionMethods, dsl};

use crate::model::Checked;
use crate::model::key::{self, IntoKey};
use crate::model::number::{Number, Value};
use crate::model::values::{Changes, Clause, Filter};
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

traits! {
    /// Writes that need no prior read: the check is a condition in the UPDATE itself.
    ///
    /// Each advances the versions of the columns that it writes. A changeset with a key, a version or a counter is
    /// refused with [`Error::ProtectedColumn`].
    pub trait GuardDsl / AsyncGuardDsl {
        /// Applies a Diesel changeset to one row if the row meets `condition`.
        fn update_if / update_if_async [] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            condition: impl Filter<Self, C::Backend>,
            changes: impl Changes<Self, C::Backend>,
        ) -> Guarded<Self>
        where [Self: Checked] {
            conn, Self::LAYOUT.settings, guard::update_if,
            id = key::id::<Self>(key), condition = Box::new(condition) as Clause<_>, changes = changes.clause()
        }

        /// Adds to a number if the result lies in `bounds`, such as `..=100` or `..`, and fits an integer column.
        ///
        /// On a `#[counter]` this leaves the versions alone. A negative amount is an error, and so is a decimal with
        /// more places than its column keeps.
        fn add / add_async [V: Column<Table = Self::Table, SqlType: Number>, A] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            _column: V,
            amount: A,
            bounds: impl RangeBounds<A> + Send,
        ) -> Guarded<Self>
        where [Self: Checked, A: Value<V, C::Backend> + Clone + Default + PartialOrd] {
            conn, Self::LAYOUT.settings, guard::shift, id = key::id::<Self>(key), shift = shift::<V, A>(" + ", amount, bounds)
        }

        /// Takes from a number if the result lies in `bounds`, such as `0..`. Otherwise as `add`.
        fn take / take_async [V: Column<Table = Self::Table, SqlType: Number>, A] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            _column: V,
            amount: A,
            bounds: impl RangeBounds<A> + Send,
        ) -> Guarded<Self>
        where [Self: Checked, A: Value<V, C::Backend> + Clone + Default + PartialOrd] {
            conn, Self::LAYOUT.settings, guard::shift, id = key::id::<Self>(key), shift = shift::<V, A>(" - ", amount, bounds)
        }

        /// Sets a status to `to` if it is one of `from`.
        fn transition / transition_async [V: Column<Table = Self::Table, SqlType: SingleValue + TypedExpressionType> + Send, S] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            column: V,
            from: impl IntoIterator<Item = S> + Send,
            to: S,
        ) -> Guarded<Self>
        where [Self: Checked, S: Value<V, C::Backend>, dsl::Eq<V, S>: Changes<Self, C::Backend>] {
            conn, Self::LAYOUT.settings, guard::transition,
            id = key::id::<Self>(key),
            condition = Box::new(OneOf(V::NAME, from.into_iter().map(S::as_expression).collect())) as Clause<_>,
            changes = ExpressionMethods::eq(column, to).clause()
        }

        /// Applies a Diesel changeset to every row that matches `filter`, and returns their number.
        fn update_where / update_where_async [] (
            conn: &mut C,
            filter: impl Filter<Self, C::Backend>,
            changes: impl Changes<Self, C::Backend>,
        ) -> usize
        where [Self: Checked] {
            conn, Self::LAYOUT.settings, update_where::run::<Self, _>,
            filter = Box::new(filter) as Clause<_>, changes = changes.clause()
        }
    }
}
