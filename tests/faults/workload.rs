//! The calls that clients make.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::tables::{BANK, PRODUCTS, VAULT};

/// A way to write. Those that have a strategy or an isolation level choose one at random.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Path {
    Modify,
    ModifyInTransaction,
    Save,
    Patch,
    Merge,
    UpdateIf,
    Combiner,
    PartialBatch,
    Batch,
    LockedTransfer,
    GuardedTransfer,
    NestedTransfer,
    FencedTransfer,
    /// These two have an idempotency key, and leave it to the library to settle an unknown outcome.
    KeyedTransfer,
    KeyedCombiner,
    /// Plain Diesel's read, change and write.
    Unguarded,
}

impl Path {
    pub const GUARDED: [Self; 15] = [
        Self::Modify,
        Self::ModifyInTransaction,
        Self::Save,
        Self::Patch,
        Self::Merge,
        Self::UpdateIf,
        Self::Combiner,
        Self::PartialBatch,
        Self::Batch,
        Self::LockedTransfer,
        Self::GuardedTransfer,
        Self::NestedTransfer,
        Self::FencedTransfer,
        Self::KeyedTransfer,
        Self::KeyedCombiner,
    ];

    pub fn is_keyed(self) -> bool {
        matches!(self, Self::KeyedTransfer | Self::KeyedCombiner)
    }

    /// Whether a call inserts its own receipts, so that repeating it settles an unknown outcome.
    pub fn can_settle(self) -> bool {
        use Path::*;
        matches!(self, ModifyInTransaction | Combiner | LockedTransfer | GuardedTransfer | NestedTransfer)
    }
}

/// An amount to add to one row, unless that would leave it below zero.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Leg(pub i64, pub i64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub id: i64,
    pub path: Path,
    pub legs: Vec<Leg>,
}

const HOT: i64 = 4;
const BATCH: i64 = 32;

impl Call {
    pub fn new(id: i64, path: Path, random: &mut fastrand::Rng) -> Self {
        use Path::*;
        let hot = |rows: Range<i64>| rows.start..rows.start + HOT;
        let amount = random.i64(1..=30);
        let (rows, count) = match path {
            PartialBatch => (PRODUCTS, BATCH),
            Batch => (BANK, BATCH),
            FencedTransfer => (VAULT, 2),
            LockedTransfer | GuardedTransfer | NestedTransfer | KeyedTransfer if random.bool() => {
                (hot(BANK), 2)
            }
            LockedTransfer | GuardedTransfer | NestedTransfer | KeyedTransfer => (BANK, 2),
            _ => (hot(PRODUCTS), 1),
        };
        let first = random.i64(rows.start..=rows.end - count);
        let mut ids: Vec<_> = (first..first + count).collect();
        random.shuffle(&mut ids);
        let amount = |position: usize| match path {
            // Deliveries almost keep up with sales, so the last unit is fought over again and again.
            _ if count == 1 => {
                if amount <= 4 {
                    10
                } else {
                    -1 - amount % 3
                }
            }
            Batch | PartialBatch => [-1, 1][position % 2],
            _ => [-amount, amount][position],
        };
        Self {
            id,
            path,
            legs: ids.into_iter().enumerate().map(|(position, id)| Leg(id, amount(position))).collect(),
        }
    }
}
