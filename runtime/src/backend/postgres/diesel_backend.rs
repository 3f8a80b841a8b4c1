//! Ties the dialect to Diesel's backend.

use diesel::pg::Pg;

use super::Postgres;
use crate::backend::values::{InsertsRows, insert_in_lists};
use crate::model::values::{Clause, Values};

crate::backend::implement_backend!(Pg, Postgres, |value| value.as_bytes());

impl<T, R: Values<T, Self> + 'static> InsertsRows<T, R> for Pg
where
    Vec<R>: Values<T, Self>,
{
    fn insert_rows(&self, rows: Vec<R>) -> Vec<Clause<'static, Self>> {
        insert_in_lists(rows)
    }
}
