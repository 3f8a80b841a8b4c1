//! What is measured.

use std::sync::LazyLock;

use diesel_lock::Strategy;

use crate::tables::{ROWS, Schema};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Op {
    Save,
    SaveWide,
    Delete,
    DeleteVersion,
    Insert,
    Upsert,
    Patch,
    Touch,
    UpdateGroup,
    UpdateChanged,
    UpdateIf,
    Take,
    Count,
    Transition,
    UpdateWhere,
    FindForUpdate,
    FindOrInsert,
    LockCurrent,
    AssertCurrent,
    LockMany,
    Claim,
    Batch(usize),
    BatchWide(usize),
    DeleteBatch(usize),
    /// That many good rows, and [`MISSING`] ones that are rejected.
    PartialBatch(usize),
    PartialDelete(usize),
    Modify,
    ModifyWide,
    /// Check the stock, insert an order and decrement.
    Sale,
}

pub const MISSING: std::ops::Range<i64> = -10..0;

/// Who does the work, and how.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Side {
    Ours,
    OursFixed(Strategy),
    Combiner,
    OurTransaction,
    /// `modify_in_transaction` as the combiner's rival.
    OurModify,
    /// Diesel alone. On SQLite the row is read back in a transaction, as we do.
    Plain,
    /// SQLite's RETURNING, which is the same row only if the table has no triggers.
    PlainReturning,
    RetryLoop,
    ForUpdate,
    GuardedUpdate,
    /// PostgreSQL's guarded update and insert as one statement of raw SQL.
    OneStatement,
    /// Lock the batch, compare in Rust, and use Diesel's batch update.
    SetBased,
}

