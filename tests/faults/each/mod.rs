// A client process. Included once for each kind of connection; see `on_every_connection!` for the names in scope.

mod paths;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use diesel::connection::CacheSize;
use diesel::result::{DatabaseErrorKind, Error::DatabaseError};
use diesel_lock::named::{Locks, Table};
use diesel_lock::{Combiner, Error};
use diesel_lock_tests::Kind;

use self::paths::{Choices, Failure};
use crate::Connector;
use crate::history::{Event, Outcome, Row};
use crate::setups::Setup;
use crate::tables::*;
use crate::workload::{Call, Path};

pub const CONNECTOR: Connector = Connector { name: CONNECTION, client, query };

const WORKERS: u64 = 4;
const POOL_SIZE: usize = 4;
const POOL_TIMEOUT: Duration = Duration::from_millis(200);

#[flavor]
fn query(url: &str, script: &str, query: &str) -> anyhow::Result<Vec<Numbers>> {
    wait_for(async || {
        let mut conn = Conn::establish(url).await?;
        // PgBouncer keeps a statement only for as long as its transaction.
        conn.set_prepared_statement_cache_size(CacheSize::Disabled);
        conn.batch_execute(script).await?;
        Ok(diesel::sql_query(query).load(&mut conn).await?)
    })
}

/// How a client's connections are set up.
#[derive(Debug, Clone, Copy)]
struct Session {
    cache: CacheSize,
    isolation: &'static str,
}

#[flavor]
impl Session {
    async fn apply(self, conn: &mut Conn) -> QueryResult<()> {
        conn.set_prepared_statement_cache_size(self.cache);
        // Transfers deadlock on purpose, and PostgreSQL would take a second to notice each time.
        let postgres = "SET deadlock_timeout = '10ms'; SET SESSION CHARACTERISTICS AS";
        let set = KIND.pick("--", postgres, "SET SESSION");
        conn.batch_execute(&format!("{set} TRANSACTION ISOLATION LEVEL {}", self.isolation)).await
    }
}

struct Client {
    pool: Pool,
    combiner: Combiner<Account, Db>,
    locks: Locks,
    /// How many of the next calls are cancelled.
    cancellations: AtomicUsize,
}

/// Works, and obeys the coordinator, until that kills it or is gone.
#[flavor]
fn client(setup: Setup, number: u64, url: String) {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        abort(panic);
        std::process::abort();
    }));
    let _runtime = diesel_lock_tests::RUNTIME.enter();
    let session = Session {
        cache: if setup.bouncer { CacheSize::Disabled } else { CacheSize::Unbounded },
        isolation: ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
            [((setup.seed % 3 + number) % 3) as usize],
    };
    let (pool, for_locks) = (session.pool(&url, POOL_SIZE), session.pool(&url, 2));
    let table = Table::new(for_locks.clone());
    let client = Arc::new(Client {
        combiner: Combiner::new(pool.clone()).unwrap(),
        locks: Locks::with_store(for_locks, if setup.bouncer { table.polling() } else { table })
            .lease(Duration::from_secs(1)),
        pool,
        cancellations: AtomicUsize::new(0),
    });
    for worker in number * WORKERS..(number + 1) * WORKERS {
        let client = client.clone();
        let random = fastrand::Rng::with_seed(setup.seed ^ worker << 32);
        spawn(async move || client.work(worker, setup.unguarded, random).await);
    }
    for order in std::io::stdin().lines() {
        match &*order.unwrap() {
            "cancel" => client.cancellations.store(20, Relaxed),
            _ => wait_for(async || client.drain().await),
        }
    }
}

