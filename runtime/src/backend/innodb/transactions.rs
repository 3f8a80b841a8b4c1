//! Begins transactions in the fewest round trips that are safe on the connection's server.
//!
//! Diesel's blocking driver spends three round trips on a statement that is sent as text, and one on a prepared one.

use std::time::Duration;

use diesel::QueryResult;

use super::InnoDb;
use crate::backend::errors::has_state;
use crate::backend::executor::Executor;
use crate::backend::transactions::{Begin, BeginFailure, Ending, Transactions};
use crate::types::reply::Reply;
use crate::types::settings::{Isolation, whole_seconds};

/// A Galera node refuses this, at no cost to other servers. If Galera rolls a transaction back while a statement is
/// being prepared, it tells nobody: the rest autocommits, and COMMIT succeeds. So there every transaction must be
/// checked.
const BEGIN_UNLESS_GALERA: &str =
    "/*M! SET STATEMENT sql_warnings = IF(@@global.wsrep_on, 'wsrep_on', 'OFF') FOR*/ BEGIN";
/// This is in the refusal in any language. A MariaDB that was built without the variable refuses likewise.
const GALERA_MARK: &str = "wsrep_on";

/// Without autocommit, statements after an ignored deadlock store nothing. The deadlock also takes the savepoint with
/// it, which fails the commit. This is refused if autocommit is off already, so that the commit will not turn it
/// on.
const SUSPEND_AUTOCOMMIT: &str = "SET autocommit = IF(@@autocommit, 'OFF', 'off already')";
/// This is in that refusal in any language.
const OFF_ALREADY_MARK: &str = "off already";
const BEGIN_CHECKED: &str = "BEGIN; SAVEPOINT diesel_lock_0";
const END_CHECKED: Ending = Ending::new(
    "RELEASE SAVEPOINT diesel_lock_0; COMMIT; SET autocommit = 1",
    "ROLLBACK; SET autocommit = 1",
);
const END_WITHOUT_AUTOCOMMIT: Ending = Ending::new("RELEASE SAVEPOINT diesel_lock_0; COMMIT", "ROLLBACK");

/// The words that MySQL's own builds and its hosts put after the version number.
const MYSQL_SUFFIXES: [&str; 9] =
    ["", "log", "debug", "commercial", "cloud", "ubuntu", "google", "azure", "u"];

impl Transactions for InnoDb {
    fn begin<'a>(&self, conn: &'a mut dyn Executor, begin: Begin) -> Reply<'a, Result<Ending, BeginFailure>> {
        Reply::of(async move {
            if !begin.runs_closure {
                match begin_unchecked(conn, begin.isolation).await {
                    Err(error) if error.to_string().contains(GALERA_MARK) => {}
                    result => return BeginFailure::unless_ok(result, Ending::STANDARD),
                }
            }
            // The refusal comes first, so that any other failure means that it was we who turned autocommit off.
            let script = isolated(begin.isolation, BEGIN_CHECKED);
            match conn.script(&format!("{SUSPEND_AUTOCOMMIT}; {script}")).get().await {
                Err(error) if error.to_string().contains(OFF_ALREADY_MARK) => {}
                result => return BeginFailure::unless_ok(result, END_CHECKED),
            }
            BeginFailure::unless_ok(conn.script(&script).get().await, END_WITHOUT_AUTOCOMMIT)
        })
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

async fn begin_unchecked(conn: &mut dyn Executor, isolation: Option<Isolation>) -> QueryResult<()> {
    if isolation.is_some() || !conn.is_blocking() {
        return conn.script(&isolated(isolation, BEGIN_UNLESS_GALERA)).get().await;
    }
    // The statement cache is the only memory that a connection has for us. If `begin_by_chaining` has worked on this
    // connection before, the statement that it prepared runs here, whatever SQL we pass.
    match conn.prepared_begin(BEGIN_UNLESS_GALERA).get().await {
        // This is how MySQL says that it cannot prepare BEGIN.
        Err(error) if has_state(&error, "HY000") && !error.to_string().contains(GALERA_MARK) => {}
        result => return result.map(drop),
    }
    let is_mysql = is_mysql(conn).await;
    let has_begun = if is_mysql { begin_by_chaining(conn).await? } else { false };
    if has_begun { Ok(()) } else { conn.script(BEGIN_UNLESS_GALERA).get().await }
}

/// Outside a transaction `COMMIT AND CHAIN` begins one, and can be prepared. A compatible server or a proxy may accept
/// it and begin none, so this makes sure. Says whether it worked; the connection then keeps it as its way to begin.
async fn begin_by_chaining(conn: &mut dyn Executor) -> QueryResult<bool> {
    const FAIL_UNLESS_IN_TRANSACTION: &str = "SAVEPOINT diesel_lock_0; RELEASE SAVEPOINT diesel_lock_0";
    let mut result = conn.prepared_begin("COMMIT AND CHAIN").get().await.map(drop);
    if result.is_ok() {
        result = conn.script(FAIL_UNLESS_IN_TRANSACTION).get().await;
    }
    if result.is_err() {
        conn.clear_statement_cache()?;
    }
    Ok(result.is_ok())
}

/// Whether the server is MySQL itself, and does not merely speak its protocol.
async fn is_mysql(conn: &mut dyn Executor) -> bool {
    let versions = conn.labelled_integers("SELECT CONCAT(@@innodb_version, ' ', @@version), 0").get().await;
    versions.unwrap_or_default().first().is_some_and(|(versions, _)| is_mysql_version(versions))
}

/// MySQL has the version of its storage engine, and compatible servers add their own name.
fn is_mysql_version(engine_and_server: &str) -> bool {
    let suffix = engine_and_server.split_once(' ').and_then(|(engine, server)| server.strip_prefix(engine));
    suffix.is_some_and(|suffix| {
        suffix.split(|sign: char| !sign.is_alphabetic()).all(|word| MYSQL_SUFFIXES.contains(&word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mysql_itself_is_known_to_chain_transactions() {
        for versions in ["9.6.0 9.6.0", "8.0.36 8.0.36-0ubuntu0.22.04.1-log", "8.0.36-28 8.0.36-28"] {
            assert!(is_mysql_version(versions), "{versions}");
        }
        for versions in ["5.6.25 8.0.11-TiDB-v7.5.0", "8.0.30 8.0.30-Vitess", "5.7.38 8.0.33", ""] {
            assert!(!is_mysql_version(versions), "{versions}");
        }
    }
}
