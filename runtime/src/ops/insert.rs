//! Inserts: with a first version, or of a key that may exist already.

use super::lock;
use super::read::{self, Which};
use super::write::Write;
use crate::backend::Backend;
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::Versioned;
use crate::model::lock::Locking;
use crate::model::values::{Clause, Model, Values};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::inserted::Inserted;
use crate::sql::syntax::Returning;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::tag::Tag;
use crate::types::version::Advance;

const OTHER_KEY: Error =
    Error::Invalid("the row to insert does not have the key to lock; give the same key in both");

/// A model's INSERT with the versions that a new row starts at, and its key.
pub(crate) fn first<M: Versioned + Values<M::Table, DB>, DB>(
    mut row: M,
) -> Result<(M::Id, Clause<'static, DB>), Error> {
    if M::LAYOUT
        .versions
        .iter()
        .any(|version| !version.inserted && !matches!(version.advance, Advance::ByDatabase))
    {
        return Err(Error::Invalid(
            "this call chooses the first version; remove `skip_insertion` from that field",
        ));
    }
    Tag::new(M::LAYOUT.versions.iter().map(|version| version.advance.first())).store_in(&mut row);
    Ok((M::id_of(&row), row.insert()))
}

fn statement<'a, DB: Backend>(insert: &'a Clause<DB>, end: impl FnOnce(&mut Sql<'a, DB>)) -> Sql<'a, DB> {
    let mut sql = Sql::new();
    end(sql.clause(&**insert));
    sql
}

pub(crate) async fn insert<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    new: Result<(M::Id, Clause<'_, D::Backend>), Error>,
) -> Result<M, Error> {
    let (id, mut insert) = new?;
    let scope = match session.syntax().returning {
        Returning::Stored => Scope::Bare,
        Returning::BeforeTriggers => Scope::Reread,
        Returning::Nothing => Scope::Atomic,
    };
    retried!(session, scope, insert_and_read(session, &id, &mut insert))
}

async fn insert_and_read<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let syntax = session.syntax();
    if syntax.returning != Returning::Nothing {
        let rows =
            session.fetch::<M, ByText, _>(statement(insert, |sql| _ = sql.returning::<M>()), Numbered(false));
        let row = read::only(rows.await?)?;
        if syntax.returning == Returning::Stored {
            return Ok(row);
        }
        return read::only(read::fresh(session, Which::Key(&M::id_of(&row))).await?);
    }
    let generated = syntax.generated_key.as_ref().filter(|_| M::LAYOUT.keys.iter().any(|key| key.generated));
    if let Some(generated) = generated {
        // Otherwise a key that the database does not count up would be taken for that of an earlier insert.
        session.command(generated.reset).await?;
    }
    session.execute::<ByText>(statement(insert, |_| {})).await?;
    let row =
        read::fresh(session, generated.map_or(Which::Key(id), |key| Which::Generated(id, key))).await?.pop();
    row.map(|(row, _)| row).ok_or(Error::Invalid(
        "the new row cannot be found by its key; give the key, or mark an AUTO_INCREMENT key `skip_insertion`",
    ))
}

pub(crate) async fn find_or_insert<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: M::Id,
    mut insert: Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let scope = lock::scope(session)?;
    if session.locks().locks_gaps {
        return insert_then_find(session, &id, &mut insert).await;
    }
    let found = retried!(session, scope, read::locked(session, Which::Key(&id), Locking::EXCLUSIVE))?.pop();
    if let Some((row, _)) = found {
        return Ok(row);
    }
    retried!(session, Scope::Atomic, insert_or_lock(session, &id, &mut insert)).map(|(row, _)| row)
}

/// Where locking a missing key locks its gap, two who hold that gap deadlock when they insert. So the insert comes
/// first, and is undone if its row has another key.
async fn insert_then_find<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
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
        let ours = read::fresh::<M, D>(session, Which::KeyIf(id, &mut is_ours)).await?;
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

pub(crate) async fn upsert<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    new: Result<(M::Id, Clause<'_, D::Backend>), Error>,
    row: M,
) -> Result<M, Error> {
    let (id, mut insert) = new?;
    let mut write = Write::whole(&id, &row, None);
    // An insert without the key could never clash with the existing row.
    let generated = M::LAYOUT.keys.iter().any(|key| key.generated);
    if generated || !session.locks().locks_gaps {
        let updated = retried!(session, write.scope(session.syntax()), write.try_apply(session))?;
        match updated {
            Some(row) => return Ok(row),
            None if generated => return self::insert(session, Ok((id, insert))).await,
            None => {}
        }
    }
    retried!(session, Scope::Atomic, async {
        match insert_or_lock(session, &id, &mut insert).await? {
            (row, true) => Ok(row),
            (_, false) => write.apply(session).await,
        }
    })
}

/// Gives the locked row, and whether this call inserted it.
async fn insert_or_lock<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<(M, bool), Error> {
    let mut tolerant = true;
    loop {
        let inserted = try_insert::<M, D>(session, insert, tolerant).await?;
        let found = read::locked(session, Which::Key(id), Locking::EXCLUSIVE).await?.pop();
        if let Some((row, _)) = found {
            return Ok((row, inserted));
        }
        if inserted || !tolerant {
            return Err(OTHER_KEY);
        }
        // The row is gone again, or another unique column clashed. A plain insert succeeds or says which.
        tolerant = false;
    }
}

/// Inserts, and says whether it did. If `tolerant`, an existing key is no error.
async fn try_insert<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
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
