//! One call on one connection: its statements, transactions and retries.

mod diagnose;
mod frame;
mod limit;

use std::time::Duration;

use diesel::query_builder::QueryId;

pub(crate) use self::frame::Scope;
use crate::api::policy::Settings;
use crate::dialect::{Backend, Dialect, Family};
use crate::driver::Driver;
use crate::retry::Retry;
use crate::sql::{ByText, Sql};
use crate::{Error, observe};

pub(crate) struct Session<D> {
    pub driver: D,
    pub retry: Retry,
    /// For metrics only. It is empty for a transaction that belongs to no model.
    pub table: &'static str,
    /// How far a write has come that no transaction or savepoint of ours can undo.
    pub progress: Progress,
    /// Whether the outermost transaction is this call's, and began by taking SQLite's write lock.
    pub writing: bool,
    /// The lock timeout of a transaction of ours around this call.
    pub enclosing_timeout: Option<Duration>,
    /// Shows this call's lock timeout to those that its closure makes.
    announcement: Option<limit::Announcement>,
    /// Whether InnoDB has rolled back the whole transaction.
    lost: bool,
    /// Whether InnoDB's last error has been copied into variables already, and replaced by one of ours.
    conditions_kept: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Unwritten,
    Sent,
    Applied,
}

impl<D: Driver> Session<D> {
    pub const DIALECT: &'static Dialect = D::Backend::DIALECT;
    pub const FAMILY: Family = Self::DIALECT.family;

    pub fn new(mut driver: D, table: &'static str, mut settings: Settings) -> Self {
        let enclosing_timeout = limit::enclosing(&mut driver);
        settings.lock_timeout = settings.lock_timeout.map(|own| own.min(enclosing_timeout.unwrap_or(own)));
        Self {
            driver,
            retry: Retry::new(settings),
            table,
            progress: Progress::Unwritten,
            writing: false,
            enclosing_timeout,
            announcement: None,
            lost: false,
            conditions_kept: false,
        }
    }

    /// The longest wait for a lock: the call's own, or else that of the transaction around it.
    pub fn lock_timeout(&self) -> Option<Duration> {
        self.retry.settings.lock_timeout.or(self.enclosing_timeout)
    }

    /// How many transactions and savepoints are open. Fails on a broken connection.
    pub fn depth(&mut self) -> Result<u32, Error> {
        Ok(self.driver.status().transaction_depth()?.map_or(0, u32::from))
    }

    /// Gives the number of rows that matched.
    pub fn execute<'a, Q: QueryId + 'static>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
    ) -> impl Future<Output = diesel::QueryResult<usize>> + use<'a, D, Q> {
        self.driver.execute(sql.identify::<Q, ()>()).get()
    }

    /// Runs control statements, which have no values, in the way that is fastest on the backend.
    pub async fn command(&mut self, sql: &str) -> diesel::QueryResult<()> {
        if (Self::DIALECT.prepares)(sql) && !sql.contains(';') {
            return self.execute::<ByText>(Sql::from_text(sql)).await.map(drop);
        }
        self.driver.script(sql).get().await
    }

    /// Decides on another attempt after `error`, and gives the time to wait first.
    pub fn decide(&mut self, error: Error) -> Result<Duration, Error> {
        observe::failed_attempt(self.table, &error);
        match self.depth() {
            Ok(depth) => self.retry.after(error, depth == 0),
            Err(_) => Err(error),
        }
    }

    /// Waits before another attempt after `error`, or gives up with an error.
    pub async fn pause(&mut self, error: Error) -> Result<(), Error> {
        D::sleep(self.decide(error)?, None).get().await;
        Ok(())
    }
}

/// Runs the future `$body` once inside a [`Scope`], which is undone after an error or a panic.
///
/// This is a macro because a function would take an async closure, whose future cannot be proven `Send`.
macro_rules! scoped {
    ($session:ident, $scope:expr, $body:expr) => {
        match $session.open($scope).await {
            Ok(frame) => {
                let outcome =
                    futures_lite::FutureExt::catch_unwind(std::panic::AssertUnwindSafe($body)).await;
                $session.close(frame, outcome).await
            }
            Err(error) => Err(error),
        }
    };
}

/// Like [`scoped`], and goes again for as long as the session's [`Retry`] says.
macro_rules! retried {
    ($session:ident, $scope:expr, $body:expr) => {
        loop {
            $crate::observe::attempt($session.table);
            match $crate::session::scoped!($session, $scope, $body) {
                Ok(value) => break Ok::<_, $crate::Error>(value),
                Err(error) => {
                    if let Err(error) = $session.pause(error).await {
                        break Err(error);
                    }
                }
            }
        }
    };
}

pub(crate) use {retried, scoped};
