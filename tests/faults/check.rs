//! Holds a history against what is stored.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::{History, Outcome, Row};
use crate::tables::{BANK, OPENING_BALANCE, VAULT};
use crate::workload::{Leg, Path};

/// One snapshot of the database.
#[derive(Default)]
pub struct Stored {
    pub rows: Vec<Row>,
    /// The rows that each call has a receipt for.
    pub receipts: BTreeMap<i64, BTreeSet<i64>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    /// A call that was told `Ok` is not there.
    Lost,
    /// A call that was told `Err`, or was never made, left a receipt.
    Trace,
    /// Only a part of a call is there.
    Torn,
    /// A row is not what its receipts add up to, so a write was overwritten or applied twice.
    Unbalanced,
    /// The bank has more or less money than it began with.
    NotConserved,
    Oversold,
    SharedVersion,
    /// A call did not build on the row as the version before its own had left it.
    StaleBase,
    /// A call was given a row that was never stored.
    Misreported,
    /// A call with an idempotency key was told that its outcome is unknown.
    Unsettled,
}

/// Each violation, with the call or row at fault.
pub fn check(history: &History, stored: &Stored) -> BTreeMap<Violation, Vec<String>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    let mut require = |holds: bool, violation, about: &dyn std::fmt::Debug| {
        if !holds {
            found.entry(violation).or_default().push(format!("{about:?}"));
        }
    };
    stored.receipts.keys().for_each(|id| require(history.calls.contains_key(id), Violation::Trace, id));

    let mut expected: BTreeMap<_, _> = (0..VAULT.end).map(|id| (id, (1, OPENING_BALANCE))).collect();
    // The balance before and after each acknowledged write, by row and version.
    let mut winners = BTreeMap::new();
    let none = BTreeSet::new();
    for record in history.calls.values() {
        let (call, about) = (&record.call, (&record.call, &record.outcome));
        let receipts = stored.receipts.get(&call.id).unwrap_or(&none);
        let amounts: BTreeMap<_, _> = call.legs.iter().map(|&Leg(id, amount)| (id, amount)).collect();
        let whole = receipts.iter().eq(amounts.keys());
        let partial = call.path == Path::PartialBatch;
        match &record.outcome {
            Outcome::Saved(rows) => {
                let told: BTreeSet<_> = rows.iter().map(|row| row.0).collect();
                require(told.is_subset(receipts) && (whole || partial), Violation::Lost, &about);
                require(receipts.is_subset(&told), Violation::Trace, &about);
                for &Row(id, version, balance) in rows {
                    require(balance >= 0, Violation::Oversold, &about);
                    let rival = winners.insert((id, version), (balance - amounts[&id], balance));
                    require(rival.is_none(), Violation::SharedVersion, &about);
                }
            }
            Outcome::Settled => require(whole, Violation::Lost, &about),
            Outcome::Failed(_) => require(receipts.is_empty(), Violation::Trace, &about),
            // A killed client was told nothing.
            Outcome::Unknown(why) => {
                require(!call.path.is_keyed() || why == "killed", Violation::Unsettled, &about)
            }
        }
        require(whole || receipts.is_empty() || partial, Violation::Torn, &about);
        for id in receipts {
            let (version, balance) = expected.entry(*id).or_default();
            (*version, *balance) = (*version + 1, *balance + amounts[id]);
        }
    }
    for (&(id, version), &(before, _)) in &winners {
        let previous = winners.get(&(id, version - 1));
        require(previous.is_none_or(|&(_, after)| after == before), Violation::StaleBase, &(id, version));
    }

    require(stored.rows.len() == expected.len(), Violation::Unbalanced, &"the number of rows");
    for row @ &Row(id, version, balance) in &stored.rows {
        require(expected[&id] == (version, balance), Violation::Unbalanced, &(row, expected[&id]));
        require(balance >= 0, Violation::Oversold, row);
        let mut told = winners.range((id, i64::MIN)..=(id, i64::MAX));
        let possible = told
            .all(|(&(_, at), &(_, after))| (2..version).contains(&at) || (at, after) == (version, balance));
        require(possible, Violation::Misreported, row);
    }
    for accounts in [BANK, VAULT] {
        let total: i64 = stored.rows.iter().filter(|row| accounts.contains(&row.0)).map(|row| row.2).sum();
        require(total == (accounts.end - accounts.start) * OPENING_BALANCE, Violation::NotConserved, &total);
    }
    found
}

/// Falsifies one call of a sound history at a time, to show that the checker notices.
pub fn assert_it_notices_lies(history: &mut History, stored: &Stored) {
    let first = |wanted: fn(&Outcome) -> bool| {
        let found = history.calls.values().find(|it| it.call.legs.len() == 2 && wanted(&it.outcome));
        found.map(|record| record.call.id)
    };
    let lies = [
        (first(|it| matches!(it, Outcome::Saved(_))), Outcome::Failed(String::new()), Violation::Trace),
        (first(|it| matches!(it, Outcome::Failed(_))), Outcome::Settled, Violation::Lost),
    ];
    for (id, lie, violation) in lies {
        let Some(id) = id else { continue };
        let tell = |history: &mut History, it| {
            std::mem::replace(&mut history.calls.get_mut(&id).unwrap().outcome, it)
        };
        let truth = tell(history, lie);
        assert!(check(history, stored).into_keys().eq([violation]), "the checker missed {violation:?}");
        tell(history, truth);
    }
}
