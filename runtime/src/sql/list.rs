//! Statements about many rows: the table joined with a list of values.
//!
//! The list drives the join, so rows are locked in its order, whatever their collation.

use std::fmt::Write;

use super::Sql;
use super::restriction::Restriction;
use super::syntax::{Cells, Lists, Render};
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::values::{Node, Record, absent};
use crate::types::tag::Tag;

const POSITION: &str = "diesel_lock_rows.column1";

/// One row of a batch write.
pub(crate) struct Entry<'a, M: Versioned> {
    pub id: &'a M::Id,
    pub row: &'a M,
    /// The versions to check, or `None` if the row is locked and checked already. All entries name the same ones.
    pub expected: Option<Tag>,
    pub next: Tag,
}

/// How many rows of `width` values fit one statement.
pub(crate) fn chunk_rows(backend: &impl Render, width: usize) -> usize {
    let lists = &backend.syntax().lists;
    lists.max_rows.min(1 << (lists.max_values / width.max(1)).max(1).ilog2())
}

/// How many of the entries fit the next UPDATE of these data fields.
pub(crate) fn update_rows<M: Record<DB>, DB: Render>(
    backend: &DB,
    entries: &[Entry<M>],
    fields: &[usize],
) -> usize {
    let layout = M::LAYOUT;
    // The columns of an embedded struct are known only as assignments, which a list of values cannot hold.
    if entries.len() == 1 || fields.iter().any(|&field| layout.data[field].column.is_none()) {
        return 1;
    }
    let most =
        chunk_rows(backend, layout.keys.len() + 2 * layout.versions.len() + fields.len()).min(entries.len());
    // A model that owns no memory has only small values.
    let Some(max_bytes) = backend.syntax().lists.max_bytes.filter(|_| std::mem::needs_drop::<M>()) else {
        return most;
    };
    // Diesel does not tell the size of a bound value, but its debug form is at least as long.
    let (mut bytes, mut largest) = (Length(0), 0);
    for (count, entry) in entries[..most].iter().enumerate() {
        let (mut values, before) = (Sql::<DB>::new(), bytes.0);
        fields.iter().for_each(|&index| _ = values.node(M::data_value(entry.row, index, backend)));
        let _ = write!(bytes, "{:?}", backend.values_of(&values));
        largest = largest.max(bytes.0 - before);
        let padding = (count + 1).next_power_of_two() - (count + 1);
        if bytes.0 + padding * largest > max_bytes {
            return 1 << count.max(1).ilog2();
        }
    }
    most
}

struct Length(usize);

impl Write for Length {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0 += text.len();
        Ok(())
    }
}

/// Continues a `SELECT selection` with each row's position, and ends before the locking clause.
pub(crate) fn select<'s, 'a, M: Record<DB>, DB: Render>(
    backend: &DB,
    within: &Restriction,
    sql: &'s mut Sql<'a, DB>,
    ids: &[&'a M::Id],
) -> &'s mut Sql<'a, DB> {
    let columns: Vec<_> = (0..M::LAYOUT.keys.len()).map(Source::Key).collect();
    let value = |row: usize, key| M::key_value(ids[row], key);
    let list = List::new::<M>(backend, within, ids.len(), &columns, &value);
    list.expand(
        sql.text(", ").text(POSITION).text(" FROM "),
        list.syntax.select_from,
        Sql::unknown_placeholder,
    )
}

/// If it `returns`, it gives each written row with its position.
pub(crate) fn update<'a, M: Record<DB>, DB: Render>(
    backend: &DB,
    within: &Restriction,
    entries: &[Entry<'a, M>],
    fields: &[usize],
    kept: &'a [String],
    returns: bool,
) -> Sql<'a, DB> {
    let (layout, first) = (M::LAYOUT, &entries[0]);
    let mut columns = Source::compared(first);
    let compared = columns.len();
    columns.extend(fields.iter().copied().map(Source::Data));
    columns.extend(first.next.iter().map(|(slot, _)| Source::Next(slot)));
    let value = |row: usize, column: usize| columns[column].value(backend, &entries[row]);
    let list = List::new::<M>(backend, within, entries.len(), &columns, &value);
    let mut sql = Sql::new();
    sql.vary_as_list((kept, returns, &within.stamps), within.stamps.len() * list.positions().len());
    let template = if first.expected.is_some() { list.syntax.update } else { list.syntax.update_held };
    list.expand(&mut sql, template, |sql| {
        sql.list(compared..columns.len(), ", ", |sql, column| {
            sql.target(backend, layout, columns[column].name(layout)).text(" = ");
            match columns[column] {
                Source::Data(field) => {
                    sql.new_value(backend, layout, within, field, |sql| list.cell(sql, column))
                }
                _ => list.cell(sql, column),
            }
        });
        if compared == columns.len() {
            sql.unchanged(backend, layout);
        }
        sql.keep(layout, kept)
    });
    if returns {
        sql.returning::<M>().text(", ").text(POSITION);
    }
    sql
}

