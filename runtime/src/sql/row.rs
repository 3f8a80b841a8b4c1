//! Statements about one row, or about the rows that match a filter.

use std::any::type_name;

use diesel::query_builder::QueryFragment;

use super::Sql;
use super::assignments::Assignments;
use crate::dialect::{Backend, Family};
use crate::model::layout::{EMBEDDED, Layout};
use crate::{Advance, Model, Tag};

/// What an UPDATE writes beside the versions.
pub(crate) enum Set<'a, 'c, M, DB> {
    Row(&'a M),
    /// Some of the row's data fields, by index.
    Fields(&'a M, &'a [usize]),
    Changes(&'a mut Assignments<'c, DB>),
    Nothing,
}

/// `UPDATE .. SET ..`. Of the versions in `advance`, those in `next` get that value and the others count up.
pub(crate) fn update<'a, M: Model<DB>, DB: Backend>(
    set: &'a Set<M, DB>,
    advance: u64,
    next: &Tag,
) -> Sql<'a, DB> {
    let layout = M::LAYOUT;
    let mut sql = Sql::new();
    sql.text("UPDATE ").table(layout);
    let mut separator = " SET ";
    let mut field = |sql: &mut Sql<'a, DB>, row: &'a M, index: usize| {
        sql.text(std::mem::replace(&mut separator, ", "));
        if layout.data[index].column != EMBEDDED {
            sql.name(layout.data[index].column).text(" = ");
        }
        sql.node(M::data_value(row, index));
    };
    match set {
        Set::Row(row) => (0..layout.data.len()).for_each(|index| field(&mut sql, row, index)),
        Set::Fields(row, fields) => {
            fields.iter().for_each(|&index| field(&mut sql, row, index));
            sql.vary((type_name::<M>(), fields));
        }
        Set::Changes(changes) if !changes.columns.is_empty() => {
            sql.text(std::mem::replace(&mut separator, ", ")).clause(&*changes.clause);
            sql.vary((type_name::<M>(), &changes.columns));
        }
        Set::Changes(_) | Set::Nothing => {}
    }
    // The versions come last, because on InnoDB an assignment sees those before it.
    for (slot, version) in layout.versions.iter().enumerate().filter(|(slot, _)| advance >> slot & 1 == 1) {
        let name = version.name;
        match (next.get(slot), version.advance) {
            (Some(number), _) => {
                sql.text(separator).name(name).text(" = ").node(M::version_value(slot, number))
            }
            (None, Advance::ByOne { max }) => {
                let [before, after] = DB::DIALECT.overflow;
                sql.text(separator)
                    .name(name)
                    .text(" = CASE WHEN ")
                    .name(name)
                    .text(format!(" < {max} THEN "));
                sql.name(name).text(" + 1 ELSE ").text(before).name(name).text(after).text(" END")
            }
            (None, _) => continue,
        };
        separator = ", ";
    }
    if separator == " SET " {
        sql.text(separator).unchanged(layout);
    }
    sql
}

pub(crate) fn delete<'a, DB: Backend>(layout: &Layout) -> Sql<'a, DB> {
    let mut sql = Sql::new();
    sql.text("DELETE FROM ").table(layout);
    sql
}

/// Takes SQLite's write lock inside a transaction, and changes no row.
pub(crate) fn take_write_lock<'a, DB: Backend>(layout: &Layout) -> Sql<'a, DB> {
    let mut sql = Sql::new();
    sql.text("UPDATE ").table(layout).text(" SET ").unchanged(layout).text(" WHERE 0");
    sql
}

impl<'a, DB: Backend> Sql<'a, DB> {
    /// An assignment that changes nothing. A key may be generated, and then cannot be assigned.
    pub(super) fn unchanged(&mut self, layout: &Layout) -> &mut Self {
        let data = layout.data.iter().map(|field| field.column).find(|&column| column != EMBEDDED);
        let column = data.unwrap_or(layout.keys[0].name);
        let target = if DB::DIALECT.family == Family::InnoDb { self.table(layout).text(".") } else { self };
        target.name(column).text(" = ").column(layout, column)
    }

    /// Assigns columns to themselves, which keeps InnoDB's `ON UPDATE` from setting them.
    pub(crate) fn keep(&mut self, layout: &Layout, columns: &'a [String]) -> &mut Self {
        self.list(columns, "", |sql, name| {
            sql.text(", ").column(layout, name).text(" = ").column(layout, name)
        })
    }

    pub(crate) fn where_key<M: Model<DB>>(&mut self, id: &'a M::Id) -> &mut Self {
        self.text(" WHERE ").list(M::LAYOUT.keys.iter().enumerate(), " AND ", |sql, (index, key)| {
            sql.name(key.name).text(" = ").node(M::key_value(id, index))
        })
    }

    pub(crate) fn and_versions<M: Model<DB>>(&mut self, tag: &Tag) -> &mut Self {
        for (slot, number) in tag.iter() {
            self.text(" AND ")
                .name(M::LAYOUT.versions[slot].name)
                .text(" = ")
                .node(M::version_value(slot, number));
        }
        self
    }

    pub(crate) fn and(&mut self, condition: &'a dyn QueryFragment<DB>) -> &mut Self {
        self.text(" AND (").clause(condition).text(")")
    }

    pub(crate) fn returning<M: Model<DB>>(&mut self) -> &mut Self {
        self.text(" RETURNING ").node(M::selection())
    }

    pub(crate) fn key_names(&mut self, layout: &Layout) -> &mut Self {
        self.list(layout.keys, ", ", |sql, key| sql.name(key.name))
    }
}
