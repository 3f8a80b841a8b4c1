//! Begins transactions in the fewest round trips that are safe on the connection's server.
//!
//! Diesel's blocking driver spends three round trips on a statement that is sent as text, and one on a prepared one.

use std::time::Duration;

use diesel::QueryResult;

use super::InnoDb;
use crate::backend::errors::has_state;
use crate::backend::executor::Executor;
use crate::backend::transactions::{Begin, BeginFailure, Ending, RAW_TRANSACTION, Transactions};
use crate::types::reply::Reply;
use crate::types::settings::{Isolation, whole_seconds};

/// The branches of a CASE that give the name of a setting under which `Ok` would be false.
macro_rules! unfit_setting {
    () => {
        "WHEN NOT @@autocommit THEN 'autocommit_off' WHEN @@completion_type <> 'NO_CHAIN' THEN 'completion_type'"
    };
}
pub(super) use unfit_setting;

/// A switch is set to this, which is `$value` on a connection that is fit for a transaction of ours. On any other it is
/// a word that the server refuses, and repeats in any language.
macro_rules! if_fit {
    ($more:literal, $value:literal) => {
        concat!(
            "CASE ",
            unfit_setting!(),
            " /*M! WHEN @@in_transaction THEN 'in_transaction' ",
            $more,
            "*/ ELSE '",
            $value,
            "' END"
        )
    };
}

/// If Galera rolls a transaction back while a statement is being prepared, it tells nobody: the rest autocommits, and
/// COMMIT succeeds. So there every transaction must be checked.
macro_rules! unless_galera {
    ($value:literal) => {
        if_fit!("WHEN @@global.wsrep_on THEN 'wsrep_on'", $value)
    };
}
/// This is in the refusal in any language. A MariaDB that was built without the variable refuses likewise.
const GALERA_MARK: &str = "wsrep_on";

/// MySQL has no variable that tells of an open transaction, but inside one it refuses to set this.
macro_rules! set_autocommit {
    ($value:expr) => {
        concat!(
            "SET autocommit = ",
            $value,
            " /*!80000 , @@transaction_read_only = @@transaction_read_only*/"
        )
    };
}
const IN_TRANSACTION_STATE: &str = "25001";

const CHECK_CONNECTION: &str = set_autocommit!(unless_galera!("ON"));
const BEGIN_ON_MARIADB: &str = concat!("SET STATEMENT sql_warnings = ", unless_galera!("OFF"), " FOR BEGIN");
/// MySQL cannot prepare BEGIN. Turning autocommit off begins a transaction too, and turning it on commits.
const BEGIN_BY_SWITCH: &str = set_autocommit!(unless_galera!("OFF"));
const END_BY_SWITCH: Ending = Ending::new("SET autocommit = ON", "ROLLBACK; SET autocommit = ON");

/// Without autocommit, statements after an ignored deadlock store nothing. The deadlock also takes the savepoint with
/// it, which fails the commit.
const SUSPEND_AUTOCOMMIT: &str = set_autocommit!(if_fit!("", "OFF"));
const BEGIN_CHECKED: &str = "BEGIN; SAVEPOINT diesel_lock_0";
const END_CHECKED: Ending = Ending::new(
    "RELEASE SAVEPOINT diesel_lock_0; COMMIT; SET autocommit = ON",
    "ROLLBACK; SET autocommit = ON",
);

const AUTOCOMMIT_OFF: &str = "the connection has `autocommit = 0`, so a write outside a transaction would never be \
    committed; run `SET autocommit = 1`";
const CHAINS: &str = "the connection's `completion_type` makes COMMIT begin another transaction or disconnect, so a \
    later write would be lost; run `SET completion_type = NO_CHAIN`";
const DIRTY_READS: &str = "the connection is at READ UNCOMMITTED, where it can load a version that is rolled back and \
    comes again; run `SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED`";

