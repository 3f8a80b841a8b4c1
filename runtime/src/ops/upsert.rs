//! Inserts of a key that may exist already.

use super::insert::{self, has_generated_key, statement};
use super::lock;
use super::read::{self, Which};
use super::write::{Write, Written};
use crate::backend::errors::is_about_the_row;
use crate::backend::facts::{Key, Reaction};
use crate::driver::Driver;
use crate::driver::rows::Strings;
use crate::model::lock::Locking;
use crate::model::values::{Clause, Record, Values};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::inserted::Inserted;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::tag::Tag;

const OTHER_KEY: Error =
    Error::Invalid("the row to insert does not have the key to lock; give the same key in both");
const NO_UNIQUE_INDEX: Error =
    Error::Invalid("no unique index covers the key, so two callers could both insert this row; add one");

pub(crate) async fn find_or_insert<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
    mut insert: Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let scope = lock::scope(session)?;
    session.recall::<M>().await?;
    if inserts_first(session).await? {
        return insert_then_find(session, &id, &mut insert).await;
    }
    let found = retried!(session, scope, read::locked(session, Which::Key(&id), Locking::EXCLUSIVE))?;
    if !found.is_empty() {
        return read::only(found);
    }
    retried!(session, Scope::Atomic, insert_or_lock(session, &id, &mut insert)).map(|(row, _)| row)
}

/// Where locking a missing key locks its gap, two who hold that gap deadlock when they insert. So the insert comes
/// first. It has no guard, and the facts must be certain before it.
async fn inserts_first<D: Driver>(session: &mut Session<'_, D>) -> Result<bool, Error> {
    if !session.locks().locks_gaps {
        return Ok(false);
    }
    retried!(session, Scope::Bare, session.confirm())?;
    Ok(session.facts().key == Key::Unique)
}

/// The insert is undone if its row has another key.
async fn insert_then_find<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let (values, keys) =
        (Inserted::of(session.backend, &**insert)?, M::LAYOUT.keys.iter().map(|key| (key.name, key.name)));
    let keys: Vec<_> = keys.collect();
    if !keys.iter().all(|(key, _)| values.has(key)) {
        return Err(OTHER_KEY);
    }
    let mut existed = false;
    let result = retried!(session, Scope::Atomic, async {
        let (row, inserted) = insert_or_lock(session, id, insert).await?;
        if !inserted {
            return Ok(row);
        }
        let mut is_ours: Clause<_> = Box::new(values.condition(insert, &keys));
        let ours = read::own::<M, D>(session, Which::KeyIf(id, &mut is_ours)).await?;
        if ours.is_empty() {
            existed = true;
            return Err(OTHER_KEY);
        }
        Ok(row)
    });
    match result {
        Err(_) if existed => lock::find(session, id.clone(), Locking::EXCLUSIVE).await,
        result => result,
    }
}

pub(crate) async fn upsert<M: Record<D::Backend> + Clone + Values<M::Table, D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    expected: Option<Tag>,
    row: M,
) -> Result<M, Error> {
    let (id, mut insert) = insert::prepare(session, row.clone()).await?;
    let mut write = Write { knows_row: false, ..Write::whole(&id, &row, expected.as_ref()) };
    // An insert without the key could never clash with the existing row.
    if has_generated_key::<M>() {
        return match retried!(session, write.scope(session), write.save(session)) {
            Err(missing @ Error::NotFound { .. }) => {
                let is_hidden = session.hides_rows()
                    && !retried!(session, Scope::Bare, read::own::<M, D>(session, Which::Key(&id)))?
                        .is_empty();
                if is_hidden { Err(missing) } else { insert::run(session, Some(&id), &mut insert).await }
            }
            result => result,
        };
    }
    if !inserts_first(session).await? {
        let updated = retried!(session, write.scope(session), try_update(session, &mut write))?;
        if let Some(row) = updated {
            return Ok(row);
        }
    }
    retried!(session, Scope::Atomic, async {
        match insert_or_lock(session, &id, &mut insert).await? {
            (row, true) => Ok(row),
            (_, false) => write.save(session).await,
        }
    })
}

