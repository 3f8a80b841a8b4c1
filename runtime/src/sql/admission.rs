//! Bounds what stays prepared on a connection.
//!
//! Diesel's cache never evicts, and a connection has no room for a record of ours. So the process admits the first
//! statements of each model, and any other is prepared for one use.

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

/// How the text of a statement depends on what is known only at run time. Each kind has a budget of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Variation {
    /// It holds a filter, a changeset, an insert, or some of a row's fields.
    Clauses,
    /// It holds a call's scope.
    Scope,
    /// It holds a time limit.
    Limit,
    /// It is about a list of rows.
    List,
}

/// The most statements of each variation.
const STATEMENTS: usize = 64;
/// A statement that is not a list is admitted only up to this many bytes.
pub(super) const LONGEST_TEXT: usize = 8 << 10;

#[derive(Default)]
struct Admitted {
    /// A hash of each statement.
    statements: BTreeSet<u64>,
    values: usize,
}

/// Whether a statement with this many `values` in its list may stay prepared. `owner` stands for a backend and a model,
/// whose lists may have `budget` values together.
pub(super) fn admit(
    owner: [TypeId; 2],
    variation: Variation,
    hash: u64,
    values: usize,
    budget: usize,
) -> bool {
    static ALL: Mutex<BTreeMap<([TypeId; 2], Variation), Admitted>> = Mutex::new(BTreeMap::new());
    let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
    let admitted = all.entry((owner, variation)).or_default();
    let fits = admitted.statements.len() < STATEMENTS && admitted.values + values <= budget;
    if fits && admitted.statements.insert(hash) {
        admitted.values += values;
    }
    admitted.statements.contains(&hash)
}
