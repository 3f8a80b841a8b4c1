//! The order in which all our calls lock rows.

use std::collections::HashMap;

use super::read;
use crate::driver::Driver;
use crate::model::lock::Locking;
use crate::model::values::Record;
use crate::session::Session;
use crate::types::error::Error;

/// The keys of a batch in the one order in which all our calls lock rows.
pub(crate) struct KeyOrder<'a, Id> {
    ids: Vec<&'a Id>,
    /// Where each of `ids` stands in the batch.
    pub positions: Vec<usize>,
}

impl<'a, Id: crate::model::Id + Ord> KeyOrder<'a, Id> {
    pub fn of(batch: &'a [Id]) -> Result<Self, Error> {
        let mut positions: Vec<_> = (0..batch.len()).collect();
        positions.sort_by_key(|&position| &batch[position]);
        if let Some(pair) = positions.windows(2).find(|pair| batch[pair[0]] == batch[pair[1]]) {
            return Err(Error::RepeatedKey { positions: [pair[0], pair[1]] });
        }
        Ok(Self { ids: positions.iter().map(|&position| &batch[position]).collect(), positions })
    }

    /// Locks the rows, and gives each at its position in the batch.
    pub async fn lock<M: Record<D::Backend, Id = Id>, D: Driver>(
        &self,
        session: &mut Session<'_, D>,
        locking: Locking,
    ) -> Result<Vec<Option<M>>, Error> {
        let mut rows: Vec<_> = self.positions.iter().map(|_| None).collect();
        let mut seen = HashMap::with_capacity(rows.len());
        for (row, &position) in
            read::locked_list::<M, D>(session, &self.ids, locking).await?.into_iter().zip(&self.positions)
        {
            // Under a collation that ignores case, two keys that differ in Rust can name one row.
            let earlier = row.as_ref().and_then(|row| seen.insert(M::id_of(row), position));
            if let Some(other) = earlier {
                return Err(Error::RepeatedKey { positions: [other.min(position), other.max(position)] });
            }
            rows[position] = row;
        }
        Ok(rows)
    }
}
