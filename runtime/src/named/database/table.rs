//! The store that needs nothing but the application's database.

use std::sync::Arc;
use std::time::Duration;

use super::listen::Listener;
use super::{Database, Outcome, Pooled, Statement};
use crate::Pool;
use crate::dialect::Family;
use crate::named::bells::{Bell, Bells};
use crate::named::store::poll_pause;
use crate::named::{Answer, Claim, Store, StoreError};

const TAKE: &str = "INSERT INTO diesel_lock_leases AS lease (name, holder, expires_at) \
    VALUES ({name}, {id}, {now} + {millis}) \
    ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at \
    WHERE lease.expires_at <= {now} OR lease.holder = excluded.holder";
/// The condition gives the same answer before and after the first assignment, so their order does not matter.
const TAKE_INNODB: &str = "INSERT INTO diesel_lock_leases (name, holder, expires_at) \
    VALUES ({name}, {id}, {now} + {millis}) ON DUPLICATE KEY UPDATE \
    holder = IF(expires_at <= {now} OR holder = {id}, {id}, holder), \
    expires_at = IF(expires_at <= {now} OR holder = {id}, {now} + {millis}, expires_at)";
const LOOK: &str =
    "SELECT holder, expires_at - {now} FROM diesel_lock_leases WHERE name = {name} AND expires_at > {now}";
const LOOK_POSTGRES: &str = "SELECT holder, CAST(expires_at - {now} AS integer) FROM diesel_lock_leases \
    WHERE name = {name} AND expires_at > {now}";
const RENEW: &str = "UPDATE diesel_lock_leases SET expires_at = {now} + {millis} \
    WHERE name = {name} AND holder = {id} AND expires_at > {now}";
const RELEASE: &str = "UPDATE diesel_lock_leases SET expires_at = 0 WHERE name = {name} AND holder = {id}";
const RELEASE_POSTGRES: &str = "UPDATE diesel_lock_leases SET expires_at = 0 \
    WHERE name = {name} AND holder = {id} RETURNING pg_notify('diesel_lock', name)";

/// How long a waiter trusts that no notification means no release.
const LONGEST_LISTEN: Duration = Duration::from_secs(2);

/// Keeps leases in the table `diesel_lock_leases`, by the database's clock.
///
/// On PostgreSQL, waiters are woken by `NOTIFY` if the pool is async or the feature `named-libpq` is on. Elsewhere
/// they poll.
pub struct Table {
    database: Arc<dyn Database>,
    bells: Bells,
    listener: Option<Arc<Listener>>,
}

impl Table {
    /// The table in the pool's database.
    pub fn new(pool: impl Pool) -> Self {
        let bells = Bells::default();
        Self { listener: Listener::of(&pool, &bells), database: Pooled::erased(pool), bells }
    }

    /// Makes waiters poll even on PostgreSQL, for a proxy that cannot pass `LISTEN` on, such as PgBouncer in
    /// transaction mode.
    #[must_use = "the setting applies to the value that is returned"]
    pub fn polling(self) -> Self {
        Self { listener: None, ..self }
    }

    async fn run(&self, claim: &Claim, sql: &'static str) -> Result<Outcome, StoreError> {
        let (id, millis) = (claim.id().into(), claim.lease_millis());
        Ok(self.database.run(Statement { id, millis, ..Statement::new(sql, claim.key()) }).await?)
    }

    /// The live holder, and how long its lease has to run.
    async fn holder(&self, claim: &Claim) -> Result<Option<(String, Duration)>, StoreError> {
        let sql = if self.database.family() == Family::Postgres { LOOK_POSTGRES } else { LOOK };
        let row = self.run(claim, sql).await?.rows.pop();
        Ok(row.map(|(holder, millis)| (holder, Duration::from_millis(millis.unsigned_abs().into()))))
    }
}

/// A waiter's bell, and how long it can rely on it.
#[derive(Default)]
pub struct Waiting(Option<(Bell, Duration)>);

impl Store for Table {
    type State = Waiting;

    async fn acquire(&self, claim: &Claim, waiting: &mut Waiting) -> Result<Answer, StoreError> {
        let family = self.database.family();
        let bell = self.bells.listen(claim.key());
        let listening = self.listener.as_ref().is_some_and(|listener| listener.is_listening());
        // Waiters read first, which costs no commit and does not wait for SQLite's write lock.
        let has_waited = waiting.0.take().is_some();
        let mut holder =
            if has_waited || family == Family::Sqlite { self.holder(claim).await? } else { None };
        if holder.as_ref().is_none_or(|(holder, _)| holder == claim.id()) {
            let (sql, taken) = if family == Family::InnoDb { (TAKE_INNODB, 2) } else { (TAKE, 1) };
            if self.run(claim, sql).await?.count == taken {
                return Ok(Answer::Granted(claim.lease()));
            }
            holder = self.holder(claim).await?;
        }
        let pause = match holder {
            // InnoDB counts a new row like one that it left alone.
            Some((holder, remaining)) if holder == claim.id() => return Ok(Answer::Granted(remaining)),
            Some((_, remaining)) if listening => remaining.min(LONGEST_LISTEN),
            Some(_) => poll_pause(),
            None => Duration::ZERO,
        };
        waiting.0 = Some((bell, pause));
        Ok(Answer::Busy)
    }

    async fn renew(&self, claim: &Claim, _: &mut Waiting) -> Result<Option<Duration>, StoreError> {
        Ok((self.run(claim, RENEW).await?.count == 1).then(|| claim.lease()))
    }

    async fn release(&self, claim: &Claim, _: &mut Waiting) -> Result<bool, StoreError> {
        let sql = if self.database.family() == Family::Postgres { RELEASE_POSTGRES } else { RELEASE };
        let held = self.run(claim, sql).await?.count == 1;
        self.bells.ring(claim.key());
        Ok(held)
    }

    async fn wait(&self, _: &Claim, waiting: &mut Waiting) {
        if let Some(listener) = &self.listener {
            listener.start();
        }
        if let Some((bell, pause)) = &mut waiting.0 {
            bell.wait(*pause).await;
        }
    }
}
