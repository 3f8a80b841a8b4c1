//! Lets generated code use a trait that a field's type has, without demanding it.

use std::fmt::Display;

use diesel::query_builder::AsChangeset;

/// Asks at compile time whether a concrete type has a trait: an inherent item that applies hides the default below.
pub struct Probe<T>(std::marker::PhantomData<T>);

/// The value of a field, as far as its type can print it.
pub enum Shown<'a> {
    Null,
    Value(&'a dyn Display),
    Unknown,
}

impl<T: Copy> Probe<T> {
    pub const IS_COPY: bool = true;
}

impl<T: AsChangeset> Probe<T> {
    pub const IS_CHANGESET: bool = true;
}

impl<T: PartialEq> Probe<T> {
    pub fn equals(a: &T, b: &T) -> Option<bool> {
        Some(a == b)
    }
}

impl<T: Display> Probe<T> {
    pub fn show(value: &T) -> Shown<'_> {
        Shown::Value(value)
    }
}

impl<T: Display> Probe<Option<T>> {
    pub fn show_optional(value: &Option<T>) -> Shown<'_> {
        value.as_ref().map_or(Shown::Null, |value| Shown::Value(value))
    }
}

pub trait ProbeDefaults<T> {
    const IS_COPY: bool = false;
    const IS_CHANGESET: bool = false;

    fn equals(_: &T, _: &T) -> Option<bool> {
        None
    }

    fn show(_: &T) -> Shown<'_> {
        Shown::Unknown
    }

    fn show_optional(_: &T) -> Shown<'_> {
        Shown::Unknown
    }
}

impl<T> ProbeDefaults<T> for Probe<T> {}