pub(crate) fn delete<'a, M: Record<DB>, DB: Render>(
    backend: &DB,
    within: &Restriction,
    entries: &[Entry<'a, M>],
) -> Sql<'a, DB> {
    let columns = Source::compared(&entries[0]);
    let value = |row: usize, column: usize| columns[column].value(backend, &entries[row]);
    let list = List::new::<M>(backend, within, entries.len(), &columns, &value);
    let template = if entries[0].expected.is_some() { list.syntax.delete } else { list.syntax.delete_held };
    let mut sql = Sql::new();
    list.expand(&mut sql, template, Sql::unknown_placeholder);
    sql
}

/// A column that a CHECK names. Unless it has a `source` in the list, it is read from the stored row.
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub(crate) struct Operand<'a> {
    pub name: &'a str,
    pub source: Option<Source>,
    /// What goes around the listed value.
    pub cast: [String; 2],
}

/// Gives a row if writing one of the entries would break one of the `checks`, and writes nothing.
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub(crate) fn violations<'a, M: Record<DB>, DB: Render>(
    backend: &DB,
    within: &Restriction,
    entries: &[Entry<'a, M>],
    operands: &'a [Operand<'a>],
    checks: &[&'a str],
) -> Sql<'a, DB> {
    let (layout, mut columns) = (M::LAYOUT, Source::compared(&entries[0]));
    let mut listed = columns.len()..;
    columns.extend(operands.iter().filter_map(|operand| operand.source));
    let value = |row: usize, column: usize| columns[column].value(backend, &entries[row]);
    let list = List::new::<M>(backend, within, entries.len(), &columns, &value);
    let mut sql = Sql::read();
    sql.vary_as_list(checks, 0);
    sql.text((backend.syntax().select)(true, None)).text("'broken' FROM (SELECT ");
    sql.list(operands, ", ", |sql, Operand { name, source, cast: [before, after] }| {
        match source.and_then(|_| listed.next()) {
            Some(column) => list.cell(sql.text(before), column).text(after),
            None => sql.column(layout, name),
        };
        sql.text(" AS ").name(name)
    });
    list.expand(sql.text(" FROM "), list.syntax.select_from, Sql::unknown_placeholder)
        .text(") AS ")
        .name(layout.name())
        .text(" WHERE ");
    // This text is the server's own, from its catalog.
    sql.list(checks, " OR ", |sql, check| sql.text("NOT (").text(*check).text(")")).text(" LIMIT 1");
    sql
}

/// What one column of a write's list holds, by its index or slot in the layout.
#[derive(Clone, Copy, Hash)]
pub(crate) enum Source {
    Key(usize),
    Expected(usize),
    Data(usize),
    Next(usize),
}

impl Source {
    /// The columns by which rows like this one are paired with the stored ones.
    fn compared<M: Versioned>(entry: &Entry<M>) -> Vec<Self> {
        let versions = entry.expected.iter().flat_map(Tag::iter).map(|(slot, _)| Self::Expected(slot));
        (0..M::LAYOUT.keys.len()).map(Self::Key).chain(versions).collect()
    }

    fn name(&self, layout: &Layout) -> &'static str {
        match *self {
            Self::Key(index) => layout.keys[index].name,
            Self::Data(index) => layout.data[index].name(),
            Self::Expected(slot) | Self::Next(slot) => layout.versions[slot].name,
        }
    }

    fn value<'a, M: Record<DB>, DB: Render>(&self, backend: &DB, entry: &Entry<'a, M>) -> Node<'a, DB> {
        let version = |tag: Option<&Tag>, slot| {
            tag.and_then(|tag| tag.get(slot)).map_or_else(absent, |number| M::version_value(slot, number))
        };
        match *self {
            Self::Key(index) => M::key_value(entry.id, index),
            Self::Expected(slot) => version(entry.expected.as_ref(), slot),
            Self::Data(index) => M::data_value(entry.row, index, backend),
            Self::Next(slot) => version(Some(&entry.next), slot),
        }
    }
}

/// Rows of values that begin with a key. The last is repeated up to a power of two, so that few statements serve every
/// size.
struct List<'v, 'a, DB> {
    syntax: &'static Lists,
    layout: &'static Layout,
    backend: &'v DB,
    within: &'v Restriction,
    where_clause: for<'s> fn(&'s mut Sql<'a, DB>, &DB, &Restriction) -> &'s mut Sql<'a, DB>,
    rows: usize,
    columns: &'v [Source],
    /// Gives the value in a row and a column.
    value: &'v dyn Fn(usize, usize) -> Node<'a, DB>,
}

impl<'v, 'a, DB: Render> List<'v, 'a, DB> {
    fn new<M: Record<DB>>(
        backend: &'v DB,
        within: &'v Restriction,
        rows: usize,
        columns: &'v [Source],
        value: &'v dyn Fn(usize, usize) -> Node<'a, DB>,
    ) -> Self {
        Self {
            syntax: &backend.syntax().lists,
            layout: M::LAYOUT,
            backend,
            within,
            where_clause: Sql::where_within::<M>,
            rows,
            columns,
            value,
        }
    }

