//! Plain and locking reads: the steps that the operations share.

use std::any::type_name;
use std::time::{Duration, Instant};

use crate::dialect::{Backend, Family, whole_millis};
use crate::driver::Driver;
use crate::session::Session;
use crate::sql::{ByText, Clause, Find, Sql, batch, row};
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
    /// The row that InnoDB has just inserted under a generated key.
    Generated,
}

impl<'a, M: Versioned, DB> Which<'a, '_, M, DB> {
    /// A list, or the cheaper statement for a single key.
    pub fn each(ids: &'a [&'a M::Id]) -> Self {
        if let [id] = ids { Self::Key(id) } else { Self::List(ids) }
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
        Which::Generated => {
            sql.text(" FROM ").table(layout).text(" WHERE LAST_INSERT_ID() > 0 AND (");
            sql.key_names(layout).text(") = LAST_INSERT_ID()")
        }
    };
    sql.text(form.lock).text(form.wait);
    sql
}

async fn select<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    which: &mut Which<'_, '_, M, D::Backend>,
    form: Form,
) -> Result<Vec<(M, usize)>, Error> {
    let numbered = matches!(which, Which::KeyTested(..) | Which::List(_));
    let rows = if matches!(which, Which::Key(_)) && form.lock.is_empty() {
        M::fetch::<D, Find<M>>(&mut session.driver, statement(which, form), false)
    } else {
        M::fetch::<D, ByText>(&mut session.driver, statement(which, form), numbered)
    };
    Ok(rows.get().await?)
}

/// Reads without a lock.
pub(crate) async fn plain<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    select(session, &mut which, Form::new("", "")).await
}

/// Reads rows that we have just written or tried to. Inside an InnoDB transaction this must be a locking read:
/// a plain one would show an old snapshot, or fix the snapshot for the caller's later reads.
pub(crate) async fn fresh<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
) -> Result<Vec<(M, usize)>, Error> {
    let locks = Session::<D>::FAMILY == Family::InnoDb && session.depth()? > 0;
    select(session, &mut which, Form::new(if locks { Session::<D>::DIALECT.lock_exclusive } else { "" }, ""))
        .await
}

/// Reads with a lock, within the session's lock timeout. On PostgreSQL a failure leaves that timeout set, so a
/// caller that has one must roll back a frame.
pub(crate) async fn locked<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    mut which: Which<'_, '_, M, D::Backend>,
    locking: Locking,
) -> Result<Vec<(M, usize)>, Error> {
    let _wait = observe::LockWait::start(session.table);
    let dialect = Session::<D>::DIALECT;
    let lock = match locking.mode {
        Mode::Exclusive => dialect.lock_exclusive,
        Mode::NoKey => dialect.lock_no_key,
        Mode::Shared => dialect.lock_shared,
    };
    if dialect.family == Family::Sqlite {
        if !session.writing {
            session.execute::<ByText>(row::take_write_lock(M::LAYOUT)).await?;
        }
        return select(session, &mut which, Form::new("", "")).await;
    }
    let timeout = match session.retry.settings.lock_timeout {
        _ if locking.skip_locked => {
            return select(session, &mut which, Form::new(lock, " SKIP LOCKED")).await;
        }
        None => return select(session, &mut which, Form::new(lock, "")).await,
        Some(timeout) => timeout,
    };
    if dialect.family == Family::InnoDb {
        // The server's own limit can end a wait early, and ours can end a statement that never waited. So the
        // wait goes on while there is time, and the last try does not wait.
        let (start, mut left) = (Instant::now(), timeout);
        while !left.is_zero() {
            let form = Form { limit: Some(left), lock, wait: "" };
            let error = match select(session, &mut which, form).await {
                Err(error) => session.diagnose(error).await,
                rows => return rows,
            };
            if !matches!(error, Error::LockUnavailable(_)) || !session.survived() {
                return Err(error);
            }
            left = timeout.saturating_sub(start.elapsed());
        }
    } else if timeout > Duration::ZERO {
        session.command(&(dialect.limit_waits)(timeout)).await?;
        let rows = select(session, &mut which, Form::new(lock, "")).await?;
        session.command(dialect.restore_waits).await?;
        return Ok(rows);
    }
    select(session, &mut which, Form::new(lock, " NOWAIT")).await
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
pub(crate) fn only<M: Versioned>(mut rows: Vec<(M, usize)>) -> Result<M, Error> {
    match rows.pop() {
        None => Err(Error::not_found(M::LAYOUT.name())),
        Some(_) if !rows.is_empty() => Err(Error::Ambiguous { table: M::LAYOUT.name() }),
        Some((row, _)) => Ok(row),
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
