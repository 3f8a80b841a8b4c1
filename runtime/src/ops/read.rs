//! Plain and locking reads: the steps that the operations share.

use std::any::type_name;
use std::time::{Duration, Instant};

use crate::dialect::{Backend, Family, whole_millis};
use crate::driver::Driver;
use crate::model::layout::Layout;
use crate::model::{Numbered, Shape};
use crate::session::Session;
use crate::sql::{ByText, Clause, Find, Sql, batch, row, text_of};
use crate::{Error, Model, Tag, Versioned, observe};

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
    /// The row that InnoDB has just inserted under this key, of which it has generated a part.
    Generated(&'a M::Id),
}

impl<'a, M: Versioned, DB> Which<'a, '_, M, DB> {
    /// A list, or the cheaper statement for a single key.
    pub fn each(ids: &'a [&'a M::Id]) -> Self {
        if let [id] = ids { Self::Key(id) } else { Self::List(ids) }
    }

    fn shape(&self) -> Numbered {
        Numbered(matches!(self, Self::KeyTested(..) | Self::List(_)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Exclusive,
    NoKey,
    Shared,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Locking {
    pub mode: Mode,
    pub skip_locked: bool,
}

impl Locking {
    pub const EXCLUSIVE: Self = Self { mode: Mode::Exclusive, skip_locked: false };
    /// The lock that an UPDATE takes. PostgreSQL strengthens it by itself if a unique column then changes.
    pub const FOR_WRITE: Self = Self { mode: Mode::NoKey, skip_locked: false };
}

/// What a SELECT has around its rows.
struct Form {
    limit: Option<Duration>,
    lock: &'static str,
    wait: &'static str,
}

impl Form {
    const fn new(lock: &'static str, wait: &'static str) -> Self {
        Self { limit: None, lock, wait }
    }
}

fn statement<'a, M: Model<DB>, DB: Backend>(which: &'a Which<M, DB>, form: Form) -> Sql<'a, DB> {
    let layout = M::LAYOUT;
    let mut sql = Sql::new();
    if let Some(limit) = form.limit {
        sql.vary((type_name::<(M, Form)>(), whole_millis(limit)));
    }
    match matches!(which, Which::List(_)) {
        false if form.limit.is_none() => sql.text("SELECT "),
        joins => sql.text((DB::DIALECT.opening)("SELECT", joins, form.limit)),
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
        Which::List(ids) => batch::select::<M, DB>(&mut sql, ids),
        Which::Generated(id) => {
            sql.text(" FROM ").table(layout).text(" WHERE LAST_INSERT_ID() > 0");
            sql.list(layout.keys.iter().enumerate(), "", |sql, (index, key)| {
                sql.text(" AND ").name(key.name).text(" = ");
                if key.generated { sql.text("LAST_INSERT_ID()") } else { sql.node(M::key_value(id, index)) }
            })
        }
    };
    sql.text(form.lock).text(form.wait);
    sql
}

async fn select<M: Model<D::Backend>, D: Driver, S: Shape<M>>(
    session: &mut Session<D>,
    which: &mut Which<'_, '_, M, D::Backend>,
    form: Form,
    shape: S,
) -> Result<Vec<S::Output>, Error> {
    let rows = if matches!(which, Which::Key(_)) && form.lock.is_empty() {
        M::fetch_as::<D, Find<M>, S>(&mut session.driver, statement(which, form), shape)
    } else {
        M::fetch_as::<D, ByText, S>(&mut session.driver, statement(which, form), shape)
    };
    Ok(rows.get().await?)
}

/// Reads without a lock.
pub(crate) async fn plain<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    let shape = which.shape();
    plain_as(session, which, shape).await
}

pub(crate) async fn plain_as<M: Model<D::Backend>, D: Driver, S: Shape<M>>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    shape: S,
) -> Result<Vec<S::Output>, Error> {
    select(session, &mut which, Form::new("", ""), shape).await
}

/// Reads rows that we have just written or tried to. Inside an InnoDB transaction this must be a locking read:
/// a plain one would show an old snapshot, or fix the snapshot for the caller's later reads.
pub(crate) async fn fresh<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    let shape = which.shape();
    fresh_as(session, which, shape).await
}

pub(crate) async fn fresh_as<M: Model<D::Backend>, D: Driver, S: Shape<M>>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    shape: S,
) -> Result<Vec<S::Output>, Error> {
    let locks = Session::<D>::FAMILY == Family::InnoDb && session.depth()? > 0;
    let lock = if locks { Session::<D>::DIALECT.lock_exclusive } else { "" };
    select(session, &mut which, Form::new(lock, ""), shape).await
}

/// Reads with a lock, within the session's lock timeout. On PostgreSQL it is the frame that sets that timeout, so a
/// caller that has one must open a frame.
pub(crate) async fn locked<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
) -> Result<Vec<(M, usize)>, Error> {
    let shape = which.shape();
    locked_as(session, which, locking, shape).await
}