    /// Adds one of the backend's [`Lists`] templates, in which `set` adds the assignments.
    fn expand<'s>(
        &self,
        sql: &'s mut Sql<'a, DB>,
        template: &'static str,
        set: impl for<'t> Fn(&'t mut Sql<'a, DB>) -> &'t mut Sql<'a, DB>,
    ) -> &'s mut Sql<'a, DB> {
        let Self { layout, columns, within, .. } = *self;
        let guard = std::mem::discriminant(&within.guard);
        let shape = (
            template,
            columns,
            self.positions(),
            (within.is_scoped, &within.pinned),
            &within.padded_keys,
            guard,
        );
        sql.vary_as_list(shape, self.positions().len() * columns.len());
        sql.template(template, |sql, name| match name {
            "list" => self.table(sql),
            "table" => sql.table(layout),
            "keys" => sql.key_names(layout),
            "stored_keys" => sql.list(layout.keys, ", ", |sql, key| sql.column(layout, key.name)),
            "pairs" => {
                self.pins(self.pairs(sql, |column| matches!(column, Source::Key(_) | Source::Expected(_))))
            }
            "and_filters" => sql.and_filters(within),
            "pairs_by_key" => self.pairs(sql, |column| matches!(column, Source::Key(_))),
            "set" => set(sql),
            "where" => (self.where_clause)(sql, self.backend, within),
            _ => sql.unknown_placeholder(),
        })
    }

    fn positions(&self) -> std::ops::Range<usize> {
        0..self.rows.next_power_of_two()
    }

    fn at(&self, position: usize, column: usize) -> Node<'a, DB> {
        let value = (self.value)(position.min(self.rows - 1), column);
        self.within.padded_keys.convert(self.backend, column, value)
    }

    /// The list as a table in `FROM`.
    fn table<'s>(&self, sql: &'s mut Sql<'a, DB>) -> &'s mut Sql<'a, DB> {
        // Each row has four parts of its own, and two for each value.
        sql.parts.reserve(self.positions().len() * (4 + 2 * self.columns.len()) + 64);
        sql.template(self.syntax.list, |sql, name| match name {
            "rows" => sql.list(self.positions(), ", ", |sql, position| self.row(sql, position)),
            "table" => sql.table(self.layout),
            "keys_as_columns" => sql.list(self.layout.keys.iter().enumerate(), ", ", |sql, (index, key)| {
                sql.name(key.name).text(" AS column").number(index + 2)
            }),
            _ => sql.unknown_placeholder(),
        })
    }

    fn row<'s>(&self, sql: &'s mut Sql<'a, DB>, position: usize) -> &'s mut Sql<'a, DB> {
        sql.text(self.syntax.row).number(position);
        match self.syntax.cells {
            Cells::Columns => sql.list(0..self.columns.len(), "", |sql, column| {
                sql.text(", ").node(self.at(position, column))
            }),
            Cells::Cases => sql.list(self.layout.keys, "", |sql, _| sql.text(", NULL")),
        };
        sql.text(")")
    }

    /// One column's value in the current row.
    fn cell<'s>(&self, sql: &'s mut Sql<'a, DB>, column: usize) -> &'s mut Sql<'a, DB> {
        if self.syntax.cells == Cells::Columns {
            return sql.text("diesel_lock_rows.column").number(column + 2);
        }
        sql.text("CASE ").text(POSITION);
        for position in self.positions() {
            sql.text(" WHEN ").number(position).text(" THEN ").node(self.at(position, column));
        }
        if column < self.layout.keys.len() {
            // This is never reached, but it converts the keys to their column's character set.
            sql.text(" ELSE diesel_lock_rows.column").number(column + 2);
        }
        sql.text(" END")
    }

    fn pins<'s>(&self, sql: &'s mut Sql<'a, DB>) -> &'s mut Sql<'a, DB> {
        sql.list(self.columns.iter().enumerate(), "", |sql, (index, column)| match *column {
            Source::Data(field) if self.within.pinned.contains(&field) => {
                sql.and_pinned(self.backend, self.layout, field, |sql| self.cell(sql, index))
            }
            _ => sql,
        })
    }

    /// The condition that pairs each real row of the list with the stored row that equals it in the `compared` columns.
    fn pairs<'s>(&self, sql: &'s mut Sql<'a, DB>, compared: fn(&Source) -> bool) -> &'s mut Sql<'a, DB> {
        let [before, after] = self.syntax.equals;
        sql.text(POSITION).text(" < ").node(DB::bind_integer(self.rows.try_into().unwrap_or(i64::MAX)));
        for (index, column) in self.columns.iter().enumerate().filter(|(_, column)| compared(column)) {
            sql.text(" AND ").column(self.layout, column.name(self.layout)).text(before);
            self.cell(sql, index).text(after);
        }
        sql
    }
}
