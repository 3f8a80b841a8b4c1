//! Errors, settings, versions and outcomes: the values that every other module uses.

pub(crate) mod counter;
pub(crate) mod error;
#[cfg(feature = "named")]
pub(crate) mod fence;
#[cfg(feature = "http")]
pub(crate) mod http;
pub(crate) mod mark;
pub(crate) mod observe;
pub(crate) mod outcome;
pub(crate) mod random;
pub(crate) mod reply;
pub(crate) mod settings;
pub(crate) mod slots;
pub(crate) mod tag;
#[cfg(any(feature = "chrono", feature = "time", feature = "jiff"))]
mod timestamp;
pub(crate) mod version;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// A hash that is the same throughout the process. It may differ in the next release, so it is never stored.
pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
