// Included once for each kind of connection; see `on_every_connection!` for the names in scope.

mod support;

mod adoption;
mod batches;
mod changed_columns;
mod combiner;
mod derive;
mod exact_combiner;
mod guards;
mod interleaved;
mod locks;
mod modify;
mod optimistic;
mod statement_cache;
mod transactions;
mod versions;
mod waits;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use diesel::result::{DatabaseErrorKind, Error::DatabaseError};
use diesel_lock::prelude::*;
use diesel_lock::{Error, Strategy};
use diesel_lock_tests::{Database, Kind};

use self::support::*;
use crate::models::*;
