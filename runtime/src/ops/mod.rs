//! What each public call does, written once for every backend and both drivers.

mod adaptive;
pub(crate) mod batch;
pub(crate) mod body;
mod careful;
pub(crate) mod change;
pub(crate) mod guard;
pub(crate) mod insert;
pub(crate) mod insert_new;
mod key_order;
pub(crate) mod lock;
pub(crate) mod merge;
pub(crate) mod modify;
#[cfg_attr(not(feature = "idempotency"), allow(dead_code, reason = "only that feature makes keys"))]
pub(crate) mod once;
pub(crate) mod read;
pub(crate) mod reread;
pub(crate) mod save;
mod timed_lock;
pub(crate) mod transaction;
pub(crate) mod update_where;
pub(crate) mod upsert;
pub(crate) mod write;
pub(crate) mod write_many;
