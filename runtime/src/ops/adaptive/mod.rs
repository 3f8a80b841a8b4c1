//! What the adaptive strategy knows about contended rows.
//!
//! All of it is advice. A row is known by a hash of its table and key, in any database, and the version check
//! or the database's lock is what keeps a write safe.

pub(super) mod queue;

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::model::layout::TableName;
use crate::types::{hash, observe};

/// How the next attempt on a row keeps other writers out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    Optimistic,
    /// Optimistic, after this process's other writers of the row.
    Queue,
    /// The database's lock, because other processes write the row too.
    Lock,
}

/// One slot for each recently contended row. A row whose slot is in use replaces the other row, so memory is fixed.
static SLOTS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// A row is contended once a fifth of the attempts on it collide.
const HOT: u16 = u16::MAX / 5;

/// Moving averages of the share of attempts that collide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct CollisionRates {
    /// The share that collided with any other writer, or would have without the queue.
    any: u16,
    /// The share that collided even after waiting in the queue, and so with a writer in another process.
    external: u16,
}

impl CollisionRates {
    fn plan(self) -> Plan {
        match self {
            Self { external: HOT.., .. } => Plan::Lock,
            Self { any: HOT.., .. } => Plan::Queue,
            _ => Plan::Optimistic,
        }
    }

    fn after(self, plan: Plan, collided: bool, queued: bool) -> Self {
        let toward = |share: u16, hit: bool, weight: u16| {
            share - share.div_ceil(weight) + if hit { u16::MAX / weight } else { 0 }
        };
        match plan {
            Plan::Optimistic => {
                Self { any: toward(self.any, collided, 8), external: toward(self.external, false, 8) }
            }
            Plan::Queue => Self {
                any: toward(self.any, queued || collided, 8),
                external: toward(self.external, collided, 8),
            },
            // A lock hides whether there would have been a collision. So the rates fall slowly, until an
            // optimistic attempt is made and finds out.
            Plan::Lock => {
                Self { any: toward(self.any, false, 128), external: toward(self.external, false, 128) }
            }
        }
    }
}

fn row_hash(table: TableName, id: &impl Hash) -> u64 {
    hash((table.schema, table.name, id))
}

/// One call's view of how often attempts on its row collide.
pub(crate) struct RowStats {
    table: &'static str,
    slot: &'static AtomicU64,
    /// The upper half of the row's hash, which tells it from others that share the slot.
    fingerprint: u64,
}

impl RowStats {
    pub fn new(table: TableName<'static>, id: &impl Hash) -> Self {
        let hash = row_hash(table, id);
        Self { table: table.name, slot: &SLOTS[hash as usize % SLOTS.len()], fingerprint: hash >> 32 }
    }

    pub fn plan(&self) -> Plan {
        self.rates().plan()
    }

    /// Notes how an attempt went, and whether the queue spared it a collision.
    pub fn record(&self, plan: Plan, collided: bool, queued: bool) {
        let before = self.rates();
        let after = before.after(plan, collided, queued);
        // A quiet row writes nothing, so it neither slows other threads nor evicts a hot row. A lost race
        // between two writers of the slot only drops one sample.
        if after != before {
            self.slot.store(
                self.fingerprint << 32 | u64::from(after.any) << 16 | u64::from(after.external),
                Relaxed,
            );
        }
        match after.plan() {
            plan if plan == before.plan() => {}
            Plan::Optimistic => observe::strategy_switch(self.table, "optimistic"),
            Plan::Queue => observe::strategy_switch(self.table, "turns"),
            Plan::Lock => observe::strategy_switch(self.table, "pessimistic"),
        }
    }

    fn rates(&self) -> CollisionRates {
        let slot = self.slot.load(Relaxed);
        if slot >> 32 == self.fingerprint {
            CollisionRates { any: (slot >> 16) as u16, external: slot as u16 }
        } else {
            CollisionRates::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &'static str) -> TableName<'static> {
        TableName { schema: None, name }
    }

    /// The share of attempts that are not optimistic, if each collides or queues with the given chance.
    fn share_not_optimistic(key: u32, chance: f64) -> f64 {
        let (stats, mut random) = (RowStats::new(table("shares"), &key), fastrand::Rng::with_seed(4));
        let cautious = (0..10_000).filter(|_| {
            let (plan, met) = (stats.plan(), random.f64() < chance);
            stats.record(plan, met && plan == Plan::Optimistic, met);
            plan != Plan::Optimistic
        });
        cautious.count() as f64 / 10_000.0
    }

    #[test]
    fn the_switch_lies_near_a_fifth_of_attempts() {
        assert!(share_not_optimistic(1, 0.05) < 0.1);
        assert!((0.3..0.7).contains(&share_not_optimistic(2, 0.2)));
        assert!(share_not_optimistic(3, 0.5) > 0.95);
    }

    #[test]
    fn a_row_heats_alone_locks_for_outsiders_and_cools_again() {
        let stats = RowStats::new(table("cycle"), &1);
        let mut seen = vec![stats.plan()];
        for attempt in 0..300 {
            stats.record(stats.plan(), attempt < 4, false);
            seen.push(stats.plan());
            assert_eq!(RowStats::new(table("cycle"), &2).plan(), Plan::Optimistic);
        }
        seen.dedup();
        assert_eq!(seen, [Plan::Optimistic, Plan::Queue, Plan::Lock, Plan::Queue, Plan::Optimistic]);
        assert_eq!(stats.rates(), CollisionRates::default());
    }
}
