//! The read-only field type of a counter.

use std::fmt;
use std::hash::{Hash, Hasher};

use diesel::backend::Backend;
use diesel::deserialize::{self, FromSql, Queryable};
use diesel::sql_types::SingleValue;

/// The value of a `#[counter]` field when its row was read.
///
/// A counter changes only through `add` and `take`, and a save never writes it, so this type cannot be edited.
/// `Default` exists to build a row for insertion; saving a row that holds such a counter is refused.
#[derive(Clone, Default)]
pub struct Counter<T> {
    value: T,
    /// Differs for each load and is zero for a default, which shows when the field was replaced.
    stamp: u64,
}

#[doc(hidden)]
pub fn stamp<T>(counter: &Counter<T>) -> u64 {
    counter.stamp
}

impl<T> Counter<T> {
    fn loaded(value: T) -> Self {
        Self { value, stamp: super::random::generator().u64(1..) }
    }
}

impl<T> std::ops::Deref for Counter<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: FromSql<ST, DB>, ST: SingleValue, DB: Backend> Queryable<ST, DB> for Counter<T> {
    type Row = T;

    fn build(value: T) -> deserialize::Result<Self> {
        Ok(Self::loaded(value))
    }
}

impl<T: PartialEq> PartialEq for Counter<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Counter<T> {}

impl<T: Hash> Hash for Counter<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl<T: fmt::Debug> fmt::Debug for Counter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: fmt::Display> fmt::Display for Counter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

#[cfg(feature = "serde")]
impl<T: serde::Serialize> serde::Serialize for Counter<T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

/// It counts as loaded, so that a row can be saved after a trip through a cache or a form. The save does not write it.
#[cfg(feature = "serde")]
impl<'de, T: serde::Deserialize<'de>> serde::Deserialize<'de> for Counter<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::loaded)
    }
}
