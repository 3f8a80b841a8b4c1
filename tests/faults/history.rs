//! What each call was told. A client prints an event before and after each call, so a kill loses none that matters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::workload::{Call, Path};

/// A row's key, version and balance.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Row(pub i64, pub i64, pub i64);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Outcome {
    /// `Ok`, with these rows.
    Saved(Vec<Row>),
    /// At first unknown, and then settled as stored.
    Settled,
    Failed(String),
    Unknown(String),
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Begin(Call),
    End(i64, Outcome),
    /// How many statements one of PostgreSQL's sessions has prepared.
    Prepared(i64),
}

impl Event {
    pub fn print(&self) {
        println!("{}", serde_json::to_string(self).unwrap());
    }
}

pub struct Record {
    pub call: Call,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct History {
    pub calls: BTreeMap<i64, Record>,
    /// How many calls were told `Ok`, and how many rows they wrote.
    pub writes: usize,
    pub rows: usize,
    /// The paths on which each client was told `Ok` since this was last cleared.
    pub working: BTreeSet<(u64, Path)>,
    /// The calls that have not ended: whose they are, and when they began.
    pub open: BTreeMap<i64, (u64, Instant)>,
    /// The most that was reported since this was last reset.
    pub prepared: i64,
}

impl History {
    pub fn add(&mut self, event: Event, client: u64) {
        match event {
            Event::Begin(call) => {
                let outcome = Outcome::Unknown("killed".into());
                self.open.insert(call.id, (client, Instant::now()));
                self.calls.insert(call.id, Record { call, outcome });
            }
            Event::End(id, outcome) => {
                self.open.remove(&id);
                let record = self.calls.get_mut(&id).expect("a call begins before it ends");
                if let Outcome::Saved(rows) = &outcome {
                    (self.writes, self.rows) = (self.writes + 1, self.rows + rows.len());
                    self.working.insert((client, record.call.path));
                }
                record.outcome = outcome;
            }
            Event::Prepared(count) => self.prepared = self.prepared.max(count),
        }
    }
}