impl Side {
    pub fn is_rival(self) -> bool {
        !matches!(self, Self::Ours | Self::OursFixed(_) | Self::Combiner | Self::OurTransaction)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Keys {
    Uniform,
    Zipf,
    Single,
}

impl Keys {
    pub fn pick(self, random: &mut fastrand::Rng) -> i64 {
        static SHARES: LazyLock<Vec<f64>> = LazyLock::new(|| {
            let mut sum = 0.0;
            (1..=ROWS)
                .map(|rank| {
                    sum += 1.0 / rank as f64;
                    sum
                })
                .collect()
        });
        match self {
            Self::Uniform => random.i64(0..ROWS),
            Self::Zipf => {
                let point = random.f64() * SHARES[SHARES.len() - 1];
                SHARES.partition_point(|&share| share < point) as i64
            }
            Self::Single => 0,
        }
    }
}

#[derive(Clone)]
pub struct Workload {
    pub name: String,
    pub op: Op,
    /// The first is the one that is reported as ours.
    pub sides: Vec<Side>,
    pub callers: usize,
    pub keys: Keys,
    /// Whether calls are made in Diesel's transactions: a hundred writes, or one lock, in each.
    pub in_transaction: bool,
    /// Whether a relay adds about a millisecond to each round trip.
    pub distant: bool,
    pub schema: Schema,
}

impl Workload {
    /// How many calls are timed together.
    pub fn calls(&self) -> usize {
        if self.in_transaction && !self.op.only_locks() { 100 } else { 1 }
    }
}

/// What one call changes, in the order of the totals: units taken, versions, orders and extra rows.
pub type Effect = [i64; 4];

impl Op {
    /// How many rows one call handles.
    pub fn rows(self) -> usize {
        match self {
            Self::Batch(rows) | Self::BatchWide(rows) | Self::DeleteBatch(rows) => rows,
            Self::PartialBatch(rows) | Self::PartialDelete(rows) => rows,
            Self::UpdateWhere | Self::LockMany => 100,
            _ => 1,
        }
    }

    pub fn only_locks(self) -> bool {
        matches!(
            self,
            Self::FindForUpdate
                | Self::FindOrInsert
                | Self::LockCurrent
                | Self::AssertCurrent
                | Self::LockMany
                | Self::Claim
        )
    }

    pub fn deletes(self) -> bool {
        matches!(self, Self::Delete | Self::DeleteVersion | Self::DeleteBatch(_) | Self::PartialDelete(_))
    }

    /// Whether a call reads its row by itself, and may have to go again.
    pub fn contends(self) -> bool {
        matches!(self, Self::Modify | Self::ModifyWide | Self::Sale)
    }

    /// Whether a call needs a copy that was loaded before.
    pub fn needs_copies(self) -> bool {
        !self.contends() && !matches!(self, Self::Take | Self::FindForUpdate | Self::LockMany)
    }

    pub fn effect(self) -> Effect {
        let rows = self.rows() as i64;
        match self {
            Self::Insert => [0, 0, 0, 1],
            Self::Touch | Self::Transition | Self::UpdateGroup => [0, 1, 0, 0],
            Self::Count => [1, 0, 0, 0],
            Self::Sale => [1, 1, 1, 0],
            // What a delete takes was put there just before it.
            _ if self.deletes() || self.only_locks() => [0; 4],
            _ => [rows, rows, 0, 0],
        }
    }
}

pub fn workloads() -> Vec<Workload> {
    use Op::*;
    let single = |name: &str, op, in_transaction| Workload {
        name: name.into(),
        op,
        sides: vec![Side::Ours, Side::Plain, Side::PlainReturning],
        callers: 1,
        keys: Keys::Uniform,
        in_transaction,
        distant: false,
        schema: Schema::Plain,
    };
    let alone = [
        ("update_optimistic", Save),
        ("update_optimistic_wide", SaveWide),
        ("delete_optimistic", Delete),
        ("delete_version", DeleteVersion),
        ("insert_versioned", Insert),
        ("upsert_versioned", Upsert),
        ("patch", Patch),
        ("touch", Touch),
        ("update_group", UpdateGroup),
        ("update_changed", UpdateChanged),
        ("update_if", UpdateIf),
        ("take", Take),
        ("add_to_counter", Count),
        ("transition", Transition),
        ("update_where_100", UpdateWhere),
        ("batch_1", Batch(1)),
        ("batch_1000", Batch(1_000)),
        ("batch_1000_wide", BatchWide(1_000)),
        ("delete_batch_1000", DeleteBatch(1_000)),
        ("update_each_1000", PartialBatch(1_000)),
        ("delete_each_1000", PartialDelete(1_000)),
    ];
    let in_transaction = [
        ("update_optimistic_in_transaction", Save),
        ("update_optimistic_wide_in_transaction", SaveWide),
        ("take_in_transaction", Take),
        ("find_for_update", FindForUpdate),
        ("find_or_insert_for_update", FindOrInsert),
        ("lock_current", LockCurrent),
        ("assert_current", AssertCurrent),
        ("lock_100_keys", LockMany),
        ("lock_by_filter", Claim),
    ];
    let mut all: Vec<_> = alone.map(|(name, op)| single(name, op, false)).into();
    all.extend(in_transaction.map(|(name, op)| single(name, op, true)));
    let set_based = single("batch_1000_against_set_based", Batch(1_000), false);
    all.push(Workload { sides: vec![Side::Ours, Side::SetBased], ..set_based });
    all.push(Workload { sides: vec![Side::Ours], ..single("batch_100000", Batch(100_000), false) });

    let crowd = |name: &str, op: Op, callers, keys: Keys| Workload {
        callers,
        keys,
        ..single(&format!("{name}_{callers}_{keys:?}").to_lowercase(), op, op.only_locks())
    };
    for (callers, keys) in [(8, Keys::Uniform), (64, Keys::Zipf), (64, Keys::Single)] {
        all.extend([
            crowd("take", Take, callers, keys),
            crowd("find_for_update", FindForUpdate, callers, keys),
        ]);
    }
    // Each caller has rows of its own, because a save that loses is not tried again.
    all.extend([
        crowd("update_optimistic", Save, 8, Keys::Uniform),
        crowd("update_optimistic", Save, 64, Keys::Uniform),
    ]);

    let fixed = [Strategy::Optimistic, Strategy::Pessimistic].map(Side::OursFixed);
    let sides = [&[Side::Ours, Side::RetryLoop, Side::ForUpdate][..], &fixed].concat();
    all.push(Workload { sides: sides.clone(), ..single("modify_1", Modify, false) });
    for callers in [8, 64] {
        for keys in [Keys::Uniform, Keys::Zipf, Keys::Single] {
            all.push(Workload { sides: sides.clone(), ..crowd("modify", Modify, callers, keys) });
        }
    }
    for (callers, keys) in [(8, Keys::Uniform), (64, Keys::Single)] {
        all.push(Workload { sides: sides[..3].into(), ..crowd("modify_wide", ModifyWide, callers, keys) });
    }

    let rivals = [Side::RetryLoop, Side::ForUpdate, Side::GuardedUpdate, Side::OneStatement];
    let sale = |name, ours, rivals: &[Side], callers, keys| Workload {
        sides: [&[ours], rivals].concat(),
        callers,
        keys,
        schema: Schema::Usual,
        ..single(name, Sale, false)
    };
    all.extend([
        sale("modify_in_transaction", Side::Ours, &rivals[..2], 1, Keys::Uniform),
        sale("transaction", Side::OurTransaction, &rivals[2..3], 1, Keys::Uniform),
        sale("sale_alone", Side::Combiner, &rivals, 1, Keys::Uniform),
        sale("sale_8_zipf", Side::Combiner, &rivals, 8, Keys::Zipf),
        sale("sale_hot", Side::Combiner, &rivals, 64, Keys::Single),
        sale("sale_spread", Side::Combiner, &rivals, 64, Keys::Uniform),
    ]);
    let audited = sale("sale_hot_audited", Side::Combiner, &[Side::OurModify], 64, Keys::Single);
    all.push(Workload { schema: Schema::Audited, ..audited });

    for schema in [Schema::Usual, Schema::Audited, Schema::Validated, Schema::Crowded] {
        let name = format!("update_optimistic_{schema:?}").to_lowercase();
        all.push(Workload { schema, ..single(&name, Save, false) });
    }

    let distant = ["update_optimistic", "take", "modify_64_single", "sale_hot"];
    let distant = all.iter().filter(|workload| distant.contains(&&*workload.name)).cloned();
    let distant: Vec<_> =
        distant.map(|near| Workload { name: format!("{}_1ms", near.name), distant: true, ..near }).collect();
    [all, distant].concat()
}
