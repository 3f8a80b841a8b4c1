//! Saves an embedded struct through its Diesel changeset, with `None` as NULL.

use std::any::type_name;

use diesel::query_builder::{AsChangeset, QueryFragment};
use diesel::{Column, Table};

use super::bind::Failure;
use crate::dialect::Backend;
use crate::sql::{Node, Sql, assignments};

#[diagnostic::on_unimplemented(
    message = "the embedded struct `{Self}` cannot be saved",
    note = "derive `AsChangeset` for it, and `Clone` if it uses `serialize_as`; or mark the field \
            `#[diesel(skip_update)]`"
)]
pub trait Embed<T, DB, const BORROWED: bool> {
    fn assignments(&self) -> Node<'_, DB>;
}

impl<E, T: Table<AllColumns: Columns>, DB: Backend> Embed<T, DB, true> for E
where
    for<'a> &'a E: AsChangeset<Target = T, Changeset: QueryFragment<DB>>,
{
    fn assignments(&self) -> Node<'_, DB> {
        with_nulls::<T::AllColumns, _, DB>(self.as_changeset())
    }
}

impl<E, T: Table<AllColumns: Columns>, DB: Backend> Embed<T, DB, false> for E
where
    E: Clone + AsChangeset<Target = T, Changeset: QueryFragment<DB>>,
{
    fn assignments(&self) -> Node<'_, DB> {
        with_nulls::<T::AllColumns, _, DB>(self.clone().as_changeset())
    }
}

/// Adds `column = NULL` for each field that the changeset leaves out because it is `None`.
///
/// Diesel's assignment type cannot be named outside Diesel, so the columns that a changeset could write are
/// recognised in the name of its type.
fn with_nulls<'a, C: Columns, S: QueryFragment<DB> + 'a, DB: Backend>(changeset: S) -> Node<'a, DB> {
    let Ok(assigned) = assignments::columns(&changeset) else { return Box::new(changeset) };
    let mut possible = Vec::new();
    C::each(&mut |ty, name| {
        let mut targets = type_name::<S>().split("ColumnWrapperForUpdate<").skip(1);
        if targets.any(|target| target.strip_prefix(ty).is_some_and(|rest| rest.starts_with('>'))) {
            possible.push(name);
        }
    });
    if possible.is_empty() || assigned.iter().any(|name| !possible.contains(&name.as_str())) {
        let unknown = "the columns of an embedded struct are not recognised; derive its `AsChangeset`";
        return Box::new(Failure(Box::new(move || crate::Error::Invalid(unknown).into())));
    }
    possible.retain(|name| assigned.iter().all(|assigned| assigned != name));
    let mut sql = Sql::new();
    sql.list(&possible, ", ", |sql, name| sql.name(name).text(" = NULL"));
    if !assigned.is_empty() {
        sql.text(if possible.is_empty() { "" } else { ", " }).node(Box::new(changeset));
    }
    if !possible.is_empty() {
        sql.vary((type_name::<S>(), &possible));
    }
    Box::new(sql)
}

/// The tuple of a table's columns.
pub trait Columns {
    /// Gives each column's Rust type and SQL name.
    fn each(visit: &mut dyn FnMut(&'static str, &'static str));
}

macro_rules! tuples {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first: Column, $($rest: Column),*> Columns for ($first, $($rest,)*) {
            fn each(visit: &mut dyn FnMut(&'static str, &'static str)) {
                visit(type_name::<$first>(), $first::NAME);
                <($($rest,)*)>::each(visit);
            }
        }
        tuples!($($rest)*);
    };
}

impl Columns for () {
    fn each(_: &mut dyn FnMut(&'static str, &'static str)) {}
}

tuples!(
    A0 A1 A2 A3 A4 A5 A6 A7 B0 B1 B2 B3 B4 B5 B6 B7 C0 C1 C2 C3 C4 C5 C6 C7 D0 D1 D2 D3 D4 D5 D6 D7
    E0 E1 E2 E3 E4 E5 E6 E7 F0 F1 F2 F3 F4 F5 F6 F7 G0 G1 G2 G3 G4 G5 G6 G7 H0 H1 H2 H3 H4 H5 H6 H7
);
