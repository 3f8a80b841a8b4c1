//! Finds out which fields a closure has changed, in the struct and in the database.

use std::fmt::Write;

use diesel::deserialize;
use diesel::row::Row;

use crate::backend::Backend;
use crate::driver::rows::{ColumnHashes, RowMapper};
use crate::model::layout::FieldType;
use crate::model::probe::Shown;
use crate::model::values::Record;
use crate::sql::assignments;
use crate::sql::syntax::Render;
use crate::types::error::Error;

/// The data fields that `edited` may store differently from `loaded`, by index.
pub(crate) fn changed_fields<M: Record<DB>, DB: Backend>(backend: &DB, loaded: &M, edited: &M) -> Vec<usize> {
    // Equal values can still differ: 1.0 and 1.00, one instant in two time zones, or a name that ignores case.
    let looks_same = |field: usize| match M::LAYOUT.data[field].field_type() {
        FieldType::Integer | FieldType::Bool | FieldType::Text | FieldType::Bytes => true,
        FieldType::Decimal | FieldType::Float | FieldType::Time | FieldType::Other => {
            Checksum::of(backend, loaded, field) == Checksum::of(backend, edited, field)
        }
    };
    let unchanged = |field| M::field_equals(loaded, edited, field) == Some(true) && looks_same(field);
    (0..M::LAYOUT.data.len()).filter(|&field| !unchanged(field)).collect()
}

/// A sum over the letters of a bound value's debug form. It ignores their order, since equal hash maps print in
/// different orders.
#[derive(PartialEq)]
struct Checksum(u64);

impl Checksum {
    fn of<M: Record<DB>, DB: Backend>(backend: &DB, row: &M, field: usize) -> Self {
        let mut sum = Self(0);
        let _ = match M::show_field(row, field) {
            // This is quicker, and shows all of a decimal.
            Shown::Value(value) if M::LAYOUT.data[field].field_type() == FieldType::Decimal => {
                write!(sum, "{value}")
            }
            _ => write!(sum, "{:?}", backend.values_of(&*M::data_value(row, field, backend))),
        };
        sum
    }
}

impl Write for Checksum {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        let weights = text.bytes().map(|byte| fastrand::Rng::with_seed(byte.into()).u64(..));
        self.0 = weights.fold(self.0, u64::wrapping_add);
        Ok(())
    }
}

/// A row that was decoded twice, so that a model need not be `Clone` to be compared with its earlier self.
pub(crate) struct Loaded<M> {
    pub row: M,
    pub original: Original<M>,
}

/// A row as it was read.
pub(crate) struct Original<M> {
    pub row: M,
    /// It is empty unless the hashes were asked for.
    columns: ColumnHashes,
}

/// Reads rows as [`Loaded`].
#[derive(Clone, Copy)]
pub(crate) struct WithOriginal {
    /// Whether [`Original::first_overwritten`] will be called.
    pub hashes: bool,
}

impl<M: 'static> RowMapper<M> for WithOriginal {
    type Output = Loaded<M>;

    fn build<'r, DB: Backend>(
        &self,
        row: &impl Row<'r, DB>,
        decode: impl Fn() -> deserialize::Result<M>,
    ) -> deserialize::Result<Loaded<M>> {
        let columns = ColumnHashes::of(row, if self.hashes { row.field_count() } else { 0 });
        Ok(Loaded { row: decode()?, original: Original { row: decode()?, columns } })
    }
}

impl<M> Original<M> {
    /// The first of `fields` that was written in the database between this read and the `later` one.
    pub fn first_overwritten<DB: Backend>(
        &self,
        backend: &DB,
        later: &Self,
        fields: &[usize],
    ) -> Result<Option<&'static str>, Error>
    where
        M: Record<DB>,
    {
        for &index in fields {
            let field = &M::LAYOUT.data[index];
            let names = match field.column {
                None => assignments::columns(backend, &*M::data_value(&self.row, index, backend))?,
                Some(column) => vec![column.into()],
            };
            let differs = |name: &String| match self.columns.get(name) {
                Some(value) => later.columns.get(name) != Some(value),
                // The field is read through an expression.
                None => M::field_equals(&self.row, &later.row, index) == Some(false),
            };
            if names.iter().any(differs) {
                return Ok(Some(field.field));
            }
        }
        Ok(None)
    }
}
