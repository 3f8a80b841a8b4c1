//! Inserts a row with its first versions, and gives it as it was stored.

use super::read::{self, Which};
use crate::backend::facts::{Key, Reaction};
use crate::driver::Driver;
use crate::driver::rows::{Numbered, Strings};
use crate::model::Versioned;
use crate::model::base_query::Always;
use crate::model::layout::{KeyColumn, VersionColumn};
use crate::model::values::{Clause, Record, Values};
use crate::session::frame::Scope;
use crate::session::{Session, retried, scoped};
use crate::sql::inserted::Inserted;
use crate::sql::restriction::Restriction;
use crate::sql::syntax::{Render, Returning};
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::tag::Tag;
use crate::types::version::Advance;

const UNKNOWN_KEY: Error = Error::Invalid(
    "the new row cannot be found by its key; give the key, or mark one that the table itself generates `skip_insertion`",
);

/// A model's INSERT with the versions that a new row starts at, and its key.
pub(super) async fn prepare<M: Record<D::Backend> + Values<M::Table, D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    mut row: M,
) -> Result<(M::Id, Clause<'static, D::Backend>), Error> {
    first_versions::<M, D>(session).await?().store_in(&mut row);
    Ok((M::id_of(&row), row.insert()))
}

/// Recalls the table, and gives what makes the versions of a new row.
pub(super) async fn first_versions<M: Versioned, D: Driver>(
    session: &mut Session<'_, D>,
) -> Result<impl Fn() -> Tag + use<M, D>, Error> {
    let is_left_out =
        |version: &VersionColumn| !version.inserted && !matches!(version.advance, Advance::ByDatabase);
    if M::LAYOUT.versions.iter().any(is_left_out) {
        return Err(Error::Invalid(
            "this call chooses the first version; remove `skip_insertion` from that field",
        ));
    }
    session.recall::<M>().await?;
    if M::LAYOUT.versions.iter().any(|version| version.is_time) {
        // The INSERT is built once, so it needs this connection's own time zone.
        retried!(session, Scope::Bare, session.confirm())?;
    }
    let zone = session.facts().zone;
    Ok(move || M::LAYOUT.first(zone))
}

pub(super) fn statement<'a, DB: Render>(
    insert: &'a Clause<DB>,
    end: impl FnOnce(&mut Sql<'a, DB>),
) -> Sql<'a, DB> {
    let mut sql = Sql::new();
    end(sql.clause(&**insert));
    sql
}

pub(super) fn has_generated_key<M: Versioned>() -> bool {
    M::LAYOUT.keys.iter().any(|key| key.generated)
}

pub(crate) async fn insert<M: Record<D::Backend> + Values<M::Table, D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    row: M,
) -> Result<M, Error> {
    let (id, mut insert) = prepare(session, row).await?;
    run(session, Some(&id), &mut insert).await
}

/// Without an `id`, the key is known only to the INSERT or to the database.
pub(super) async fn run<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: Option<&M::Id>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let scope = |session: &Session<'_, D>| match (session.syntax().returning, session.facts().insert) {
        _ if session.scope().is_some() && !can_test_tenant::<M, D>(session) => Scope::Atomic,
        (Returning::Never, _) | (_, Reaction::Anything) => Scope::Atomic,
        (_, Reaction::Plain) if !session.retry.has_polled() => Scope::Write,
        _ => Scope::Reread,
    };
    retried!(session, scope(session), async {
        if can_test_tenant::<M, D>(session) {
            return insert_returning(session, insert, true).await;
        }
        let row = attempt(session, id, insert).await?;
        read::check_scope::<M, D>(session, &[&M::id_of(&row)]).await.map(|()| row)
    })
}

/// Whether the INSERT itself can keep to the call's scope. A tenant is stored as it is given, unless a trigger steps in.
/// Other filters are tested on the stored row, since they may read a default or a rounded value.
fn can_test_tenant<M: Versioned, D: Driver>(session: &Session<'_, D>) -> bool {
    let facts = session.facts();
    session.scope().is_some_and(|scope| scope.is_only_tenant)
        && session.syntax().returning != Returning::Never
        && (facts.insert == Reaction::Plain && !facts.refuses_returning && !session.may_meet_twins())
        // The values go by the table's name, and such an alias can have no schema.
        && (M::LAYOUT.table)().schema.is_none()
}

