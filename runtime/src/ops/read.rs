//! Plain and locking reads: the steps that the operations share.

use std::time::Duration;

use super::timed_lock;
use crate::backend::Backend;
use crate::backend::facts::Key;
use crate::backend::locks::{Timeouts, Wait};
use crate::driver::Driver;
use crate::driver::rows::{Numbered, RowMapper};
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::lock::{LockMode, Locking};
use crate::model::values::{Clause, Record};
use crate::session::Session;
use crate::sql::admission::Variation;
use crate::sql::restriction::{Guard, Restriction};
use crate::sql::syntax::{GeneratedKey, Render};
use crate::sql::{ByText, Find, GuardedFind, Sql, list};
use crate::types::error::Error;
use crate::types::observe;
use crate::types::tag::Tag;

/// The rows that a SELECT is after.
pub(crate) enum Which<'a, 'c, M: Versioned, DB> {
    Key(&'a M::Id),
    /// The row with this key, if it matches.
    KeyIf(&'a M::Id, &'a mut Clause<'c, DB>),
    /// The row with this key, numbered 1 if it matches and 0 if not.
    KeyTested(&'a M::Id, &'a mut Clause<'c, DB>),
    /// The row with this key, if one of these assignments is false as a comparison.
    KeyWithout(&'a M::Id, &'a mut Clause<'c, DB>),
    /// The row with this key, if the version in this slot passes a test.
    KeyAt(&'a M::Id, usize, &'static str),
    /// The one row that should match. A second is read to show that it is not alone.
    Only(&'a mut Clause<'c, DB>),
    /// In the given order, or else by key.
    Filter {
        filter: Option<&'a mut Clause<'c, DB>>,
        order: Option<&'a mut Clause<'c, DB>>,
        limit: Option<i64>,
    },
    /// Each numbered with its position in the list.
    List(&'a [&'a M::Id]),
    /// The row that was just inserted under this key, of which the database has generated a part.
    Generated(&'a M::Id, &'static GeneratedKey),
    /// As `Generated`, where a condition gives the other parts of the key. The list has the generated ones.
    Inserted(&'a mut Clause<'c, DB>, &'a [&'static str], &'static GeneratedKey),
    /// The row that meets a condition which the server has written.
    Described(&'a str),
}

impl<'a, 'c, M: Versioned, DB> Which<'a, 'c, M, DB> {
    /// A list, or the cheaper statement for a single key.
    pub fn each(ids: &'a [&'a M::Id]) -> Self {
        if let [id] = ids { Self::Key(id) } else { Self::List(ids) }
    }

    /// The row with this key, numbered 1 if it meets any `condition`.
    pub fn tested(id: &'a M::Id, condition: Option<&'a mut Clause<'c, DB>>) -> Self {
        condition.map_or(Self::Key(id), |condition| Self::KeyTested(id, condition))
    }

    /// How many rows the caller has named.
    fn named_rows(&self) -> usize {
        match self {
            Self::List(ids) => ids.len(),
            Self::Filter { .. } => 0,
            _ => 1,
        }
    }

    pub fn numbering(&self) -> Numbered {
        Numbered(matches!(self, Self::KeyTested(..) | Self::List(_)))
    }
}

/// How a SELECT locks its rows, and for how long it may run.
pub(super) struct Form {
    pub within: Restriction,
    pub lock: Option<(LockMode, Wait)>,
    pub limit: Option<Duration>,
}

impl From<Restriction> for Form {
    fn from(within: Restriction) -> Self {
        Self { within, lock: None, limit: None }
    }
}

fn statement<'a, M: Record<DB>, DB: Backend>(
    backend: &DB,
    which: &'a Which<M, DB>,
    form: &Form,
) -> Sql<'a, DB> {
    let (layout, within) = (M::LAYOUT, &form.within);
    let mut sql = Sql::read();
    if form.limit.is_some() {
        sql.vary(Variation::Limit);
    }
    match matches!(which, Which::List(_)) {
        false if form.limit.is_none() => sql.text("SELECT "),
        joins => sql.text((backend.syntax().select)(joins, form.limit)),
    };
    sql.node(M::selection());
    match which {
        Which::Key(id) => sql.text(" FROM ").table(layout).where_key::<M>(backend, within, id),
        Which::KeyIf(id, filter) => {
            sql.text(" FROM ").table(layout).where_key::<M>(backend, within, id).and(&***filter)
        }
        Which::KeyWithout(id, assignments) => {
            sql.text(" FROM ").table(layout).where_key::<M>(backend, within, id);
            sql.text(" AND FALSE IN (").clause(&***assignments).text(")")
        }
        Which::KeyAt(id, slot, test) => {
            sql.text(" FROM ").table(layout).where_key::<M>(backend, within, id);
            sql.text(" AND ").name(layout.versions[*slot].name).text(*test)
        }
        Which::KeyTested(id, test) => sql
            .text(", CASE WHEN ")
            .clause(&***test)
            .text(" THEN 1 ELSE 0 END FROM ")
            .table(layout)
            .where_key::<M>(backend, within, id),
        Which::Only(filter) => {
            sql.text(" FROM ")
                .table(layout)
                .where_within::<M>(backend, within)
                .and(&***filter)
                .text(" ORDER BY ");
            sql.list(layout.keys, ", ", |sql, key| sql.column(layout, key.name)).text(" LIMIT 2")
        }
        Which::Described(condition) => {
            sql.text(" FROM ").table(layout).text(" WHERE ").text(*condition).once().and_filters(within)
        }
        Which::Filter { filter, order, limit } => {
            sql.text(" FROM ").table(layout).where_within::<M>(backend, within);
            sql.list(filter, "", |sql, filter| sql.and(&***filter)).text(" ORDER BY ");
            match order {
                Some(order) => sql.clause(&***order),
                None => sql.list(layout.keys, ", ", |sql, key| sql.column(layout, key.name)),
            };
            sql.list(*limit, "", |sql, limit| sql.text(" LIMIT ").node(DB::bind_integer(limit)))
        }
        Which::List(ids) => {
            sql.vary_as_list((form.lock, form.limit), 0);
            list::select::<M, DB>(backend, within, &mut sql, ids)
        }
        Which::Inserted(condition, keys, generated) => {
            sql.text(" FROM ").table(layout).text(" WHERE 1 = 1").and(&***condition).and_filters(within);
            sql.list(*keys, "", |sql, key| {
                sql.text(" AND ")
                    .text(generated.value)
                    .text(" > 0 AND ")
                    .name(key)
                    .text(" = ")
                    .text(generated.value)
            })
        }
        Which::Generated(id, generated) => {
            sql.text(" FROM ")
                .table(layout)
                .text(" WHERE ")
                .text(generated.value)
                .text(" > 0")
                .and_filters(within);
            sql.list(layout.keys.iter().enumerate(), "", |sql, (index, key)| {
                sql.text(" AND ").name(key.name).text(" = ");
                if key.generated { sql.text(generated.value) } else { sql.node(M::key_value(id, index)) }
            })
        }
    };
    if let Some((mode, wait)) = form.lock {
        sql.list((backend.dialect().locks().clause)(mode, wait), "", Sql::text);
    }
    sql
}

pub(super) async fn select<M: Record<D::Backend>, D: Driver, S: RowMapper<M>>(
    session: &mut Session<'_, D>,
    which: &mut Which<'_, '_, M, D::Backend>,
    form: &Form,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let backend = session.backend;
    let has_clause = form.lock.is_some() && session.locks().has_row_locks();
    let is_find = matches!(which, Which::Key(_)) && !has_clause;
    Ok(match form.within.guard {
        _ if !is_find => session.fetch::<M, ByText, S>(statement(backend, which, form), mapper).await?,
        Guard::Needless => session.fetch::<M, Find<M>, S>(statement(backend, which, form), mapper).await?,
        _ => session.fetch::<M, GuardedFind<M>, S>(statement(backend, which, form), mapper).await?,
    })
}

/// Reads without a lock.
pub(crate) async fn plain<M: Record<D::Backend>, D: Driver, S: RowMapper<M>>(
    session: &mut Session<'_, D>,
    mut which: Which<'_, '_, M, D::Backend>,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    // The guard settles the facts before a closure runs on the row, so that it need not run again.
    let form = session.guarded(true).into();
    let rows = select(session, &mut which, &form, mapper).await?;
    session.confirm_by(rows.len()).await?;
    Ok(rows)
}

/// Reads the latest state of rows that we have just tried to write.
pub(crate) async fn fresh<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    mut which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    // The write may have missed because of its guard, which the read then settles.
    let (form, mapper) =
        (Form { within: session.guarded(true), ..latest(session, true)? }, which.numbering());
    let rows = select(session, &mut which, &form, mapper).await?;
    session.confirm_by(rows.len()).await?;
    Ok(rows)
}

