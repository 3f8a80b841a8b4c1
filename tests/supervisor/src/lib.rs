//! Starts, pauses, crashes and stops the throwaway servers of the tests, and runs test binaries against them.
//!
//! `tests/run`, the tests of named locks and the fault suite all get their servers here.

pub mod cargo;
mod databases;
pub mod filter;
mod innodb;
pub mod install;
mod postgres;
pub mod process;
mod server;
mod stores;

pub use self::databases::{Database, Databases};
pub use self::innodb::mysql_client;
pub use self::process::eventually;
pub use self::server::Server;
