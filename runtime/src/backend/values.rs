//! How plain values and inserted rows get to and from one of Diesel's backends.

use diesel::IntoSql;
use diesel::deserialize::{self, FromSql};
use diesel::row::Row;
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, Integer, Text};

#[cfg(any(feature = "postgres", feature = "mysql", feature = "mariadb"))]
use crate::model::values::Values;
use crate::model::values::{Clause, Node};

/// Reads and binds the integers and strings of our own statements. As a trait it spares callers four bounds.
pub trait Scalars: diesel::backend::Backend {
    fn integer<'r>(row: &impl Row<'r, Self>, index: usize) -> deserialize::Result<i32>;
    fn text<'r>(row: &impl Row<'r, Self>, index: usize) -> deserialize::Result<String>;
    fn integer_node(value: i64) -> Node<'static, Self>;
    fn text_node(value: String) -> Node<'static, Self>;
}

impl<DB: diesel::backend::Backend> Scalars for DB
where
    i32: FromSql<Integer, DB>,
    String: FromSql<Text, DB> + ToSql<Text, DB>,
    i64: ToSql<BigInt, DB>,
{
    fn integer<'r>(row: &impl Row<'r, Self>, index: usize) -> deserialize::Result<i32> {
        row.get_value::<Integer, _, _>(index)
    }

    fn text<'r>(row: &impl Row<'r, Self>, index: usize) -> deserialize::Result<String> {
        row.get_value::<Text, _, _>(index)
    }

    fn integer_node(value: i64) -> Node<'static, Self> {
        Box::new(value.into_sql::<BigInt>())
    }

    fn text_node(value: String) -> Node<'static, Self> {
        Box::new(value.into_sql::<Text>())
    }
}

/// Inserts rows of the type `R` into the table `T` with few statements.
#[doc(hidden)]
pub trait InsertsRows<T, R>: Sized {
    fn insert_rows(&self, rows: Vec<R>) -> Vec<Clause<'static, Self>>;
}

/// For a backend on which Diesel can insert a `Vec` of any row type.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "mariadb"))]
pub(super) fn insert_in_lists<T, R: Values<T, DB> + 'static, DB>(rows: Vec<R>) -> Vec<Clause<'static, DB>>
where
    Vec<R>: Values<T, DB>,
{
    /// With 128 columns this stays under every limit on bound values.
    const ROWS: usize = 250;
    // Diesel can keep the statement for one row prepared, but never that for a `Vec`.
    if rows.len() == 1 {
        return rows.into_iter().map(R::insert).collect();
    }
    let mut rows = rows.into_iter();
    let lists = std::iter::repeat_with(|| rows.by_ref().take(ROWS).collect::<Vec<_>>());
    lists.take_while(|list| !list.is_empty()).map(Values::insert).collect()
}
