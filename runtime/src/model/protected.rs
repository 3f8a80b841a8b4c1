//! Keeps callers from changing keys, versions and counters.

use super::Versioned;
use crate::types::error::Error;
use crate::types::tag::Tag;

/// The values of a row that a closure may not change, noted before it runs.
pub(crate) struct Protected<M: Versioned> {
    pub id: M::Id,
    pub tag: Tag,
    counters: Vec<u64>,
}

impl<M: Versioned> Protected<M> {
    pub fn of(row: &M) -> Self {
        let counters = (0..M::LAYOUT.counters.len()).map(|index| M::counter_stamp(row, index)).collect();
        Self { id: M::id_of(row), tag: Tag::of(row), counters }
    }

    pub fn check(&self, row: &M) -> Result<(), Error> {
        let layout = M::LAYOUT;
        if self.id != M::id_of(row) {
            return Err(layout.protected(layout.keys[0].name));
        }
        if let Some((slot, _)) = self.tag.iter().find(|&(slot, number)| M::version_of(row, slot) != number) {
            return Err(layout.protected(layout.versions[slot].name));
        }
        match (0..self.counters.len()).find(|&index| M::counter_stamp(row, index) != self.counters[index]) {
            Some(index) => Err(layout.protected(layout.counters[index])),
            None => Ok(()),
        }
    }
}

/// Refuses a row whose counter was never loaded: the caller may think that a save resets it.
pub(crate) fn check_counters<M: Versioned>(row: &M) -> Result<(), Error> {
    match (0..M::LAYOUT.counters.len()).find(|&index| M::counter_stamp(row, index) == 0) {
        Some(index) => Err(M::LAYOUT.protected(M::LAYOUT.counters[index])),
        None => Ok(()),
    }
}
