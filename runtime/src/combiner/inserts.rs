//! The rows that closures hand back, gathered into few statements.

use std::any::Any;
use std::marker::PhantomData;

use crate::sql::Clause;

/// Rows that a [`Combiner`](super::Combiner) inserts in the commit that stores a closure's change.
pub struct Inserts<DB> {
    groups: Vec<Box<dyn Group<DB>>>,
    /// The group of each row that the running closure has added.
    added: Vec<usize>,
}

/// An owned row that can be inserted into the table `T` together with others of its type.
pub trait InsertRow<T, DB>: Sized + Send + 'static {
    #[doc(hidden)]
    fn statements(rows: Vec<Self>) -> Vec<Clause<'static, DB>>;
}

#[cfg(feature = "sqlite")]
impl<T, R: crate::Values<T, diesel::sqlite::Sqlite> + 'static> InsertRow<T, diesel::sqlite::Sqlite> for R {
    fn statements(rows: Vec<Self>) -> Vec<Clause<'static, diesel::sqlite::Sqlite>> {
        super::sqlite_list::join(rows.into_iter().map(R::insert).collect())
    }
}

macro_rules! in_lists {
    ($($feature:literal: $backend:ty),*) => {$(
        #[cfg(feature = $feature)]
        impl<T, R: crate::Values<T, $backend> + 'static> InsertRow<T, $backend> for R
        where
            Vec<R>: crate::Values<T, $backend>,
        {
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

trait Group<DB>: Any + Send {
    fn pop(&mut self);
    fn statements(self: Box<Self>) -> Vec<Clause<'static, DB>>;
}

struct Rows<T, R>(Vec<R>, PhantomData<fn() -> T>);

impl<T: 'static, R: InsertRow<T, DB>, DB> Group<DB> for Rows<T, R> {
    fn pop(&mut self) {
        self.0.pop();
    }

    fn statements(self: Box<Self>) -> Vec<Clause<'static, DB>> {
        R::statements(self.0)
    }
}

impl<DB: 'static> Inserts<DB> {
    /// Adds a row to insert. One closure's rows are inserted in the order in which it adds them.
    pub fn push<T: diesel::Table + 'static, R: InsertRow<T, DB>>(&mut self, _table: T, row: R) {
        let mut index = self.added.last().copied().unwrap_or(0);
        loop {
            if index == self.groups.len() {
                self.groups.push(Box::new(Rows::<T, R>(Vec::new(), PhantomData)));
            }
            if let Some(rows) = (&mut *self.groups[index] as &mut dyn Any).downcast_mut::<Rows<T, R>>() {
                rows.0.push(row);
                return self.added.push(index);
            }
            index += 1;
        }
    }

    pub(super) fn new() -> Self {
        Self { groups: Vec::new(), added: Vec::new() }
    }

    /// Keeps or drops the rows of the closure that has just run.
    pub(super) fn settle(&mut self, keep: bool) {
        self.added.drain(..).filter(|_| !keep).for_each(|index| self.groups[index].pop());
    }

    pub(super) fn statements(self) -> Vec<Clause<'static, DB>> {
        self.groups.into_iter().flat_map(Group::statements).collect()
    }
}

impl<DB> std::fmt::Debug for Inserts<DB> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Inserts").finish_non_exhaustive()
    }
}
