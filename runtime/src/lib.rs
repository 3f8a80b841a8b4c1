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
//! [`Policy`] lists every call. It is also the chain on which a call gets its lock timeout, retries, filters and tenant.
//!
//! The manual is in the repository's `docs` folder.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![cfg_attr(docsrs, feature(doc_cfg))]

// The modules in the order of their layers: each uses only those above it. The test in `layers.rs` holds them to that.
mod types;

mod model;

mod sql;

mod backend;

mod driver;

mod session;

mod ops;

#[macro_use]
mod api;

pub mod migration;

pub mod schema;

#[cfg(feature = "testing")]
pub mod testing;

#[cfg(feature = "idempotency")]
pub mod idempotency;

#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
mod combiner;

#[cfg(feature = "named")]
pub mod named;

#[cfg(test)]
mod layers;

/// Lets every call work on an enum that derives Diesel's `MultiConnection`, blocking or async.
///
/// Put it beside that derive. Each connection in the enum needs the feature of its database. If this crate is renamed,
/// add `#[lock(crate = path)]`.
pub use diesel_lock_macros::LockConnection;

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
/// | `#[tenant]` | a field | Whose row it is. Every call must then begin with [`for_tenant`](Policy::for_tenant) or [`all_tenants`](Policy::all_tenants). |
///
/// The table, the key and the columns come from `#[diesel(..)]`, as for Diesel's own derives.
pub use diesel_lock_macros::Versioned;

pub use self::api::modify::transaction;
#[cfg(feature = "async")]
pub use self::api::modify_async::transaction_async;
pub use self::api::short::ModelDsl;
#[cfg(feature = "postgres")]
pub use self::backend::postgres::xmin::{Xid, Xmin};
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub use self::combiner::{Combiner, inserts::Inserts};
#[cfg(feature = "async")]
pub use self::driver::asynchronous::AsyncLockConnection;
pub use self::driver::blocking::LockConnection;
#[cfg(feature = "deadpool")]
pub use self::driver::pool::Checkout;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8", feature = "named"))]
pub use self::driver::pool::Pool;
pub use self::model::Versioned;
pub use self::model::key::matching;
pub use self::model::lock::Lock;
pub use self::model::policy::Policy;
pub use self::model::values::{Model, VersionedModel};
pub use self::types::counter::Counter;
pub use self::types::error::{Error, Rejection};
#[cfg(feature = "http")]
pub use self::types::http::IfMatchError;
pub use self::types::outcome::{Changed, Guarded, OnConflict, Partial};
pub use self::types::settings::{Isolation, Strategy};
pub use self::types::tag::{Expected, Tag};
pub use self::types::version::{Advance, Version};

/// The derive, and the traits that hold the calls.
pub mod prelude {
    pub use crate::schema::SchemaDsl;
    pub use crate::types::error::OptionalRow;
    pub use crate::{ModelDsl, Versioned};
}

/// The traits and types that appear only in the bounds of calls. Generic code names them to pass an argument on.
pub mod bounds {
    pub use crate::backend::Backend;
    #[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
    pub use crate::combiner::inserts::InsertRow;
    pub use crate::model::columns::Columns;
    pub use crate::model::filters::{Filters, HasTenant, NamesTenant, Tables, Tenant};
    pub use crate::model::key::{IntoKey, Matching, Target};
    pub use crate::model::number::{Number, Value};
    pub use crate::model::values::{Changes, Filter, NewRow, Record, Values};
    pub use crate::model::{Checked, Diff, HasVersion};
    #[cfg(feature = "async")]
    pub use crate::ops::body::asynchronous::{SendFn, SendRowFn};
    pub use crate::session::closure_error::TransactionError;
    #[cfg(feature = "named")]
    pub use crate::types::fence::Fence;
}

/// What generated code names. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use diesel::{Column, HasQuery};

    pub use crate::backend::values::InsertsRows;
    pub use crate::backend::{Backend, Detect, Dialect};
    pub use crate::model::base_query::{BaseQuery, Unordered, filters_only};
    pub use crate::model::filters::HasTenant;
    pub use crate::model::layout::{DataField, KeyColumn, Layout, TableName, VersionColumn};
    pub use crate::model::probe::{Probe, ProbeDefaults, Shown};
    pub use crate::model::values::{Binds, Clause, NewRow, Node, Values, absent, store, version_in};
    pub use crate::model::{Checked, Compare, Diff, HasVersion, Id, Versioned};
    pub use crate::sql::bind::{Assign, Bind, Equals, fits};
    pub use crate::sql::embed::Embed;
    pub use crate::sql::joined_inserts::join_inserts;
    pub use crate::types::counter::stamp;
    pub use crate::types::settings::{Settings, Strategy};
    pub use crate::types::tag::Tag;
    pub use crate::types::version::Version;
}
