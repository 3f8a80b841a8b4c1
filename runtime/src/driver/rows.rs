//! Turns the rows of either driver into values.

use std::marker::PhantomData;

use diesel::deserialize::{self, FromSqlRow};
use diesel::expression::QueryMetadata;
use diesel::query_builder::QueryId;
use diesel::row::{Field, Row};

use super::Driver;
use crate::backend::Backend;
use crate::model::values::{Loader, Record};
use crate::sql::Sql;
use crate::types::hash;
use crate::types::reply::Rows;

pub trait Decode<DB: Backend>: Send + 'static {
    type Output;

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<Self::Output>;
}

/// Reads up to three strings of a row.
pub(crate) struct Strings;

impl<DB: Backend> Decode<DB> for Strings {
    type Output = [String; 3];

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<[String; 3]> {
        let text = |index| if index < row.field_count() { DB::text(row, index) } else { Ok(String::new()) };
        Ok([text(0)?, text(1)?, text(2)?])
    }
}

/// Reads the string and the integer with which a row begins.
pub(crate) struct TextAndInteger;

impl<DB: Backend> Decode<DB> for TextAndInteger {
    type Output = (String, i32);

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<(String, i32)> {
        Ok((DB::text(row, 0)?, DB::integer(row, 1)?))
    }
}

/// What is made of each row that a query for a model's selection gives.
pub(crate) trait RowMapper<M>: Send + 'static {
    type Output;

    fn build<'r, DB: Backend>(
        &self,
        row: &impl Row<'r, DB>,
        decode: impl Fn() -> deserialize::Result<M>,
    ) -> deserialize::Result<Self::Output>;
}

/// The model, and the integer that follows it if this holds `true`.
#[derive(Clone, Copy)]
pub(crate) struct Numbered(pub bool);

impl<M> RowMapper<M> for Numbered {
    type Output = (M, usize);

    fn build<'r, DB: Backend>(
        &self,
        row: &impl Row<'r, DB>,
        decode: impl Fn() -> deserialize::Result<M>,
    ) -> deserialize::Result<(M, usize)> {
        let number = if self.0 { DB::integer(row, row.field_count() - 1)? } else { 0 };
        Ok((decode()?, number.try_into()?))
    }
}

/// Hashes of the name and of the raw value of each column in a row.
#[derive(Default, PartialEq)]
pub(crate) struct ColumnHashes(Vec<(u64, Option<u64>)>);

impl ColumnHashes {
    pub fn of<'r, DB: Backend>(row: &impl Row<'r, DB>, columns: usize) -> Self {
        let fields = (0..columns).filter_map(|index| row.get(index));
        Self(
            fields
                .map(|it| (name_hash(it.field_name().unwrap_or("")), it.value().map(DB::hash_value)))
                .collect(),
        )
    }

    /// Gives `None` if the row has no column of this name.
    pub fn get(&self, column: &str) -> Option<Option<u64>> {
        let wanted = name_hash(column);
        self.0.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value)
    }
}

fn name_hash(name: &str) -> u64 {
    hash(name.to_ascii_lowercase())
}

/// Gives each row with the hashes of its columns.
#[derive(Clone, Copy)]
pub(crate) struct Hashed(pub Numbered);

impl<M> RowMapper<M> for Hashed {
    type Output = ((M, usize), ColumnHashes);

    fn build<'r, DB: Backend>(
        &self,
        row: &impl Row<'r, DB>,
        decode: impl Fn() -> deserialize::Result<M>,
    ) -> deserialize::Result<Self::Output> {
        let numbered = self.0.build(row, decode)?;
        Ok((numbered, ColumnHashes::of(row, row.field_count() - usize::from(self.0.0))))
    }
}

struct Reader<M, ST, S> {
    mapper: S,
    model: PhantomData<fn() -> (M, ST)>,
}

impl<M: FromSqlRow<ST, DB> + 'static, ST: 'static, S: RowMapper<M>, DB: Backend> Decode<DB>
    for Reader<M, ST, S>
{
    type Output = S::Output;

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<S::Output> {
        self.mapper.build(row, || M::build_from_row(row))
    }
}

/// Runs a query for the selection of the model `M`, which Diesel's cache knows as `Q`.
pub(crate) fn fetch<'a, M: Record<D::Backend>, D: Driver, Q: QueryId + 'static, S: RowMapper<M>>(
    driver: &'a mut D,
    sql: Sql<'a, D::Backend>,
    mapper: S,
) -> Rows<'a, S::Output> {
    M::load_with(Fetch::<D, Q, S> { driver, sql, mapper, id: PhantomData })
}

struct Fetch<'a, D: Driver, Q, S> {
    driver: &'a mut D,
    sql: Sql<'a, D::Backend>,
    mapper: S,
    id: PhantomData<Q>,
}

impl<'a, M: 'static, D: Driver, Q: QueryId + 'static, S: RowMapper<M>> Loader<M, D::Backend>
    for Fetch<'a, D, Q, S>
{
    type Output = Rows<'a, S::Output>;

    fn load<ST: 'static>(self) -> Self::Output
    where
        D::Backend: QueryMetadata<ST>,
        M: FromSqlRow<ST, D::Backend>,
    {
        self.driver.load(
            self.sql.identify::<Q, ST>(),
            Reader::<M, ST, S> { mapper: self.mapper, model: PhantomData },
        )
    }
}
