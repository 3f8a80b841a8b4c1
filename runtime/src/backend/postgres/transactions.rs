//! PostgreSQL's settings can end with their transaction, so they go into the script that begins it.

use std::time::Duration;

use super::Postgres;
use super::writes::GENERIC_PLANS;
use crate::backend::executor::Executor;
use crate::backend::transactions::{Begin, BeginFailure, Ending, Transactions, standard_savepoint};
use crate::types::reply::Reply;
use crate::types::settings::whole_millis;

/// In an aborted transaction COMMIT rolls back and reports success, but the SELECT fails first.
const CHECKED: Ending = Ending::new("SELECT 1; COMMIT", "ROLLBACK");

impl Transactions for Postgres {
    fn begin<'a>(&self, conn: &'a mut dyn Executor, begin: Begin) -> Reply<'a, Result<Ending, BeginFailure>> {
        let mut script = String::from("BEGIN");
        script.extend(begin.isolation.map(|level| format!(" ISOLATION LEVEL {}", level.sql())));
        script.extend(begin.lock_timeout.map(set_lock_timeout));
        let ending = if begin.runs_closure { CHECKED } else { Ending::STANDARD };
        if begin.is_round {
            script.extend(["; ", GENERIC_PLANS]);
            if conn.defer(&script) {
                return Reply::Ready(Ok(ending));
            }
        }
        Reply::of(async move { BeginFailure::unless_ok(conn.script(&script).get().await, ending) })
    }

    /// A rollback to the savepoint undoes the timeout, but a release would keep it.
    fn savepoint(&self, depth: u32, lock_timeout: Option<Duration>) -> (String, Ending) {
        let (mut script, mut ending) = standard_savepoint(depth);
        if let Some(limit) = lock_timeout {
            let saved = format!("'diesel_lock.wait_{depth}'");
            script += &format!("; SELECT set_config({saved}, current_setting('lock_timeout'), true)");
            script += &set_lock_timeout(limit);
            let restore = format!("SELECT set_config('lock_timeout', current_setting({saved}), true)");
            ending.commit = format!("{restore}; {}", ending.commit).into();
        }
        (script, ending)
    }

    fn prepares(&self, _: &str) -> bool {
        false
    }

    fn abandon(&self) -> &'static str {
        "ROLLBACK; BEGIN READ ONLY"
    }
}

fn set_lock_timeout(limit: Duration) -> String {
    format!("; SET LOCAL lock_timeout = {}", whole_millis(limit))
}
