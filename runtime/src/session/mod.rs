//! One call on one connection: its statements, transactions and retries. Nothing else changes a transaction's state.

pub(crate) mod closure_error;
mod enclosing;
mod failure;
pub(crate) mod frame;
mod hidden_error;
pub(crate) mod memory;
pub(crate) mod retry;
mod table;

use std::any::TypeId;
use std::time::Duration;

use diesel::QueryResult;
use diesel::query_builder::QueryId;
use diesel::sql_types::Untyped;

use self::retry::Retry;
use crate::backend::executor::Executor;
use crate::backend::locks::LockRules;
use crate::backend::{Backend, Dialect};
use crate::driver::Driver;
use crate::driver::erased::Erased;
use crate::driver::rows::{self, Decode, RowMapper};
use crate::model::Versioned;
use crate::model::layout::Layout;
use crate::model::values::Model;
use crate::sql::syntax::Syntax;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::observe;
use crate::types::settings::Settings;

pub(crate) struct Session<D: Driver> {
    driver: D,
    pub backend: &'static D::Backend,
    pub retry: Retry,
    /// For metrics only. It is empty for a transaction that belongs to no model.
    pub table: &'static str,
    /// The facts about the model's table, once the call has recalled them.
    known: Option<table::Table>,
    /// Whether the attempt has failed only because it must be made in another way.
    starts_again: bool,
    /// Whether that is because a guard has shown the facts to be wrong.
    must_learn: bool,
    /// Whether this call has emptied the statement cache after an error that a migration may have caused.
    has_prepared_again: bool,
    /// Whether our statements see rows that have changed since the transaction's snapshot, even on a server that
    /// would end the transaction for that.
    looks_past_snapshot: bool,
    progress: Progress,
    /// Whether the outermost transaction is this call's, and was begun in order to write.
    began_for_writing: bool,
    /// The scope of the outermost transaction, if it is this call's.
    outermost: Option<frame::Scope>,
    /// The lock timeout of a transaction of ours around this call.
    enclosing_timeout: Option<Duration>,
    /// Shows this call's lock timeout to the calls that its closure makes.
    registration: Option<enclosing::Registration>,
    /// Whether the database has rolled back the whole transaction.
    transaction_lost: bool,
}

/// How far the writes of an attempt have come. It decides what a failure means if no rollback of ours can undo them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Unwritten,
    /// A write was sent, and has failed or has not been answered.
    Sent,
    Applied,
}

impl Progress {
    /// Follows a statement from its sending to its reply, from which `count` gives the number of rows.
    async fn track<T>(
        &mut self,
        is_read: bool,
        reply: impl Future<Output = QueryResult<T>>,
        count: fn(&T) -> usize,
    ) -> QueryResult<T> {
        let result = reply.await;
        let reached = match &result {
            _ if is_read => Self::Unwritten,
            Ok(answer) if count(answer) == 0 => Self::Unwritten,
            Ok(_) => Self::Applied,
            Err(_) => Self::Sent,
        };
        *self = reached.max(*self);
        result
    }
}

impl<D: Driver> Session<D> {
    pub fn new(mut driver: D, table: &'static str, mut settings: Settings) -> Self {
        let enclosing_timeout = enclosing::lock_timeout(&mut driver);
        settings.lock_timeout = settings.lock_timeout.map(|own| own.min(enclosing_timeout.unwrap_or(own)));
        Self {
            backend: driver.backend(),
            driver,
            retry: Retry::new(settings),
            table,
            known: None,
            starts_again: false,
            must_learn: false,
            has_prepared_again: false,
            looks_past_snapshot: false,
            progress: Progress::Unwritten,
            began_for_writing: false,
            outermost: None,
            enclosing_timeout,
            registration: None,
            transaction_lost: false,
        }
    }

