//! What the coordinator asks of a database.

use std::time::{Duration, Instant};

use anyhow::Result;
use diesel_lock_tests::Kind;

use crate::check::Stored;
use crate::coordinator::PATIENCE;
use crate::history::Row;
use crate::tables::{self, Numbers};

pub struct Node<'a> {
    pub kind: Kind,
    pub url: &'a str,
}

impl Node<'_> {
    fn connector(&self) -> crate::Connector {
        crate::connector(&format!("{}_sync", self.kind.name()))
    }

    /// Runs a script and a query on a new connection, and again while the server is away.
    fn ask(&self, script: &str, query: &str) -> Result<Vec<Numbers>> {
        let start = Instant::now();
        loop {
            match (self.connector().query)(self.url, script, query) {
                Err(_) if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(100)),
                result => return result,
            }
        }
    }

    /// Makes a Galera node catch up before it reads.
    fn current(&self) -> &'static str {
        if self.kind == Kind::Mariadb { "SET wsrep_sync_wait = 1" } else { "SELECT 1" }
    }

    pub fn create_tables(&self) -> Result<()> {
        self.ask(&tables::schema(self.kind), "SELECT id AS a, id AS b, id AS c FROM accounts LIMIT 1")
            .map(drop)
    }

    pub fn snapshot(&self) -> Result<Stored> {
        let both = "SELECT id AS a, version AS b, balance AS c FROM accounts \
            UNION ALL SELECT account, -1, call_id FROM receipts";
        let mut stored = Stored::default();
        for Numbers { a, b, c } in self.ask(self.current(), both)? {
            match b {
                -1 => drop(stored.receipts.entry(c).or_default().insert(a)),
                _ => stored.rows.push(Row(a, b, c)),
            }
        }
        Ok(stored)
    }

    /// The other sessions in this database, the busy ones first.
    fn sessions(&self) -> Result<Vec<i64>> {
        let postgres = "SELECT CAST(pid AS bigint) AS a, 0::bigint AS b, 0::bigint AS c FROM pg_stat_activity \
            WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() ORDER BY state = 'idle'";
        let innodb = "SELECT CAST(id AS SIGNED) AS a, 0 AS b, 0 AS c FROM information_schema.processlist \
            WHERE db = DATABASE() AND user = 'root' AND id <> CONNECTION_ID() ORDER BY command = 'Sleep'";
        let query = self.kind.pick("SELECT 0 AS a, 0 AS b, 0 AS c WHERE 0", postgres, innodb);
        Ok(self.ask("SELECT 1", query)?.into_iter().map(|row| row.a).collect())
    }

    pub fn kill_connections(&self) -> Result<()> {
        for id in self.sessions()?.into_iter().take(2) {
            let kill = self.kind.pick(
                String::new(),
                format!("SELECT pg_terminate_backend({id})"),
                format!("KILL {id}"),
            );
            // The session may have ended meanwhile.
            drop((self.connector().query)(self.url, &kill, "SELECT 1 WHERE FALSE"));
        }
        Ok(())
    }

    /// Makes the lock table forget its holder, who is not told. Only the fence can stop that one now.
    pub fn forget_leases(&self) -> Result<()> {
        self.ask("UPDATE diesel_lock_leases SET expires_at = 0", "SELECT 1 WHERE FALSE").map(drop)
    }

    /// The number of connections, and on InnoDB that of the prepared statements on each.
    pub fn usage(&self) -> Result<[i64; 2]> {
        let connections = self.sessions()?.len() as i64;
        if !self.kind.is_innodb() {
            return Ok([connections, 0]);
        }
        let schema = if self.kind == Kind::Mysql { "performance_schema" } else { "information_schema" };
        let prepared = format!(
            "SELECT CAST(variable_value AS SIGNED) AS a, 0 AS b, 0 AS c FROM {schema}.global_status \
            WHERE variable_name = 'Prepared_stmt_count'"
        );
        Ok([connections, self.ask("SELECT 1", &prepared)?[0].a / connections.max(1)])
    }
}
