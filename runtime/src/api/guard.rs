//! Writes that a condition guards.

use std::ops::RangeBounds;

use diesel::expression::{AsExpression, TypedExpressionType};
use diesel::query_builder::QueryFragment;
use diesel::sql_types::{self, SingleValue};
use diesel::{Column, ExpressionMethods, dsl};

use crate::model::key;
use crate::ops::guard;
use crate::sql::Clause;
use crate::sql::condition::{NumberKind, OneOf, Shift};
use crate::{Backend, Changes, Checked, Error, Filter, IntoKey};

/// The outcome of a write that a condition guards. A missing row is an error.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "after a refusal nothing was written"]
pub enum Guarded<M> {
    /// The row as this write left it.
    Applied(M),
    /// The row as it was found, not meeting the condition.
    Refused(M),
}

impl<M> Guarded<M> {
    /// The new row, or as the error the one that was found.
    pub fn into_result(self) -> Result<M, M> {
        match self {
            Self::Applied(row) => Ok(row),
            Self::Refused(row) => Err(row),
        }
    }
}

/// The SQL type of a column that `add` and `take` can change.
#[diagnostic::on_unimplemented(
    message = "`add` and `take` need a number column that is NOT NULL, and this is `{Self}`"
)]
pub trait Number: SingleValue + TypedExpressionType {
    #[doc(hidden)]
    const KIND: NumberKind;
}

macro_rules! integers {
    ($($sql:ty: $min:expr, $max:expr;)*) => {$(
        impl Number for $sql {
            const KIND: NumberKind = NumberKind::Integer($min as i128, $max as i128);
        }
    )*};
}

integers! {
    sql_types::TinyInt: i8::MIN, i8::MAX;
    sql_types::SmallInt: i16::MIN, i16::MAX;
    sql_types::Integer: i32::MIN, i32::MAX;
    // On SQLite a sum just below the minimum becomes a float that equals it.
    sql_types::BigInt: -i64::MAX, i64::MAX;
}

#[cfg(any(feature = "mysql", feature = "mariadb"))]
integers! {
    sql_types::Unsigned<sql_types::TinyInt>: 0, u8::MAX;
    sql_types::Unsigned<sql_types::SmallInt>: 0, u16::MAX;
    sql_types::Unsigned<sql_types::Integer>: 0, u32::MAX;
    sql_types::Unsigned<sql_types::BigInt>: 0, u64::MAX;
}

impl Number for sql_types::Numeric {
    const KIND: NumberKind = NumberKind::Decimal;
}

impl Number for sql_types::Float {
    const KIND: NumberKind = NumberKind::Float;
}

impl Number for sql_types::Double {
    const KIND: NumberKind = NumberKind::Float;
}

/// A Rust value for the column `V`.
pub trait Value<V: Column<SqlType: SingleValue + TypedExpressionType>, DB: Backend>:
    AsExpression<V::SqlType, Expression: QueryFragment<DB> + Send> + Send
{
}

impl<T, V: Column<SqlType: SingleValue + TypedExpressionType>, DB: Backend> Value<V, DB> for T where
    T: AsExpression<V::SqlType, Expression: QueryFragment<DB> + Send> + Send
{
}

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
            conn, Self::LAYOUT.settings, guard::update_if,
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
            conn, Self::LAYOUT.settings, guard::update_where::<Self, _>,
            filter = Box::new(filter) as Clause<_>, changes = changes.clause()
        }
    }
}
