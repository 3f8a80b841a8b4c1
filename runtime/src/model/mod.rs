//! The traits that the derive implements, and what they promise.

#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod bind;
pub(crate) mod change;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod embed;
pub(crate) mod key;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod layout;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod probe;

use std::hash::Hash;
use std::marker::PhantomData;

use diesel::deserialize::{self, FromSqlRow};
use diesel::expression::{Expression, QueryMetadata, Selectable};
use diesel::query_builder::{QueryFragment, QueryId};
use diesel::row::Row;

use self::bind::absent;
use self::layout::Layout;
use self::probe::Shown;
use crate::dialect::Backend;
use crate::driver::{Decode, Driver, Rows};
use crate::sql::{Node, Sql};
use crate::{Error, Lock, Policy, Tag};

/// A struct that is one row of a table. Derive it; the calls are in the traits of the [`prelude`](crate::prelude).
#[diagnostic::on_unimplemented(note = "add `#[derive(Versioned)]` to `{Self}`")]
pub trait Versioned: Sized + 'static {
    /// The table, as `table!` declares it.
    type Table;
    /// The type of the key field, or a tuple of them in the order of `primary_key`.
    type Key;

    /// Starts a locking read with options: shared, without waiting, by a filter or for many keys.
    fn lock() -> Lock<Self> {
        Lock::new()
    }

    /// The model's strategy and retry settings, to override them for one call.
    fn policy() -> Policy<Self> {
        Policy::from_settings(Self::LAYOUT.settings)
    }

    /// All versions of this copy, to hand to a client and check later with `patch` or `delete_version`.
    fn version_tag(&self) -> Tag {
        Tag::of(self)
    }

    /// The key as it is bound, after `serialize_as`.
    #[doc(hidden)]
    type Id: Id;
    #[doc(hidden)]
    const LAYOUT: &'static Layout;
    #[doc(hidden)]
    const COMPARE: Option<Compare<Self>> = None;
    #[doc(hidden)]
    fn id_of(row: &Self) -> Self::Id;
    #[doc(hidden)]
    fn id_from(key: Self::Key) -> Self::Id;
    #[doc(hidden)]
    fn version_of(_row: &Self, _slot: usize) -> i128 {
        0
    }
    #[doc(hidden)]
    fn set_version(_row: &mut Self, _slot: usize, _number: i128) {}
    #[doc(hidden)]
    fn counter_stamp(_row: &Self, _index: usize) -> u64 {
        0
    }
    /// Gives `None` if the field's type cannot be compared.
    #[doc(hidden)]
    fn field_equals(_a: &Self, _b: &Self, _field: usize) -> Option<bool> {
        None
    }
    #[doc(hidden)]
    fn swap_field(_a: &mut Self, _b: &mut Self, _field: usize) {}
    #[doc(hidden)]
    fn show_field(_row: &Self, _field: usize) -> Shown<'_> {
        Shown::Unknown
    }
}

/// What the runtime needs of a key.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the key of a versioned model",
    note = "a key is `Clone + Eq + Hash + Send + Sync`"
)]
pub trait Id: Clone + Eq + Hash + Send + Sync + 'static {}

impl<T: Clone + Eq + Hash + Send + Sync + 'static> Id for T {}

/// A model with a version field.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no version, so this call has nothing to check",
    note = "add the field `version: i64` to `{Self}`, or change the row with `{Self}::modify`"
)]
pub trait HasVersion: Checked {}

/// A model whose saves notice other writes: by a version, or with `#[lock(compare)]` by its old values.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no version, so it is saved only through `modify` and its kin",
    note = "add the field `version: i64` to `{Self}`, or `#[lock(compare)]`"
)]
pub trait Checked {}

/// A model whose saved fields are all `PartialEq`.
pub trait Diff {
    #[doc(hidden)]
    fn differs(a: &Self, b: &Self, field: usize) -> bool;
}

/// What `#[lock(compare)]` needs of a model, as values, so that other models need not have it.
pub struct Compare<M> {
    pub(crate) differs: fn(&M, &M, usize) -> bool,
}

impl<M: Diff> Compare<M> {
    #[doc(hidden)]
    pub const SOME: Option<Self> = Some(Self { differs: M::differs });
}

/// The fields of a model as bound values. Indexes are those of its [`Layout`].
#[doc(hidden)]
pub trait Binds<DB: Backend>: Versioned {
    fn key_value(_id: &Self::Id, _index: usize) -> Node<'_, DB> {
        absent()
    }

    /// For an embedded struct, its assignments.
    fn data_value(_row: &Self, _index: usize) -> Node<'_, DB> {
        absent()
    }

    fn version_value(_slot: usize, _number: i128) -> Node<'static, DB> {
        absent()
    }
}