pub(super) async fn attempt<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: Option<&M::Id>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    if session.may_meet_twins() {
        Box::pin(insert_among_twins(session, id, insert)).await
    } else {
        insert_row(session, id, insert).await
    }
}

/// The new row is looked for by its key within the scope, where an older one could be found in place of one that went
/// outside. So if several rows have the key, the insert is undone to see whether there is such an older one.
async fn insert_among_twins<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: Option<&M::Id>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let mut shared_key = None;
    let first = scoped!(session, Scope::Atomic, async {
        let row = insert_row::<M, D>(session, id, insert).await?;
        let key = M::id_of(&row);
        shared_key = (read::count_in_table::<M, D>(session, &key).await? > 1).then_some(key);
        if shared_key.is_none() { Ok(row) } else { Err(Error::refusal()) }
    });
    let Some(key) = shared_key else { return first };
    let is_taken = !read::own::<M, D>(session, Which::Key(&key)).await?.is_empty();
    if is_taken {
        Err(Error::OutOfScope { table: session.table })
    } else {
        insert_row(session, id, insert).await
    }
}

async fn insert_row<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: Option<&M::Id>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    if session.syntax().returning == Returning::Never {
        insert_and_read(session, id, insert).await
    } else if session.facts().insert == Reaction::Anything || session.facts().refuses_returning {
        Box::pin(insert_carefully(session, id.filter(|_| !has_generated_key::<M>()), insert)).await
    } else {
        insert_returning(session, insert, false).await
    }
}

/// For a table that stores the row or raises an error.
async fn insert_returning<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    insert: &mut Clause<'_, D::Backend>,
    tests_tenant: bool,
) -> Result<M, Error> {
    let (backend, values) = (session.backend, Inserted::of(session.backend, &**insert)?);
    if tests_tenant && (values.has_untyped_literal() || !M::LAYOUT.tenant.is_some_and(|it| values.has(it))) {
        return Err(session.distrust().await);
    }
    if values.is_empty() {
        session.confirm().await?;
    }
    let within = Restriction { has_filters: tests_tenant, ..session.guarded(false) };
    let rows = session.fetch::<M, ByText, _>(
        {
            let mut sql = statement(insert, |_| {});
            if !values.is_empty() {
                sql = values.with_condition(M::LAYOUT, &**insert, tests_tenant);
                sql.and_filters(&within).and_guard(backend, (M::LAYOUT.table)(), &within.guard);
            }
            if let Some(tenant) = M::LAYOUT.tenant.filter(|_| tests_tenant) {
                // PostgreSQL cuts off the spaces that do not fit the column, which would give another tenant.
                sql.text(" AND CAST(").column(M::LAYOUT, tenant).text(" AS TEXT) NOT LIKE '% '");
            }
            sql.returning::<M>();
            sql
        },
        Numbered(false),
    );
    let mut rows = rows.await?;
    if tests_tenant && rows.is_empty() {
        // The column's collation may yet take the two tenants for the same.
        return Err(session.distrust().await);
    }
    session.confirm_by(rows.len()).await?;
    if let Some((row, _)) = rows.pop_if(|_| session.facts().insert != Reaction::Plain) {
        rows = read::own(session, Which::Key(&M::id_of(&row))).await?;
    }
    stored(session, rows)
}

