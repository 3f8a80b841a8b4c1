//! Passes a store's news on to the waiters of this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use super::{background, locked};

#[derive(Clone, Default)]
pub(super) struct Notifier(Arc<Mutex<HashMap<String, watch::Sender<()>>>>);

/// Receives every notification since it was made. Make it before asking the store, or a release can slip in between.
pub(super) struct Subscriber {
    notifier: Notifier,
    label: String,
    receiver: Option<watch::Receiver<()>>,
}

impl Notifier {
    pub fn subscribe(&self, label: &str) -> Subscriber {
        let receiver = locked(&self.0).entry(label.into()).or_default().subscribe();
        Subscriber { notifier: self.clone(), label: label.into(), receiver: Some(receiver) }
    }

    pub fn notify(&self, label: &str) {
        if let Some(sender) = locked(&self.0).get(label) {
            sender.send_replace(());
        }
    }

    /// Wakes everyone without a notification, because news may have been missed.
    #[allow(dead_code, reason = "only stores that are told of releases need it")]
    pub fn interrupt(&self) {
        locked(&self.0).clear();
    }

    #[allow(dead_code, reason = "only stores that are told of releases need it")]
    pub fn is_empty(&self) -> bool {
        locked(&self.0).is_empty()
    }
}

impl Subscriber {
    /// Says whether a notification came within `limit`.
    pub async fn wait(&mut self, limit: Duration) -> bool {
        let Some(receiver) = &mut self.receiver else { return false };
        matches!(background::within(limit, receiver.changed()).await, Some(Ok(())))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.receiver = None;
        let mut senders = locked(&self.notifier.0);
        if senders.get(&self.label).is_some_and(watch::Sender::is_closed) {
            senders.remove(&self.label);
        }
    }
}