#[flavor]
impl Client {
    async fn work(&self, worker: u64, unguarded: bool, mut random: fastrand::Rng) {
        for id in ((worker << 32) + 1) as i64.. {
            let path = if unguarded && random.bool() {
                Path::Unguarded
            } else {
                random.choice(Path::GUARDED).unwrap()
            };
            let (call, choices) = (Call::new(id, path, &mut random), Choices::new(&mut random));
            let cancelled =
                self.cancellations.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
            let limit = cancelled.then(|| Duration::from_micros(random.u64(..8_000)));
            Event::Begin(call.clone()).print();
            let outcome = match within(limit, async || paths::make(self, &call, choices).await).await {
                None | Some(Err(Failure::Lock(Error::OutcomeUnknown(_))))
                    if path.can_settle() && random.bool() =>
                {
                    self.settle(&call, choices).await
                }
                None if path.is_keyed() => self.repeat(&call, choices).await,
                None => Outcome::Unknown("cancelled".into()),
                // A client may also send a request again that was answered.
                Some(Ok(_)) if path.is_keyed() && random.u8(..4) == 0 => self.repeat(&call, choices).await,
                Some(result) => outcome(result),
            };
            Event::End(id, outcome).print();
            if KIND == Kind::Postgres && id % 64 == 0 {
                self.report_prepared().await;
            }
        }
    }

    /// Repeats a call with its key, until the database gives a verdict or the library gives up on one.
    async fn repeat(&self, call: &Call, choices: Choices) -> Outcome {
        loop {
            match paths::make(self, call, choices).await {
                Err(Failure::Lock(error)) if !matches!(error, Error::OutcomeUnknown(_)) => {
                    nap(Duration::from_millis(20)).await
                }
                result => return outcome(result),
            }
        }
    }

    /// Repeats a call whose receipts have a unique key, until the database gives a verdict.
    async fn settle(&self, call: &Call, choices: Choices) -> Outcome {
        loop {
            match paths::make(self, call, choices).await {
                Err(Failure::Lock(Error::Database(DatabaseError(DatabaseErrorKind::UniqueViolation, _)))) => {
                    return Outcome::Settled;
                }
                Err(Failure::Lock(_)) => nap(Duration::from_millis(20)).await,
                Err(Failure::Refused) if call.path == Path::Combiner => match self.has_receipt(call).await {
                    Ok(true) => return Outcome::Settled,
                    Ok(false) => return outcome(Err(Failure::Refused)),
                    Err(_) => {}
                },
                result => return outcome(result),
            }
        }
    }

    async fn has_receipt(&self, call: &Call) -> Result<bool, Error> {
        let receipt = diesel::dsl::exists(receipts::table.filter(receipts::call_id.eq(call.id)));
        Ok(diesel::select(receipt).get_result(&mut *self.checkout().await?).await?)
    }

    /// Holds every connection for longer than the others wait for one.
    async fn drain(&self) {
        let mut held = Vec::new();
        for _ in 0..POOL_SIZE {
            held.push(self.checkout().await);
        }
        nap(POOL_TIMEOUT * 3 / 2).await;
    }

    async fn report_prepared(&self) {
        let count =
            diesel::dsl::sql::<diesel::sql_types::BigInt>("(SELECT count(*) FROM pg_prepared_statements)");
        if let Ok(mut conn) = self.checkout().await
            && let Ok(count) = diesel::select(count).get_result(&mut *conn).await
        {
            Event::Prepared(count).print();
        }
    }
}

fn outcome(result: Result<Vec<Account>, Failure>) -> Outcome {
    let brief = |error: &Error| match error {
        Error::Database(source) | Error::OutcomeUnknown(source) => {
            source.to_string().chars().take(60).collect()
        }
        _ => format!("{error:?}").chars().take_while(|letter| letter.is_alphabetic()).collect(),
    };
    match result {
        Ok(rows) => Outcome::Saved(rows.iter().map(|row| Row(row.id, row.version, row.balance)).collect()),
        Err(Failure::Refused) => Outcome::Failed("refused".into()),
        Err(Failure::Lock(error @ Error::OutcomeUnknown(_))) => Outcome::Unknown(brief(&error)),
        Err(Failure::Lock(error)) => Outcome::Failed(brief(&error)),
    }
}
