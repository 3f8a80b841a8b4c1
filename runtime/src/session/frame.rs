//! Opens, commits and undoes transactions and savepoints.
//!
//! We send these statements ourselves and tell Diesel the depth. Its own `transaction` cannot choose an
//! isolation level on every backend, wait for SQLite's commit, or notice that a commit stored nothing.

use std::borrow::Cow;
use std::panic::resume_unwind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use diesel::QueryResult;
use diesel::connection::{TransactionDepthChange, TransactionManagerStatus};
use diesel::result::Error as DieselError;

use super::limit::Announcement;
use super::{Progress, Session};
use crate::cause::Mark;
use crate::dialect::{Family, Framing, GALERA_MARK, GENERIC_PLANS, whole_millis};
use crate::driver::Driver;
use crate::{Error, cause};

/// If Galera rolls a transaction back while a statement is being prepared, it tells nobody: the rest autocommits, and
/// COMMIT succeeds. So once the process has met a node, our own transactions on MariaDB are checked like a closure's.
static MET_GALERA: AtomicBool = AtomicBool::new(false);

/// What the statements of one attempt run in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Nothing: there is at most one write, and no statement after it.
    Bare,
    /// One write, and then reads. This needs a transaction but no savepoint.
    Reread,
    /// A transaction, or a savepoint inside the caller's.
    Atomic,
    /// As `Atomic`, where the first statement is a read. On PostgreSQL no statement waits for a lock beyond `limit`,
    /// and the transaction's start shares the read's round trip where the driver can do that.
    #[cfg_attr(not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")), allow(dead_code))]
    Round { limit: Duration },
    /// As `Atomic`, around a closure that can use the connection. Unless it is `writing`, SQLite's write lock
    /// is left to the first write.
    Exposed { writing: bool },
}

#[derive(Clone, Copy)]
pub(crate) struct Frame {
    scope: Scope,
    framing: &'static Framing,
    /// The depth outside the frame.
    depth: u32,
    opened: bool,
    /// The lock timeout that is set for as long as the frame is open.
    limit: Option<Duration>,
}

impl Frame {
    fn rollback(&self) -> Cow<'static, str> {
        match self.depth {
            0 => self.framing.rollback.into(),
            // Without the release, each failure would leave one more savepoint open.
            depth => {
                format!("ROLLBACK TO SAVEPOINT diesel_lock_{depth}; RELEASE SAVEPOINT diesel_lock_{depth}")
                    .into()
            }
        }
    }
}

impl<D: Driver> Session<D> {
    pub async fn open(&mut self, scope: Scope) -> Result<Frame, Error> {
        let depth = self.depth()?;
        let checked = matches!(scope, Scope::Exposed { .. })
            || (Self::DIALECT.may_be_galera && MET_GALERA.load(Relaxed));
        let limit = self.retry.settings.lock_timeout.filter(|_| match (scope, Self::FAMILY) {
            (Scope::Bare | Scope::Round { .. }, _) | (_, Family::Sqlite) => false,
            // InnoDB's locking reads carry their own limit.
            (Scope::Reread, family) => family == Family::Postgres,
            (Scope::Atomic | Scope::Exposed { .. }, _) => true,
        });
        let mut frame = Frame {
            scope,
            framing: if checked { &Self::DIALECT.exposed } else { &Self::DIALECT.own },
            depth,
            opened: scope != Scope::Bare && (scope != Scope::Reread || depth == 0 || limit.is_some()),
            limit,
        };
        (self.progress, self.lost) = (Progress::Unwritten, false);
        if depth > 0 && self.retry.settings.isolation.is_some() {
            return Err(Error::Invalid(
                "only the outermost transaction can set an isolation level; set it there",
            ));
        }
        if !frame.opened {
            return Ok(frame);
        }
        if depth > 0 {
            let mut savepoint = format!("SAVEPOINT diesel_lock_{depth}");
            if let (Some(limit), Family::Postgres) = (limit, Self::FAMILY) {
                savepoint = format!("{savepoint}; {}", (Self::DIALECT.limit_waits)(limit, depth));
            }
            // Galera reports a lost transaction to whichever statement comes next.
            if let Err(error) = self.command(&savepoint).await {
                return Err(self.fail(Frame { opened: false, limit: None, ..frame }, error.into()).await);
            }
        } else {
            let mut begun = self.begin(frame).await;
            if begun.as_ref().is_err_and(|error| error.to_string().contains(GALERA_MARK)) {
                MET_GALERA.store(true, Relaxed);
                frame.framing = &Self::DIALECT.exposed;
                begun = self.begin(frame).await;
            }
            begun?;
        }
        self.set_depth(depth + 1);
        if let (Some(limit), Family::InnoDb) = (limit, Self::FAMILY)
            && let Err(error) = self.command(&(Self::DIALECT.limit_waits)(limit, depth)).await
        {
            return Err(self.fail(Frame { limit: None, ..frame }, error.into()).await);
        }
        if let (Some(limit), Scope::Exposed { .. }) = (limit, scope) {
            self.announcement = Some(Announcement::new(&mut self.driver, limit));
        }
        Ok(frame)
    }

