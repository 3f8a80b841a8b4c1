//! Spans and metrics. They name tables and causes, never the values of a row. With the features off, every
//! function here is empty.

#![cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]

use super::error::Error;

/// Runs one public call inside a span. Pass it pinned: copying it into the span would cost more than the span.
pub(crate) fn call<F: Future>(
    operation: &'static str,
    table: &'static str,
    call: F,
) -> impl Future<Output = F::Output> {
    #[cfg(feature = "tracing")]
    let call = tracing::Instrument::instrument(
        call,
        tracing::debug_span!(target: "diesel_lock", "diesel_lock", db.operation.name = operation, db.collection.name = table),
    );
    call
}

#[inline]
pub(crate) fn attempt(table: &'static str) {
    #[cfg(feature = "metrics")]
    frequent::attempts(table).increment(1);
}

pub(crate) fn failed_attempt(table: &'static str, error: &Error) {
    let cause = match error {
        Error::Stale { .. } => "stale",
        Error::Conflict(_) => "conflict",
        Error::LockUnavailable(_) => "lock_unavailable",
        _ => return,
    };
    #[cfg(feature = "metrics")]
    metrics::counter!("diesel_lock_conflicts_total", "table" => table, "cause" => cause).increment(1);
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "diesel_lock", cause, "an attempt met another writer");
}

/// Times a locking statement until it is dropped.
pub(crate) struct LockWait {
    #[cfg(any(feature = "tracing", feature = "metrics"))]
    since: (&'static str, std::time::Instant),
}

impl LockWait {
    pub fn start(table: &'static str) -> Self {
        Self {
            #[cfg(any(feature = "tracing", feature = "metrics"))]
            since: (table, std::time::Instant::now()),
        }
    }
}

#[cfg(any(feature = "tracing", feature = "metrics"))]
impl Drop for LockWait {
    fn drop(&mut self) {
        let (table, seconds) = (self.since.0, self.since.1.elapsed().as_secs_f64());
        #[cfg(feature = "metrics")]
        frequent::waits(table).record(seconds);
        #[cfg(feature = "tracing")]
        tracing::debug!(target: "diesel_lock", seconds, "a wait for a lock ended");
    }
}

pub(crate) fn strategy_switch(table: &'static str, to: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("diesel_lock_strategy_switches_total", "table" => table, "to" => to).increment(1);
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "diesel_lock", to, "a row changed its strategy");
}

/// Notes that the changes of `size` callers went into one commit.
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub(crate) fn combiner_batch(table: &'static str, size: usize) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("diesel_lock_combiner_batch_size", "table" => table).record(size as f64);
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "diesel_lock", size, "changes were combined into one write");
}

/// Notes that a combiner wrote a change before the next one of its row, and could not fold the two.
#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
pub(crate) fn unfolded(table: &'static str, reason: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("diesel_lock_combiner_unfolded_total", "table" => table, "reason" => reason)
        .increment(1);
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "diesel_lock", reason, "a change could not be folded");
}

/// The metrics that every call reports. The macros would allocate and hash their keys each time, even with no
/// recorder. Handles are not kept, because a recorder may be installed later.
#[cfg(feature = "metrics")]
mod frequent {
    use std::cell::RefCell;
    use std::collections::BTreeMap;

    use metrics::{Counter, Histogram, Key, Label, Level, Metadata, Recorder};

    static METADATA: Metadata = Metadata::new(module_path!(), Level::INFO, Some(module_path!()));

    pub fn attempts(table: &'static str) -> Counter {
        register("diesel_lock_attempts_total", table, |recorder, key| {
            recorder.register_counter(key, &METADATA)
        })
    }

    pub fn waits(table: &'static str) -> Histogram {
        register("diesel_lock_wait_duration_seconds", table, |recorder, key| {
            recorder.register_histogram(key, &METADATA)
        })
    }

    #[inline]
    fn register<T>(
        name: &'static str,
        table: &'static str,
        register: impl Fn(&dyn Recorder, &Key) -> T,
    ) -> T {
        /// The address and length of a table's name, and the address of a metric's.
        type Place = (usize, usize, usize);
        thread_local!(static KEYS: RefCell<BTreeMap<Place, Key>> = const { RefCell::new(BTreeMap::new()) });
        let new = || Key::from_parts(name, vec![Label::from_static_parts("table", table)]);
        let register = |key: &Key| metrics::with_recorder(|recorder| register(recorder, key));
        let place = (table.as_ptr().addr(), table.len(), name.as_ptr().addr());
        let kept = KEYS
            .try_with(|keys| Some(register(keys.try_borrow_mut().ok()?.entry(place).or_insert_with(new))));
        // The keys are out of reach while a thread ends, or if a recorder calls us.
        kept.ok().flatten().unwrap_or_else(|| register(&new()))
    }
}
