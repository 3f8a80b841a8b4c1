//! Passes a store's news on to the waiters of this process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use super::{background, locked};

#[derive(Clone, Default)]
pub(super) struct Bells(Arc<Mutex<HashMap<String, watch::Sender<()>>>>);

/// Hears each ring since it was made. Make it before asking the store, or a release can slip in between.
pub(super) struct Bell {
    bells: Bells,
    label: String,
    rings: Option<watch::Receiver<()>>,
}

impl Bells {
    pub fn listen(&self, label: &str) -> Bell {
        let rings = locked(&self.0).entry(label.into()).or_default().subscribe();
        Bell { bells: self.clone(), label: label.into(), rings: Some(rings) }
    }

    pub fn ring(&self, label: &str) {
        if let Some(bell) = locked(&self.0).get(label) {
            bell.send_replace(());
        }
    }

    /// Wakes everyone without a ring, because news may have been missed.
    #[allow(dead_code, reason = "only stores that are told of releases need it")]
    pub fn interrupt(&self) {
        locked(&self.0).clear();
    }

    #[allow(dead_code, reason = "only stores that are told of releases need it")]
    pub fn is_empty(&self) -> bool {
        locked(&self.0).is_empty()
    }
}

impl Bell {
    /// Says whether it rang.
    pub async fn wait(&mut self, limit: Duration) -> bool {
        let Some(rings) = &mut self.rings else { return false };
        matches!(background::within(limit, rings.changed()).await, Some(Ok(())))
    }
}

impl Drop for Bell {
    fn drop(&mut self) {
        self.rings = None;
        let mut bells = locked(&self.bells.0);
        if bells.get(&self.label).is_some_and(watch::Sender::is_closed) {
            bells.remove(&self.label);
        }
    }
}
