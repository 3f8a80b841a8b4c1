//! Lets one process's writers of a hot row take turns, in order of arrival.
//!
//! The database's deadlock detector cannot see this wait, so it must never last: whoever finds that the line
//! has stopped moving leaves it and waits in the database instead.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use event_listener::Event;

use crate::Tag;
use crate::driver::Driver;
use crate::model::layout::TableName;

const PATIENCE: Duration = Duration::from_millis(100);

/// A line exists only while someone is in it.
static LINES: Mutex<BTreeMap<u64, Line>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Line {
    /// The first has the turn.
    places: VecDeque<Arc<Event>>,
    served: u64,
    /// The version that the last turn wrote.
    written: Option<Tag>,
}

/// A place in a row's line, given up when dropped.
pub(crate) struct Turn {
    row: u64,
    place: Arc<Event>,
    waited: bool,
}

fn lines() -> MutexGuard<'static, BTreeMap<u64, Line>> {
    LINES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Turn {
    /// Waits for the turn. Gives `None` if the line has stopped moving.
    pub async fn take<D: Driver>(table: TableName<'_>, id: &impl Hash) -> Option<Self> {
        let mut turn = Self { row: super::row_hash(table, id), place: Arc::default(), waited: false };
        lines().entry(turn.row).or_default().places.push_back(turn.place.clone());
        let mut last_served = None;
        loop {
            let called = turn.place.listen();
            let (first, served) = lines().get(&turn.row).map(|line| (turn.leads(line), line.served))?;
            if first {
                return Some(turn);
            } else if last_served.replace(served) == Some(served) {
                return None;
            }
            turn.waited = true;
            D::sleep(PATIENCE, Some(called)).get().await;
        }
    }

    /// Ends a turn that moved the row from one version to another, and says whether it needed the line: whether
    /// it waited for the very write that it built on. Rows of other databases share a line without needing it.
    pub fn end(self, from: &Tag, to: Tag) -> bool {
        let before = lines().get_mut(&self.row).and_then(|line| line.written.replace(to));
        self.waited && before.as_ref() == Some(from)
    }

    fn leads(&self, line: &Line) -> bool {
        line.places.front().is_some_and(|first| Arc::ptr_eq(first, &self.place))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut lines = lines();
        let Some(line) = lines.get_mut(&self.row) else { return };
        if !self.leads(line) {
            line.places.retain(|place| !Arc::ptr_eq(place, &self.place));
            return;
        }
        line.places.pop_front();
        line.served += 1;
        let Some(next) = line.places.front().cloned() else {
            lines.remove(&self.row);
            return;
        };
        drop(lines);
        next.notify(1);
    }
}