/// Reads rows that we hold or have just written, even if that has moved them out of the model's `base_query`.
pub(crate) async fn own<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    let mapper = which.numbering();
    own_with(session, which, mapper).await
}

pub(crate) async fn own_with<M: Record<D::Backend>, D: Driver, S: RowMapper<M> + Copy>(
    session: &mut Session<'_, D>,
    mut which: Which<'_, '_, M, D::Backend>,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    // A hidden row may have the same key, as under an index that is unique only among the rows which are not deleted.
    if M::LAYOUT.has_base_query && session.facts().key != Key::Unique {
        let form = latest(session, true)?;
        let rows = select(session, &mut which, &form, mapper).await?;
        if rows.len() >= which.named_rows() {
            return Ok(rows);
        }
    }
    unscoped_with(session, which, mapper).await
}

/// Reads the latest state of rows, whether or not the model's `base_query` hides them.
pub(crate) async fn unscoped_with<M: Record<D::Backend>, D: Driver, S: RowMapper<M>>(
    session: &mut Session<'_, D>,
    mut which: Which<'_, '_, M, D::Backend>,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let form = latest(session, false)?;
    select(session, &mut which, &form, mapper).await
}

/// How many rows have this key, inside the call's scope or outside it.
pub(super) async fn count_in_table<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
) -> Result<usize, Error> {
    let mut form = latest(session, false)?;
    form.within.has_filters = false;
    Ok(select::<M, D, _>(session, &mut Which::Key(id), &form, Numbered(false)).await?.len())
}

