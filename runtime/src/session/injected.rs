//! The failures that a test has asked for.
//!
//! They are kept in the connection's instrumentation, which is the only place for data that moves with it.

use std::collections::VecDeque;

use diesel::connection::{Instrumentation, InstrumentationEvent, get_default_instrumentation};

use crate::types::error::Error;

pub(crate) struct Injected {
    failures: VecDeque<Error>,
    default: Option<Box<dyn Instrumentation>>,
}

impl Injected {
    /// Adds a failure to those that are waiting. Gives the instrumentation to set, if there is no place for them yet.
    pub fn add(instrumentation: &mut dyn Instrumentation, error: Error) -> Option<Self> {
        let Some(injected) = instrumentation.downcast_mut::<Self>() else {
            return Some(Self { failures: [error].into(), default: get_default_instrumentation() });
        };
        injected.failures.push_back(error);
        None
    }

    pub(super) fn take(instrumentation: &mut dyn Instrumentation) -> VecDeque<Error> {
        instrumentation.downcast_mut::<Self>().map(|it| std::mem::take(&mut it.failures)).unwrap_or_default()
    }
}

impl Instrumentation for Injected {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        self.default.on_connection_event(event);
    }
}
