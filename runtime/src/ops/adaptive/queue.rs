//! Lets one process's writers of a hot row take turns, in order of arrival.
//!
//! The database's deadlock detector cannot see this wait, so it must never last: whoever finds that the queue
//! has stopped moving leaves it and waits in the database instead.

use std::collections::{BTreeMap, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use event_listener::Event;

use crate::driver::Driver;
use crate::model::layout::TableName;
use crate::types::tag::Tag;

/// A queue in which nobody has been served for this long has stopped moving.
const STALL_LIMIT: Duration = Duration::from_millis(100);

/// A queue exists only while someone is in it.
static QUEUES: Mutex<BTreeMap<u64, Queue>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Queue {
    /// One for each writer. It is the turn of the first.
    places: VecDeque<Arc<Event>>,
    served: u64,
    /// The version that the last turn wrote.
    written: Option<Tag>,
}

/// A place in a row's queue, given up when dropped.
pub(crate) struct Ticket {
    row: u64,
    place: Arc<Event>,
    waited: bool,
}

fn queues() -> MutexGuard<'static, BTreeMap<u64, Queue>> {
    QUEUES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Ticket {
    /// Waits for the turn. Gives `None` if the queue has stopped moving.
    pub async fn take<D: Driver>(table: TableName<'_>, id: &impl Hash) -> Option<Self> {
        let mut ticket = Self { row: super::row_hash(table, id), place: Arc::default(), waited: false };
        queues().entry(ticket.row).or_default().places.push_back(ticket.place.clone());
        let mut last_served = None;
        loop {
            let called = ticket.place.listen();
            let (first, served) =
                queues().get(&ticket.row).map(|queue| (ticket.leads(queue), queue.served))?;
            if first {
                return Some(ticket);
            } else if last_served == Some(served) {
                return None;
            }
            last_served = Some(served);
            ticket.waited = true;
            D::sleep(STALL_LIMIT, Some(called)).get().await;
        }
    }

    /// Ends a turn that moved the row from one version to another, and says whether it needed the queue: whether
    /// it waited for the very write that it built on. Rows of other databases share a queue without needing it.
    pub fn finish(self, from: &Tag, to: Tag) -> bool {
        let before = queues().get_mut(&self.row).and_then(|queue| queue.written.replace(to));
        self.waited && before.as_ref() == Some(from)
    }

    fn leads(&self, queue: &Queue) -> bool {
        queue.places.front().is_some_and(|first| Arc::ptr_eq(first, &self.place))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut queues = queues();
        let Some(queue) = queues.get_mut(&self.row) else { return };
        if !self.leads(queue) {
            queue.places.retain(|place| !Arc::ptr_eq(place, &self.place));
            return;
        }
        queue.places.pop_front();
        queue.served += 1;
        let Some(next) = queue.places.front().cloned() else {
            queues.remove(&self.row);
            return;
        };
        drop(queues);
        next.notify(1);
    }
}
