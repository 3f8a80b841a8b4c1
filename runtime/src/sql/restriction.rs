//! The conditions that a statement about a model's rows has beside its own.

use std::sync::Arc;

use super::admission::Variation;
use super::syntax::Render;
use super::{Part, Sql};
use crate::model::layout::{Layout, TableName};
use crate::model::values::{Node, Record};

/// How a guard's list of databases begins. A guard that finds no entry for its own database may read this as a number.
pub(crate) const NO_DATABASES: &str = "0";

/// Which rows a statement may touch, and how it names them.
#[derive(Clone, Default)]
pub(crate) struct Restriction {
    /// Whether it keeps to the rows that the model's `base_query` has.
    pub is_scoped: bool,
    /// Whether it keeps to the call's filters and tenant.
    pub has_filters: bool,
    /// The data fields that an UPDATE may only write with the values that they have.
    pub pinned: Vec<usize>,
    pub guard: Guard,
    pub padded_keys: PaddedKeys,
    /// The data fields whose columns are set `ON UPDATE`, each with the digits of its fraction of a second.
    pub stamps: Vec<(usize, usize)>,
}

/// A condition that makes a statement touch no row unless the table is as we remember it.
#[derive(Clone, Default)]
pub(crate) enum Guard {
    /// The statement is right on any table.
    #[default]
    Needless,
    /// It would have a guard, but this server cannot take one.
    Omitted,
    Present {
        /// It has the placeholders `{confirmed}`, `{databases}` and `{in_transaction}`, and those of a catalog query.
        template: &'static str,
        /// The databases in which the table is as we assume. Without them this one is known to be such.
        databases: Option<Arc<str>>,
        in_transaction: bool,
    },
}

/// The parts of a key whose columns pad their values with spaces, by index.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct PaddedKeys(pub Vec<usize>);

impl PaddedKeys {
    /// A bound value for a part of the key, in a form that equals the stored one.
    pub(super) fn convert<'a, DB: Render>(
        &self,
        backend: &DB,
        index: usize,
        value: Node<'a, DB>,
    ) -> Node<'a, DB> {
        if !self.0.contains(&index) {
            return value;
        }
        let ([before, after], mut sql) = (backend.syntax().padded, Sql::new());
        sql.text(before).node(value).text(after);
        Box::new(sql)
    }
}

impl<'a, DB: Render> Sql<'a, DB> {
    /// Adds a WHERE clause, to which further conditions are joined with AND.
    pub(crate) fn where_within<M: Record<DB>>(&mut self, backend: &DB, within: &Restriction) -> &mut Self {
        let is_scoped = within.is_scoped && M::LAYOUT.has_base_query;
        self.is_usual &=
            !is_scoped && within.padded_keys.0.is_empty() && !matches!(within.guard, Guard::Omitted);
        if is_scoped {
            self.node(M::base_query()).vary(Variation::Clauses);
        } else {
            self.text(" WHERE 1 = 1");
        }
        self.and_filters(within).and_guard(backend, (M::LAYOUT.table)(), &within.guard)
    }

    pub(crate) fn and_filters(&mut self, within: &Restriction) -> &mut Self {
        if within.has_filters { self.text(" AND ").push(Part::Scope) } else { self }
    }

    /// Demands that a data field has the `value` already.
    pub(crate) fn and_pinned(
        &mut self,
        backend: &DB,
        layout: &Layout,
        field: usize,
        value: impl for<'s> FnOnce(&'s mut Self) -> &'s mut Self,
    ) -> &mut Self {
        self.has_pins = true;
        value(self.text(" AND ").column(layout, layout.data[field].name()).text(backend.syntax().same))
    }

    pub(crate) fn and_guard(&mut self, backend: &DB, table: TableName<'a>, guard: &Guard) -> &mut Self {
        let Guard::Present { template, databases, in_transaction } = guard else { return self };
        let string = backend.syntax().lexical.string;
        let schema = table.schema.or(backend.syntax().default_schema).unwrap_or_default();
        // A confirmed statement keeps its guard, so that both forms are prepared as one.
        self.text(" AND ").template(template, |sql, name| match name {
            "confirmed" => sql.node(DB::bind_integer(databases.is_none().into())),
            "databases" => sql.node(DB::bind_text(databases.as_deref().unwrap_or(NO_DATABASES).into())),
            "in_transaction" => sql.node(DB::bind_integer((*in_transaction).into())),
            "table" => sql.text(string(table.name)),
            "schema" => sql.text(string(schema)),
            "catalog" => sql.name(schema),
            _ => sql.unknown_placeholder(),
        })
    }

    pub(crate) fn where_key<M: Record<DB>>(
        &mut self,
        backend: &DB,
        within: &Restriction,
        id: &'a M::Id,
    ) -> &mut Self {
        self.where_within::<M>(backend, within).text(" AND ").is_key::<M>(backend, within, id)
    }

    pub(crate) fn is_key<M: Record<DB>>(
        &mut self,
        backend: &DB,
        within: &Restriction,
        id: &'a M::Id,
    ) -> &mut Self {
        self.list(M::LAYOUT.keys.iter().enumerate(), " AND ", |sql, (index, key)| {
            sql.name(key.name).text(" = ").node(within.padded_keys.convert(
                backend,
                index,
                M::key_value(id, index),
            ))
        })
    }
}
