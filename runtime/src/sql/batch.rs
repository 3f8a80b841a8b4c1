//! Statements about many rows: the table joined with a list of values.
//!
//! The list drives the join, so rows are locked in its order, whatever their collation. Its first column is
//! each row's position, and the key columns follow.

use std::fmt::Write;

use super::{Node, Sql};
use crate::dialect::{Backend, Family};
use crate::model::layout::Layout;
use crate::{Model, Tag};

/// Under the limit of every backend and driver on bound values.
const MAX_BINDS: usize = 32_000;
const LIST: &str = "diesel_lock_rows";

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

/// How many of the entries fit the next UPDATE.
pub(crate) fn update_rows<M: Model<DB>, DB: Backend>(entries: &[Entry<M>]) -> usize {
    let layout = M::LAYOUT;
    let most = chunk_rows::<DB>(layout.keys.len() + 2 * layout.versions.len() + layout.data.len())
        .min(entries.len());
    if DB::DIALECT.chunk_bytes == usize::MAX || !std::mem::needs_drop::<M>() {
        return most;
    }
    // Diesel does not tell the size of a bound value, but its debug form is at least as long.
    let (mut bytes, mut largest) = (Length(0), 0);
    for (count, entry) in entries[..most].iter().enumerate() {
        let (mut values, before) = (Sql::<DB>::new(), bytes.0);
        (0..layout.data.len()).for_each(|index| _ = values.node(M::data_value(entry.row, index)));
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
    let layout = M::LAYOUT;
    sql.text(", ").listed(0).text(" FROM ");
    sql.values(layout, ids.len(), 0, |row, out| push_key::<M, DB>(ids[row], out)).name(LIST);
    match DB::DIALECT.family {
        Family::Postgres => sql.text(" JOIN ").table(layout).text(" ON "),
        Family::InnoDb => sql.text(" STRAIGHT_JOIN ").table(layout).text(" ON "),
        Family::Sqlite => sql.text(" CROSS JOIN ").table(layout).text(" ON "),
    };
    sql.joined(layout, ids.len(), &Tag::default());
    if DB::DIALECT.family == Family::Postgres {
        sql.text(" ORDER BY ").listed(0);
    }
    sql
}

/// On PostgreSQL it returns each written row with its position.
pub(crate) fn update<'a, M: Model<DB>, DB: Backend>(entries: &[Entry<'a, M>]) -> Sql<'a, DB> {
    let (layout, family, first) = (M::LAYOUT, DB::DIALECT.family, &entries[0]);
    let versions = first.next.iter().map(|(slot, _)| layout.versions[slot].name);
    let written: Vec<_> = layout.data.iter().map(|field| field.column).chain(versions).collect();
    let checked = first.expected.iter().count();
    let values = |row: usize, out: &mut Vec<Node<'a, DB>>| {
        let entry = &entries[row];
        push_key::<M, DB>(entry.id, out);
        push_versions::<M, DB>(&entry.expected, out);
        out.extend((0..layout.data.len()).map(|index| M::data_value(entry.row, index)));
        push_versions::<M, DB>(&entry.next, out);
    };
    let set = |sql: &mut Sql<'a, DB>| {
        sql.text(" SET ").list(written.iter().enumerate(), ", ", |sql, (index, name)| {
            let target = if family == Family::InnoDb { sql.column(layout, name) } else { sql.name(name) };
            target.text(" = ").listed(1 + layout.keys.len() + checked + index)
        });
        if written.is_empty() {
            sql.unchanged(layout);
        }
    };
    let mut sql = Sql::new();
    if family == Family::InnoDb {
        sql.text("UPDATE ").values(layout, entries.len(), checked + written.len(), values).name(LIST);
        sql.text(" STRAIGHT_JOIN ").table(layout).text(" ON ").joined(layout, entries.len(), &first.expected);
        set(&mut sql);
        return sql;
    }
    set(sql.text("UPDATE ").table(layout));
    // PostgreSQL may join in any order, so a subquery locks the rows first, unless they are held already.
    let locks = family == Family::Postgres && checked > 0;
    sql.text(" FROM ");
    if locks {
        sql.text("(SELECT ").name(LIST).text(".* FROM ");
    }
    sql.values(layout, entries.len(), checked + written.len(), values).name(LIST);
    if locks {
        sql.text(", LATERAL (SELECT FROM ").table(layout).text(" WHERE ").joined(
            layout,
            entries.len(),
            &Tag::default(),
        );
        sql.text(" FOR NO KEY UPDATE) AS diesel_lock_held OFFSET 0) AS ").name(LIST);
    }
    sql.text(" WHERE ").joined(layout, entries.len(), &first.expected);
    if family == Family::Postgres {
        sql.returning::<M>().text(", ").listed(0);
    }
    sql
}

