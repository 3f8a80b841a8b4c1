//! The one test binary. What is under `each/` is written once and runs on every backend, blocking and async.

#![allow(clippy::duplicate_mod, reason = "each kind of connection compiles the same files")]

mod models;

macro_rules! each {
    ($kind:ident, $flavor:ident) => {
        include!("each/mod.rs");
    };
}

diesel_lock_tests::on_every_connection!(each);