/// Fails unless the rows that we have just written are within the call's scope. The write must then be undone.
pub(crate) async fn check_scope<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    ids: &[&M::Id],
) -> Result<(), Error> {
    if session.scope().is_none() {
        return Ok(());
    }
    let mut form = latest(session, false)?;
    form.within.has_filters = true;
    for chunk in ids.chunks(list::chunk_rows(session.backend, M::LAYOUT.keys.len())) {
        let mut which = Which::<M, _>::each(chunk);
        let mapper = which.numbering();
        if Box::pin(select(session, &mut which, &form, mapper)).await?.len() < chunk.len() {
            return Err(Error::OutOfScope { table: session.table });
        }
    }
    Ok(())
}

/// Where plain reads use a snapshot, one inside a transaction could show an old snapshot, or fix the snapshot for later
/// reads. There the read locks, unless it is the first plain one of a transaction that is about to end.
fn latest<D: Driver>(session: &mut Session<'_, D>, is_scoped: bool) -> Result<Form, Error> {
    let locks = session.locks().plain_reads_use_snapshot
        && session.depth()? > 0
        && !session.is_in_short_transaction();
    Ok(Form {
        lock: locks.then_some((LockMode::Exclusive, Wait::Queue)),
        ..session.unguarded(is_scoped).into()
    })
}

/// Reads with a lock, within the session's lock timeout. Where timeouts are per transaction it is the frame that sets
/// one, so a caller that has a timeout must open a frame.
pub(crate) async fn locked<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
) -> Result<Vec<(M, usize)>, Error> {
    let mapper = which.numbering();
    locked_with(session, which, locking, mapper).await
}

pub(crate) async fn locked_with<M: Record<D::Backend>, D: Driver, S: RowMapper<M> + Copy>(
    session: &mut Session<'_, D>,
    mut which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let _wait = observe::LockWait::start(session.table);
    session.take_write_lock(M::LAYOUT).await?;
    let rows = lock_rows(session, &mut which, locking, mapper).await?;
    if !session.facts().has_policies || locking.skip_locked || rows.len() >= which.named_rows() {
        return Ok(rows);
    }
    // A row policy hides from a locking read the rows that we may see but not update.
    let form = session.unguarded(locking.is_scoped).into();
    let visible = select(session, &mut which, &form, mapper).await?.len();
    if visible <= rows.len() {
        return Ok(rows);
    }
    // They may also have been inserted just now.
    let rows = lock_rows(session, &mut which, locking, mapper).await?;
    if rows.len() < visible { Err(Error::refused(session.table)) } else { Ok(rows) }
}