    async fn begin(&mut self, frame: Frame) -> QueryResult<()> {
        let writing = !matches!(frame.scope, Scope::Reread | Scope::Exposed { writing: false });
        let begin = if writing { frame.framing.begin_writing } else { frame.framing.begin };
        let isolation = self.retry.settings.isolation;
        let mut begin =
            isolation.map_or(Cow::from(begin), |level| (Self::DIALECT.isolate)(begin, level.sql()).into());
        let mut deferred = false;
        if let (Scope::Round { limit }, Family::Postgres) = (frame.scope, Self::FAMILY) {
            begin =
                format!("{begin}; SET LOCAL lock_timeout = {}; {GENERIC_PLANS}", whole_millis(limit)).into();
            deferred = self.driver.defer(&begin);
        } else if let (Some(limit), Family::Postgres) = (frame.limit, Self::FAMILY) {
            begin = format!("{begin}; SET LOCAL lock_timeout = {}", whole_millis(limit)).into();
        }
        if !deferred && let Err(error) = self.command(&begin).await {
            // A script can fail after its first statement.
            if Self::FAMILY != Family::Sqlite {
                self.undo(frame).await;
            }
            return Err(error);
        }
        self.writing = writing;
        if writing {
            self.retry.end_busy_wait();
        }
        Ok(())
    }

    pub async fn close<T>(
        &mut self,
        frame: Frame,
        outcome: std::thread::Result<Result<T, Error>>,
    ) -> Result<T, Error> {
        self.announcement = None;
        match outcome {
            Ok(Ok(value)) if !frame.opened => Ok(value),
            Ok(Ok(value)) => self.commit(frame).await.map(|()| value),
            Ok(Err(error)) => Err(self.fail(frame, error).await),
            Err(panic) => {
                if frame.opened {
                    self.undo(frame).await;
                    self.restore_waits_after_failure(frame).await;
                }
                self.driver.finish();
                resume_unwind(panic)
            }
        }
    }

    async fn commit(&mut self, frame: Frame) -> Result<(), Error> {
        if self.depth().ok() != Some(frame.depth + 1) {
            return Err(self.fail(frame, Error::RolledBack).await);
        }
        let mut release = (frame.depth > 0).then(|| format!("RELEASE SAVEPOINT diesel_lock_{}", frame.depth));
        if frame.limit.is_some() {
            // This comes first, since nothing may fail after a commit. PostgreSQL's limit ends with its transaction.
            let restore = (Self::DIALECT.restore_waits)(frame.depth);
            if Self::FAMILY == Family::Postgres {
                release = release.map(|release| format!("{restore}; {release}"));
            } else if let Err(error) = self.command(&restore).await {
                return Err(self.fail(frame, error.into()).await);
            }
        }
        let error = loop {
            let Err(error) = self.command(release.as_deref().unwrap_or(frame.framing.commit)).await else {
                self.set_depth(frame.depth);
                return Ok(());
            };
            // While SQLite's commit waits for readers it keeps new ones out, so it is repeated and not undone.
            let error = Error::from(error);
            match error.is_sqlite_busy().then(|| self.retry.after_busy()).flatten() {
                Some(wait) => drop(D::sleep(wait, None).get().await),
                None => break self.classify(error).await,
            }
        };
        // If the connection no longer answers, the error may stand for a lost reply.
        let answered = self.undo(frame).await;
        Err(match error {
            Error::Database(source) if frame.depth == 0 && (!answered || cause::is_in_doubt(&source)) => {
                Error::OutcomeUnknown(source)
            }
            // Without a closure, which might have committed, only Galera can have taken the savepoint.
            Error::Database(source)
                if frame.depth == 0
                    && !matches!(frame.scope, Scope::Exposed { .. })
                    && cause::has_state(&source, "42000") =>
            {
                Error::conflict(source)
            }
            Error::Database(source)
                if cause::has_state(&source, "25P02") || cause::has_state(&source, "42000") =>
            {
                Error::RolledBack
            }
            error => error,
        })
    }

