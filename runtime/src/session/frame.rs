//! Opens and commits the transaction or savepoint of one attempt.

use std::panic::resume_unwind;
use std::time::Duration;

use diesel::connection::TransactionManagerStatus;

use super::enclosing::Registration;
use super::{Progress, Session};
use crate::backend::errors::{Cause, cause};
use crate::backend::locks::Timeouts;
use crate::backend::transactions::{Begin, BeginFailure, Ending};
use crate::driver::Driver;
use crate::driver::events::{self, TransactionEvent};
use crate::types::error::Error;

/// What the statements of one attempt must run in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Nothing: there is at most one write, and no statement after it.
    Bare,
    /// The one write of a call. It is bare unless the call's policy needs a transaction.
    Write,
    /// One write, and then reads. This needs a transaction but no savepoint.
    Reread,
    /// A transaction, or a savepoint inside the caller's.
    Atomic,
    /// As `Atomic`, with statements about lists of rows.
    Lists,
    /// The transaction of a combiner, whose first statement is a read. Where timeouts are per transaction, it has
    /// `limit`.
    #[cfg_attr(not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")), allow(dead_code))]
    Round { limit: Duration },
    /// As `Atomic`, around a closure that can use the connection. Unless it is `writing`, a lock on the whole database
    /// is left to the first write.
    Closure { writing: bool },
}

/// What the session has opened for one attempt.
pub(crate) struct Frame {
    pub(super) scope: Scope,
    /// How many transactions and savepoints are open outside it.
    pub(super) depth: u32,
    /// How to end its transaction or savepoint, if the scope needed one.
    pub(super) ending: Option<Ending>,
    /// The statement that puts the connection's lock timeout back.
    pub(super) restore_waits: Option<String>,
    /// Whether it lies inside no other transaction or savepoint of the same call.
    is_first: bool,
}

impl Frame {
    pub(super) fn runs_closure(&self) -> bool {
        matches!(self.scope, Scope::Closure { .. })
    }
}