/// A model that can be read and written on the backend `DB`: the one bound that generic code needs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a versioned model for `{DB}`",
    note = "derive `Queryable`, `Selectable` and `Versioned`; `#[diesel(check_for_backend({DB}))]` points out a \
            field of the wrong type"
)]
pub trait Model<DB: Backend>: Binds<DB> {
    #[doc(hidden)]
    fn selection() -> Node<'static, DB>;

    /// Runs a query for the selection. If it is `numbered`, an integer follows, which comes beside each row.
    #[doc(hidden)]
    fn fetch<'a, D, Q>(driver: &'a mut D, sql: Sql<'a, DB>, numbered: bool) -> Rows<'a, (Self, usize)>
    where
        D: Driver<Backend = DB>,
        Q: QueryId + 'static,
    {
        Self::fetch_as::<D, Q, _>(driver, sql, Numbered(numbered))
    }

    #[doc(hidden)]
    fn fetch_as<'a, D, Q, S>(driver: &'a mut D, sql: Sql<'a, DB>, shape: S) -> Rows<'a, S::Output>
    where
        D: Driver<Backend = DB>,
        Q: QueryId + 'static,
        S: Shape<Self>;
}

impl<M, DB, ST> Model<DB> for M
where
    DB: Backend + QueryMetadata<ST>,
    M: Binds<DB> + Selectable<DB> + FromSqlRow<ST, DB>,
    M::SelectExpression: Expression<SqlType = ST> + QueryFragment<DB> + 'static,
    ST: 'static,
{
    fn selection() -> Node<'static, DB> {
        Box::new(M::construct_selection())
    }

    fn fetch_as<'a, D, Q, S>(driver: &'a mut D, sql: Sql<'a, DB>, shape: S) -> Rows<'a, S::Output>
    where
        D: Driver<Backend = DB>,
        Q: QueryId + 'static,
        S: Shape<M>,
    {
        driver.load(sql.identify::<Q, ST>(), Reader::<M, ST, S> { shape, model: PhantomData })
    }
}

/// What is made of each row that a query for a model's selection gives.
pub trait Shape<M>: Send + 'static {
    type Output;

    fn build<'r, DB: Backend>(
        &self,
        row: &impl Row<'r, DB>,
        decode: impl Fn() -> deserialize::Result<M>,
    ) -> deserialize::Result<Self::Output>;
}

/// The model, and the integer that follows it if this holds `true`.
#[derive(Clone, Copy)]
pub(crate) struct Numbered(pub bool);

impl<M> Shape<M> for Numbered {
    type Output = (M, usize);

    fn build<'r, DB: Backend>(
        &self,
        row: &impl Row<'r, DB>,
        decode: impl Fn() -> deserialize::Result<M>,
    ) -> deserialize::Result<(M, usize)> {
        let number = if self.0 { DB::integer(row, row.field_count() - 1)? } else { 0 };
        Ok((decode()?, number.try_into()?))
    }
}

struct Reader<M, ST, S> {
    shape: S,
    model: PhantomData<fn() -> (M, ST)>,
}

impl<M: FromSqlRow<ST, DB> + 'static, ST: 'static, S: Shape<M>, DB: Backend> Decode<DB> for Reader<M, ST, S> {
    type Output = S::Output;

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<S::Output> {
        self.shape.build(row, || M::build_from_row(row))
    }
}

/// What a closure may not change in a row, noted before it runs.
pub(crate) struct Seal<M: Versioned> {
    pub id: M::Id,
    pub tag: Tag,
    counters: Vec<u64>,
}

impl<M: Versioned> Seal<M> {
    pub fn of(row: &M) -> Self {
        let counters = (0..M::LAYOUT.counters.len()).map(|index| M::counter_stamp(row, index)).collect();
        Self { id: M::id_of(row), tag: Tag::of(row), counters }
    }

    pub fn check(&self, row: &M) -> Result<(), Error> {
        let layout = M::LAYOUT;
        if self.id != M::id_of(row) {
            return Err(layout.protected(layout.keys[0].name));
        }
        if let Some((slot, _)) = self.tag.iter().find(|&(slot, number)| M::version_of(row, slot) != number) {
            return Err(layout.protected(layout.versions[slot].name));
        }
        match (0..self.counters.len()).find(|&index| M::counter_stamp(row, index) != self.counters[index]) {
            Some(index) => Err(layout.protected(layout.counters[index])),
            None => Ok(()),
        }
    }
}

/// Refuses a row whose counter was never loaded: the caller may think that a save resets it.
pub(crate) fn check_counters<M: Versioned>(row: &M) -> Result<(), Error> {
    match (0..M::LAYOUT.counters.len()).find(|&index| M::counter_stamp(row, index) == 0) {
        Some(index) => Err(M::LAYOUT.protected(M::LAYOUT.counters[index])),
        None => Ok(()),
    }
}
