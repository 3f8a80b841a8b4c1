//! One call on one connection: its statements, transactions and retries. Nothing else changes a transaction's state.

pub(crate) mod closure_error;
mod enclosing;
mod failure;
#[cfg(feature = "named")]
mod fence;
pub(crate) mod frame;
mod hidden_error;
#[cfg(feature = "testing")]
pub(crate) mod injected;
pub(crate) mod memory;
pub(crate) mod retry;
#[cfg_attr(not(feature = "named"), allow(dead_code, reason = "each feature uses a part of it"))]
pub(crate) mod statement;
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
use crate::model::filters::{Conditions, Options};
use crate::model::layout::Layout;
use crate::model::values::Record;
use crate::sql::scope::RowScope;
use crate::sql::syntax::Syntax;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::observe;

pub(crate) struct Session<'s, D: Driver> {
    driver: D,
    pub backend: &'static D::Backend,
    pub retry: Retry,
    /// For metrics only. It is empty for a transaction that belongs to no model.
    pub table: &'static str,
    /// The call's filters and tenant, until `recall` has made them its `scope`.
    conditions: Option<Conditions<'s, D::Backend>>,
    scope: Option<RowScope<'s, D::Backend>>,
    /// The locks that each of the call's transactions must find held.
    #[cfg(feature = "named")]
    pub fences: Vec<Box<dyn crate::types::fence::Fence + 's>>,
    /// The errors with which a test wants the next attempts to fail.
    #[cfg(feature = "testing")]
    injected: std::collections::VecDeque<Error>,
    /// Whether the last attempt has failed with one of those, directly inside a test's transaction. That stands for none.
    was_injected: bool,
    /// Whether the call checks its fences by itself, and not at the start of each transaction.
    #[cfg(feature = "named")]
    pub checks_fences_late: bool,
    /// A statement without bound values, to send together with the next commit.
    pub before_commit: Option<String>,
    /// Whether one of this call's transactions or savepoints is open.
    has_frame: bool,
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

impl<'s, D: Driver> Session<'s, D> {
    pub fn new(mut driver: D, table: &'static str, options: impl Into<Options<'s, D::Backend>>) -> Self {
        let options = options.into();
        let mut settings = options.settings;
        let enclosing_timeout = enclosing::lock_timeout(&mut driver);
        settings.lock_timeout = settings.lock_timeout.map(|own| own.min(enclosing_timeout.unwrap_or(own)));
        Self {
            backend: driver.backend(),
            conditions: Some(options.conditions).filter(|conditions| !conditions.is_empty()),
            scope: None,
            #[cfg(feature = "named")]
            fences: options.fences,
            #[cfg(feature = "testing")]
            injected: Default::default(),
            was_injected: false,
            #[cfg(feature = "named")]
            checks_fences_late: false,
            before_commit: None,
            has_frame: false,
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

    /// Finishes a statement that Diesel's cache would know as `id`, and lends out what it takes to run it.
    fn complete<'a>(
        &'a mut self,
        mut sql: Sql<'a, D::Backend>,
        id: Option<TypeId>,
    ) -> (Sql<'a, D::Backend>, &'a mut D, &'a mut Progress) {
        if self.looks_past_snapshot && self.facts().enforces_snapshots {
            sql.rewrite_start(self.syntax().past_snapshot);
        }
        if let Some(scope) = &self.scope {
            sql.fill_scope(scope, id);
        }
        sql.admit(self.backend, self.known.as_ref().map_or(TypeId::of::<()>(), |table| table.subject.model));
        (sql, &mut self.driver, &mut self.progress)
    }

    /// Runs a statement that Diesel's cache knows as `Q`, and gives the number of rows that matched.
    pub fn execute<'a, Q: QueryId + 'static>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
    ) -> impl Future<Output = QueryResult<usize>> + use<'a, D, Q> {
        let (is_read, (sql, driver, progress)) = (sql.is_read(), self.complete(sql, Q::query_id()));
        let reply = match sql.is_usual() {
            true => driver.execute(sql.identify::<Q, ()>()),
            false => driver.execute(sql.identify::<ByText, ()>()),
        };
        progress.track(is_read, reply.get(), |&count| count)
    }

    /// Runs a statement that gives the selection of the model `M`.
    pub fn fetch<'a, M: Record<D::Backend>, Q: QueryId + 'static, S: RowMapper<M>>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
        mapper: S,
    ) -> impl Future<Output = QueryResult<Vec<S::Output>>> + use<'a, D, M, Q, S> {
        let (is_read, (sql, driver, progress)) = (sql.is_read(), self.complete(sql, Q::query_id()));
        let rows = match sql.is_usual() {
            true => rows::fetch::<M, D, Q, S>(driver, sql, mapper),
            false => rows::fetch::<M, D, ByText, S>(driver, sql, mapper),
        };
        progress.track(is_read, rows.get(), Vec::len)
    }

    /// Runs a statement that gives rows of plain values.
    pub fn load<'a, R: Decode<D::Backend>>(
        &'a mut self,
        sql: Sql<'a, D::Backend>,
        reader: R,
    ) -> impl Future<Output = QueryResult<Vec<R::Output>>> + use<'a, D, R> {
        let (sql, driver, progress) = self.complete(sql, None);
        progress.track(sql.is_read(), driver.load(sql.identify::<ByText, Untyped>(), reader).get(), Vec::len)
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
        let was_injected = std::mem::take(&mut self.was_injected);
        match self.depth() {
            Ok(depth) => self.retry.after(error, depth == 0 || was_injected),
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