    async fn fail(&mut self, frame: Frame, error: Error) -> Error {
        let guessed = Self::FAMILY == Family::InnoDb
            && matches!(&error, Error::Database(source) if Mark::Guessed.is_on(source))
            && self.depth().is_ok();
        let error = if guessed && self.roll_back_unless_failed(&frame.rollback()).await {
            self.set_depth(frame.depth);
            cause::refusal()
        } else {
            self.diagnose_and_undo(frame, error).await
        };
        self.restore_waits_after_failure(frame).await;
        error
    }

    /// A rollback does not undo InnoDB's settings.
    async fn restore_waits_after_failure(&mut self, frame: Frame) {
        if frame.limit.is_some()
            && Self::FAMILY == Family::InnoDb
            && self.command(&(Self::DIALECT.restore_waits)(frame.depth)).await.is_err()
        {
            self.driver.status().set_in_error();
        }
    }

    async fn diagnose_and_undo(&mut self, frame: Frame, error: Error) -> Error {
        let error = self.diagnose(error).await;
        let unreadable = matches!(error, Error::Database(DieselError::DeserializationError(_)));
        let applied = self.progress == Progress::Applied || (self.progress == Progress::Sent && unreadable);
        if frame.opened {
            // The outermost frame can mend a connection that an inner call has marked as broken, unless that call
            // was cancelled and left it out of step with its server.
            let mends = self.depth().is_err();
            if (mends && frame.depth > 0) || (self.undo(frame).await && mends && !self.is_in_step().await) {
                self.abandon().await;
            }
        } else if frame.depth == 0 {
            return match error {
                Error::Database(source) if applied => Error::OutcomeUnknown(source),
                Error::Database(source @ DieselError::DatabaseError(..))
                    if self.progress == Progress::Sent
                        && (cause::is_in_doubt(&source) || !self.answers().await) =>
                {
                    Error::OutcomeUnknown(source)
                }
                error => error,
            };
        } else if applied || self.lost {
            self.abandon().await;
        }
        match error {
            Error::LockUnavailable(source) if frame.depth > 0 && self.holds_snapshot().await => {
                Error::conflict(source)
            }
            error => error,
        }
    }

    /// Rolls an open frame back. Says whether that worked; if not, the connection is marked as broken.
    async fn undo(&mut self, frame: Frame) -> bool {
        let (depth, rollback) = (frame.depth, frame.rollback());
        let result = match self.command(&rollback).await {
            // Galera can answer even this with the news that the transaction has lost.
            Err(error) if depth == 0 && cause::has_state(&error, "40001") => self.command(&rollback).await,
            result => result,
        };
        // SQLite sometimes rolls back by itself. Diesel then refuses statements until the outermost frame ends.
        let undone = match result {
            Err(DieselError::TransactionRolledBackByDatabase) => true,
            Err(_) => depth == 0 && Self::FAMILY == Family::Sqlite,
            Ok(()) => true,
        };
        if undone {
            self.set_depth(depth);
        } else {
            self.abandon().await;
        }
        undone
    }

    /// Makes sure that the caller's transaction, which can no longer be whole, stores nothing and fails.
    async fn abandon(&mut self) {
        drop(self.driver.script(Self::DIALECT.abandon).get().await);
        self.driver.status().set_in_error();
    }

    async fn answers(&mut self) -> bool {
        Self::FAMILY == Family::Sqlite || self.driver.script("SELECT 1").get().await.is_ok()
    }

    fn set_depth(&mut self, depth: u32) {
        if depth == 0 {
            *self.driver.status() = TransactionManagerStatus::default();
            self.writing = false;
        }
        let TransactionManagerStatus::Valid(status) = self.driver.status() else { return };
        let current = status.transaction_depth().map_or(0, u32::from);
        let step = if current < depth {
            TransactionDepthChange::IncreaseDepth
        } else {
            TransactionDepthChange::DecreaseDepth
        };
        // A step fails only below zero.
        (0..current.abs_diff(depth)).for_each(|_| drop(status.change_transaction_depth(step)));
    }
}