/// Runs the locking statement. Its guard keeps it from a table on which row locks would hold nothing, and settles the
/// facts for a write that follows.
async fn lock_rows<M: Record<D::Backend>, D: Driver, S: RowMapper<M> + Copy>(
    session: &mut Session<'_, D>,
    which: &mut Which<'_, '_, M, D::Backend>,
    locking: Locking,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let timeout = session.lock_timeout();
    let has_guard = session.locks().has_row_locks() || locking.mode == LockMode::NoKey;
    let wait = match timeout {
        _ if locking.skip_locked => Wait::Skip,
        Some(Duration::ZERO) => Wait::Fail,
        _ => Wait::Queue,
    };
    let within =
        if has_guard { session.guarded(locking.is_scoped) } else { session.unguarded(locking.is_scoped) };
    let form = Form { within, lock: Some((locking.mode, wait)), limit: None };
    let servers_limit = Duration::from_secs(session.facts().lock_wait);
    let timeout = timeout.or((session.waits_in_steps() && wait == Wait::Queue).then_some(servers_limit));
    let rows = match timeout.filter(|_| session.locks().timeouts == Timeouts::PerConnection) {
        Some(timeout) => {
            timed_lock::select_within(session, which, form.within, locking.mode, wait, timeout, mapper)
                .await?
        }
        None => select(session, which, &form, mapper).await?,
    };
    if has_guard {
        session.confirm_by(rows.len()).await?;
    }
    Ok(rows)
}

/// Where the database limits a write's wait only in whole seconds, first locks its row within the call's timeout,
/// or in short steps.
pub(crate) async fn lock_in_time<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
) -> Result<(), Error> {
    if locks_before_writing(session) {
        locked::<M, D>(session, Which::Key(id), Locking::FOR_WRITE).await?;
    }
    Ok(())
}

pub(super) fn locks_before_writing<D: Driver>(session: &Session<'_, D>) -> bool {
    (session.lock_timeout().is_some() && session.locks().timeouts == Timeouts::PerConnection)
        || session.waits_in_steps()
}

/// Locks rows in the order of `ids`, and gives each at its position.
pub(crate) async fn locked_list<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    ids: &[&M::Id],
    locking: Locking,
) -> Result<Vec<Option<M>>, Error> {
    let mut rows = Vec::with_capacity(ids.len());
    for chunk in ids.chunks(list::chunk_rows(session.backend, M::LAYOUT.keys.len())) {
        place(&mut rows, chunk.len(), locked(session, Which::each(chunk), locking).await?)?;
    }
    Ok(rows)
}

/// Appends `count` places to `rows`, and fills those that the numbers name.
pub(crate) fn place<M: Versioned>(
    rows: &mut Vec<Option<M>>,
    count: usize,
    numbered: Vec<(M, usize)>,
) -> Result<(), Error> {
    let start = rows.len();
    rows.resize_with(start + count, || None);
    for (row, position) in numbered {
        if rows[start + position.min(count - 1)].replace(row).is_some() {
            return Err(Error::Ambiguous { table: M::LAYOUT.name() });
        }
    }
    Ok(())
}

/// The one row that a read should have found.
pub(crate) fn only<M: Versioned>(rows: Vec<(M, usize)>) -> Result<M, Error> {
    single(M::LAYOUT, rows).map(|(row, _)| row)
}

/// As [`only`], for rows of any type.
pub(crate) fn single<T>(layout: &Layout, mut rows: Vec<T>) -> Result<T, Error> {
    match rows.pop() {
        None => Err(Error::not_found(layout.name())),
        Some(_) if !rows.is_empty() => Err(Error::Ambiguous { table: layout.name() }),
        Some(row) => Ok(row),
    }
}

/// The error for a row that is not at the `expected` versions. It shows the same ones of the stored row, or else all.
pub(crate) fn stale<M: Versioned>(expected: &Tag, stored: &M) -> Error {
    let slots = expected.slots().or_if_empty(M::LAYOUT.all_slots());
    Error::stale(M::LAYOUT.name(), expected.clone(), Tag::of(stored).only(slots)).about(&M::id_of(stored))
}

pub(crate) fn verify<M: Versioned>(expected: &Tag, stored: &M) -> Result<(), Error> {
    if expected.matches(stored) { Ok(()) } else { Err(stale(expected, stored)) }
}
