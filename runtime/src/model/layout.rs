//! The facts about a model that do not depend on a backend.

use diesel::query_source::NamedTable;

use crate::types::error::Error;
use crate::types::settings::Settings;
use crate::types::slots::Slots;
use crate::types::tag::Tag;
use crate::types::version::Advance;

pub struct Layout {
    pub table: fn() -> TableName<'static>,
    pub keys: &'static [KeyColumn],
    /// The row's version, then the field versions. An index into this is called a slot.
    pub versions: &'static [VersionColumn],
    /// The fields that a whole-row save writes.
    pub data: &'static [DataField],
    pub counters: &'static [&'static str],
    /// The column of the `#[tenant]` field.
    pub tenant: Option<&'static str>,
    /// Whether the database may give some field another value than the struct holds.
    pub computed: bool,
    /// Whether the model has a `base_query` that hides rows.
    pub has_base_query: bool,
    /// The user's triggers that may see only the last of several changes.
    pub fold_triggers: &'static [&'static str],
    pub settings: Settings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TableName<'a> {
    pub schema: Option<&'a str>,
    pub name: &'a str,
}

pub struct KeyColumn {
    pub name: &'static str,
    /// Marked `skip_insertion`, so the database chooses it.
    pub generated: bool,
}

pub struct VersionColumn {
    pub name: &'static str,
    pub advance: Advance,
    /// Whether it is a time, in nanoseconds.
    pub is_time: bool,
    /// Whether the field can hold a number.
    pub holds: fn(i128) -> bool,
    /// Whether it is not marked `skip_insertion`.
    pub inserted: bool,
}

pub struct DataField {
    pub field: &'static str,
    /// An embedded struct has none, since only its changeset knows its columns.
    pub column: Option<&'static str>,
    /// The version that guards this field.
    pub slot: usize,
    pub type_name: fn() -> &'static str,
    /// Whether it has `serialize_as` or `deserialize_as`.
    pub converted: bool,
}

/// The types of which we know that they are read back just as they were written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FieldType {
    Integer,
    Bool,
    Text,
    Bytes,
    Decimal,
    Float,
    /// A date, with or without a time of day.
    Time,
    Other,
}

impl VersionColumn {
    fn offset(&self, zone: i128) -> i128 {
        if self.is_time { zone } else { 0 }
    }
}

impl DataField {
    /// The name by which messages call it.
    pub(crate) fn name(&self) -> &'static str {
        self.column.unwrap_or(self.field)
    }

    /// The name of the type, or of that inside an `Option`.
    pub(crate) fn inner_type(&self) -> &'static str {
        let name = (self.type_name)();
        name.strip_prefix("core::option::Option<").and_then(|rest| rest.strip_suffix('>')).unwrap_or(name)
    }

    /// That type. It is told by name, because we depend on no decimal crate; a name that
    /// is not recognised only costs speed.
    pub(crate) fn field_type(&self) -> FieldType {
        match self.inner_type() {
            _ if self.converted => FieldType::Other,
            "i8" | "i16" | "i32" | "i64" | "u8" | "u16" | "u32" | "u64" => FieldType::Integer,
            "bool" => FieldType::Bool,
            "alloc::string::String" => FieldType::Text,
            "alloc::vec::Vec<u8>" => FieldType::Bytes,
            "bigdecimal::BigDecimal" | "rust_decimal::decimal::Decimal" => FieldType::Decimal,
            "f64" => FieldType::Float,
            "chrono::naive::datetime::NaiveDateTime"
            | "chrono::naive::date::NaiveDate"
            | "time::primitive_date_time::PrimitiveDateTime"
            | "time::date::Date"
            | "jiff::civil::datetime::DateTime"
            | "jiff::civil::date::Date" => FieldType::Time,
            _ => FieldType::Other,
        }
    }
}

impl<'a> TableName<'a> {
    pub fn of(table: &'a impl NamedTable) -> Self {
        Self { schema: table.schema(), name: table.table() }
    }
}

impl Layout {
    /// For a model whose derive has reported an error.
    pub const INVALID: Self = Self {
        table: || TableName { schema: None, name: "" },
        keys: &[],
        versions: &[],
        data: &[],
        counters: &[],
        tenant: None,
        computed: false,
        has_base_query: false,
        fold_triggers: &[],
        settings: Settings::DEFAULT,
    };

    pub(crate) fn name(&self) -> &'static str {
        (self.table)().name
    }

    pub(crate) fn all_slots(&self) -> Slots {
        (0..self.versions.len()).collect()
    }

    /// The versions whose next value is computed from the stored one.
    pub(crate) fn computed_slots(&self) -> Slots {
        (0..self.versions.len())
            .filter(|&slot| matches!(self.versions[slot].advance, Advance::With(_)))
            .collect()
    }

    /// Whether a row that was written whole holds just what was sent.
    pub(crate) fn is_predictable(&self) -> bool {
        !self.computed && self.counters.is_empty() && self.counts_versions()
    }

    /// Whether every version is an integer that counts up.
    pub(crate) fn counts_versions(&self) -> bool {
        self.versions.iter().all(|version| matches!(version.advance, Advance::ByOne { .. }))
    }

    /// Whether a row could have these versions at all. A client can send anything.
    pub(crate) fn holds(&self, tag: &Tag) -> bool {
        tag.iter()
            .all(|(slot, number)| self.versions.get(slot).is_some_and(|version| (version.holds)(number)))
    }

    /// The next value of each version in both `tag` and `slots`, unless the database advances it. The connection reads
    /// and writes times that are `zone` nanoseconds ahead of UTC.
    pub(crate) fn next(&self, tag: &Tag, slots: Slots, zone: i128) -> Result<Tag, Error> {
        let mut next = Vec::with_capacity(self.versions.len());
        for (slot, version) in self.versions.iter().enumerate() {
            next.push(match (tag.get(slot).filter(|_| slots.contains(slot)), version.advance) {
                (None, _) | (_, Advance::ByDatabase) => None,
                (Some(number), Advance::ByOne { max }) if number < max => Some(number + 1),
                (Some(_), Advance::ByOne { .. }) => return Err(self.overflow()),
                (Some(number), Advance::With(after)) => {
                    let next = after(number - version.offset(zone)).map(|next| next + version.offset(zone));
                    Some(next.filter(|&next| (version.holds)(next)).ok_or_else(|| self.overflow())?)
                }
            });
        }
        Ok(Tag::new(next))
    }

    /// The next value of every version in `tag`, unless the database advances it.
    pub(crate) fn next_of_all(&self, tag: &Tag, zone: i128) -> Result<Tag, Error> {
        self.next(tag, self.all_slots(), zone)
    }

    /// The versions of a new row.
    pub(crate) fn first(&self, zone: i128) -> Tag {
        Tag::new(self.versions.iter().map(|version| Some(version.advance.first()? + version.offset(zone))))
    }

    pub(crate) fn overflow(&self) -> Error {
        Error::VersionOverflow { table: self.name() }
    }

    pub(crate) fn protected(&self, column: &'static str) -> Error {
        Error::ProtectedColumn { table: self.name(), column }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_computed_field_version_is_found_in_its_slot() {
        const fn column(advance: Advance) -> VersionColumn {
            VersionColumn { name: "", advance, is_time: false, holds: |_| true, inserted: true }
        }
        const VERSIONS: [VersionColumn; 2] = [column(Advance::ByOne { max: 9 }), column(Advance::With(Some))];
        assert_eq!(Layout { versions: &VERSIONS, ..Layout::INVALID }.computed_slots(), Slots::only(1));
    }
}
