//! Writes at a version that the caller holds, and inserts.

use diesel::Column;

use crate::model::key::{self, IntoKey};
use crate::model::values::{Changes, Values};
use crate::model::{Checked, Diff, HasVersion};
use crate::ops::{insert, merge, save, upsert};
use crate::types::outcome::{Changed, OnConflict};
use crate::types::tag::{Expected, Tag};

traits! {
    /// Optimistic writes, which succeed only if the row still has the version that the caller holds.
    pub trait SaveDsl / AsyncSaveDsl {
        /// Saves the whole row, `None` as NULL, and returns it as stored, with its new version.
        ///
        /// Fails with [`Error::Stale`](crate::Error::Stale) if the row has changed since it was loaded, and with
        /// [`Error::NotFound`](crate::Error::NotFound) if it is gone. The row is taken by value, so that a version
        /// from a transaction that then rolls back cannot be saved again by accident.
        fn update_optimistic / update_optimistic_async [] (self, conn: &mut C) -> Self
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, save::update, row = self
        }

        /// Deletes the row if none of its versions has changed. Fails as `update_optimistic` does.
        fn delete_optimistic / delete_optimistic_async [] (self, conn: &mut C) -> ()
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, save::delete::<Self, _>, id = Self::id_of(&self), tag = Tag::of(&self).into()
        }

        /// Saves only the fields that the column `version` guards, and checks and advances only that version.
        ///
        /// The returned row is the stored one, so it does not have edits to other fields.
        fn update_group / update_group_async [V: Column<Table = Self::Table>] (self, conn: &mut C, _version: V) -> Self
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, save::update_group, row = self, column = V::NAME
        }

        /// Checks and advances the row's versions and changes nothing else, so that changes to its children
        /// conflict with each other. Returns the stored row.
        fn touch / touch_async [] (self, conn: &mut C) -> Self
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, save::touch, row = self
        }

        /// Applies a Diesel changeset at the version that a client sent, without reading the row first.
        ///
        /// Keys, versions, counters and columns whose version is not in `expected` are refused with
        /// [`Error::ProtectedColumn`](crate::Error::ProtectedColumn). A stale version is never retried.
        fn patch / patch_async [] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            expected: impl Into<Expected> + Send,
            changes: impl Changes<Self, C::Backend>,
        ) -> Self
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, save::patch,
            id = key::id::<Self>(key), expected = expected.into(), changes = changes.clause()
        }

        /// Deletes a row at the version that a client sent, which must include every field version.
        fn delete_version / delete_version_async [] (
            conn: &mut C,
            key: impl IntoKey<Self::Key>,
            expected: impl Into<Expected> + Send,
        ) -> ()
        where [Self: HasVersion] {
            conn, Self::LAYOUT.settings, save::delete::<Self, _>, id = key::id::<Self>(key), expected = expected.into()
        }

        /// Writes the fields in which `edited` differs from `loaded`. If there are none, only reads the row.
        fn update_changed / update_changed_async [] (
            conn: &mut C,
            loaded: &Self,
            edited: &Self,
            on_conflict: OnConflict,
        ) -> Changed<Self>
        where [Self: Checked + Diff] {
            conn, Self::LAYOUT.settings, merge::update_changed, loaded = loaded, edited = edited, on_conflict = on_conflict
        }

        /// Inserts the row through its `Insertable` and returns it as stored.
        ///
        /// Its versions are replaced: an integer starts at a random value, so that a copy of an earlier row with
        /// the same key is stale. Mark a key that the database generates `#[diesel(skip_insertion)]`.
        fn insert_versioned / insert_versioned_async [] (self, conn: &mut C) -> Self
        where [Self: HasVersion + Values<Self::Table, C::Backend>] {
            conn, Self::LAYOUT.settings, insert::insert, row = self
        }

        /// Inserts the row as `insert_versioned` does, or overwrites the one with its key and advances the stored
        /// versions. The versions in `self` are ignored.
        fn upsert_versioned / upsert_versioned_async [] (self, conn: &mut C) -> Self
        where [Self: HasVersion + Clone + Values<Self::Table, C::Backend>] {
            conn, Self::LAYOUT.settings, upsert::upsert, row = self
        }
    }
}
