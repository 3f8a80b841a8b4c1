//! What the derive states about a model, and what a caller can say about its rows.

#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod base_query;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod columns;
pub(crate) mod filters;
pub(crate) mod key;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod layout;
pub(crate) mod lock;
pub(crate) mod number;
pub(crate) mod policy;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod probe;
pub(crate) mod protected;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod values;

use std::hash::Hash;

use self::filters::{HasTenant, Tenant};
use self::key::IntoKey;
use self::layout::Layout;
use self::lock::Lock;
use self::policy::Policy;
use self::probe::Shown;
use crate::types::tag::Tag;

/// A struct that is one row of a table. Derive it; its calls are those of [`Policy`].
#[diagnostic::on_unimplemented(note = "add `#[derive(Versioned)]` to `{Self}`")]
pub trait Versioned: Sized + 'static {
    /// The table, as `table!` declares it.
    type Table;
    /// The type of the key field, or a tuple of them in the order of `primary_key`.
    type Key;
    /// The type of the `#[tenant]` field, or `()` if there is none.
    type Tenant: Id;

    /// Starts a chain from the model's own settings, to change them or to limit a call by filters.
    fn policy() -> Policy<Self> {
        Policy::from_settings(Self::LAYOUT.settings)
    }

    /// The short form of [`Policy::for_tenant`].
    fn for_tenant(tenant: impl IntoKey<Self::Tenant>) -> Policy<Self, (), Tenant<Self::Tenant>>
    where
        Self: HasTenant,
    {
        Self::policy().for_tenant(tenant)
    }

    /// The short form of [`Policy::all_tenants`].
    fn all_tenants() -> Policy<Self, (), Tenant<Self::Tenant>>
    where
        Self: HasTenant,
    {
        Self::policy().all_tenants()
    }

    /// The short form of [`Policy::lock`].
    fn lock() -> Lock<Self> {
        Self::policy().lock()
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
    fn tenant_of(_row: &Self) -> Option<&Self::Tenant> {
        None
    }
    #[doc(hidden)]
    fn show_key(_id: &Self::Id, _index: usize) -> Shown<'_> {
        Shown::Unknown
    }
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
    message = "`{Self}` cannot be the key or the tenant of a versioned model",
    note = "that must be `Clone + Eq + Hash + Send + Sync`"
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

impl Tag {
    pub(crate) fn of<M: Versioned>(row: &M) -> Self {
        Self::new((0..M::LAYOUT.versions.len()).map(|slot| Some(M::version_of(row, slot))))
    }

    pub(crate) fn matches<M: Versioned>(&self, row: &M) -> bool {
        self.iter()
            .all(|(slot, number)| slot < M::LAYOUT.versions.len() && M::version_of(row, slot) == number)
    }

    pub(crate) fn store_in<M: Versioned>(&self, row: &mut M) {
        self.iter().for_each(|(slot, number)| M::set_version(row, slot, number));
    }
}
