//! A model on one of Diesel's backends: its values, and the filters, changesets and inserts that go with it.

use diesel::backend::Backend;
use diesel::deserialize::FromSqlRow;
use diesel::expression::{AppearsOnTable, Expression, QueryMetadata, Selectable};
use diesel::query_builder::{AsChangeset, AstPass, InsertStatement, QueryFragment};
use diesel::result::Error as DieselError;
use diesel::sql_types::BoolOrNullableBool;
use diesel::{Insertable, QueryResult, Table};

use super::{Diff, HasVersion, Versioned};
use crate::types::error::Error;
use crate::types::tag::Tag;

/// A piece of Diesel's syntax tree that lives as long as one statement.
pub type Node<'a, DB> = Box<dyn QueryFragment<DB> + 'a>;

/// A piece that a call holds while it waits. It is passed as `&mut`, which needs no `Sync`.
pub type Clause<'a, DB> = Box<dyn QueryFragment<DB> + Send + 'a>;

/// The fields of a model as bound values. Indexes are those of its [`Layout`].
#[doc(hidden)]
pub trait Binds<DB: Backend>: Versioned {
    fn key_value(_id: &Self::Id, _index: usize) -> Node<'_, DB> {
        absent()
    }

    /// For an embedded struct, its assignments.
    fn data_value<'r>(_row: &'r Self, _index: usize, _backend: &DB) -> Node<'r, DB> {
        absent()
    }

    fn version_value(_slot: usize, _number: i128) -> Node<'static, DB> {
        absent()
    }

    fn tenant_condition(_tenant: Self::Tenant) -> Clause<'static, DB> {
        Box::new(Invalid("the model has no tenant"))
    }

    /// The WHERE clause of the model's `base_query`, with its condition in parentheses.
    fn base_query() -> Node<'static, DB> {
        absent()
    }
}

/// A model that can be read and written on the backend `DB`, whether or not it has a tenant.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a versioned model for `{DB}`",
    note = "derive `Queryable`, `Selectable` and `Versioned`; `#[diesel(check_for_backend({DB}))]` points out a \
            field of the wrong type"
)]
pub trait Record<DB: Backend>: Binds<DB> {
    #[doc(hidden)]
    fn selection() -> Node<'static, DB>;

    #[doc(hidden)]
    fn load_with<L: Loader<Self, DB>>(loader: L) -> L::Output;
}

impl<M, DB, ST> Record<DB> for M
where
    DB: Backend + QueryMetadata<ST>,
    M: Binds<DB> + Selectable<DB> + FromSqlRow<ST, DB>,
    M::SelectExpression: Expression<SqlType = ST> + QueryFragment<DB> + 'static,
    ST: 'static,
{
    fn selection() -> Node<'static, DB> {
        Box::new(M::construct_selection())
    }

    fn load_with<L: Loader<M, DB>>(loader: L) -> L::Output {
        loader.load::<ST>()
    }
}

/// The bound for generic code that reads, locks or modifies any model on the backend `DB`. For a model with a
/// `#[tenant]`, name that field's type as `Tenant`.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a versioned model for `{DB}`")]
pub trait Model<DB: Backend, Tenant = ()>: Record<DB, Tenant = Tenant> {}

impl<M: Record<DB>, DB: Backend> Model<DB, M::Tenant> for M {}

/// The one bound for generic code that makes any call, blocking or async, on a [`Model`] with a version.
pub trait VersionedModel<DB: Backend, Tenant = ()>:
    Model<DB, Tenant, Id: Ord> + HasVersion + Diff + Send + Sync
{
}

impl<M: Record<DB, Id: Ord> + HasVersion + Diff + Send + Sync, DB: Backend> VersionedModel<DB, M::Tenant>
    for M
{
}

/// A query that needs the SQL type of a model's rows. Passing the type in spares callers a bound for it.
pub trait Loader<M, DB: Backend> {
    type Output;

    fn load<ST: 'static>(self) -> Self::Output
    where
        DB: QueryMetadata<ST>,
        M: FromSqlRow<ST, DB>;
}

/// Fails the statement that it is part of, for this reason.
pub(crate) struct Invalid(pub &'static str);

impl<DB: Backend> QueryFragment<DB> for Invalid {
    fn walk_ast<'b>(&'b self, _: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        Err(DieselError::from(Error::Invalid(self.0)))
    }
}

/// The value for an index that a model does not have.
pub fn absent<DB: Backend>() -> Node<'static, DB> {
    Box::new(Invalid("the model has no such value"))
}

pub fn store<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

/// A Diesel condition on the table of `M`, such as `stock::quantity.gt(0)`.
pub trait Filter<M, DB: Backend>: QueryFragment<DB> + Send {}

impl<M: Versioned, DB: Backend, F> Filter<M, DB> for F where
    F: AppearsOnTable<M::Table, SqlType: BoolOrNullableBool> + QueryFragment<DB> + Send
{
}

/// A Diesel changeset for the table of `M`: whatever `update(..).set(..)` takes.
pub trait Changes<M, DB>: Send {
    #[doc(hidden)]
    fn clause<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a;
}

impl<M: Versioned, DB: Backend, A> Changes<M, DB> for A
where
    A: AsChangeset<Target = M::Table, Changeset: QueryFragment<DB> + Send> + Send,
{
    fn clause<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a,
    {
        Box::new(self.as_changeset())
    }
}

/// A row to insert into the table `T`: whatever `insert_into(..).values(..)` takes for one row.
pub trait Values<T, DB>: Send {
    #[doc(hidden)]
    fn insert<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a;
}

impl<T: Table + Default + 'static, DB: Backend, V: Insertable<T> + Send> Values<T, DB> for V
where
    InsertStatement<T, V::Values>: QueryFragment<DB> + Send,
{
    fn insert<'a>(self) -> Clause<'a, DB>
    where
        Self: 'a,
    {
        Box::new(diesel::insert_into(T::default()).values(self))
    }
}

/// A model whose rows can be inserted from the values `V`, to which their first versions are added.
#[diagnostic::on_unimplemented(
    message = "a row of `{Self}` cannot be inserted from `{V}`",
    note = "derive `Insertable` for the model's table, and pass one row; `insert_all_new` takes many"
)]
pub trait NewRow<V, DB> {
    #[doc(hidden)]
    fn insert<'a>(values: V, versions: &Tag) -> Option<Clause<'a, DB>>
    where
        V: 'a;
}

/// The version in one slot of a tag, as its field holds it.
pub fn version_in<V: crate::types::version::Version>(tag: &Tag, slot: usize) -> Option<V> {
    V::from_number(tag.get(slot)?)
}
