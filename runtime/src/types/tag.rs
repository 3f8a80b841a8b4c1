//! Versions as values that can be compared, printed and sent to a client.

use std::fmt;
use std::str::FromStr;

use super::error::Error;
use super::slots::Slots;
use super::version::Version;

/// The versions of one row: the row's own, then its field versions in the order of the struct.
///
/// As text it is their numbers with dots between them, such as `7` or `7.2.5`. A version that is left out, as in
/// `.2`, is not checked, and the fields that it guards cannot be written. Any [`Version`] converts to the tag
/// that holds only the row's version.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tag(Box<[Option<i128>]>);

impl Tag {
    /// The row's own version, if the tag has it and it fits `V`.
    pub fn version<V: Version>(&self) -> Option<V> {
        V::from_number(self.get(0)?)
    }

    pub(crate) fn new(versions: impl IntoIterator<Item = Option<i128>>) -> Self {
        let mut versions: Vec<_> = versions.into_iter().collect();
        while versions.pop_if(|last| last.is_none()).is_some() {}
        Self(versions.into())
    }

    /// The versions in `slots`, without the others.
    pub(crate) fn only(&self, slots: Slots) -> Self {
        Self::new(self.0.iter().enumerate().map(|(slot, number)| number.filter(|_| slots.contains(slot))))
    }

    pub(crate) fn get(&self, slot: usize) -> Option<i128> {
        self.0.get(slot).copied().flatten()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The slot and the number of each version that is present.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, i128)> {
        self.0.iter().enumerate().filter_map(|(slot, number)| Some((slot, (*number)?)))
    }

    pub(crate) fn slots(&self) -> Slots {
        self.iter().map(|(slot, _)| slot).collect()
    }
}

impl<V: Version> From<V> for Tag {
    fn from(version: V) -> Self {
        Self::new([Some(version.to_number())])
    }
}

impl PartialEq<i64> for Tag {
    fn eq(&self, version: &i64) -> bool {
        *self.0 == [Some(i128::from(*version))]
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (slot, number) in self.0.iter().enumerate() {
            f.write_str(if slot == 0 { "" } else { "." })?;
            number.map_or(Ok(()), |number| write!(f, "{number}"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tag({self})")
    }
}

/// Accepts exactly what `Display` prints.
impl FromStr for Tag {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let tag = Self::new(text.split('.').take(Slots::CAPACITY).map(|number| number.parse().ok()));
        if tag.is_empty() || tag.to_string() != text {
            return Err(Error::Invalid("a version tag is one number, or several with dots between them"));
        }
        Ok(tag)
    }
}

/// The versions that a client will accept for a patch or a delete.
///
/// A [`Tag`] or a bare version converts to this.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Expected {
    /// Any version: the row only has to exist.
    Any,
    /// One of these. An empty list matches no row.
    OneOf(Vec<Tag>),
}

impl<T: Into<Tag>> From<T> for Expected {
    fn from(tag: T) -> Self {
        Self::OneOf(vec![tag.into()])
    }
}
