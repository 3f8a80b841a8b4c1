//! What this process remembers about the tables of its models, in every database that it has met.
//!
//! A connection cannot tell us its database without a round trip. So a call guesses which facts apply, and its
//! statement lists the databases that have those facts, and does nothing in any other.

use std::any::TypeId;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use crate::backend::facts::{Facts, Reading};
use crate::sql::restriction::NO_DATABASES;

/// How long what the catalog has said is trusted. It may have been 50 ms old already, and we promise to notice a
/// migration within a second.
pub(crate) const LIFETIME: Duration = Duration::from_millis(950);
/// The most databases that are remembered for one model.
const DATABASES: usize = 128;
/// The most places of connections that are remembered for one database.
const PLACES: usize = 32;
/// How long after a call was cancelled while it waited, the model's other calls expect the same.
const CAUTION: Duration = Duration::from_secs(10);

/// A model on one kind of connection.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Subject {
    pub model: TypeId,
    /// The address of the dialect.
    pub dialect: usize,
    pub is_blocking: bool,
}

#[derive(Default)]
struct Record {
    /// The one that was read last comes last.
    databases: VecDeque<Database>,
    cancelled_at: Option<Instant>,
}

struct Database {
    name: String,
    facts: Arc<Facts>,
    read_at: Instant,
    /// The highest number of a connection that has asked.
    newest_connection: u64,
    /// Where in memory those connections were. A connection that is there now is likely to be one of them.
    places: VecDeque<usize>,
    /// All databases with these facts in the form that a guard takes, and when the first of them must be read again.
    peers: (Arc<str>, Instant),
}

/// The facts that are likely to apply to a call.
pub(super) struct Guess {
    pub facts: Arc<Facts>,
    pub databases: Arc<str>,
}

static RECORDS: RwLock<BTreeMap<Subject, Record>> = RwLock::new(BTreeMap::new());

fn read<T>(subject: Subject, look: impl FnOnce(&Record) -> Option<T>) -> Option<T> {
    RECORDS.read().unwrap_or_else(PoisonError::into_inner).get(&subject).and_then(look)
}

fn write<T>(subject: Subject, change: impl FnOnce(&mut Record) -> T) -> T {
    change(RECORDS.write().unwrap_or_else(PoisonError::into_inner).entry(subject).or_default())
}

/// There is no guess if the facts of the likely database are too old.
pub(super) fn guess(subject: Subject, place: usize, now: Instant) -> Option<Guess> {
    read(subject, |record| {
        let likely = record.databases.iter().rfind(|database| database.places.contains(&place));
        let likely =
            likely.or(record.databases.back()).filter(|database| now < database.read_at + LIFETIME)?;
        let (databases, good_until) = &likely.peers;
        let databases =
            if now < *good_until { databases.clone() } else { record.peers(&likely.facts, now).0 };
        Some(Guess { facts: likely.facts.clone(), databases })
    })
}

/// Keeps what a connection at `place` has begun to read at `read_at`.
pub(super) fn remember(subject: Subject, place: usize, reading: Reading, read_at: Instant) -> Arc<Facts> {
    write(subject, |record| {
        let databases = &mut record.databases;
        databases.iter_mut().for_each(|database| database.places.retain(|&other| other != place));
        let earlier = databases.iter().position(|database| database.name == reading.database);
        let earlier = earlier.and_then(|index| databases.remove(index));
        let (newest, mut places) = earlier.map(|it| (it.newest_connection, it.places)).unwrap_or_default();
        places.truncate(PLACES - 1);
        places.push_front(place);
        databases.drain(..databases.len().saturating_sub(DATABASES - 1));
        let facts = Arc::new(reading.facts);
        databases.push_back(Database {
            name: reading.database,
            facts: facts.clone(),
            read_at,
            newest_connection: newest.max(reading.connection),
            places,
            peers: (Arc::default(), read_at),
        });
        // A database whose facts have changed must leave the lists of its former peers.
        databases.iter_mut().for_each(|database| database.peers.1 = read_at);
        let peers = record.peers(&facts, read_at);
        record.databases.iter_mut().filter(|it| it.facts == facts).for_each(|it| it.peers = peers.clone());
        facts
    })
}

impl Record {
    fn peers(&self, facts: &Facts, now: Instant) -> (Arc<str>, Instant) {
        let peers = self.databases.iter().filter(|it| now < it.read_at + LIFETIME && *it.facts == *facts);
        let list: String = peers.clone().map(|it| format!("|{}|{}", it.name, it.newest_connection)).collect();
        (format!("{NO_DATABASES}{list}").into(), peers.map(|it| it.read_at + LIFETIME).min().unwrap_or(now))
    }
}

pub(super) fn note_cancellation(subject: Subject) {
    write(subject, |record| record.cancelled_at = Some(Instant::now()));
}

pub(super) fn expects_cancellation(subject: Subject) -> bool {
    read(subject, |record| record.cancelled_at).is_some_and(|at| at.elapsed() < CAUTION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guess_lists_only_the_databases_whose_facts_are_alike_and_fresh() {
        let subject = Subject { model: TypeId::of::<Record>(), dialect: 0, is_blocking: true };
        let start = Instant::now();
        let learn = |database: &str, place, has_policies, millis| {
            let facts = Facts { has_policies, ..Facts::default() };
            let reading = Reading {
                facts,
                database: database.into(),
                connection: place as u64,
                settings: String::new(),
            };
            remember(subject, place, reading, start + Duration::from_millis(millis));
        };
        let listed =
            |place, millis| Some(guess(subject, place, start + Duration::from_millis(millis))?.databases);
        learn("a", 1, false, 0);
        learn("b", 2, true, 150);
        learn("c", 3, false, 200);
        assert_eq!([listed(1, 300), listed(2, 300)], [Some("0|a|1|c|3".into()), Some("0|b|2".into())]);
        assert_eq!([listed(1, 1050), listed(3, 1050)], [None, Some("0|c|3".into())]);
        learn("a", 4, false, 1060);
        learn("c", 3, true, 1070);
        assert_eq!([listed(1, 1080), listed(3, 1080)], [Some("0|a|4".into()), Some("0|b|2|c|3".into())]);
    }
}
