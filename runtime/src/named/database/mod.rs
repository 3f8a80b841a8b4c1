//! What named locks keep in the application's database, and the way their statements get there.

pub(super) mod fence;
mod listen;
pub(super) mod prune;
pub(super) mod scoped;
pub(super) mod table;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use diesel::deserialize;
use diesel::row::Row;
use diesel::sql_types::Untyped;

use super::Boxed;
use super::background::Threads;
use crate::api::policy::Settings;
use crate::dialect::Family;
use crate::driver::{Decode, Driver};
use crate::session::{Scope, Session, retried};
use crate::sql::{ByText, Sql};
use crate::{Backend, Error, Pool};

/// How long one statement waits for SQLite's write lock. It must end before its request is given up.
const BUSY_LIMIT: Duration = Duration::from_millis(750);

/// Our SQL and its values. In the SQL, `{name}`, `{id}` and `{millis}` are bound, `{now}` is the server's clock in
/// milliseconds since 1970, and `{share}` is the clause of a shared lock.
#[derive(Clone, Default)]
pub(super) struct Statement {
    sql: &'static str,
    name: String,
    id: String,
    millis: i64,
}

/// Each of our SELECTs gives a text and an integer. Other statements give only the count.
pub(super) struct Outcome {
    count: usize,
    rows: Vec<(String, i32)>,
}

impl Statement {
    fn new(sql: &'static str, name: &str) -> Self {
        Self { sql, name: name.into(), ..Self::default() }
    }

    fn build<DB: Backend>(&self) -> Sql<'_, DB> {
        let mut sql = Sql::new();
        for part in self.sql.split(['{', '}']) {
            match part {
                "name" => sql.node(DB::bind_text(self.name.clone())),
                "id" => sql.node(DB::bind_text(self.id.clone())),
                "millis" => sql.node(DB::bind_integer(self.millis)),
                "now" => sql.text(now(DB::DIALECT.family)),
                "share" => sql.text(DB::DIALECT.lock_shared),
                text => sql.text(text),
            };
        }
        sql
    }

    async fn run<D: Driver>(&self, session: &mut Session<D>) -> Result<Outcome, Error> {
        if self.sql.starts_with("SELECT") {
            let rows = session.driver.load(self.build().identify::<ByText, Untyped>(), TextAndInteger);
            let rows = rows.get().await?;
            return Ok(Outcome { count: rows.len(), rows });
        }
        Ok(Outcome { count: session.execute::<ByText>(self.build()).await?, rows: Vec::new() })
    }
}

/// None of these depends on the session's time zone, or stands still during a transaction.
fn now(family: Family) -> &'static str {
    match family {
        Family::Sqlite => "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
        Family::Postgres => "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS bigint)",
        Family::InnoDb => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) DIV 1000)",
    }
}

struct TextAndInteger;

impl<DB: Backend> Decode<DB> for TextAndInteger {
    type Output = (String, i32);

    fn decode<'r>(&self, row: &impl Row<'r, DB>) -> deserialize::Result<(String, i32)> {
        Ok((DB::text(row, 0)?, DB::integer(row, 1)?))
    }
}

/// A pool, whatever its type. Each statement has a connection and a transaction to itself.
pub(super) trait Database: Send + Sync {
    fn family(&self) -> Family;
    /// Whether it is a Galera cluster, once that has been asked.
    fn galera(&self) -> &OnceLock<bool>;
    fn run(&self, statement: Statement) -> Boxed<'_, Result<Outcome, Error>>;
}

pub(super) struct Pooled<P>(P, Threads, OnceLock<bool>);

impl<P: Pool> Pooled<P> {
    pub fn erased(pool: P) -> Arc<dyn Database> {
        Arc::new(Self(pool, Threads::new(), OnceLock::new()))
    }
}

impl<P: Pool> Database for Pooled<P> {
    fn family(&self) -> Family {
        P::Backend::DIALECT.family
    }

    fn galera(&self) -> &OnceLock<bool> {
        &self.2
    }

    fn run(&self, statement: Statement) -> Boxed<'_, Result<Outcome, Error>> {
        // A blocked thread outlives a call that was given up. Its statement must not run late.
        let (pool, wanted) = (self.0.clone(), Arc::new(()));
        let caller = Arc::downgrade(&wanted);
        let call = async move {
            let settings = Settings { lock_timeout: Some(BUSY_LIMIT), ..Settings::DEFAULT };
            let mut session = Session::new(pool.checkout(None).get().await?, "", settings);
            let outcome = if P::BLOCKING && caller.strong_count() == 0 {
                Err(Error::Busy)
            } else {
                retried!(session, Scope::Bare, statement.run(&mut session))
            };
            // The connection may be dead, and a pool that does not check would hand it to each retry.
            if matches!(outcome, Err(Error::Database(_))) && P::Backend::DIALECT.family != Family::Sqlite {
                session.driver.status().set_in_error();
            }
            session.driver.finish();
            outcome
        };
        if P::BLOCKING {
            Box::pin(async move {
                let _wanted = wanted;
                self.1.run(|| futures_lite::future::block_on(call)).await?
            })
        } else {
            Box::pin(call)
        }
    }
}