impl Transactions for InnoDb {
    fn begin<'a>(&self, conn: &'a mut dyn Executor, begin: Begin) -> Reply<'a, Result<Ending, BeginFailure>> {
        let is_mariadb = self.is_mariadb;
        Reply::of(async move {
            if !begin.runs_closure {
                match begin_unchecked(conn, begin.isolation, is_mariadb).await {
                    (Err(error), _) if error.to_string().contains(GALERA_MARK) => {}
                    (result, ending) => return conclude(result, ending),
                }
            }
            // The refusal comes first, so that any other failure means that it was we who turned autocommit off.
            let script = format!("{SUSPEND_AUTOCOMMIT}; {}", isolated(begin.isolation, BEGIN_CHECKED));
            conclude(conn.script(&script).get().await, END_CHECKED)
        })
    }

    fn unfit_setting(&self, words: &str, in_transaction: bool) -> Option<&'static str> {
        let dirty_reads = words.contains("READ-UNCOMMITTED").then_some(DIRTY_READS);
        reason_against(words).filter(|_| !in_transaction).or(dirty_reads)
    }

    /// The old limits are read into this process, because a user variable would pin the session in a proxy.
    fn limit_waits<'a>(
        &self,
        conn: &'a mut dyn Executor,
        limit: Duration,
    ) -> Reply<'a, QueryResult<Option<String>>> {
        const READ: &str = "SELECT 'innodb_lock_wait_timeout', CAST(@@innodb_lock_wait_timeout AS SIGNED) \
            UNION ALL SELECT 'lock_wait_timeout', CAST(@@lock_wait_timeout AS SIGNED)";
        // It is never zero: MySQL takes that for one second, and on MariaDB it makes SKIP LOCKED fail.
        let seconds = whole_seconds(limit);
        Reply::of(async move {
            let old: Vec<_> = conn
                .labelled_integers(READ)
                .get()
                .await?
                .iter()
                .map(|(name, old)| format!("{name} = {old}"))
                .collect();
            conn.prepared(&format!(
                "SET innodb_lock_wait_timeout = {seconds}, lock_wait_timeout = {seconds}"
            ))
            .get()
            .await?;
            Ok(Some(format!("SET {}", old.join(", "))))
        })
    }

    /// MySQL cannot prepare anything about a savepoint.
    fn prepares(&self, sql: &str) -> bool {
        self.is_mariadb || !sql.contains("SAVEPOINT")
    }

    fn abandon(&self) -> &'static str {
        "ROLLBACK; START TRANSACTION READ ONLY"
    }
}

fn isolated(isolation: Option<Isolation>, begin: &str) -> String {
    match isolation {
        Some(level) => format!("SET TRANSACTION ISOLATION LEVEL {}; {begin}", level.sql()),
        None => begin.into(),
    }
}

async fn begin_unchecked(
    conn: &mut dyn Executor,
    isolation: Option<Isolation>,
    is_mariadb: bool,
) -> (QueryResult<()>, Ending) {
    if isolation.is_some() || (!is_mariadb && !conn.is_blocking()) {
        let script = format!("{CHECK_CONNECTION}; {}", isolated(isolation, "BEGIN"));
        return (conn.script(&script).get().await, Ending::STANDARD);
    }
    let (sql, ending) =
        if is_mariadb { (BEGIN_ON_MARIADB, Ending::STANDARD) } else { (BEGIN_BY_SWITCH, END_BY_SWITCH) };
    (conn.prepared(sql).get().await.map(drop), ending)
}

fn reason_against(words: &str) -> Option<&'static str> {
    let reasons = [
        ("autocommit_off", AUTOCOMMIT_OFF),
        ("completion_type", CHAINS),
        ("in_transaction", RAW_TRANSACTION),
    ];
    reasons.into_iter().find(|(word, _)| words.contains(word)).map(|(_, reason)| reason)
}

/// A connection that has refused to begin is left as it was.
fn conclude(result: QueryResult<()>, ending: Ending) -> Result<Ending, BeginFailure> {
    let reason = result.as_ref().err().and_then(|error| {
        reason_against(&error.to_string())
            .or(has_state(error, IN_TRANSACTION_STATE).then_some(RAW_TRANSACTION))
    });
    reason.map_or_else(
        || BeginFailure::unless_ok(result, ending),
        |reason| Err(BeginFailure::refusal(reason, None)),
    )
}
