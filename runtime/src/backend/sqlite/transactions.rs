//! Every SQLite transaction is serializable. A failed statement leaves it usable, or else Diesel refuses all that
//! follow.

use super::Sqlite;
use super::errors::has_message;
use crate::backend::executor::Executor;
use crate::backend::transactions::{Begin, BeginFailure, Ending, RAW_TRANSACTION, Transactions};
use crate::types::reply::Reply;

const IN_TRANSACTION: &str = "cannot start a transaction within a transaction";

impl Transactions for Sqlite {
    fn begin<'a>(&self, conn: &'a mut dyn Executor, begin: Begin) -> Reply<'a, Result<Ending, BeginFailure>> {
        // A BEGIN also fails inside a raw transaction of the caller's, which a rollback would end.
        let outcome = |result: diesel::QueryResult<usize>| {
            result.map(|_| Ending::STANDARD).map_err(|error| match has_message(&error, IN_TRANSACTION) {
                true => BeginFailure::refusal(RAW_TRANSACTION, None),
                false => BeginFailure { error, rollback: None },
            })
        };
        match conn.prepared(if begin.takes_write_lock { "BEGIN IMMEDIATE" } else { "BEGIN" }) {
            Reply::Ready(result) => Reply::Ready(outcome(result)),
            Reply::Pending(result) => Reply::of(async move { outcome(result.await) }),
        }
    }

    fn prepares(&self, _: &str) -> bool {
        true
    }

    fn abandon(&self) -> &'static str {
        "ROLLBACK; BEGIN"
    }
}
