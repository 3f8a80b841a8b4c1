// Included once for each kind of connection; see `on_every_connection!` for the names in scope.

mod support;

mod adoption;
mod base_query;
mod batches;
mod chain;
mod changed_columns;
mod combiner;
mod combiner_equivalence;
mod connections;
mod deadlines;
mod exactly_once;
mod guarded_writes;
mod instrumentation;
mod locks;
mod migrations;
mod model_shapes;
mod modify;
mod odd_tables;
mod optimistic;
mod random_operations;
mod scopes;
mod statement_cache;
mod transactions;
mod versions;
mod vetoes;
mod views;
mod zoo;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use diesel::result::{DatabaseErrorKind, Error::DatabaseError};
use diesel_lock::prelude::*;
use diesel_lock::{Error, Strategy};
use diesel_lock_tests::{Database, Kind};

use self::support::*;
use crate::models::*;
