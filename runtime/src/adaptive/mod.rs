//! What the adaptive strategy knows about contended rows.
//!
//! All of it is advice. A row is known by a hash of its table and key, in any database, and the version check
//! or the database's lock is what keeps a write safe.

mod turn;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) use self::turn::Turn;
use crate::model::layout::TableName;
use crate::observe;

/// How the next attempt on a row goes about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Plan {
    Optimistic,
    /// Optimistic, after this process's other writers of the row.
    Turn,
    /// The database's lock, because other processes write the row too.
    Lock,
}

/// One slot for each recently contended row. A newcomer takes over its slot, so memory is fixed.
static SLOTS: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];

/// A share of 20%.
const HOT: u16 = u16::MAX / 5;

/// Moving averages of the share of attempts that collide.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Heat {
    /// With anyone.
    any: u16,
    /// Although they had their turn.
    outside: u16,
}

impl Heat {
    fn plan(self) -> Plan {
        match self {
            Self { outside: HOT.., .. } => Plan::Lock,
            Self { any: HOT.., .. } => Plan::Turn,
            _ => Plan::Optimistic,
        }
    }

    fn after(self, plan: Plan, collided: bool, queued: bool) -> Self {
        let toward = |share: u16, hit: bool, weight: u16| {
            share - share.div_ceil(weight) + if hit { u16::MAX / weight } else { 0 }
        };
        match plan {
            Plan::Optimistic => {
                Self { any: toward(self.any, collided, 8), outside: toward(self.outside, false, 8) }
            }
            Plan::Turn => Self {
                any: toward(self.any, queued || collided, 8),
                outside: toward(self.outside, collided, 8),
            },
            // A lock hides whether there would have been a collision. The row cools slowly, and an occasional
            // optimistic attempt finds out.
            Plan::Lock => {
                Self { any: toward(self.any, false, 128), outside: toward(self.outside, false, 128) }
            }
        }
    }
}

fn row_hash(table: TableName, id: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    (table.schema, table.name, id).hash(&mut hasher);
    hasher.finish()
}

/// One call's view of a row's heat.
pub(crate) struct Watch {
    table: &'static str,
    slot: &'static AtomicU64,
    /// The upper half of the row's hash, which tells it from others that share the slot.
    mark: u64,
}

impl Watch {
    pub fn new(table: TableName<'static>, id: &impl Hash) -> Self {
        let hash = row_hash(table, id);
        Self { table: table.name, slot: &SLOTS[hash as usize % SLOTS.len()], mark: hash >> 32 }
    }

    pub fn plan(&self) -> Plan {
        self.heat().plan()
    }

    /// Notes how an attempt went, and whether its turn spared it a collision.
    pub fn record(&self, plan: Plan, collided: bool, queued: bool) {
        let before = self.heat();
        let after = before.after(plan, collided, queued);
        // A quiet row writes nothing, so it neither slows other threads nor evicts a hot row. A lost race
        // between two writers of the slot only drops one sample.
        if after != before {
            self.slot.store(self.mark << 32 | u64::from(after.any) << 16 | u64::from(after.outside), Relaxed);
        }
        match after.plan() {
            plan if plan == before.plan() => {}
            Plan::Optimistic => observe::strategy_switch(self.table, "optimistic"),
            Plan::Turn => observe::strategy_switch(self.table, "turns"),
            Plan::Lock => observe::strategy_switch(self.table, "pessimistic"),
        }
    }

    fn heat(&self) -> Heat {
        let slot = self.slot.load(Relaxed);
        if slot >> 32 == self.mark {
            Heat { any: (slot >> 16) as u16, outside: slot as u16 }
        } else {
            Heat::default()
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
        let (watch, mut random) = (Watch::new(table("shares"), &key), fastrand::Rng::with_seed(4));
        let cautious = (0..10_000).filter(|_| {
            let (plan, met) = (watch.plan(), random.f64() < chance);
            watch.record(plan, met && plan == Plan::Optimistic, met);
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
        let watch = Watch::new(table("cycle"), &1);
        let mut seen = vec![watch.plan()];
        for attempt in 0..300 {
            watch.record(watch.plan(), attempt < 4, false);
            seen.push(watch.plan());
            assert_eq!(Watch::new(table("cycle"), &2).plan(), Plan::Optimistic);
        }
        seen.dedup();
        assert_eq!(seen, [Plan::Optimistic, Plan::Turn, Plan::Lock, Plan::Turn, Plan::Optimistic]);
        assert_eq!(watch.heat(), Heat::default());
    }
}
