//! Inserts: with a first version, or of a key that may exist already.

use super::lock;
use super::read::{self, Locking, Which};
use super::write::Write;
use crate::dialect::Family;
use crate::driver::Driver;
use crate::model::layout::Layout;
use crate::session::{Progress, Scope, Session, retried};
use crate::sql::inserted::Inserted;
use crate::sql::{ByText, Clause, Sql};
use crate::{Advance, Backend, Error, Model, Tag, Values, Versioned, cause};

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
    let scope = match Session::<D>::FAMILY {
        Family::Postgres => Scope::Bare,
        Family::Sqlite => Scope::Reread,
        Family::InnoDb => Scope::Atomic,
    };
    retried!(session, scope, insert_and_read(session, &id, &mut insert))
}

async fn insert_and_read<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    if Session::<D>::FAMILY != Family::InnoDb {
        session.progress = Progress::Sent;
        let returning = statement(insert, |sql| _ = sql.returning::<M>());
        let row = read::only(M::fetch::<D, ByText>(&mut session.driver, returning, false).get().await?)?;
        session.progress = Progress::Applied;
        if Session::<D>::FAMILY == Family::Postgres {
            return Ok(row);
        }
        return read::only(read::fresh(session, Which::Key(&M::id_of(&row))).await?);
    }
    let generated = M::LAYOUT.keys.iter().any(|key| key.generated);
    if generated {
        // Otherwise a key that is not AUTO_INCREMENT would be taken for that of an earlier insert.
        session.command("DO LAST_INSERT_ID(0)").await?;
    }
    session.execute::<ByText>(statement(insert, |_| {})).await?;
    let row =
        read::fresh(session, if generated { Which::Generated(id) } else { Which::Key(id) }).await?.pop();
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
    if Session::<D>::FAMILY == Family::InnoDb {
        return insert_then_find(session, &id, &mut insert).await;
    }
    if let Some((row, _)) =
        retried!(session, scope, read::locked(session, Which::Key(&id), Locking::EXCLUSIVE))?.pop()
    {
        return Ok(row);
    }
    retried!(session, Scope::Atomic, insert_or_lock(session, &id, &mut insert)).map(|(row, _)| row)
}

/// On InnoDB, locking a missing key locks its gap, and two who hold that deadlock when they insert. So the insert comes
/// first, and is undone if its row has another key.
async fn insert_then_find<M: Model<D::Backend>, D: Driver>(
    session: &mut Session<D>,
    id: &M::Id,
    insert: &mut Clause<'_, D::Backend>,
) -> Result<M, Error> {
    let (values, keys) = (Inserted::of(&**insert)?, M::LAYOUT.keys.iter().map(|key| (key.name, key.name)));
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
        if read::fresh::<M, D>(session, Which::KeyIf(id, &mut is_ours)).await?.is_empty() {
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
    let any = Tag::default();
    let mut write = Write::whole(&id, &row, &any);
    // An insert without the key could never clash with the existing row.
    let generated = M::LAYOUT.keys.iter().any(|key| key.generated);
    if (generated || Session::<D>::FAMILY != Family::InnoDb)
        && let Some(row) = retried!(session, write.scope(), write.run(session))?
    {
        return Ok(row);
    } else if generated {
        return self::insert(session, Ok((id, insert))).await;
    }
    retried!(session, Scope::Atomic, async {
        match insert_or_lock(session, &id, &mut insert).await? {
            (row, true) => Ok(row),
            (_, false) => write.run_checked(session).await,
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
        if let Some((row, _)) = read::locked(session, Which::Key(id), Locking::EXCLUSIVE).await?.pop() {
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
    let sql = statement(insert, |sql| {
        if tolerant {
            unless_present(sql, M::LAYOUT);
        }
    });
    match session.execute::<ByText>(sql).await {
        Ok(count) => Ok(count > 0),
        Err(error)
            if tolerant && Session::<D>::FAMILY == Family::InnoDb && cause::has_state(&error, "21000") =>
        {
            Ok(false)
        }
        Err(error) => Err(error.into()),
    }
}

fn unless_present<DB: Backend>(sql: &mut Sql<DB>, layout: &Layout) {
    if DB::DIALECT.family != Family::InnoDb {
        sql.text(" ON CONFLICT (").key_names(layout).text(") DO NOTHING");
        return;
    }
    // Unlike INSERT IGNORE this locks the row exclusively. The subquery then fails, with SQLSTATE 21000, so
    // that no update trigger fires.
    let key = layout.keys[0].name;
    sql.text(" ON DUPLICATE KEY UPDATE ").name(key).text(" = (SELECT ").column(layout, key);
    sql.text(" UNION ALL SELECT ").column(layout, key).text(")");
}