/// The quick way to overwrite a row that exists. It does not ask why it has missed.
async fn try_update<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    write: &mut Write<'_, '_, M, D::Backend>,
) -> Result<Option<M>, Error> {
    if session.facts().update == Reaction::Anything {
        return match write.save(session).await {
            Err(Error::NotFound { .. }) => Ok(None),
            result => result.map(Some),
        };
    }
    match write.check_and_execute(session).await? {
        None => session.confirm().await.map(|()| None),
        Some(Written::Returned(row)) => Ok(Some(row)),
        Some(Written::Counted(next)) => write.read_back(session, &next).await.map(Some),
    }
}

/// Gives the locked row, and whether this call inserted it.
async fn insert_or_lock<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<(M, bool), Error> {
    let (key, locks_gaps) = (session.facts().key, session.locks().locks_gaps);
    // Only a unique index lets an insert leave an existing row alone.
    if key != Key::Unique || (session.hides_rows() && !locks_gaps) {
        if key == Key::Unknown {
            lock_key::<M, D>(session, id).await?;
        }
        let found = lock_existing(session, id).await?;
        if let Some(row) = found {
            return Ok((row, false));
        }
        session.confirm().await?;
        if key == Key::Unindexed {
            return Err(NO_UNIQUE_INDEX);
        }
    }
    let mut tolerant = key == Key::Unique;
    loop {
        let is_counted = match try_insert::<M, D>(session, insert, tolerant).await {
            // The row was not looked for first. If it exists, it does not matter what was wrong with the new one.
            Err(Error::Database(error)) if tolerant && locks_gaps && is_about_the_row(&error) => {
                return lock_existing(session, id)
                    .await?
                    .map(|row| (row, false))
                    .ok_or(Error::Database(error));
            }
            result => result?,
        };
        if is_counted || !tolerant {
            let any_row = Locking { is_scoped: false, ..Locking::EXCLUSIVE };
            let found = read::locked(session, Which::Key(id), any_row).await?;
            return match found.is_empty() {
                false => read::check_scope::<M, D>(session, &[id])
                    .await
                    .and(read::only(found))
                    .map(|row| (row, true)),
                true if is_counted && key == Key::Unique => Err(OTHER_KEY),
                true => Err(Error::refused(session.table)),
            };
        }
        let found = lock_existing(session, id).await?;
        if let Some(row) = found {
            return Ok((row, false));
        }
        // The row is gone again, another unique column clashed, or a trigger dropped it. A plain insert says which.
        tolerant = false;
    }
}

/// Keeps our other callers from inserting this key, where no index is known to.
async fn lock_key<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
) -> Result<(), Error> {
    let (Some(template), string) = (session.locks().key_lock, session.syntax().lexical.string) else {
        return Ok(());
    };
    let held = session.load(
        {
            let mut sql = Sql::read();
            sql.template(template, |sql, name| match name {
                "table" => sql.text(string(M::LAYOUT.name())),
                "key" => {
                    sql.list(0..M::LAYOUT.keys.len(), ", ", |sql, index| sql.node(M::key_value(id, index)))
                }
                _ => sql.unknown_placeholder(),
            });
            sql
        },
        Strings,
    );
    Ok(held.await.map(drop)?)
}

/// Locks the row if it exists. One that the model's `base_query` or the call's scope hides can neither be given nor inserted.
async fn lock_existing<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: &M::Id,
) -> Result<Option<M>, Error> {
    let exists = session.hides_rows() && !read::own::<M, D>(session, Which::Key(id)).await?.is_empty();
    let found = read::locked(session, Which::Key(id), Locking::EXCLUSIVE).await?;
    if found.is_empty() && !exists { Ok(None) } else { read::only(found).map(Some) }
}

/// Inserts, and says whether it did. If `tolerant`, an existing key is no error.
async fn try_insert<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    insert: &mut Clause<'_, D::Backend>,
    tolerant: bool,
) -> Result<bool, Error> {
    let (layout, dialect) = (M::LAYOUT, session.dialect());
    let count = session.execute::<ByText>(statement(insert, |sql| {
        sql.template(if tolerant { dialect.syntax().unless_present } else { "" }, |sql, name| match name {
            "keys" => sql.key_names(layout),
            "first_key" => sql.name(layout.keys[0].name),
            "stored_first_key" => sql.column(layout, layout.keys[0].name),
            _ => sql.unknown_placeholder(),
        });
    }));
    match count.await {
        Ok(count) => Ok(count > 0),
        Err(error) if tolerant && dialect.means_row_exists(&error) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