pub(crate) async fn locked_as<M: Model<D::Backend>, D: Driver, S: Shape<M> + Copy>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
    shape: S,
) -> Result<Vec<S::Output>, Error> {
    let _wait = observe::LockWait::start(session.table);
    let (dialect, timeout) = (Session::<D>::DIALECT, session.lock_timeout());
    let lock = match locking.mode {
        Mode::Exclusive => dialect.lock_exclusive,
        Mode::NoKey => dialect.lock_no_key,
        Mode::Shared => dialect.lock_shared,
    };
    let mut wait = match timeout {
        _ if dialect.family == Family::Sqlite => "",
        _ if locking.skip_locked => " SKIP LOCKED",
        Some(Duration::ZERO) => " NOWAIT",
        _ => "",
    };
    if dialect.family == Family::Sqlite && !session.writing {
        session.execute::<ByText>(row::take_write_lock(M::LAYOUT)).await?;
        session.retry.end_busy_wait();
    }
    if let (Some(timeout), Family::InnoDb) = (timeout, dialect.family) {
        let start = Instant::now();
        open_table(session, M::LAYOUT, lock, timeout).await?;
        // The server's own limit can end a wait early, and ours can end a statement that never waited. So the
        // wait goes on while there is time, and the last try does not wait.
        let mut left = timeout;
        while wait.is_empty() {
            match select(session, &mut which, Form { limit: Some(left), lock, wait }, shape).await {
                Err(error) => pass_lock_timeout(session, error).await.map(drop)?,
                rows => return rows,
            }
            left = timeout.saturating_sub(start.elapsed());
            wait = if left.is_zero() { " NOWAIT" } else { "" };
        }
    }
    select(session, &mut which, Form::new(lock, wait), shape).await
}

/// Takes InnoDB's lock on a table's definition within `timeout`. Behind DDL, preparing a statement waits for that
/// lock whatever limit the statement carries, so this one is sent as text.
async fn open_table<D: Driver>(
    session: &mut Session<D>,
    layout: &Layout,
    lock: &'static str,
    timeout: Duration,
) -> Result<(), Error> {
    // A busy server can run out of time without having waited, so a short timeout gets a few tries of this length.
    const SHORTEST_TRY: Duration = Duration::from_millis(30);
    const FEWEST_TRIES: u32 = 3;
    let (start, mut tries) = (Instant::now(), 0);
    loop {
        let limit = timeout.saturating_sub(start.elapsed()).max(SHORTEST_TRY);
        let script = {
            let mut sql =
                Sql::<D::Backend>::from_text((Session::<D>::DIALECT.opening)("SELECT", false, Some(limit)));
            text_of(sql.text("1 FROM ").table(layout).text(" LIMIT 0").text(lock))?
        };
        let Err(error) = session.driver.script(&script).get().await else { return Ok(()) };
        let error = pass_lock_timeout(session, error.into()).await?;
        tries += 1;
        if tries >= FEWEST_TRIES && start.elapsed() >= timeout {
            return Err(error);
        }
    }
}

/// Gives `Ok` if InnoDB has only ended a wait for a lock, so that the statement can be tried again.
async fn pass_lock_timeout<D: Driver>(session: &mut Session<D>, error: Error) -> Result<Error, Error> {
    match session.diagnose(error).await {
        error @ Error::LockUnavailable(_) if session.survived() => Ok(error),
        error => Err(error),
    }
}

/// Before a write that InnoDB could limit only in whole seconds, locks its row within the timeout of the transaction
/// around the call.
pub(crate) async fn lock_in_time<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
) -> Result<(), Error> {
    if Session::<D>::FAMILY == Family::InnoDb && session.enclosing_timeout.is_some() {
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
    for chunk in ids.chunks(batch::chunk_rows::<D::Backend>(M::LAYOUT.keys.len())) {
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

/// As [`only`], for rows in any shape.
pub(crate) fn single<T>(layout: &Layout, mut rows: Vec<T>) -> Result<T, Error> {
    match rows.pop() {
        None => Err(Error::not_found(layout.name())),
        Some(_) if !rows.is_empty() => Err(Error::Ambiguous { table: layout.name() }),
        Some(row) => Ok(row),
    }
}

pub(crate) fn stale<M: Versioned>(expected: &Tag, stored: &M) -> Error {
    let slots = if expected.is_empty() { u64::MAX } else { expected.slots() };
    Error::stale(M::LAYOUT.name(), expected.clone(), Tag::of(stored).only(slots)).about(&M::id_of(stored))
}

pub(crate) fn verify<M: Versioned>(expected: &Tag, stored: &M) -> Result<(), Error> {
    if expected.matches(stored) { Ok(()) } else { Err(stale(expected, stored)) }
}

/// Why a write at `expected` matched no row.
pub(crate) async fn explain_miss<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    expected: &Tag,
) -> Error {
    fresh::<M, D>(session, Which::Key(id))
        .await
        .and_then(only)
        .map_or_else(|error| error, |row| stale(expected, &row))
}
