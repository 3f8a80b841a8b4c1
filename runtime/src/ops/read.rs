//! Plain and locking reads: the steps that the operations share.

use std::any::type_name;
use std::time::Duration;

use super::timed_lock;
use crate::backend::Backend;
use crate::backend::locks::{Timeouts, Wait};
use crate::driver::Driver;
use crate::driver::rows::{Numbered, RowMapper};
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::lock::{LockMode, Locking};
use crate::model::values::{Clause, Model};
use crate::session::Session;
use crate::sql::syntax::{GeneratedKey, Render};
use crate::sql::{ByText, Find, Sql, list};
use crate::types::error::Error;
use crate::types::observe;
use crate::types::settings::whole_millis;
use crate::types::tag::Tag;

/// The rows that a SELECT is after.
pub(crate) enum Which<'a, 'c, M: Versioned, DB> {
    Key(&'a M::Id),
    /// The row with this key, if it matches.
    KeyIf(&'a M::Id, &'a mut Clause<'c, DB>),
    /// The row with this key, numbered 1 if it matches and 0 if not.
    KeyTested(&'a M::Id, &'a mut Clause<'c, DB>),
    /// In the given order, or else by key.
    Filter {
        filter: &'a mut Clause<'c, DB>,
        order: Option<&'a mut Clause<'c, DB>>,
        limit: Option<i64>,
    },
    /// Each numbered with its position in the list.
    List(&'a [&'a M::Id]),
    /// The row that was just inserted under this key, of which the database has generated a part.
    Generated(&'a M::Id, &'static GeneratedKey),
}

impl<'a, M: Versioned, DB> Which<'a, '_, M, DB> {
    /// A list, or the cheaper statement for a single key.
    pub fn each(ids: &'a [&'a M::Id]) -> Self {
        if let [id] = ids { Self::Key(id) } else { Self::List(ids) }
    }

    fn numbering(&self) -> Numbered {
        Numbered(matches!(self, Self::KeyTested(..) | Self::List(_)))
    }
}

/// How a SELECT locks its rows, and for how long it may run.
#[derive(Clone, Copy, Default)]
pub(super) struct Form {
    pub lock: Option<(LockMode, Wait)>,
    pub limit: Option<Duration>,
}

fn statement<'a, M: Model<DB>, DB: Backend>(
    backend: &DB,
    which: &'a Which<M, DB>,
    form: Form,
) -> Sql<'a, DB> {
    let layout = M::LAYOUT;
    let mut sql = Sql::read();
    if let Some(limit) = form.limit {
        sql.vary((type_name::<(M, Form)>(), whole_millis(limit)));
    }
    match matches!(which, Which::List(_)) {
        false if form.limit.is_none() => sql.text("SELECT "),
        joins => sql.text((backend.syntax().select)(joins, form.limit)),
    };
    sql.node(M::selection());
    match which {
        Which::Key(id) => sql.text(" FROM ").table(layout).where_key::<M>(id),
        Which::KeyIf(id, filter) => sql.text(" FROM ").table(layout).where_key::<M>(id).and(&***filter),
        Which::KeyTested(id, test) => sql
            .text(", CASE WHEN ")
            .clause(&***test)
            .text(" THEN 1 ELSE 0 END FROM ")
            .table(layout)
            .where_key::<M>(id),
        Which::Filter { filter, order, limit } => {
            sql.text(" FROM ").table(layout).text(" WHERE ").clause(&***filter).text(" ORDER BY ");
            match order {
                Some(order) => sql.clause(&***order),
                None => sql.list(layout.keys, ", ", |sql, key| sql.column(layout, key.name)),
            };
            sql.list(*limit, "", |sql, limit| sql.text(" LIMIT ").node(DB::bind_integer(limit)))
        }
        Which::List(ids) => list::select::<M, DB>(backend, &mut sql, ids),
        Which::Generated(id, generated) => {
            sql.text(" FROM ").table(layout).text(" WHERE ").text(generated.value).text(" > 0");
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

pub(super) async fn select<M: Model<D::Backend>, D: Driver, S: RowMapper<M>>(
    session: &mut Session<D>,
    which: &mut Which<'_, '_, M, D::Backend>,
    form: Form,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let backend = session.backend;
    let has_clause = form.lock.is_some() && session.locks().has_row_locks();
    Ok(if matches!(which, Which::Key(_)) && !has_clause {
        session.fetch::<M, Find<M>, S>(statement(backend, which, form), mapper).await?
    } else {
        session.fetch::<M, ByText, S>(statement(backend, which, form), mapper).await?
    })
}

/// Reads without a lock.
pub(crate) async fn plain<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    let mapper = which.numbering();
    plain_with(session, which, mapper).await
}

pub(crate) async fn plain_with<M: Model<D::Backend>, D: Driver, S: RowMapper<M>>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    select(session, &mut which, Form::default(), mapper).await
}

