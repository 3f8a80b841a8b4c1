//! Statements about one row, or about the rows that match a filter.

use diesel::query_builder::QueryFragment;

use super::Sql;
use super::admission::Variation;
use super::assignments::Assignments;
use super::restriction::Restriction;
use super::syntax::Render;
use crate::model::layout::Layout;
use crate::model::values::Record;
use crate::types::slots::Slots;
use crate::types::tag::Tag;
use crate::types::version::Advance;

/// What an UPDATE writes beside the versions.
pub(crate) enum Set<'a, 'c, M, DB> {
    Row(&'a M),
    /// Some of the row's data fields, by index.
    Fields(&'a M, &'a [usize]),
    Changes(&'a mut Assignments<'c, DB>),
    Nothing,
}

/// `UPDATE .. SET ..`. Of the versions in `advance`, those in `next` get that value and the others count up.
pub(crate) fn update<'a, M: Record<DB>, DB: Render>(
    backend: &DB,
    within: &Restriction,
    set: &'a Set<M, DB>,
    advance: Slots,
    next: &Tag,
) -> Sql<'a, DB> {
    let layout = M::LAYOUT;
    let mut sql = Sql::new();
    sql.text("UPDATE ").table(layout);
    let mut separator = " SET ";
    let mut field = |sql: &mut Sql<'a, DB>, row: &'a M, index: usize| {
        sql.text(std::mem::replace(&mut separator, ", "));
        match layout.data[index].column {
            Some(column) => sql.name(column).text(" = "),
            None => sql.vary(Variation::Clauses),
        };
        sql.new_value(backend, layout, within, index, |sql| sql.node(M::data_value(row, index, backend)));
    };
    match set {
        Set::Row(row) => (0..layout.data.len()).for_each(|index| field(&mut sql, row, index)),
        Set::Fields(row, fields) => {
            fields.iter().for_each(|&index| field(&mut sql, row, index));
            sql.vary(Variation::Clauses);
        }
        Set::Changes(changes) if !changes.columns.is_empty() => {
            sql.text(std::mem::replace(&mut separator, ", ")).clause(&*changes.clause);
        }
        Set::Changes(_) | Set::Nothing => {}
    }
    // The versions come last, because in some databases an assignment sees those before it.
    for (slot, version) in layout.versions.iter().enumerate().filter(|(slot, _)| advance.contains(*slot)) {
        let name = version.name;
        match (next.get(slot), version.advance) {
            (Some(number), _) => {
                sql.text(separator).name(name).text(" = ").node(M::version_value(slot, number))
            }
            (None, Advance::ByOne { max }) => {
                let [before, after] = backend.syntax().overflow;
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
        sql.text(separator).unchanged(backend, layout);
    }
    sql
}

/// Deletes a row at these versions, or at any.
pub(crate) fn delete<'a, M: Record<DB>, DB: Render>(
    backend: &DB,
    within: &Restriction,
    id: &'a M::Id,
    tag: Option<&Tag>,
) -> Sql<'a, DB> {
    let mut sql = Sql::new();
    sql.text("DELETE FROM ").table(M::LAYOUT).where_key::<M>(backend, within, id).and_versions::<M>(tag);
    sql
}

impl<'a, DB: Render> Sql<'a, DB> {
    /// An assignment that changes nothing. A key may be generated, and then cannot be assigned.
    pub(crate) fn unchanged(&mut self, backend: &DB, layout: &Layout) -> &mut Self {
        let column = layout.data.iter().find_map(|field| field.column).unwrap_or(layout.keys[0].name);
        self.target(backend, layout, column).text(" = ").column(layout, column)
    }

    /// The right side of the assignment of a data field. An `ON UPDATE` column moves unless its value has changed.
    pub(super) fn new_value(
        &mut self,
        backend: &DB,
        layout: &Layout,
        within: &Restriction,
        field: usize,
        value: impl for<'s> Fn(&'s mut Self) -> &'s mut Self,
    ) -> &mut Self {
        let Some(&(_, digits)) = within.stamps.iter().find(|(stamp, _)| *stamp == field) else {
            return value(self);
        };
        self.is_usual = false;
        self.template(backend.syntax().stamp, |sql, name| match name {
            "column" => sql.column(layout, layout.data[field].name()),
            "value" => value(sql),
            "digits" => sql.number(digits),
            _ => sql.unknown_placeholder(),
        })
    }

    /// The left side of an assignment.
    pub(super) fn target(&mut self, backend: &DB, layout: &Layout, column: &'a str) -> &mut Self {
        if backend.syntax().qualifies_targets { self.column(layout, column) } else { self.name(column) }
    }

    /// Assigns columns to themselves, which keeps their `ON UPDATE` from setting them.
    pub(crate) fn keep(&mut self, layout: &Layout, columns: &'a [String]) -> &mut Self {
        self.list(columns, "", |sql, name| {
            sql.text(", ").column(layout, name).text(" = ").column(layout, name)
        })
    }

    pub(crate) fn and_versions<M: Record<DB>>(&mut self, tag: Option<&Tag>) -> &mut Self {
        for (slot, number) in tag.into_iter().flat_map(Tag::iter) {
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

    pub(crate) fn returning<M: Record<DB>>(&mut self) -> &mut Self {
        self.text(" RETURNING ").node(M::selection())
    }

    pub(crate) fn key_names(&mut self, layout: &Layout) -> &mut Self {
        self.list(layout.keys, ", ", |sql, key| sql.name(key.name))
    }
}
