//! What each public call does, written once for every backend and both drivers.

mod adaptive;
pub(crate) mod batch;
pub(crate) mod body;
mod careful;
pub(crate) mod change;
pub(crate) mod guard;
pub(crate) mod insert;
mod key_order;
pub(crate) mod lock;
pub(crate) mod merge;
pub(crate) mod modify;
pub(crate) mod read;
pub(crate) mod reread;
pub(crate) mod save;
mod timed_lock;
pub(crate) mod transaction;
pub(crate) mod update_where;
pub(crate) mod upsert;
pub(crate) mod write;
pub(crate) mod write_many;
