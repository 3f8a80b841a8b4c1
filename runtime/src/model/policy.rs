//! How a retry wrapper goes about its work.

use std::marker::PhantomData;
use std::time::Duration;

use super::Versioned;
use crate::types::settings::{Isolation, Settings, Strategy};

/// The settings of a retry wrapper: [`Versioned::policy`](crate::Versioned::policy) for `modify` and its kin on the
/// model `M`, or [`Policy::new`] for a transaction.
#[derive(Debug)]
#[must_use = "a policy does nothing until one of its calls is made"]
pub struct Policy<M = ()> {
    pub(crate) settings: Settings,
    model: PhantomData<fn() -> M>,
}

impl Policy {
    /// The default settings.
    pub const fn new() -> Self {
        Self::from_settings(Settings::DEFAULT)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl<M> Clone for Policy<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Policy<M> {}

impl<M> Policy<M> {
    pub(crate) const fn from_settings(settings: Settings) -> Self {
        Self { settings, model: PhantomData }
    }

    /// How often to go again after a stale version, a deadlock or a serialization failure. The default is 100.
    pub const fn retries(mut self, retries: u32) -> Self {
        self.settings.retries = retries;
        self
    }

    /// How long after the start of the call retrying stops, once three retries have been made. The default is 30
    /// seconds. It does not interrupt an attempt; `lock_timeout` bounds the waits inside one.
    pub const fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        self
    }

    /// The longest pause between two attempts. Pauses are random, and their ceiling doubles from 0.5 ms up to
    /// this. The default is 100 ms.
    pub const fn max_backoff(mut self, max_backoff: Duration) -> Self {
        self.settings.max_backoff = max_backoff;
        self
    }

    /// How long each statement of the call may wait for a lock, those of its closure included. By default the servers
    /// apply their own limit, and on SQLite it is 30 seconds.
    ///
    /// MySQL and MariaDB limit most writes only in whole seconds, so for the closure's own statements it is rounded up.
    pub const fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.settings.lock_timeout = Some(timeout);
        self
    }

    /// The isolation level of the call's transaction, which must then be the outermost one.
    pub const fn isolation(mut self, level: Isolation) -> Self {
        self.settings.isolation = Some(level);
        self
    }
}

impl<M: Versioned> Policy<M> {
    /// Overrides the model's strategy. A pessimistic model without a version locks whatever this says.
    pub const fn strategy(mut self, strategy: Strategy) -> Self {
        self.settings.strategy = strategy;
        self
    }
}
