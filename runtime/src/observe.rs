//! Spans and metrics. They name tables and causes, never the values of a row. With the features off, every
//! function here is empty.

#![cfg_attr(not(all(feature = "tracing", feature = "metrics")), allow(unused_variables))]

use crate::Error;

/// Runs one public call inside a span.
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
    metrics::counter!("diesel_lock_attempts_total", "table" => table).increment(1);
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
        metrics::histogram!("diesel_lock_wait_duration_seconds", "table" => table).record(seconds);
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

/// Notes that the changes of `size` callers went into one write.
pub(crate) fn combiner_batch(table: &'static str, size: usize) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("diesel_lock_combiner_batch_size", "table" => table).record(size as f64);
    #[cfg(feature = "tracing")]
    tracing::debug!(target: "diesel_lock", size, "changes were combined into one write");
}
