//! Sets of a model's versions.

/// A set of versions, each given by its slot: its index in the model's list of versions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slots(u64);

impl Slots {
    /// The most versions that a model can have.
    pub const CAPACITY: usize = 64;
    pub const NONE: Self = Self(0);
    /// The version of the row as a whole, without its field versions.
    pub const ROW: Self = Self::only(0);

    pub const fn only(slot: usize) -> Self {
        Self(1 << slot)
    }

    pub fn contains(self, slot: usize) -> bool {
        self.0 >> slot & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn first(self) -> Option<usize> {
        (!self.is_empty()).then(|| self.0.trailing_zeros() as usize)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// This set, or `other` if it is empty.
    pub fn or_if_empty(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }
}

impl FromIterator<usize> for Slots {
    fn from_iter<I: IntoIterator<Item = usize>>(slots: I) -> Self {
        slots.into_iter().map(Self::only).fold(Self::NONE, Self::union)
    }
}