impl<D: Driver> Session<'_, D> {
    pub async fn open(&mut self, scope: Scope) -> Result<Frame, Error> {
        if scope != Scope::Bare {
            self.take_injected();
        }
        let scope = match scope {
            Scope::Write | Scope::Reread if self.needs_transaction() => Scope::Atomic,
            Scope::Write => Scope::Bare,
            scope => scope,
        };
        let (depth, limit) = (self.depth()?, self.timeout_for(scope));
        let mut frame = Frame { scope, depth, ending: None, restore_waits: None, is_first: !self.has_frame };
        (self.progress, self.transaction_lost) = (Progress::Unwritten, false);
        if depth > 0
            && frame.is_first
            && self.retry.settings.isolation.is_some()
            && !self.is_directly_in_test(depth)
        {
            return Err(Error::Invalid(
                "only the outermost transaction can set an isolation level; set it there. Inside Diesel's \
                 `test_transaction`, call `diesel_lock::testing::mark_test_transaction` first",
            ));
        }
        if scope == Scope::Bare || (scope == Scope::Reread && depth > 0) {
            return Ok(frame);
        }
        self.report(TransactionEvent::Begin, &frame);
        frame.ending = Some(match depth {
            0 => self.begin(&frame, limit).await?,
            _ => self.set_savepoint(&frame, limit).await?,
        });
        self.set_depth(depth + 1);
        if let Err(error) = self.prepare(&mut frame, limit).await {
            return Err(self.fail(&frame, error).await);
        }
        self.has_frame = true;
        Ok(frame)
    }

    async fn prepare(&mut self, frame: &mut Frame, limit: Option<Duration>) -> Result<(), Error> {
        if let Some(limit) = limit {
            frame.restore_waits = self.limit_waits(limit).await?;
        }
        #[cfg(feature = "named")]
        if frame.is_first && !self.fences.is_empty() && !self.checks_fences_late {
            Box::pin(self.check_fences()).await?;
        }
        if let Some(limit) = limit.filter(|_| frame.runs_closure()) {
            self.registration = Some(Registration::new(&mut self.driver, limit));
        }
        Ok(())
    }

    /// Whether the only transaction around the call is a test's, which production does not have.
    fn is_directly_in_test(&mut self, depth: u32) -> bool {
        depth == 1 && self.driver.is_in_test_transaction()
    }

    /// Makes the failures that a test has asked for this call's, so that those which its closure makes do not get them.
    pub fn take_injected(&mut self) {
        #[cfg(feature = "testing")]
        self.injected.extend(super::injected::Injected::take(self.driver.instrumentation()));
    }

    /// Whether even one statement must be in a transaction, for the sake of the call's policy.
    fn needs_transaction(&self) -> bool {
        let settings = &self.retry.settings;
        (settings.lock_timeout.is_some() && self.locks().timeouts != Timeouts::Polled)
            || settings.isolation.is_some()
            || self.has_checks()
    }

    /// Whether the call's transaction begins by checking a fence, or ends in a failure that a test has asked for.
    pub fn has_checks(&self) -> bool {
        #[cfg(feature = "named")]
        if !self.fences.is_empty() {
            return true;
        }
        #[cfg(feature = "testing")]
        if !self.injected.is_empty() {
            return true;
        }
        false
    }

    /// The lock timeout that a frame of this scope must set in the database.
    fn timeout_for(&self, scope: Scope) -> Option<Duration> {
        match (scope, self.locks().timeouts) {
            (Scope::Bare | Scope::Write | Scope::Reread, _) | (_, Timeouts::Polled) => None,
            (Scope::Round { limit }, Timeouts::PerTransaction) => Some(limit),
            // A combiner sets it once for many rounds.
            (Scope::Round { .. }, Timeouts::PerConnection) => None,
            (Scope::Atomic | Scope::Lists | Scope::Closure { .. }, _) => self.retry.settings.lock_timeout,
        }
    }

    async fn begin(&mut self, frame: &Frame, lock_timeout: Option<Duration>) -> Result<Ending, Error> {
        let begin = Begin {
            isolation: self.retry.settings.isolation,
            lock_timeout,
            takes_write_lock: !matches!(frame.scope, Scope::Reread | Scope::Closure { writing: false }),
            runs_closure: frame.runs_closure(),
            has_lists: matches!(frame.scope, Scope::Lists | Scope::Round { .. }),
            is_round: matches!(frame.scope, Scope::Round { .. }),
        };
        let begun = self.dialect().begin(&mut self.executor(), begin).get().await;
        match begun {
            Ok(ending) => {
                (self.outermost, self.began_for_writing) = (Some(frame.scope), begin.takes_write_lock);
                if begin.takes_write_lock {
                    self.retry.end_busy_wait();
                }
                Ok(ending)
            }
            Err(BeginFailure { error, rollback }) => {
                self.report(TransactionEvent::Rollback, frame);
                if let Some(rollback) = rollback {
                    self.roll_back(frame, &rollback).await;
                }
                Err(error.into())
            }
        }
    }

    async fn set_savepoint(
        &mut self,
        frame: &Frame,
        lock_timeout: Option<Duration>,
    ) -> Result<Ending, Error> {
        let (script, ending) =
            self.dialect().savepoint(frame.depth, lock_timeout, frame.scope == Scope::Lists);
        let Err(error) = self.command(&script).await else { return Ok(ending) };
        self.report(TransactionEvent::Rollback, frame);
        // A cluster reports a lost transaction to whichever statement comes next, so even this error needs a diagnosis.
        Err(self.fail(frame, error.into()).await)
    }

    /// Commits after a success, and undoes the frame after an error or a panic.
    pub async fn close<T>(
        &mut self,
        frame: Frame,
        outcome: std::thread::Result<Result<T, Error>>,
    ) -> Result<T, Error> {
        self.registration = None;
        self.has_frame &= !frame.is_first;
        #[cfg(feature = "testing")]
        if let (Ok(Ok(_)), Some(ending), true) = (&outcome, &frame.ending, frame.is_first)
            && let Some(error) = self.injected.pop_front()
        {
            self.undo(&frame, ending).await;
            self.was_injected = self.is_directly_in_test(frame.depth);
            return Err(error);
        }
        match (outcome, &frame.ending) {
            (Ok(Ok(value)), None) => Ok(value),
            (Ok(Ok(value)), Some(ending)) => self.commit(&frame, ending).await.map(|()| value),
            (Ok(Err(error)), _) => Err(self.fail(&frame, error).await),
            (Err(panic), ending) => {
                if let Some(ending) = ending {
                    self.undo(&frame, ending).await;
                }
                self.finish();
                resume_unwind(panic)
            }
        }
    }

    /// Rolls back a frame in which no statement has failed.
    async fn undo(&mut self, frame: &Frame, ending: &Ending) {
        self.report(TransactionEvent::Rollback, frame);
        self.roll_back(frame, &ending.rollback).await;
        self.restore_waits(frame.restore_waits.as_deref()).await;
    }

    async fn commit(&mut self, frame: &Frame, ending: &Ending) -> Result<(), Error> {
        if self.depth().ok() != Some(frame.depth + 1) {
            return Err(self.fail(frame, Error::RolledBack).await);
        }
        // This comes first, because nothing may fail after a commit.
        if let Some(restore) = &frame.restore_waits {
            let restored = self.command(restore).await;
            if let Err(error) = restored {
                return Err(self.fail(frame, error.into()).await);
            }
        }
        self.report(TransactionEvent::Commit, frame);
        let script = self.before_commit.take().map(|first| format!("{first}; {}", ending.commit));
        loop {
            let Err(error) =
                self.command(script.as_deref().unwrap_or(&ending.commit)).await.map_err(Error::from)
            else {
                self.set_depth(frame.depth);
                return Ok(());
            };
            // While a commit polls for readers to leave it keeps new ones out, so it is repeated and not undone.
            let pause = if error.is_busy() { self.retry.after_busy() } else { None };
            let Some(pause) = pause else { return Err(self.fail_commit(frame, ending, error).await) };
            D::sleep(pause, None).get().await;
        }
    }

    /// Rolls a frame back. Says whether that worked; if not, the connection is marked as broken.
    pub(super) async fn roll_back(&mut self, frame: &Frame, rollback: &str) -> bool {
        let mut result = self.command(rollback).await;
        // A cluster can answer even this with the news that the transaction has lost a conflict.
        if frame.depth == 0 && result.as_ref().is_err_and(|error| cause(error) == Some(Cause::Conflict)) {
            result = self.command(rollback).await;
        }
        let is_undone = match result {
            Ok(()) | Err(diesel::result::Error::TransactionRolledBackByDatabase) => true,
            // Without a connection to lose, a ROLLBACK fails only if the database has rolled back by itself.
            Err(_) => frame.depth == 0 && self.dialect().is_embedded(),
        };
        if is_undone {
            self.set_depth(frame.depth);
        } else {
            self.abandon().await;
        }
        is_undone
    }

    /// Makes sure that the caller's transaction, which can no longer be whole, stores nothing and fails.
    pub(super) async fn abandon(&mut self) {
        let script = self.dialect().abandon();
        drop(self.driver.script(script).get().await);
        self.discard_connection();
    }

    pub(super) fn report(&mut self, event: TransactionEvent, frame: &Frame) {
        events::send::<D::Backend>(self.driver.instrumentation(), event, frame.depth);
    }

    pub(super) fn set_depth(&mut self, depth: u32) {
        if depth == 0 {
            // This also mends a connection that an inner call has marked as broken.
            *self.driver.status() = TransactionManagerStatus::default();
            (self.outermost, self.began_for_writing) = (None, false);
        }
        events::set_depth(self.driver.status(), depth);
    }
}