/// For a table that may drop the row or store it elsewhere, or that cannot return it.
async fn insert_carefully<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: Option<&M::Id>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    session.confirm().await?;
    let before = match id {
        Some(id) => read::own::<M, D>(session, Which::Key(id)).await?.pop(),
        None => None,
    };
    let mut id = id.cloned();
    // A view returns the row that its trigger was given, without the defaults of the table behind it.
    let may_be_view = session.facts().key == Key::Unknown && session.syntax().key_as_condition.is_some();
    if !session.facts().refuses_returning && !may_be_view {
        let rows =
            session.fetch::<M, ByText, _>(statement(insert, |sql| _ = sql.returning::<M>()), Numbered(false));
        id = rows.await?.pop().map(|(row, _)| M::id_of(&row)).or(id);
    } else if id.is_some() {
        session.execute::<ByText>(statement(insert, |_| {})).await?;
    } else {
        return insert_and_describe(session, insert).await;
    }
    let Some(id) = id else { return Err(Error::refused(session.table)) };
    let rows = read::own::<M, D>(session, Which::Key(&id)).await?;
    let row = stored(session, rows)?;
    let is_old =
        before.is_some_and(|(old, _)| M::id_of(&old) == M::id_of(&row) && Tag::of(&old).matches(&row));
    if is_old { Err(missing(session, Error::refused(session.table))) } else { Ok(row) }
}

/// Has the server describe the key that it generates, and reads the row by that.
async fn insert_and_describe<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let (template, string) =
        (session.syntax().key_as_condition.ok_or(UNKNOWN_KEY)?, session.syntax().lexical.string);
    let described = session.load(
        statement(insert, |sql| {
            sql.text(" RETURNING ").list(M::LAYOUT.keys, " || ' AND ' || ", |sql, key| {
                sql.template(template, |sql, name| match name {
                    "column" => sql.name(key.name),
                    "column_name" => sql.text(string(key.name)),
                    _ => sql.unknown_placeholder(),
                })
            });
        }),
        Strings,
    );
    let Some([condition, ..]) = described.await?.pop() else { return Err(Error::refused(session.table)) };
    let rows = read::own(session, Which::Described(&condition)).await?;
    stored(session, rows)
}

/// For a database that has no RETURNING, and whose triggers cannot drop a row.
async fn insert_and_read<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: Option<&M::Id>,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    // The caller may yet roll back, which a table without transactions would ignore.
    if session.depth()? > 1 {
        session.confirm().await?;
    }
    let generated = session.syntax().generated_key.as_ref().ok_or(UNKNOWN_KEY)?;
    let values = id.is_none().then(|| Inserted::of(session.backend, &**insert)).transpose()?;
    let is_left_out =
        |key: &&KeyColumn| values.as_ref().map_or(key.generated, |values| !values.has(key.name));
    let left_out: Vec<_> = M::LAYOUT.keys.iter().filter(is_left_out).map(|key| key.name).collect();
    if !left_out.is_empty() {
        // Otherwise a key that the database does not count up would be taken for that of an earlier insert.
        session.command(generated.reset).await?;
    }
    session.execute::<ByText>(statement(insert, |_| {})).await?;
    let rows = match id {
        Some(id) if left_out.is_empty() => read::own(session, Which::Key(id)).await?,
        Some(id) => read::own(session, Which::Generated(id, generated)).await?,
        None => {
            let keys: Vec<_> = M::LAYOUT.keys.iter().map(|key| (key.name, key.name)).collect();
            let mut is_ours: Clause<_> = match values.filter(|_| left_out.len() < keys.len()) {
                Some(values) => Box::new(values.condition(insert, &keys)),
                None => Box::new(Always),
            };
            read::own(session, Which::Inserted(&mut is_ours, &left_out, generated)).await?
        }
    };
    if rows.len() != 1 {
        // The key may have been taken for unique only because it is so in another database.
        session.confirm().await?;
    }
    if rows.is_empty() { Err(missing(session, UNKNOWN_KEY)) } else { read::only(rows) }
}

/// The row that was read after its insert.
fn stored<M: Versioned, D: Driver>(session: &Session<'_, D>, rows: Vec<(M, usize)>) -> Result<M, Error> {
    if rows.is_empty() { Err(missing(session, Error::refused(session.table))) } else { read::only(rows) }
}

/// The error for a new row that is not found. Without a unique key it was looked for only within the call's scope.
fn missing<D: Driver>(session: &Session<'_, D>, otherwise: Error) -> Error {
    if session.may_meet_twins() { Error::OutOfScope { table: session.table } } else { otherwise }
}
