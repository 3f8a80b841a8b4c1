//! PostgreSQL's settings can end with their transaction, so they go into the script that begins it.

use std::time::Duration;

use super::Postgres;
use super::facts::WATCH_CLIENT;
use crate::backend::errors::has_state;
use crate::backend::executor::Executor;
use crate::backend::transactions::{
    Begin, BeginFailure, Ending, RAW_TRANSACTION, Transactions, standard_savepoint,
};
use crate::types::reply::Reply;
use crate::types::settings::whole_millis;

/// In an aborted transaction COMMIT rolls back and reports success, but the SELECT fails first.
const CHECKED: Ending = Ending::new("SELECT 1; COMMIT", "ROLLBACK");

/// Planning a list costs as much as running it, and its values cannot improve the plan. That plan is kept while the
/// table grows, so it must use the index from the start. Without an index, its made-up cost would start the JIT compiler.
const FOR_LISTS: [(&str, &str); 3] =
    [("plan_cache_mode", "force_generic_plan"), ("enable_seqscan", "off"), ("jit", "off")];

/// Inside a transaction BEGIN only warns, so this fails unless the transaction is as old as the script. The savepoint
/// keeps the caller's transaction usable.
const BEGIN_UNLESS_OPEN: &str = "BEGIN; SAVEPOINT diesel_lock_0; \
    SELECT CAST(CASE WHEN transaction_timestamp() <> statement_timestamp() THEN 'open already' END AS integer)";
const OPEN_ALREADY_MARK: &str = "open already";

impl Transactions for Postgres {
    fn begin<'a>(&self, conn: &'a mut dyn Executor, begin: Begin) -> Reply<'a, Result<Ending, BeginFailure>> {
        let settings = set_locally(&settings(begin.lock_timeout, begin.has_lists));
        let ending = if begin.runs_closure { CHECKED } else { Ending::STANDARD };
        if begin.is_round && conn.defer(&format!("BEGIN{settings}")) {
            return Reply::Ready(Ok(ending));
        }
        // A combiner's connection is its own, and it cannot act on an error of a deferred script.
        let mut script = String::from(if begin.is_round { "BEGIN" } else { BEGIN_UNLESS_OPEN });
        if begin.runs_closure && !conn.is_blocking() {
            script.extend([", ", WATCH_CLIENT]);
        }
        match begin.isolation {
            _ if begin.is_round => {}
            // The SELECT has taken a snapshot, after which neither we nor a closure could set the isolation level.
            Some(level) => script += &format!("; END; BEGIN ISOLATION LEVEL {}", level.sql()),
            None if begin.runs_closure => script += "; END; BEGIN",
            None => script += "; RELEASE diesel_lock_0",
        }
        script += &settings;
        Reply::of(async move {
            match conn.script(&script).get().await {
                Err(error) if error.to_string().contains(OPEN_ALREADY_MARK) => {
                    Err(BeginFailure::refusal(RAW_TRANSACTION, Some(standard_savepoint(0).1.rollback)))
                }
                Err(error) if has_state(&error, "25P02") => Err(BeginFailure::refusal(RAW_TRANSACTION, None)),
                result => BeginFailure::unless_ok(result, ending),
            }
        })
    }

    /// A rollback to the savepoint undoes the settings, but a release would keep them.
    fn savepoint(&self, depth: u32, lock_timeout: Option<Duration>, has_lists: bool) -> (String, Ending) {
        let ((mut script, mut ending), settings) =
            (standard_savepoint(depth), settings(lock_timeout, has_lists));
        if !settings.is_empty() {
            let copy = |from: &str, to: &str| {
                let copies = settings.iter().map(|(name, _)| {
                    format!("set_config('{to}{name}', current_setting('{from}{name}'), true)")
                });
                format!("SELECT {}", copies.collect::<Vec<_>>().join(", "))
            };
            let saved = format!("diesel_lock.saved_{depth}_");
            script += &format!("; {}{}", copy("", &saved), set_locally(&settings));
            ending.commit = format!("{}; {}", copy(&saved, ""), ending.commit).into();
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

fn settings(lock_timeout: Option<Duration>, has_lists: bool) -> Vec<(&'static str, String)> {
    let for_lists = FOR_LISTS.into_iter().filter(|_| has_lists).map(|(name, value)| (name, value.into()));
    lock_timeout
        .map(|limit| ("lock_timeout", whole_millis(limit).to_string()))
        .into_iter()
        .chain(for_lists)
        .collect()
}

fn set_locally(settings: &[(&str, String)]) -> String {
    settings.iter().map(|(name, value)| format!("; SET LOCAL {name} = {value}")).collect()
}
