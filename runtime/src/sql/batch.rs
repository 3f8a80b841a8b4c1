//! Statements about many rows: the table joined with a list of values.
//!
//! The list drives the join, so rows are locked in its order, whatever their collation.

use std::any::type_name;
use std::fmt::Write;

use super::{Node, Sql};
use crate::dialect::{Backend, Family};
use crate::model::bind::absent;
use crate::model::layout::{EMBEDDED, Layout};
use crate::{Model, Tag};

/// Under the limit of every backend and driver on bound values.
const MAX_BINDS: usize = 32_000;
const LIST: &str = "diesel_lock_rows";
const POSITION: &str = "diesel_lock_rows.column1";

/// One row of a batch write.
pub(crate) struct Entry<'a, M: crate::Versioned> {
    pub id: &'a M::Id,
    pub row: &'a M,
    /// The versions to check, or none if the row is locked and checked already. All entries name the same ones.
    pub expected: Tag,
    pub next: Tag,
}

/// How many rows of `width` values fit one statement.
pub(crate) fn chunk_rows<DB: Backend>(width: usize) -> usize {
    DB::DIALECT.chunk_rows.min(1 << (MAX_BINDS / width.max(1)).max(1).ilog2())
}

/// How many of the entries fit the next UPDATE of these data fields.
pub(crate) fn update_rows<M: Model<DB>, DB: Backend>(entries: &[Entry<M>], fields: &[usize]) -> usize {
    let layout = M::LAYOUT;
    // The columns of an embedded struct are known only as assignments, which a list of values cannot hold.
    if entries.len() == 1 || fields.iter().any(|&field| layout.data[field].column == EMBEDDED) {
        return 1;
    }
    let most =
        chunk_rows::<DB>(layout.keys.len() + 2 * layout.versions.len() + fields.len()).min(entries.len());
    if DB::DIALECT.chunk_bytes == usize::MAX || !std::mem::needs_drop::<M>() {
        return most;
    }
    // Diesel does not tell the size of a bound value, but its debug form is at least as long.
    let (mut bytes, mut largest) = (Length(0), 0);
    for (count, entry) in entries[..most].iter().enumerate() {
        let (mut values, before) = (Sql::<DB>::new(), bytes.0);
        fields.iter().for_each(|&index| _ = values.node(M::data_value(entry.row, index)));
        let _ = write!(bytes, "{}", diesel::debug_query::<DB, _>(&values));
        largest = largest.max(bytes.0 - before);
        let padding = (count + 1).next_power_of_two() - (count + 1);
        if bytes.0 + padding * largest > DB::DIALECT.chunk_bytes {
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
pub(crate) fn select<'s, 'a, M: Model<DB>, DB: Backend>(
    sql: &'s mut Sql<'a, DB>,
    ids: &[&'a M::Id],
) -> &'s mut Sql<'a, DB> {
    let (layout, value) = (M::LAYOUT, |row: usize, key| M::key_value(ids[row], key));
    let list = List { layout, rows: ids.len(), width: layout.keys.len(), value: &value };
    sql.text(", ").text(POSITION).text(" FROM ");
    list.joined(sql, &Tag::default());
    sql.text(if DB::DIALECT.family == Family::Postgres {
        format!(" ORDER BY {POSITION}")
    } else {
        String::new()
    })
}

/// On PostgreSQL it returns each written row with its position.
pub(crate) fn update<'a, M: Model<DB>, DB: Backend>(
    entries: &[Entry<'a, M>],
    fields: &[usize],
    kept: &'a [String],
) -> Sql<'a, DB> {
    let (layout, family, first) = (M::LAYOUT, DB::DIALECT.family, &entries[0]);
    let mut columns = Source::compared(first);
    let compared = columns.len();
    columns.extend(fields.iter().copied().map(Source::Data));
    columns.extend(first.next.iter().map(|(slot, _)| Source::Next(slot)));
    let value = |row: usize, column: usize| columns[column].value(&entries[row]);
    let list = List { layout, rows: entries.len(), width: columns.len(), value: &value };
    let set = |sql: &mut Sql<'a, DB>| {
        sql.text(" SET ").list(compared..columns.len(), ", ", |sql, column| {
            let name = columns[column].name(layout);
            if family == Family::InnoDb { sql.column(layout, name) } else { sql.name(name) }.text(" = ");
            list.cell(sql, column)
        });
        if compared == columns.len() {
            sql.unchanged(layout);
        }
        sql.keep(layout, kept);
    };
    let mut sql = Sql::new();
    if fields.len() < layout.data.len() {
        sql.vary((type_name::<Vec<M>>(), (fields, list.positions())));
    }
    sql.text((DB::DIALECT.opening)("UPDATE", true, None));
    if family == Family::InnoDb {
        set(list.joined(&mut sql, &first.expected));
        return sql;
    }
    set(sql.table(layout));
    list.source(sql.text(" FROM "), &first.expected, DB::DIALECT.lock_no_key);
    if family == Family::Postgres {
        sql.returning::<M>().text(", ").text(POSITION);
    }
    sql
}

pub(crate) fn delete<'a, M: Model<DB>, DB: Backend>(entries: &[Entry<'a, M>]) -> Sql<'a, DB> {
    let (layout, checked, columns) = (M::LAYOUT, &entries[0].expected, Source::compared(&entries[0]));
    let value = |row: usize, column: usize| columns[column].value(&entries[row]);
    let list = List { layout, rows: entries.len(), width: columns.len(), value: &value };
    let mut sql = Sql::new();
    sql.text((DB::DIALECT.opening)("DELETE", true, None));
    match DB::DIALECT.family {
        Family::InnoDb => list.joined(sql.table(layout).text(" FROM "), checked),
        Family::Postgres => {
            list.source(sql.text("FROM ").table(layout).text(" USING "), checked, DB::DIALECT.lock_exclusive)
        }
        Family::Sqlite => {
            sql.text("FROM ").table(layout).text(" WHERE (").key_names(layout).text(") IN (SELECT ");
            sql.list(layout.keys, ", ", |sql, key| sql.column(layout, key.name));
            list.joined(sql.text(" FROM "), checked).text(")")
        }
    };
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
pub(crate) fn violations<'a, M: Model<DB>, DB: Backend>(
    entries: &[Entry<'a, M>],
    operands: &'a [Operand<'a>],
    checks: &[&'a str],
) -> Sql<'a, DB> {
    let (layout, mut columns) = (M::LAYOUT, Source::compared(&entries[0]));
    let mut listed = columns.len()..;
    columns.extend(operands.iter().filter_map(|operand| operand.source));
    let value = |row: usize, column: usize| columns[column].value(&entries[row]);
    let list = List { layout, rows: entries.len(), width: columns.len(), value: &value };
    let mut sql = Sql::new();
    sql.vary((type_name::<(M, Source)>(), (&columns, checks, list.positions())));
    sql.text((DB::DIALECT.opening)("SELECT", true, None)).text("'broken' FROM (SELECT ");
    sql.list(operands, ", ", |sql, Operand { name, source, cast: [before, after] }| {
        match source.and_then(|_| listed.next()) {
            Some(column) => list.cell(sql.text(before), column).text(after),
            None => sql.column(layout, name),
        };
        sql.text(" AS ").name(name)
    });
    list.joined(sql.text(" FROM "), &Tag::default()).text(") AS ").name(layout.name()).text(" WHERE ");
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
    fn compared<M: crate::Versioned>(entry: &Entry<M>) -> Vec<Self> {
        let keys = (0..M::LAYOUT.keys.len()).map(Self::Key);
        keys.chain(entry.expected.iter().map(|(slot, _)| Self::Expected(slot))).collect()
    }

    fn name(&self, layout: &Layout) -> &'static str {
        match *self {
            Self::Key(index) => layout.keys[index].name,
            Self::Data(index) => layout.data[index].column,
            Self::Expected(slot) | Self::Next(slot) => layout.versions[slot].name,
        }
    }

    fn value<'a, M: Model<DB>, DB: Backend>(&self, entry: &Entry<'a, M>) -> Node<'a, DB> {
        let version =
            |tag: &Tag, slot| tag.get(slot).map_or_else(absent, |number| M::version_value(slot, number));
        match *self {
            Self::Key(index) => M::key_value(entry.id, index),
            Self::Expected(slot) => version(&entry.expected, slot),
            Self::Data(index) => M::data_value(entry.row, index),
            Self::Next(slot) => version(&entry.next, slot),
        }
    }
}

