//! What each public call does, written once for every backend and both drivers.

pub(crate) mod batch;
pub(crate) mod body;
pub(crate) mod guard;
pub(crate) mod insert;
pub(crate) mod lock;
pub(crate) mod merge;
pub(crate) mod modify;
pub(crate) mod read;
pub(crate) mod save;
pub(crate) mod write;
