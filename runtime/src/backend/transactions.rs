//! How a database begins and ends transactions.
//!
//! We send these statements ourselves. Diesel's own `transaction` cannot choose an isolation level on every backend,
//! wait for a commit that is blocked, or notice that a commit stored nothing.

use std::borrow::Cow;
use std::time::Duration;

use diesel::QueryResult;
use diesel::result::Error as DieselError;

use super::executor::Executor;
use crate::types::error::Error;
use crate::types::reply::Reply;
use crate::types::settings::Isolation;

pub(super) const RAW_TRANSACTION: &str = "the connection is in a transaction that Diesel does not know of, which this \
    call would commit; open it with `diesel_lock::transaction` or Diesel's `transaction`, and not with a raw BEGIN";

pub trait Transactions {
    /// Begins an outermost transaction. It refuses a connection that is in one already, or on which `Ok` could be false.
    fn begin<'a>(&self, conn: &'a mut dyn Executor, begin: Begin) -> Reply<'a, Result<Ending, BeginFailure>>;

    /// The script that sets a savepoint inside `depth` transactions and savepoints. It includes the lock timeout where
    /// timeouts are per transaction.
    fn savepoint(&self, depth: u32, _lock_timeout: Option<Duration>, _has_lists: bool) -> (String, Ending) {
        standard_savepoint(depth)
    }

    /// Where timeouts are per connection, sets the connection's, and gives the statement that puts the old one back.
    fn limit_waits<'a>(
        &self,
        _conn: &'a mut dyn Executor,
        _limit: Duration,
    ) -> Reply<'a, QueryResult<Option<String>>> {
        Reply::Ready(Ok(None))
    }

    /// Why a connection is unfit for our calls, given the words for its settings that the catalog gives.
    fn unfit_setting(&self, _words: &str, _in_transaction: bool) -> Option<&'static str> {
        None
    }

    /// Whether this single control statement is faster prepared than sent as text.
    fn prepares(&self, sql: &str) -> bool;

    /// The script that ends the transaction, and opens one in which later statements can store nothing.
    fn abandon(&self) -> &'static str;
}

/// What a transaction is for.
#[derive(Clone, Copy)]
pub struct Begin {
    pub isolation: Option<Isolation>,
    /// It applies where timeouts are per transaction.
    pub lock_timeout: Option<Duration>,
    /// Whether to take the write lock at once, where there is only one.
    pub takes_write_lock: bool,
    /// Whether a closure can run statements in it. The commit must then fail if the closure has ignored an error that
    /// ended the transaction.
    pub runs_closure: bool,
    /// Whether it has statements about lists of rows.
    pub has_lists: bool,
    /// Whether it is a combiner's round, which begins with a read.
    pub is_round: bool,
}

/// The scripts that end a transaction or a savepoint.
pub struct Ending {
    pub commit: Cow<'static, str>,
    pub rollback: Cow<'static, str>,
}

impl Ending {
    pub(super) const STANDARD: Self = Self::new("COMMIT", "ROLLBACK");

    pub(super) const fn new(commit: &'static str, rollback: &'static str) -> Self {
        Self { commit: Cow::Borrowed(commit), rollback: Cow::Borrowed(rollback) }
    }
}

pub struct BeginFailure {
    pub error: DieselError,
    /// What undoes the part that may have worked.
    pub rollback: Option<Cow<'static, str>>,
}

impl BeginFailure {
    pub(super) fn refusal(reason: &'static str, rollback: Option<Cow<'static, str>>) -> Self {
        Self { error: Error::Invalid(reason).into(), rollback }
    }

    /// The outcome of a script that can fail after its first statement.
    pub(super) fn unless_ok(result: QueryResult<()>, ending: Ending) -> Result<Ending, Self> {
        match result {
            Ok(()) => Ok(ending),
            Err(error) => Err(Self { error, rollback: Some(ending.rollback) }),
        }
    }
}

pub(super) fn standard_savepoint(depth: u32) -> (String, Ending) {
    let release = format!("RELEASE SAVEPOINT diesel_lock_{depth}");
    // Without the release, each failure would leave one more savepoint open.
    let rollback = format!("ROLLBACK TO SAVEPOINT diesel_lock_{depth}; {release}");
    (format!("SAVEPOINT diesel_lock_{depth}"), Ending { commit: release.into(), rollback: rollback.into() })
}
