//! Reads a row again after a closure has run, to see what has happened to it meanwhile.

use super::change::{Original, WithOriginal};
use super::read::{self, Which};
use crate::driver::Driver;
use crate::model::lock::Locking;
use crate::model::values::Record;
use crate::session::Session;
use crate::types::error::Error;
use crate::types::tag::Tag;

/// Reads a locked row again after statements of our own transaction may have written it. Fails if writing `fields`
/// would undo their work.
pub(crate) async fn after_own_writes<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    original: &Original<M>,
    fields: &[usize],
) -> Result<M, Error> {
    let rows =
        read::own_with(session, Which::Key(&M::id_of(&original.row)), WithOriginal { hashes: true }).await?;
    let stored = read::single(M::LAYOUT, rows)?.original;
    match original.first_overwritten(session.backend, &stored, fields)? {
        Some(field) => Err(Error::WrittenTwice { table: M::LAYOUT.name(), field }),
        None => Ok(stored.row),
    }
}

/// Locks a row, and fails as stale if it has been written since it was read.
pub(super) async fn lock_unchanged<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    original: &Original<M>,
    fields: &[usize],
    hashes: bool,
) -> Result<(), Error> {
    let (id, expected) = (M::id_of(&original.row), Tag::of(&original.row));
    let rows =
        read::locked_with(session, Which::Key(&id), Locking::FOR_WRITE, WithOriginal { hashes }).await?;
    let stored = read::single(M::LAYOUT, rows)?.original;
    let old_values_differ = M::COMPARE.is_some_and(|compare| {
        (0..M::LAYOUT.data.len()).any(|field| (compare.differs)(&original.row, &stored.row, field))
    });
    if old_values_differ
        || (hashes && original.first_overwritten(session.backend, &stored, fields)?.is_some())
    {
        return Err(read::stale(&expected, &stored.row));
    }
    read::verify(&expected, &stored.row)
}
