//! The columns and values with which `add`, `take` and `transition` work.

use diesel::Column;
use diesel::backend::Backend;
use diesel::expression::{AsExpression, TypedExpressionType};
use diesel::query_builder::QueryFragment;
use diesel::sql_types::{self, SingleValue};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NumberKind {
    /// The least and the most that the column holds. Past those, some databases would store another number.
    Integer {
        min: i128,
        max: i128,
    },
    Decimal,
    Float,
}

/// The SQL type of a column that `add` and `take` can change.
#[diagnostic::on_unimplemented(
    message = "`add` and `take` need a number column that is NOT NULL, and this is `{Self}`"
)]
pub trait Number: SingleValue + TypedExpressionType {
    #[doc(hidden)]
    const KIND: NumberKind;
}

impl Number for sql_types::TinyInt {
    const KIND: NumberKind = NumberKind::Integer { min: i8::MIN as i128, max: i8::MAX as i128 };
}

impl Number for sql_types::SmallInt {
    const KIND: NumberKind = NumberKind::Integer { min: i16::MIN as i128, max: i16::MAX as i128 };
}

impl Number for sql_types::Integer {
    const KIND: NumberKind = NumberKind::Integer { min: i32::MIN as i128, max: i32::MAX as i128 };
}

impl Number for sql_types::BigInt {
    // The true minimum is left out: where a sum just below it becomes a float, that float equals it.
    const KIND: NumberKind = NumberKind::Integer { min: -i64::MAX as i128, max: i64::MAX as i128 };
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
