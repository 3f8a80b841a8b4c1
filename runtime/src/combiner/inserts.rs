//! The rows that closures hand back, gathered into few statements.

use std::any::Any;
use std::marker::PhantomData;

use diesel::query_source::NamedTable;

use crate::backend::values::InsertsRows;
use crate::model::layout::TableName;
use crate::model::values::Clause;

/// Rows that a [`Combiner`](super::Combiner) inserts in the commit that stores a closure's change.
///
/// They are inserted before that change is written, as if the closure had inserted them itself.
pub struct Inserts<DB> {
    groups: Vec<Box<dyn Group<DB>>>,
    /// What to record under the call's idempotency key.
    pub(super) result: Option<String>,
}

/// An owned row that can be inserted into the table `T` together with others of its type.
pub trait InsertRow<T, DB>: Sized + Send + 'static {
    #[doc(hidden)]
    fn statements(backend: &DB, rows: Vec<Self>) -> Vec<Clause<'static, DB>>;
    #[doc(hidden)]
    fn table() -> TableName<'static>;
}

impl<T: NamedTable + Default + 'static, R: Send + 'static, DB: InsertsRows<T, R>> InsertRow<T, DB> for R {
    fn statements(backend: &DB, rows: Vec<Self>) -> Vec<Clause<'static, DB>> {
        backend.insert_rows(rows)
    }

    fn table() -> TableName<'static> {
        // A table is a type without size, so this allocates nothing.
        TableName::of(Box::leak(Box::<T>::default()))
    }
}

/// Rows of one type for one table.
trait Group<DB>: Any + Send {
    fn table(&self) -> TableName<'static>;
    /// Takes over the rows of another group, if they are of its type. Says whether they are.
    fn absorb(&mut self, other: &mut dyn Any) -> bool;
    fn statements(self: Box<Self>, backend: &DB) -> Vec<Clause<'static, DB>>;
}

struct Rows<T, R>(Vec<R>, PhantomData<fn() -> T>);

impl<T: 'static, R: InsertRow<T, DB>, DB> Group<DB> for Rows<T, R> {
    fn table(&self) -> TableName<'static> {
        R::table()
    }

    fn absorb(&mut self, other: &mut dyn Any) -> bool {
        other.downcast_mut::<Self>().map(|other| self.0.append(&mut other.0)).is_some()
    }

    fn statements(self: Box<Self>, backend: &DB) -> Vec<Clause<'static, DB>> {
        R::statements(backend, self.0)
    }
}

impl<DB: 'static> Inserts<DB> {
    /// Adds a row to insert. One closure's rows are inserted in the order in which it adds them.
    pub fn push<T: diesel::Table + 'static, R: InsertRow<T, DB>>(&mut self, _table: T, row: R) {
        self.groups.push(Box::new(Rows::<T, R>(vec![row], PhantomData)));
    }

    pub(super) fn new() -> Self {
        Self { groups: Vec::new(), result: None }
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
            // A row may join the last group of its table, unless that would put it before an earlier row of its
            // closure.
            let candidate = last_of_table.filter(|&last| last >= first);
            let is_absorbed = candidate.is_some_and(|last| self.groups[last].absorb(&mut *row));
            if !is_absorbed {
                self.groups.push(row);
            }
            first = candidate.filter(|_| is_absorbed).unwrap_or(self.groups.len() - 1);
        }
    }

    /// As `merge`, where each row keeps a statement of its own.
    pub(super) fn append(&mut self, mut rows: Self) {
        self.groups.append(&mut rows.groups);
    }

    /// Empties the list, and gives each statement with its table.
    pub(super) fn take(&mut self, backend: &DB) -> Vec<(TableName<'static>, Clause<'static, DB>)> {
        let statements =
            |group: Box<dyn Group<DB>>| std::iter::repeat(group.table()).zip(group.statements(backend));
        self.groups.drain(..).flat_map(statements).collect()
    }
}

impl<DB> std::fmt::Debug for Inserts<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inserts").finish_non_exhaustive()
    }
}