/// Reads rows that we have just written or tried to. Where plain reads use a snapshot, one inside a transaction would
/// show an old snapshot, or fix the snapshot for the caller's later reads. There this is a locking read.
pub(crate) async fn fresh<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    let mapper = which.numbering();
    fresh_with(session, which, mapper).await
}

pub(crate) async fn fresh_with<M: Model<D::Backend>, D: Driver, S: RowMapper<M>>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let locks = session.locks().plain_reads_use_snapshot && session.depth()? > 0;
    let lock = locks.then_some((LockMode::Exclusive, Wait::Queue));
    select(session, &mut which, Form { lock, limit: None }, mapper).await
}

/// Reads with a lock, within the session's lock timeout. Where timeouts are per transaction it is the frame that sets
/// one, so a caller that has a timeout must open a frame.
pub(crate) async fn locked<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
) -> Result<Vec<(M, usize)>, Error> {
    let mapper = which.numbering();
    locked_with(session, which, locking, mapper).await
}

pub(crate) async fn locked_with<M: Model<D::Backend>, D: Driver, S: RowMapper<M> + Copy>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
    mapper: S,
) -> Result<Vec<S::Output>, Error> {
    let _wait = observe::LockWait::start(session.table);
    let timeout = session.lock_timeout();
    let wait = match timeout {
        _ if locking.skip_locked => Wait::Skip,
        Some(Duration::ZERO) => Wait::Fail,
        _ => Wait::Queue,
    };
    session.take_write_lock(M::LAYOUT).await?;
    match timeout.filter(|_| session.locks().timeouts == Timeouts::PerConnection) {
        Some(timeout) => {
            timed_lock::select_within(session, &mut which, locking.mode, wait, timeout, mapper).await
        }
        None => {
            select(session, &mut which, Form { lock: Some((locking.mode, wait)), limit: None }, mapper).await
        }
    }
}

/// Where the database limits a write's wait only in whole seconds, first locks its row within the timeout of the
/// transaction around the call.
pub(crate) async fn lock_in_time<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
) -> Result<(), Error> {
    if session.is_in_timed_transaction() && session.locks().timeouts == Timeouts::PerConnection {
        locked::<M, D>(session, Which::Key(id), Locking::FOR_WRITE).await?;
    }
    Ok(())
}

/// Locks rows in the order of `ids`, and gives each at its position.
pub(crate) async fn locked_list<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    ids: &[&M::Id],
    locking: Locking,
) -> Result<Vec<Option<M>>, Error> {
    let mut rows = Vec::with_capacity(ids.len());
    for chunk in ids.chunks(list::chunk_rows(session.backend, M::LAYOUT.keys.len())) {
        place(&mut rows, chunk.len(), locked(session, Which::each(chunk), locking).await?);
    }
    Ok(rows)
}

/// Appends `count` places to `rows`, and fills those that the numbers name.
pub(crate) fn place<M>(rows: &mut Vec<Option<M>>, count: usize, numbered: Vec<(M, usize)>) {
    let start = rows.len();
    rows.resize_with(start + count, || None);
    for (row, position) in numbered {
        rows[start + position.min(count - 1)] = Some(row);
    }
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

/// Why a write at `expected` matched no row.
pub(crate) async fn explain_miss<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    expected: Option<&Tag>,
) -> Error {
    fresh::<M, D>(session, Which::Key(id))
        .await
        .and_then(only)
        .map_or_else(|error| error, |row| stale(&expected.cloned().unwrap_or_default(), &row))
}
