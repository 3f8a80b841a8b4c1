//! Inserts rows from values that are not the model's own struct.

use std::collections::HashMap;

use super::insert::{self, first_versions, statement};
use super::read;
use crate::backend::Backend;
use crate::backend::facts::Reaction;
use crate::driver::Driver;
use crate::driver::rows::Numbered;
use crate::model::Versioned;
use crate::model::values::{Clause, NewRow, Record};
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::sql::ByText;
use crate::sql::joined_inserts::join;
use crate::sql::syntax::{Render, Returning};
use crate::types::error::Error;
use crate::types::tag::Tag;

fn with_versions<'a, M: Versioned + NewRow<V, DB>, V: 'a, DB: Backend>(
    backend: &DB,
    values: V,
    versions: &Tag,
) -> Result<Clause<'a, DB>, Error> {
    let insert = M::insert(values, versions).ok_or_else(|| M::LAYOUT.overflow())?;
    // The INSERT lists its columns in the first parentheses. SQLite would accept one that is there twice.
    let text = backend.text_of(&*insert)?;
    let columns =
        text.split_once(" (").and_then(|(_, rest)| rest.split_once(") VALUES")).map_or("", |(list, _)| list);
    let count = |name| columns.split(['"', '`']).filter(|&column| column == name).count();
    match M::LAYOUT.versions.iter().find(|version| count(version.name) > 1) {
        Some(version) => Err(M::LAYOUT.protected(version.name)),
        None => Ok(insert),
    }
}

pub(crate) async fn one<M: Record<D::Backend> + NewRow<V, D::Backend>, V, D: Driver>(
    session: &mut Session<'_, D>,
    values: V,
) -> Result<M, Error> {
    let versions = first_versions::<M, D>(session).await?();
    let mut insert = with_versions::<M, V, _>(session.backend, values, &versions)?;
    insert::run(session, None, &mut insert).await
}

pub(crate) async fn many<M: Record<D::Backend> + NewRow<V, D::Backend>, V, D: Driver>(
    session: &mut Session<'_, D>,
    rows: Vec<V>,
) -> Result<Vec<M>, Error> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let (versions, backend) = (first_versions::<M, D>(session).await?, session.backend);
    let (mut positions, mut inserts) = (HashMap::new(), Vec::with_capacity(rows.len()));
    for values in rows {
        let versions = versions();
        inserts.push(with_versions::<M, V, _>(backend, values, &versions)?);
        positions.insert(versions, inserts.len());
    }
    // The statements are built once, so the facts must be certain.
    retried!(session, Scope::Bare, session.confirm())?;
    let (facts, returning) = (session.facts(), session.syntax().returning);
    // Where RETURNING has no order, the random versions tell the rows apart.
    let sorts =
        returning == Returning::SingleRows && M::LAYOUT.counts_versions() && positions.len() == inserts.len();
    let joins = (returning == Returning::Always || sorts) && facts.insert == Reaction::Plain;
    let mut lists: Vec<_> =
        if joins { join(backend, inserts) } else { inserts.into_iter().map(|one| (1, one)).collect() };
    retried!(session, Scope::Atomic, async {
        let mut stored = Vec::new();
        for (count, list) in &mut lists {
            if *count == 1 {
                stored.push(insert::attempt::<M, D>(session, None, list).await?);
                continue;
            }
            let rows = session
                .fetch::<M, ByText, _>(statement(list, |sql| _ = sql.returning::<M>()), Numbered(false));
            let mut rows = rows.await?;
            if sorts {
                rows.sort_by_cached_key(|(row, _)| positions.get(&Tag::of(row)));
            }
            if rows.len() != *count {
                return Err(Error::refused(session.table));
            }
            stored.extend(rows.into_iter().map(|(row, _)| row));
        }
        let ids: Vec<_> = stored.iter().map(M::id_of).collect();
        read::check_scope::<M, D>(session, &ids.iter().collect::<Vec<_>>()).await.map(|()| stored)
    })
}