/// Rows of values that begin with a key. The last is repeated up to a power of two, so that few statements
/// serve every size.
///
/// InnoDB would copy a table of values into columns whose types it guesses, which truncates text and
/// damages bytes. There the table has only the positions, and each column is a `CASE` over them.
struct List<'v, 'a, DB> {
    layout: &'static Layout,
    rows: usize,
    width: usize,
    value: &'v dyn Fn(usize, usize) -> Node<'a, DB>,
}

impl<'a, DB: Backend> List<'_, 'a, DB> {
    const INNODB: bool = matches!(DB::DIALECT.family, Family::InnoDb);

    fn positions(&self) -> std::ops::Range<usize> {
        0..self.rows.next_power_of_two()
    }

    fn at(&self, position: usize, column: usize) -> Node<'a, DB> {
        (self.value)(position.min(self.rows - 1), column)
    }

    /// The list as a table in `FROM`.
    fn table<'s>(&self, sql: &'s mut Sql<'a, DB>) -> &'s mut Sql<'a, DB> {
        if Self::INNODB {
            // This empty branch names the position, as the others do by themselves, and has the keys' types.
            sql.text("(SELECT 0 AS column1");
            for (index, key) in self.layout.keys.iter().enumerate() {
                sql.text(", ").name(key.name).text(" AS column").number(index + 2);
            }
            sql.text(" FROM ").table(self.layout).text(" WHERE FALSE UNION ALL VALUES ");
        } else {
            sql.text("(VALUES ");
        }
        sql.list(self.positions(), ", ", |sql, position| {
            sql.text(DB::DIALECT.row).number(position);
            match Self::INNODB {
                true => self.layout.keys.iter().for_each(|_| _ = sql.text(", NULL")),
                false => {
                    (0..self.width).for_each(|column| _ = sql.text(", ").node(self.at(position, column)))
                }
            }
            sql.text(")")
        });
        sql.text(") AS ").text(LIST)
    }

    /// One column's value in the current row.
    fn cell<'s>(&self, sql: &'s mut Sql<'a, DB>, column: usize) -> &'s mut Sql<'a, DB> {
        if !Self::INNODB {
            return sql.text(LIST).text(".column").number(column + 2);
        }
        sql.text("CASE ").text(POSITION);
        for position in self.positions() {
            sql.text(" WHEN ").number(position).text(" THEN ").node(self.at(position, column));
        }
        if column < self.layout.keys.len() {
            // Never reached, but it converts the keys to their column's character set.
            sql.text(" ELSE ").text(LIST).text(".column").number(column + 2);
        }
        sql.text(" END")
    }

    /// The condition that pairs each real row of the list with its stored row, at the versions in `checked`.
    fn pairs<'s>(&self, sql: &'s mut Sql<'a, DB>, checked: &Tag) -> &'s mut Sql<'a, DB> {
        let versions = checked.iter().map(|(slot, _)| self.layout.versions[slot].name);
        sql.text(POSITION).text(" < ").node(DB::bind_integer(self.rows.try_into().unwrap_or(i64::MAX)));
        for (column, name) in self.layout.keys.iter().map(|key| key.name).chain(versions).enumerate() {
            let [before, after] = DB::DIALECT.equals_listed;
            self.cell(sql.text(" AND ").column(self.layout, name).text(before), column).text(after);
        }
        sql
    }

    /// The list as a further table of a write, and that write's condition.
    fn source<'s>(&self, sql: &'s mut Sql<'a, DB>, checked: &Tag, lock: &str) -> &'s mut Sql<'a, DB> {
        // PostgreSQL may join in any order, so a subquery locks the rows first, unless they are held already.
        if DB::DIALECT.family == Family::Postgres && !checked.is_empty() {
            self.table(sql.text(format!("(SELECT {LIST}.* FROM ")))
                .text(", LATERAL (SELECT FROM ")
                .table(self.layout);
            self.pairs(sql.text(" WHERE "), &Tag::default());
            sql.text(format!("{lock}) AS diesel_lock_held OFFSET 0) AS {LIST}"));
        } else {
            self.table(sql);
        }
        self.pairs(sql.text(" WHERE "), checked)
    }

    /// The list joined with the model's table, in that order where the backend can be told to.
    fn joined<'s>(&self, sql: &'s mut Sql<'a, DB>, checked: &Tag) -> &'s mut Sql<'a, DB> {
        self.pairs(self.table(sql).text(DB::DIALECT.ordered_join).table(self.layout).text(" ON "), checked)
    }
}
