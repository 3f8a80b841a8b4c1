//! Starts renewals on time.
//!
//! Most locks are released before their first renewal, so setting and cancelling a timer must not wake the background
//! thread. A sleeping task would wake it twice for each lock. So would tokio-util's `DelayQueue`, whenever it gets its
//! first entry or loses its last.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{background, locked};

/// Runs a task at a set time, unless this is dropped first.
pub(super) struct Timer(Key);

/// The time, and a serial number that keeps equal times apart.
type Key = (Instant, u64);

struct Timers {
    tasks: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    last_number: u64,
    /// When the background thread will next look at the tasks. It stays as it is when a timer is cancelled.
    next_wake: Option<Instant>,
}

static TIMERS: Mutex<Timers> = Mutex::new(Timers { tasks: BTreeMap::new(), last_number: 0, next_wake: None });
static WAKE_EARLIER: Notify = Notify::const_new();

impl Timer {
    pub fn new(time: Instant, task: impl FnOnce() + Send + 'static) -> Self {
        let mut timers = locked(&TIMERS);
        timers.last_number += 1;
        let key = (time, timers.last_number);
        timers.tasks.insert(key, Box::new(task));
        if timers.next_wake.is_none_or(|wake| time < wake) {
            timers.next_wake = Some(time);
            WAKE_EARLIER.notify_one();
        }
        Self(key)
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let _dropped_after_unlocking = locked(&TIMERS).tasks.remove(&self.0);
    }
}

pub(super) async fn run() {
    loop {
        let now = Instant::now();
        let (due, next_wake) = {
            let mut timers = locked(&TIMERS);
            let later = timers.tasks.split_off(&(now, u64::MAX));
            let planned = timers.next_wake.filter(|&wake| wake > now);
            timers.next_wake = planned.or(later.keys().next().map(|key| key.0));
            (std::mem::replace(&mut timers.tasks, later), timers.next_wake)
        };
        due.into_values().for_each(|task| task());
        background::within(next_wake.map_or(Duration::MAX, |wake| wake - now), WAKE_EARLIER.notified()).await;
    }
}
