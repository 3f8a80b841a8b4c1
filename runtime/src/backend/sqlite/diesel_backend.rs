//! Ties the dialect to Diesel's backend.

use diesel::sqlite::{Sqlite, SqliteType};

use crate::backend::values::InsertsRows;
use crate::model::values::{Clause, Values};
use crate::sql::joined_inserts::join_inserts;

crate::backend::implement_backend!(Sqlite, super::Sqlite, |mut value| match value.value_type() {
    Some(SqliteType::Long | SqliteType::Integer | SqliteType::SmallInt) => (value.read_long(), 0, &[][..]),
    Some(SqliteType::Double | SqliteType::Float) => (0, value.read_double().to_bits(), &[][..]),
    _ => (0, 0, value.read_blob()),
});

/// Each statement costs diesel-async a trip to another thread, so rows are joined even though there is no network.
impl<T, R: Values<T, Self> + 'static> InsertsRows<T, R> for Sqlite {
    fn insert_rows(&self, rows: Vec<R>) -> Vec<Clause<'static, Self>> {
        join_inserts(self, rows)
    }
}
