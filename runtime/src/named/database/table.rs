//! The store that needs nothing but the application's database.

use std::sync::Arc;
use std::time::Duration;

use super::postgres_listener::Listener;
use super::{Database, Outcome, Pooled, Statement};
use crate::driver::pool::Pool;
use crate::named::notifier::{Notifier, Subscriber};
use crate::named::store::{Answer, Claim, Store, StoreError, poll_pause};

const RENEW: &str = "UPDATE diesel_lock_leases SET expires_at = {now} + {number} \
    WHERE name = {name} AND holder = {id} AND expires_at > {now}";

/// How long a waiter trusts that no notification means no release.
const LONGEST_LISTEN: Duration = Duration::from_secs(2);

/// Keeps leases in the table `diesel_lock_leases`, by the database's clock.
///
/// On PostgreSQL, waiters are woken by `NOTIFY` if the pool holds `AsyncPgConnection`, or `PgConnection` with the
/// feature `named-libpq` on. Elsewhere they poll.
pub struct Table {
    database: Arc<dyn Database>,
    notifier: Notifier,
    listener: Option<Arc<Listener>>,
}

impl Table {
    /// The table in the pool's database.
    pub fn new(pool: impl Pool) -> Self {
        let notifier = Notifier::default();
        Self { listener: Listener::of(&pool, &notifier), database: Pooled::erased(pool), notifier }
    }

    /// Makes waiters poll even on PostgreSQL, for a proxy that cannot pass `LISTEN` on, such as PgBouncer in
    /// transaction mode.
    #[must_use = "the setting applies to the value that is returned"]
    pub fn polling(self) -> Self {
        Self { listener: None, ..self }
    }

    async fn run(&self, claim: &Claim, sql: &'static str) -> Result<Outcome, StoreError> {
        let statement = Statement::new(sql, claim.key()).text("id", claim.id());
        Ok(self.database.run(statement.number("number", claim.lease_millis())).await?)
    }

    /// The live holder, and how long its lease has to run.
    async fn holder(&self, claim: &Claim) -> Result<Option<(String, Duration)>, StoreError> {
        let sql = self.database.dialect().await?.named_locks().holder;
        let row = self.run(claim, sql).await?.rows.pop();
        Ok(row.map(|(holder, millis)| (holder, Duration::from_millis(millis.unsigned_abs().into()))))
    }
}

/// Where a waiter hears of a release, and how long it waits for that before it asks again.
#[derive(Default)]
pub struct Waiting(Option<(Subscriber, Duration)>);

impl Store for Table {
    type State = Waiting;

    async fn acquire(&self, claim: &Claim, waiting: &mut Waiting) -> Result<Answer, StoreError> {
        let dialect = self.database.dialect().await?;
        let subscriber = self.notifier.subscribe(claim.key());
        let listening = self.listener.as_ref().is_some_and(|listener| listener.is_listening());
        // Waiters read first, which costs no commit and does not wait for a lock on the whole database.
        let has_waited = waiting.0.take().is_some();
        let mut holder =
            if has_waited || !dialect.locks().has_row_locks() { self.holder(claim).await? } else { None };
        if holder.as_ref().is_none_or(|(holder, _)| holder == claim.id()) {
            let taken = self.run(claim, dialect.named_locks().take).await?;
            if taken.count == dialect.named_locks().taken_count {
                return Ok(Answer::Granted(claim.lease()));
            }
            holder = self.holder(claim).await?;
        }
        let pause = match holder {
            // The count of rows does not show every grant.
            Some((holder, remaining)) if holder == claim.id() => return Ok(Answer::Granted(remaining)),
            Some((_, remaining)) if listening => remaining.min(LONGEST_LISTEN),
            Some(_) => poll_pause(),
            None => Duration::ZERO,
        };
        waiting.0 = Some((subscriber, pause));
        Ok(Answer::Busy)
    }

    async fn renew(&self, claim: &Claim, _: &mut Waiting) -> Result<Option<Duration>, StoreError> {
        Ok((self.run(claim, RENEW).await?.count == 1).then(|| claim.lease()))
    }

    async fn release(&self, claim: &Claim, _: &mut Waiting) -> Result<bool, StoreError> {
        let sql = self.database.dialect().await?.named_locks().release;
        let held = self.run(claim, sql).await?.count == 1;
        self.notifier.notify(claim.key());
        Ok(held)
    }

    async fn wait(&self, _: &Claim, waiting: &mut Waiting) {
        if let Some(listener) = &self.listener {
            listener.start();
        }
        if let Some((subscriber, pause)) = &mut waiting.0 {
            subscriber.wait(*pause).await;
        }
    }
}