    pub fn dialect(&self) -> &'static dyn Dialect {
        self.backend.dialect()
    }

    pub fn syntax(&self) -> &'static Syntax {
        self.dialect().syntax()
    }

    pub fn locks(&self) -> &'static LockRules {
        self.dialect().locks()
    }

    /// The longest wait for a lock: the call's own, or else that of the transaction around it.
    pub fn lock_timeout(&self) -> Option<Duration> {
        self.retry.settings.lock_timeout.or(self.enclosing_timeout)
    }

    /// How many transactions and savepoints are open. Fails on a broken connection.
    pub fn depth(&mut self) -> Result<u32, Error> {
        Ok(self.driver.status().transaction_depth()?.map_or(0, u32::from))
    }

    /// Whether a transaction of ours around this call has a lock timeout.
    pub fn is_in_timed_transaction(&self) -> bool {
        self.enclosing_timeout.is_some()
    }

    /// As `recall`, for a call that checks a version which the caller holds. That check does what the server's check of
    /// the snapshot would, and fails as stale without ending the caller's transaction.
    pub async fn recall_to_check_version<M: Versioned>(&mut self) -> Result<(), Error> {
        self.looks_past_snapshot = self.depth()? > 0;
        self.recall::<M>().await
    }

    /// Whether the outermost transaction is this call's, and has one write and the reads that follow it.
    pub fn is_in_short_transaction(&self) -> bool {
        self.outermost == Some(frame::Scope::Reread)
    }

    fn complete<'a>(&self, mut sql: Sql<'a, D::Backend>) -> Sql<'a, D::Backend> {
        if self.looks_past_snapshot && self.facts().enforces_snapshots {
            sql.rewrite_start(self.syntax().past_snapshot);
        }
        sql.admit(self.backend, self.known.as_ref().map_or(TypeId::of::<()>(), |table| table.subject.model));
        sql
    }

    /// Runs a statement that Diesel's cache knows as `Q`, and gives the number of rows that matched.
    pub fn execute<'a, Q: QueryId + 'static>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
    ) -> impl Future<Output = QueryResult<usize>> + use<'a, D, Q> {
        let (is_read, sql) = (sql.is_read(), self.complete(sql));
        let reply = match sql.is_usual() {
            true => self.driver.execute(sql.identify::<Q, ()>()),
            false => self.driver.execute(sql.identify::<ByText, ()>()),
        };
        self.progress.track(is_read, reply.get(), |&count| count)
    }

    /// Runs a statement that gives the selection of the model `M`.
    pub fn fetch<'a, M: Model<D::Backend>, Q: QueryId + 'static, S: RowMapper<M>>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
        mapper: S,
    ) -> impl Future<Output = QueryResult<Vec<S::Output>>> + use<'a, D, M, Q, S> {
        let (is_read, sql) = (sql.is_read(), self.complete(sql));
        let rows = match sql.is_usual() {
            true => rows::fetch::<M, D, Q, S>(&mut self.driver, sql, mapper),
            false => rows::fetch::<M, D, ByText, S>(&mut self.driver, sql, mapper),
        };
        self.progress.track(is_read, rows.get(), Vec::len)
    }

    /// Runs a statement that gives rows of plain values.
    pub fn load<'a, R: Decode<D::Backend>>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
        reader: R,
    ) -> impl Future<Output = QueryResult<Vec<R::Output>>> + use<'a, D, R> {
        let sql = self.complete(sql);
        self.progress.track(
            sql.is_read(),
            self.driver.load(sql.identify::<ByText, Untyped>(), reader).get(),
            Vec::len,
        )
    }

    /// Runs statements that have no values and write no row, in the way that is fastest on the backend.
    pub async fn command(&mut self, sql: &str) -> QueryResult<()> {
        if self.dialect().prepares(sql) && !sql.contains(';') {
            return self.executor().prepared(sql).get().await.map(drop);
        }
        self.driver.script(sql).get().await
    }

    /// The connection for the dialect's queries, none of which writes a row.
    pub fn executor(&mut self) -> Erased<'_, D> {
        Erased(&mut self.driver)
    }

    /// The connection for the caller's closure, which must run in a [`Scope::Closure`](frame::Scope::Closure).
    pub fn lend_to_closure(&mut self) -> &mut D {
        &mut self.driver
    }

    /// Where there are no row locks, takes the write lock inside the open transaction.
    pub async fn take_write_lock(&mut self, layout: &Layout) -> Result<(), Error> {
        let Some(template) = self.locks().write_lock.filter(|_| !self.began_for_writing) else {
            return Ok(());
        };
        let backend = self.backend;
        let write = self.execute::<ByText>({
            let mut sql = Sql::new();
            sql.template(template, |sql, name| match name {
                "table" => sql.table(layout),
                "unchanged" => sql.unchanged(backend, layout),
                _ => sql.unknown_placeholder(),
            });
            sql
        });
        write.await?;
        self.retry.end_busy_wait();
        Ok(())
    }

    /// Where timeouts are per connection, sets the connection's. Gives the statement that puts the old one back.
    pub async fn limit_waits(&mut self, limit: Duration) -> QueryResult<Option<String>> {
        self.dialect().limit_waits(&mut self.executor(), limit).get().await
    }

    /// Puts the connection's timeout back. If that fails, nobody may use the connection again.
    pub async fn restore_waits(&mut self, restore: Option<&str>) {
        let Some(restore) = restore else { return };
        let restored = self.command(restore).await;
        if restored.is_err() {
            self.discard_connection();
        }
    }

    /// Marks the connection as broken, so that later transactions fail on it and pools drop it.
    pub fn discard_connection(&mut self) {
        self.driver.status().set_in_error();
    }

    /// Notes that the call has ended in order. Without this, an async connection counts as cancelled.
    pub fn finish(&mut self) {
        self.forget_table();
        self.driver.finish();
    }

    /// Decides on another attempt after `error`, and gives the time to wait first.
    pub fn decide(&mut self, error: Error) -> Result<Duration, Error> {
        let is_starting_again = self.is_starting_again(&error);
        self.starts_again = false;
        if is_starting_again {
            return Ok(Duration::ZERO);
        }
        observe::failed_attempt(self.table, &error);
        match self.depth() {
            Ok(depth) => self.retry.after(error, depth == 0),
            Err(_) => Err(error),
        }
    }

    /// Waits before another attempt after `error`, or gives up with an error.
    pub async fn pause(&mut self, error: Error) -> Result<(), Error> {
        let pause = self.decide(error)?;
        if !pause.is_zero() {
            D::sleep(pause, None).get().await;
        }
        Ok(())
    }
}

/// Runs the future `$body` once inside a [`Scope`](frame::Scope), which is undone after an error or a panic.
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
            $crate::types::observe::attempt($session.table);
            match $crate::session::scoped!($session, $scope, $body) {
                Ok(value) => break Ok::<_, $crate::types::error::Error>(value),
                Err(error) => match $session.pause(error).await {
                    Ok(()) => {}
                    Err(error) => break Err(error),
                },
            }
        }
    };
}

pub(crate) use {retried, scoped};
