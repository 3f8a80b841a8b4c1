//! Saves an embedded struct through its Diesel changeset, with `None` as NULL.

use std::any::type_name;

use diesel::Table;
use diesel::query_builder::{AsChangeset, QueryFragment};

use super::syntax::Render;
use super::{Sql, assignments};
use crate::model::columns::Columns;
use crate::model::values::{Invalid, Node};

#[diagnostic::on_unimplemented(
    message = "the embedded struct `{Self}` cannot be saved",
    note = "derive `AsChangeset` for it, and `Clone` if it uses `serialize_as`; or mark the field \
            `#[diesel(skip_update)]`"
)]
pub trait Embed<T, DB, const BORROWED: bool> {
    fn assignments<'a>(&'a self, backend: &DB) -> Node<'a, DB>;
}

impl<E, T: Table<AllColumns: Columns>, DB: Render> Embed<T, DB, true> for E
where
    for<'a> &'a E: AsChangeset<Target = T, Changeset: QueryFragment<DB>>,
{
    fn assignments<'a>(&'a self, backend: &DB) -> Node<'a, DB> {
        with_nulls::<T::AllColumns, _, DB>(backend, self.as_changeset())
    }
}

impl<E, T: Table<AllColumns: Columns>, DB: Render> Embed<T, DB, false> for E
where
    E: Clone + AsChangeset<Target = T, Changeset: QueryFragment<DB>>,
{
    fn assignments<'a>(&'a self, backend: &DB) -> Node<'a, DB> {
        with_nulls::<T::AllColumns, _, DB>(backend, self.clone().as_changeset())
    }
}

/// Adds `column = NULL` for each field that the changeset leaves out because it is `None`.
///
/// Diesel's assignment type cannot be named outside Diesel, so the columns that a changeset could write are
/// recognised in the name of its type.
fn with_nulls<'a, C: Columns, S: QueryFragment<DB> + 'a, DB: Render>(
    backend: &DB,
    changeset: S,
) -> Node<'a, DB> {
    let Ok(assigned) = assignments::columns(backend, &changeset) else { return Box::new(changeset) };
    let mut possible = Vec::new();
    C::each(&mut |ty, name| {
        let mut targets = type_name::<S>().split("ColumnWrapperForUpdate<").skip(1);
        if targets.any(|target| target.strip_prefix(ty).is_some_and(|rest| rest.starts_with('>'))) {
            possible.push(name);
        }
    });
    if possible.is_empty() || assigned.iter().any(|name| !possible.contains(&name.as_str())) {
        let unknown = "the columns of an embedded struct are not recognised; derive its `AsChangeset`";
        return Box::new(Invalid(unknown));
    }
    possible.retain(|name| assigned.iter().all(|assigned| assigned != name));
    let mut sql = Sql::new();
    sql.list(&possible, ", ", |sql, name| sql.name(name).text(" = NULL"));
    if !assigned.is_empty() {
        sql.text(if possible.is_empty() { "" } else { ", " }).node(Box::new(changeset));
    }
    Box::new(sql)
}
