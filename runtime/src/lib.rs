//! Concurrency control for Diesel models.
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
mod model;
mod observe;
mod ops;
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
mod pool;
mod retry;
mod session;
mod sql;
mod tag;
mod version;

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
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub use self::pool::Pool;
pub use self::tag::{Expected, Tag};
pub use self::version::{Advance, Version};
#[cfg(feature = "postgres")]
pub use self::version::{Xid, Xmin};

/// The derive, and the traits that hold the calls.
pub mod prelude {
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
    pub use crate::model::bind::{Bind, Probe, ProbeDefaults, absent, fits, store};
    pub use crate::model::embed::Embed;
    pub use crate::model::layout::{DataField, EMBEDDED, KeyColumn, Layout, TableName, VersionColumn};
    pub use crate::model::{Binds, Compare, Id};
    pub use crate::sql::Node;
    pub use crate::{Backend, Checked, Diff, HasVersion, Strategy, Version, Versioned};
}
