//! Writes at a version that the caller holds.

use diesel::Column;

use crate::model::key::{self, IntoKey};
use crate::model::policy::Policy;
use crate::model::values::Changes;
use crate::model::{Checked, Diff, HasVersion, Versioned};
use crate::ops::{merge, save};
use crate::types::outcome::{Changed, OnConflict};
use crate::types::tag::{Expected, Tag};

macro_rules! saves {
    ($declare:ident, $M:ident) => { $declare! {
        /// Saves the whole row, `None` as NULL, and returns it as stored, with its new version.
        ///
        /// Fails with [`Error::Stale`](crate::Error::Stale) if the row has changed since it was loaded, and with
        /// [`Error::NotFound`](crate::Error::NotFound) if it is gone. The row is taken by value, so that a version
        /// from a transaction that then rolls back cannot be saved again by accident.
        fn update_optimistic / update_optimistic_async [] on row [] () -> $M
        where [$M: HasVersion] { save::update, row = row }

        /// Deletes the row if none of its versions has changed. Fails as `update_optimistic` does.
        fn delete_optimistic / delete_optimistic_async [] on row [] () -> ()
        where [$M: HasVersion] { save::delete::<M, _>, id = M::id_of(&row), tag = Tag::of(&row).into() }

        /// Saves only the fields that the column `version` guards, and checks and advances only that version.
        ///
        /// The returned row is the stored one, so it does not have edits to other fields.
        fn update_group / update_group_async [V: Column<Table = $M::Table> + Send] on row [] (_version: V) -> $M
        where [$M: HasVersion] { save::update_group, row = row, column = V::NAME }

        /// Checks and advances the row's versions and changes nothing else, so that changes to its children
        /// conflict with each other. Returns the stored row.
        fn touch / touch_async [] on row [] () -> $M
        where [$M: HasVersion] { save::touch, row = row }

        /// Applies a Diesel changeset at the version that a client sent, without reading the row first.
        ///
        /// Keys, versions, counters and columns whose version is not in `expected` are refused with
        /// [`Error::ProtectedColumn`](crate::Error::ProtectedColumn). A stale version is never retried.
        fn patch / patch_async [] (
            key: impl IntoKey<$M::Key>,
            expected: impl Into<Expected> + Send,
            changes: impl Changes<$M, C::Backend>,
        ) -> $M
        where [$M: HasVersion] {
            save::patch, id = key::id::<M>(key), expected = expected.into(), changes = changes.clause()
        }

        /// Deletes a row at the version that a client sent, which must include every field version.
        fn delete_version / delete_version_async [] (key: impl IntoKey<$M::Key>, expected: impl Into<Expected> + Send) -> ()
        where [$M: HasVersion] { save::delete::<M, _>, id = key::id::<M>(key), expected = expected.into() }

        /// Writes the fields in which `edited` differs from `loaded`. If there are none, only reads the row.
        fn update_changed / update_changed_async [] (loaded: &$M, edited: &$M, on_conflict: OnConflict) -> Changed<$M>
        where [$M: Checked + Diff] { merge::update_changed, loaded = loaded, edited = edited, on_conflict = on_conflict }
    }};
}

/// # Saving at a version
///
/// These writes succeed only if the row still has the version that the caller holds.
impl<M: Versioned, S, T> Policy<M, S, T> {
    saves!(chained, M);
}