/// Deletes rows that are locked and checked already.
pub(crate) fn delete<'a, M: Model<DB>, DB: Backend>(ids: &[&'a M::Id]) -> Sql<'a, DB> {
    let layout = M::LAYOUT;
    let values = |row: usize, out: &mut Vec<Node<'a, DB>>| push_key::<M, DB>(ids[row], out);
    let mut sql = Sql::new();
    if DB::DIALECT.family == Family::InnoDb {
        sql.text("DELETE ").table(layout).text(" FROM ").values(layout, ids.len(), 0, values).name(LIST);
        sql.text(" STRAIGHT_JOIN ").table(layout).text(" ON ").joined(layout, ids.len(), &Tag::default());
    } else {
        sql.text("DELETE FROM ").table(layout).text(" WHERE (").key_names(layout).text(") IN (SELECT ");
        sql.list(1..=layout.keys.len(), ", ", Sql::listed).text(" FROM ");
        sql.values(layout, ids.len(), 0, values).name(LIST).text(")");
    }
    sql
}

fn push_key<'a, M: Model<DB>, DB: Backend>(id: &'a M::Id, out: &mut Vec<Node<'a, DB>>) {
    out.extend((0..M::LAYOUT.keys.len()).map(|index| M::key_value(id, index)));
}

fn push_versions<M: Model<DB>, DB: Backend>(tag: &Tag, out: &mut Vec<Node<DB>>) {
    out.extend(tag.iter().map(|(slot, number)| M::version_value(slot, number)));
}

impl<'a, DB: Backend> Sql<'a, DB> {
    /// A column of the list, by the name that PostgreSQL and SQLite give it.
    fn listed(&mut self, index: usize) -> &mut Self {
        self.name(LIST).text(format!(".column{}", index + 1))
    }

    /// The list, in parentheses. Each row has its position, its key and `extra` more values.
    ///
    /// The last row is repeated up to a power of two, so that few statements serve every size.
    fn values(
        &mut self,
        layout: &Layout,
        rows: usize,
        extra: usize,
        values: impl Fn(usize, &mut Vec<Node<'a, DB>>),
    ) -> &mut Self {
        let innodb = DB::DIALECT.family == Family::InnoDb;
        if innodb {
            // This empty branch names the columns, and lends the keys their collation.
            self.text("(SELECT 0 AS column1");
            for index in 0..layout.keys.len() + extra {
                match layout.keys.get(index) {
                    Some(key) => self.text(", ").name(key.name),
                    None => self.text(", NULL"),
                };
                self.text(format!(" AS column{}", index + 2));
            }
            self.text(" FROM ").table(layout).text(" WHERE FALSE");
        }
        let mut nodes = Vec::new();
        for position in 0..rows.next_power_of_two() {
            self.text(match position {
                _ if innodb => format!(" UNION ALL SELECT {position}"),
                0 => "(VALUES (0".into(),
                _ => format!("), ({position}"),
            });
            values(position.min(rows - 1), &mut nodes);
            nodes.drain(..).for_each(|node| _ = self.text(", ").node(node));
        }
        self.text(if innodb { ") AS " } else { ")) AS " })
    }

    /// The condition that pairs each real row of the list with its stored row, at the versions in `checked`.
    fn joined(&mut self, layout: &Layout, rows: usize, checked: &Tag) -> &mut Self {
        let versions = checked.iter().map(|(slot, _)| layout.versions[slot].name);
        self.listed(0).text(" < ").node(DB::bind_integer(rows.try_into().unwrap_or(i64::MAX)));
        for (index, name) in layout.keys.iter().map(|key| key.name).chain(versions).enumerate() {
            self.text(" AND ").column(layout, name).text(" = ").listed(index + 1);
        }
        self
    }
}
