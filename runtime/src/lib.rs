//! Concurrency control for Diesel models, on SQLite, PostgreSQL, MySQL and MariaDB, blocking and async.
//!
//! Derive [`Versioned`](macro@Versioned) on a model, import the [`prelude`], and turn on the feature of your
//! database: `sqlite`, `postgres`, `mysql` or `mariadb`, and `async` for diesel-async.
//!
//! ```
//! use diesel::prelude::*;
//! use diesel_lock::{Error, LockConnection, Model, prelude::*};
//!
//! table! { stock { id -> BigInt, quantity -> Integer, version -> BigInt } }
//!
//! #[derive(Queryable, Selectable, Versioned)]
//! #[diesel(table_name = stock)]
//! struct Stock { id: i64, quantity: i32, version: i64 }
//!
//! fn restock<C: LockConnection>(conn: &mut C, id: i64) -> Result<Stock, Error>
//! where
//!     Stock: Model<C::Backend>,
//! {
//!     Stock::modify(conn, id, |stock| stock.quantity += 10)
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | Save or delete at a version | [`SaveDsl`], [`BatchDsl`] |
//! | Load, change, save and retry | [`ModifyDsl`], [`transaction`], [`Policy`] |
//! | Lock rows | [`LockDsl`], [`Lock`] |
//! | Write under a condition | [`GuardDsl`] |
//!
//! The manual is in the repository's `docs` folder.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod adaptive;
#[macro_use]
mod api;
mod cause;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
mod combiner;
mod counter;
mod dialect;
mod driver;
mod error;
#[cfg(feature = "http")]
mod http;
pub mod migration;
mod model;
#[cfg(feature = "named")]
pub mod named;
mod observe;
mod ops;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8", feature = "named"))]
mod pool;
mod random;
mod retry;
pub mod schema;
mod session;
mod sql;
mod tag;
mod version;

/// Makes a struct a versioned model. It must also derive Diesel's `Queryable` and `Selectable`.
///
/// | Attribute | On | Meaning |
/// |---|---|---|
/// | `#[lock(optimistic)]`, `pessimistic`, `adaptive` | the struct | The [`Strategy`] of `modify`. A pessimistic model may have no version. |
/// | `#[lock(compare)]` | the struct | There is no version, and saves compare the old values. |
/// | `#[lock(retries = 5, deadline_ms = 5000, max_backoff_ms = 20, lock_timeout_ms = 250)]` | the struct | The model's [`Policy`]. |
/// | `#[lock(fold_triggers("name"))]` | the struct | Triggers that may see only the last of the changes that a combiner commits together. |
/// | `#[lock(crate = path)]` | the struct | Where this crate is, if it is renamed. |
/// | `#[version]` | a field | The row's [`Version`], if the field is not named `version`. |
/// | `#[version(of(a, b))]` | a field | The version of those fields. |
/// | `#[counter]` | a field | A [`Counter`]. |
///
/// The table, the key and the columns come from `#[diesel(..)]`, as for Diesel's own derives.
pub use diesel_lock_macros::Versioned;

pub use self::api::batch::{BatchDsl, Partial};
pub use self::api::guard::{GuardDsl, Guarded, Number, Value};
pub use self::api::lock::{Filtered, Lock, LockDsl};
pub use self::api::modify::{ModifyDsl, transaction};
pub use self::api::policy::{Isolation, Policy, Strategy};
pub use self::api::save::{Changed, OnConflict, SaveDsl};
#[cfg(feature = "async")]
pub use self::api::{
    batch::AsyncBatchDsl,
    guard::AsyncGuardDsl,
    lock::AsyncLockDsl,
    modify_async::{AsyncModifyDsl, transaction_async},
    save::AsyncSaveDsl,
};
pub use self::cause::TransactionError;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub use self::combiner::{Combiner, InsertRow, Inserts};
pub use self::counter::Counter;
pub use self::dialect::Backend;
#[cfg(feature = "async")]
pub use self::driver::asynchronous::AsyncLockConnection;
pub use self::driver::blocking::LockConnection;
pub use self::error::{Error, Rejection};
#[cfg(feature = "http")]
pub use self::http::IfMatchError;
pub use self::model::bind::{Changes, Filter, Values};
pub use self::model::key::{IntoKey, Matching, Target, matching};
pub use self::model::{Checked, Diff, HasVersion, Model, Versioned};
#[cfg(feature = "deadpool")]
pub use self::pool::Checkout;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8", feature = "named"))]
pub use self::pool::Pool;
pub use self::tag::{Expected, Tag};
pub use self::version::{Advance, Version};
#[cfg(feature = "postgres")]
pub use self::version::{Xid, Xmin};

/// The derive, and the traits that hold the calls.
pub mod prelude {
    #[cfg(feature = "async")]
    pub use crate::schema::AsyncSchemaDsl;
    pub use crate::schema::SchemaDsl;
    #[cfg(feature = "async")]
    pub use crate::{AsyncBatchDsl, AsyncGuardDsl, AsyncLockDsl, AsyncModifyDsl, AsyncSaveDsl};
    pub use crate::{BatchDsl, GuardDsl, LockDsl, ModifyDsl, SaveDsl, Versioned};
}

/// What generated code names. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use diesel::Column;

    pub use crate::api::policy::Settings;
    pub use crate::counter::stamp;
    pub use crate::model::bind::{Bind, absent, fits, store};
    pub use crate::model::embed::Embed;
    pub use crate::model::layout::{DataField, EMBEDDED, KeyColumn, Layout, TableName, VersionColumn};
    pub use crate::model::probe::{Probe, ProbeDefaults, Shown};
    pub use crate::model::{Binds, Compare, Id};
    pub use crate::sql::Node;
    pub use crate::{Backend, Checked, Diff, HasVersion, Strategy, Version, Versioned};
}
