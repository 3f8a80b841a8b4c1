//! Ties the dialect to Diesel's two backends.

use diesel::sql_types::{BigInt, Integer, SmallInt, TinyInt, Unsigned};

use crate::backend::values::{InsertsRows, insert_in_lists};
use crate::model::number::{Number, NumberKind};
use crate::model::values::{Clause, Values};

macro_rules! backends {
    ($($feature:literal: $backend:path, $dialect:path;)*) => {$(
        #[cfg(feature = $feature)]
        crate::backend::implement_backend!($backend, $dialect, |value| value.as_bytes());

        #[cfg(feature = $feature)]
        impl<T, R: Values<T, Self> + 'static> InsertsRows<T, R> for $backend
        where
            Vec<R>: Values<T, Self>,
        {
            fn insert_rows(&self, rows: Vec<R>) -> Vec<Clause<'static, Self>> {
                insert_in_lists(rows)
            }
        }
    )*};
}

backends! {
    "mysql": diesel::mysql::Mysql, super::MYSQL;
    "mariadb": diesel::mariadb::Mariadb, super::MARIADB;
}

macro_rules! unsigned {
    ($($sql:ty: $rust:ty),*) => {$(
        impl Number for Unsigned<$sql> {
            const KIND: NumberKind = NumberKind::Integer { min: 0, max: <$rust>::MAX as i128 };
        }
    )*};
}

unsigned!(TinyInt: u8, SmallInt: u16, Integer: u32, BigInt: u64);
