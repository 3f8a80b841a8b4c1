//! The UPDATE of many rows, which batches and the combiner share.

use super::read::{self, Which};
use super::write::{Write, Written};
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::values::Model;
use crate::session::Session;
use crate::sql::ByText;
use crate::sql::list::{self, Entry};
use crate::sql::syntax::Returning;
use crate::types::error::Error;

/// Above this many rows it pays to prepare the transaction for long lists.
const LONG_LIST: usize = 64;

/// What [`write_all`] does with each row.
#[derive(Clone, Copy)]
pub(crate) struct WriteOptions<'a> {
    /// The data fields to write.
    pub fields: &'a [usize],
    /// The `ON UPDATE` columns that must not move.
    pub kept: &'a [String],
    /// Whether to read the rows back where the UPDATE does not return them.
    pub reads_back: bool,
}

pub(crate) struct WrittenRows<M> {
    /// In the order in which they were given.
    pub rows: Vec<Written<M>>,
    /// Whether the server was seen to write them in another order, as its plan may.
    #[cfg_attr(not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")), allow(dead_code))]
    pub were_reordered: bool,
}

/// Writes rows inside a frame. Fails as stale if one does not match.
pub(crate) async fn write_all<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    entries: Vec<Entry<'_, M>>,
    options: WriteOptions<'_>,
) -> Result<WrittenRows<M>, Error> {
    let syntax = session.syntax();
    // The setting lasts until the commit, so it is made only in a transaction of our own.
    if let Some(setting) =
        syntax.lists.before_long_lists.filter(|_| session.began_for_writing() && entries.len() > LONG_LIST)
    {
        session.command(setting).await?;
    }
    let (mut returned, mut were_reordered) = (Vec::with_capacity(entries.len()), false);
    let mut rest = &entries[..];
    while !rest.is_empty() {
        let chunk;
        (chunk, rest) = rest.split_at(list::update_rows(session.backend, rest, options.fields));
        let mut rows = write_chunk(session, chunk, options).await?;
        were_reordered |= !rows.is_sorted_by_key(|(_, position)| position);
        if options.reads_back && syntax.returning != Returning::Stored {
            let ids: Vec<_> = chunk.iter().map(|entry| entry.id).collect();
            rows = read::fresh(session, Which::each(&ids)).await?;
        }
        read::place(&mut returned, chunk.len(), rows);
    }
    let rows = entries
        .into_iter()
        .zip(returned)
        .map(|(entry, row)| row.map_or(Written::Counted(entry.next), Written::Returned));
    Ok(WrittenRows { rows: rows.collect(), were_reordered })
}

/// Runs one UPDATE, and gives the rows that it returns, each with its position.
async fn write_chunk<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    chunk: &[Entry<'_, M>],
    WriteOptions { fields, kept, .. }: WriteOptions<'_>,
) -> Result<Vec<(M, usize)>, Error> {
    let backend = session.backend;
    let (count, rows) = if let [entry] = chunk {
        let expected = entry.expected.as_ref();
        let mut write = Write { kept, ..Write::fields(entry.id, entry.row, fields, expected) };
        match write.execute(session, expected, entry.next.clone()).await? {
            None => (0, Vec::new()),
            Some(Written::Counted(_)) => (1, Vec::new()),
            Some(Written::Returned(row)) => (1, vec![(row, 0)]),
        }
    } else if session.syntax().returning == Returning::Stored {
        let rows =
            session.fetch::<M, ByText, _>(list::update(backend, chunk, fields, kept), Numbered(true)).await?;
        (rows.len(), rows)
    } else {
        (session.execute::<ByText>(list::update(backend, chunk, fields, kept)).await?, Vec::new())
    };
    if count == chunk.len() { Ok(rows) } else { Err(Error::stale_somewhere(M::LAYOUT.name())) }
}
