//! The rows that a round has locked.

use std::collections::HashMap;

use crate::driver::Driver;
use crate::model::lock::Locking;
use crate::model::values::Record;
use crate::ops::read::{self, Which};
use crate::session::Session;
use crate::sql::list::chunk_rows;
use crate::types::error::Error;

pub(super) enum RowState<M> {
    Missing,
    /// Someone else has locked the row.
    Blocked,
    /// A key that names the same row as the key with this index, as a collation can make it.
    Alias(usize),
    /// The row as the next closure must see it.
    Held(M),
}

/// Gives the state of each key's row. Unless it `waits`, rows that are locked elsewhere are passed over.
pub(super) async fn lock<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    ids: &[M::Id],
    waits: bool,
) -> Result<Vec<RowState<M>>, Error> {
    let ids: Vec<_> = ids.iter().collect();
    let rows =
        read::locked_list::<M, D>(session, &ids, Locking { skip_locked: !waits, ..Locking::FOR_WRITE })
            .await?;
    let (mut states, mut absent, mut first_keys) = (Vec::new(), Vec::new(), HashMap::new());
    for (index, row) in rows.into_iter().enumerate() {
        absent.extend(row.is_none().then_some(index));
        states.push(match row.map(|row| (*first_keys.entry(M::id_of(&row)).or_insert(index), row)) {
            Some((first, row)) if first == index => RowState::Held(row),
            Some((first, _)) => RowState::Alias(first),
            None => RowState::Missing,
        });
    }
    // A row that the locking read has skipped is absent too, and only a plain read can tell it from a missing one.
    if !waits && session.locks().has_row_locks() {
        for chunk in absent.chunks(chunk_rows(session.backend, M::LAYOUT.keys.len())) {
            let ids: Vec<_> = chunk.iter().map(|&index| ids[index]).collect();
            let which = Which::<M, _>::each(&ids);
            let mapper = which.numbering();
            for (_, position) in read::plain(session, which, mapper).await? {
                states[chunk[position]] = RowState::Blocked;
            }
        }
    }
    Ok(states)
}
