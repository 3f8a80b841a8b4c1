//! The rows that closures hand back, gathered into few statements.

use std::any::Any;
use std::marker::PhantomData;

use crate::model::layout::TableName;
use crate::sql::Clause;

/// Rows that a [`Combiner`](super::Combiner) inserts in the commit that stores a closure's change.
///
/// They are inserted before that change is written, as if the closure had inserted them itself.
pub struct Inserts<DB> {
    groups: Vec<Box<dyn Group<DB>>>,
}

/// An owned row that can be inserted into the table `T` together with others of its type.
pub trait InsertRow<T, DB>: Sized + Send + 'static {
    #[doc(hidden)]
    fn statements(rows: Vec<Self>) -> Vec<Clause<'static, DB>>;
    #[doc(hidden)]
    fn table() -> TableName<'static>;
}

/// A table is a type without size, so this allocates nothing.
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql", feature = "mariadb"))]
fn name_of<T: diesel::query_source::NamedTable + Default + 'static>() -> TableName<'static> {
    TableName::of(Box::leak(Box::<T>::default()))
}

#[cfg(feature = "sqlite")]
impl<T, R> InsertRow<T, diesel::sqlite::Sqlite> for R
where
    T: diesel::query_source::NamedTable + Default + 'static,
    R: crate::Values<T, diesel::sqlite::Sqlite> + 'static,
{
    fn table() -> TableName<'static> {
        name_of::<T>()
    }

    fn statements(rows: Vec<Self>) -> Vec<Clause<'static, diesel::sqlite::Sqlite>> {
        super::sqlite_list::join(rows.into_iter().map(R::insert).collect())
    }
}

macro_rules! in_lists {
    ($($feature:literal: $backend:ty),*) => {$(
        #[cfg(feature = $feature)]
        impl<T, R: crate::Values<T, $backend> + 'static> InsertRow<T, $backend> for R
        where
            T: diesel::query_source::NamedTable + Default + 'static,
            Vec<R>: crate::Values<T, $backend>,
        {
            fn table() -> TableName<'static> {
                name_of::<T>()
            }

            fn statements(mut rows: Vec<Self>) -> Vec<Clause<'static, $backend>> {
                /// With 128 columns this stays under every limit on bound values.
                const ROWS: usize = 250;
                // Diesel can keep the statement for one row prepared, but never that for a `Vec`.
                if rows.len() == 1 {
                    return rows.into_iter().map(R::insert).collect();
                }
                let mut rows = rows.drain(..);
                let lists = std::iter::repeat_with(|| rows.by_ref().take(ROWS).collect::<Vec<_>>());
                lists.take_while(|list| !list.is_empty()).map(crate::Values::insert).collect()
            }
        }
    )*};
}

in_lists!("postgres": diesel::pg::Pg, "mysql": diesel::mysql::Mysql, "mariadb": diesel::mariadb::Mariadb);

/// Rows of one type for one table.
trait Group<DB>: Any + Send {
    fn table(&self) -> TableName<'static>;
    /// Takes over the rows of another group, if they are of its type. Says whether they are.
    fn absorb(&mut self, other: &mut dyn Any) -> bool;
    fn statements(self: Box<Self>) -> Vec<Clause<'static, DB>>;
}

struct Rows<T, R>(Vec<R>, PhantomData<fn() -> T>);

impl<T: 'static, R: InsertRow<T, DB>, DB> Group<DB> for Rows<T, R> {
    fn table(&self) -> TableName<'static> {
        R::table()
    }

    fn absorb(&mut self, other: &mut dyn Any) -> bool {
        other.downcast_mut::<Self>().map(|other| self.0.append(&mut other.0)).is_some()
    }

    fn statements(self: Box<Self>) -> Vec<Clause<'static, DB>> {
        R::statements(self.0)
    }
}

impl<DB: 'static> Inserts<DB> {
    /// Adds a row to insert. One closure's rows are inserted in the order in which it adds them.
    pub fn push<T: diesel::Table + 'static, R: InsertRow<T, DB>>(&mut self, _table: T, row: R) {
        self.groups.push(Box::new(Rows::<T, R>(vec![row], PhantomData)));
    }

    pub(super) fn new() -> Self {
        Self { groups: Vec::new() }
    }

    /// The number of rows, until they are merged.
    pub(super) fn count(&self) -> usize {
        self.groups.len()
    }

    pub(super) fn tables(&self) -> Vec<TableName<'static>> {
        let mut tables: Vec<_> = self.groups.iter().map(|group| group.table()).collect();
        tables.dedup();
        tables
    }

    /// Takes over one closure's rows. They keep their order, and so do the rows of each table.
    pub(super) fn merge(&mut self, rows: Self) {
        let mut first = 0;
        for mut row in rows.groups {
            let last_of_table = self.groups.iter().rposition(|group| group.table() == row.table());
            first = match last_of_table.filter(|&last| last >= first && self.groups[last].absorb(&mut *row)) {
                Some(last) => last,
                None => {
                    self.groups.push(row);
                    self.groups.len() - 1
                }
            };
        }
    }

    /// As `merge`, where each row keeps a statement of its own.
    pub(super) fn append(&mut self, mut rows: Self) {
        self.groups.append(&mut rows.groups);
    }

    /// Empties the list, and gives each statement with its table.
    pub(super) fn take(&mut self) -> Vec<(TableName<'static>, Clause<'static, DB>)> {
        let statements = |group: Box<dyn Group<DB>>| std::iter::repeat(group.table()).zip(group.statements());
        self.groups.drain(..).flat_map(statements).collect()
    }
}

impl<DB> std::fmt::Debug for Inserts<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inserts").finish_non_exhaustive()
    }
}
