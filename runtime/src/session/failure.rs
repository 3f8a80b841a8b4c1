//! Decides what a failed attempt has left behind, and cleans up after it.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::frame::Frame;
use super::{Progress, Session};
use crate::backend::errors::{Cause, Context, cause, is_misfit};
use crate::backend::executor::Executor;
use crate::backend::transactions::Ending;
use crate::driver::Driver;
use crate::driver::events::TransactionEvent;
use crate::types::error::Error;
use crate::types::mark::Mark;

impl<D: Driver> Session<'_, D> {
    /// Names the error of a statement of ours, and makes that statement fit to run again. It must run before any
    /// rollback.
    pub async fn diagnose(&mut self, error: Error) -> Error {
        self.diagnose_in(self.context(), error).await
    }

    /// Whether the transaction is still there after the error that was last diagnosed.
    pub fn transaction_survived(&self) -> bool {
        !self.transaction_lost
    }

    fn context(&self) -> Context {
        let has_timeout = self.lock_timeout().is_some() || self.waits_in_steps();
        Context { has_timeout, is_commit: false, closure_depth: None }
    }

    async fn diagnose_in(&mut self, context: Context, error: Error) -> Error {
        let diagnosis = self.dialect().diagnose(&mut self.executor(), error, context).get().await;
        self.transaction_lost |= diagnosis.ended_transaction;
        diagnosis.error
    }

    /// Undoes a frame after an error, and gives the error that says what has happened.
    pub(super) async fn fail(&mut self, frame: &Frame, error: Error) -> Error {
        // Another database's facts can make a statement fail before its guard is looked at.
        let is_unexpected = matches!(&error, Error::Database(source) if is_misfit(source));
        let error = match &frame.ending {
            Some(ending) => self.fail_own_transaction(frame, ending, error).await,
            None if frame.depth == 0 => self.fail_without_transaction(error).await,
            None => self.fail_in_callers_transaction(error).await,
        };
        // A rollback does not undo a setting of the connection.
        self.restore_waits(frame.restore_waits.as_deref()).await;
        let error = match error {
            Error::LockUnavailable(source) if frame.depth > 0 => {
                let is_hopeless = self.dialect().can_never_get_lock(&mut self.executor()).get().await;
                if is_hopeless { Error::conflict(source) } else { Error::LockUnavailable(source) }
            }
            Error::Database(source)
                if self.known.is_some()
                    && !frame.runs_closure()
                    && !self.has_prepared_again
                    && self.dialect().may_be_outdated(&source) =>
            {
                self.has_prepared_again = true;
                self.executor().renew_statement_cache();
                self.start_again()
            }
            error if is_unexpected && !self.is_confirmed() => match Box::pin(self.confirm()).await {
                Err(again) if self.starts_again => again,
                _ => error,
            },
            error => self.name_refusal(error).await,
        };
        match self.learn_if_wrong().await {
            Ok(()) => error,
            Err(error) => self.diagnose(error).await,
        }
    }

    /// Names an error that a trigger or a policy has raised against a model's call.
    pub(super) async fn name_refusal(&mut self, error: Error) -> Error {
        let (Error::Database(source), Some(_)) = (&error, &self.known) else { return error };
        let is_refusal = match source {
            _ if cause(source) == Some(Cause::Refusal) => true,
            // This stands in for a closure's own error, which its caller gets back.
            _ if Mark::OriginUnknown.is_on(source) || Mark::CodeHidden.is_on(source) => false,
            DieselError::DatabaseError(DatabaseErrorKind::Unknown, details) => {
                self.dialect().is_raised_by_trigger(&mut self.executor(), details.message()).get().await
            }
            _ => false,
        };
        match error {
            Error::Database(source) if is_refusal => {
                Error::Refused { table: self.table, batch: Vec::new(), source: Some(source) }
            }
            error => error,
        }
    }

    async fn fail_own_transaction(&mut self, frame: &Frame, ending: &Ending, error: Error) -> Error {
        self.report(TransactionEvent::Rollback, frame);
        // An inner call may have marked the connection as broken.
        let is_broken = self.depth().is_err();
        if !is_broken && matches!(&error, Error::Database(source) if Mark::OriginUnknown.is_on(source)) {
            let was_refusal =
                self.dialect().roll_back_unless_failed(&mut self.executor(), &ending.rollback).get().await;
            if was_refusal {
                self.set_depth(frame.depth);
                return Error::refusal();
            }
        }
        let context =
            Context { closure_depth: frame.runs_closure().then_some(frame.depth), ..self.context() };
        let error = self.diagnose_in(context, error).await;
        if is_broken {
            self.recover_broken_connection(frame, ending).await;
        } else {
            self.roll_back(frame, &ending.rollback).await;
        }
        error
    }

    /// Rolling back the outermost frame makes a broken connection usable again, unless a cancelled call has left it out
    /// of sync with its server.
    async fn recover_broken_connection(&mut self, frame: &Frame, ending: &Ending) {
        if frame.depth > 0 {
            return self.abandon().await;
        }
        let is_undone = self.roll_back(frame, &ending.rollback).await;
        if !is_undone {
            return;
        }
        let is_in_sync = self.dialect().is_in_sync(&mut self.executor()).get().await;
        if !is_in_sync {
            self.abandon().await;
        }
    }

    /// A write outside a transaction commits by itself, so the question is whether it got that far.
    async fn fail_without_transaction(&mut self, error: Error) -> Error {
        let error = self.diagnose(error).await;
        let is_applied = self.has_applied_a_write(&error);
        match error {
            Error::Database(source) if is_applied => Error::OutcomeUnknown(source),
            Error::Database(source @ DieselError::DatabaseError(..)) if self.progress == Progress::Sent => {
                self.refused_or_unknown(source).await
            }
            error => error,
        }
    }

    /// Without a savepoint we cannot undo a write, so the caller's transaction must not commit it.
    async fn fail_in_callers_transaction(&mut self, error: Error) -> Error {
        let error = self.diagnose(error).await;
        if self.has_applied_a_write(&error) || self.transaction_lost {
            self.abandon().await;
        }
        error
    }

    pub(super) async fn fail_commit(&mut self, frame: &Frame, ending: &Ending, error: Error) -> Error {
        let error = self.diagnose_in(Context { is_commit: true, ..self.context() }, error).await;
        self.report(TransactionEvent::Rollback, frame);
        // If the connection no longer answers, the error may stand for a lost reply.
        let has_answered = self.roll_back(frame, &ending.rollback).await;
        let Error::Database(source) = error else { return error };
        let is_outermost = frame.depth == 0;
        if is_outermost && (!has_answered || cause(&source) == Some(Cause::InDoubt)) {
            Error::OutcomeUnknown(source)
        } else if !self.dialect().was_rolled_back(&source) {
            self.name_refusal(Error::Database(source)).await
        } else if is_outermost && !frame.runs_closure() {
            // No closure can have ignored an error or committed, so a cluster has rolled it back for a conflict.
            Error::conflict(source)
        } else {
            Error::RolledBack
        }
    }

    fn has_applied_a_write(&self, error: &Error) -> bool {
        // A write whose returned row cannot be decoded has been applied all the same.
        let is_unreadable = matches!(error, Error::Database(DieselError::DeserializationError(_)));
        self.progress == Progress::Applied || (self.progress == Progress::Sent && is_unreadable)
    }

    /// The error of a write is a refusal only if the server that gave it still answers. Otherwise its reply may be
    /// lost.
    async fn refused_or_unknown(&mut self, source: DieselError) -> Error {
        if cause(&source) == Some(Cause::InDoubt) {
            return Error::OutcomeUnknown(source);
        } else if self.dialect().is_embedded() {
            return Error::Database(source);
        }
        match self.driver.script("SELECT 1").get().await {
            Ok(()) => Error::Database(source),
            Err(_) => Error::OutcomeUnknown(source),
        }
    }
}
