//! The UPDATE of many rows, which batches and the combiner share.

use super::careful;
use super::read::{self, Which};
use super::write::{Write, Written, has_kept_a_version};
use crate::backend::facts::Reaction;
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::values::Record;
use crate::session::Session;
use crate::sql::ByText;
use crate::sql::list::{self, Entry};
use crate::sql::syntax::Returning;
use crate::types::error::Error;

/// What [`write_all`] does with each row.
#[derive(Clone, Copy)]
pub(crate) struct WriteOptions<'a> {
    /// The data fields to write.
    pub fields: &'a [usize],
    /// The `ON UPDATE` columns that must not move.
    pub kept: &'a [String],
    /// Whether to read back rows that the UPDATE does not return, even if the table does nothing to them.
    pub reads_back: bool,
}

pub(crate) struct WrittenRows<M> {
    /// In the order in which they were given.
    pub rows: Vec<Written<M>>,
    /// Whether the server was seen to write them in another order, as its plan may.
    pub were_reordered: bool,
}

/// Writes rows inside a frame. Fails as stale if one that is not locked does not match.
pub(crate) async fn write_all<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    entries: Vec<Entry<'_, M>>,
    options: WriteOptions<'_>,
) -> Result<WrittenRows<M>, Error> {
    let reaction = session.facts().update;
    let (mut returned, mut were_reordered) = (Vec::with_capacity(entries.len()), false);
    let mut rest = &entries[..];
    while !rest.is_empty() {
        let length = match reaction {
            Reaction::Anything => 1,
            Reaction::Plain | Reaction::Changes => list::update_rows(session.backend, rest, options.fields),
        };
        let chunk;
        (chunk, rest) = rest.split_at(length);
        let mut rows = write_chunk(session, chunk, options).await?;
        were_reordered |= !rows.is_sorted_by_key(|(_, position)| position);
        if reaction == Reaction::Changes || (options.reads_back && rows.is_empty()) {
            let ids: Vec<_> = chunk.iter().map(|entry| entry.id).collect();
            rows = read::own(session, Which::each(&ids)).await?;
            let is_kept = |(row, position): &(M, usize)| has_kept_a_version(row, &chunk[*position].next);
            if rows.len() != chunk.len() || rows.iter().any(is_kept) {
                return Err(session.distrust().await);
            }
        }
        read::place(&mut returned, chunk.len(), rows)?;
    }
    let rows = entries
        .into_iter()
        .zip(returned)
        .map(|(entry, row)| row.map_or(Written::Counted(entry.next), Written::Returned));
    Ok(WrittenRows { rows: rows.collect(), were_reordered })
}

/// Runs one UPDATE, and gives the rows that it returns, each with its position.
async fn write_chunk<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    chunk: &[Entry<'_, M>],
    WriteOptions { fields, kept, .. }: WriteOptions<'_>,
) -> Result<Vec<(M, usize)>, Error> {
    let (backend, is_held) = (session.backend, chunk[0].expected.is_none());
    let within = session.guarded_update(!is_held);
    let (count, rows) = if let [entry] = chunk {
        let expected = entry.expected.as_ref();
        let mut write = Write { kept, is_held, ..Write::fields(entry.id, entry.row, fields, expected) };
        if session.facts().update == Reaction::Anything {
            let outcome = Box::pin(careful::update(session, &mut write, Some(entry.next.clone()))).await?;
            return outcome.into_result().map(|row| vec![(row, 0)]).map_err(|found| write.stale(&found));
        }
        match write.execute(session, expected, entry.next.clone()).await? {
            None => (0, Vec::new()),
            Some(Written::Counted(_)) => (1, Vec::new()),
            Some(Written::Returned(row)) => (1, vec![(row, 0)]),
        }
    } else if session.syntax().returning == Returning::Always && !session.facts().refuses_returning {
        let rows = session
            .fetch::<M, ByText, _>(list::update(backend, &within, chunk, fields, kept, true), Numbered(true));
        let rows = rows.await?;
        (rows.len(), rows)
    } else {
        (
            session.execute::<ByText>(list::update(backend, &within, chunk, fields, kept, false)).await?,
            Vec::new(),
        )
    };
    session.confirm_by(count).await?;
    match count == chunk.len() {
        true => Ok(rows),
        // Nobody else can have changed a row that we hold.
        false if is_held => Err(session.distrust().await),
        false => Err(Error::stale_somewhere(M::LAYOUT.name())),
    }
}
