// Measures the workloads on one kind of connection.

mod contended;
mod costs;
mod ours;
mod rival;

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use diesel::dsl::sql;
use diesel::sql_types::BigInt;
use diesel_lock::prelude::*;
use diesel_lock::{Combiner, Error};
use diesel_lock_tests::{Database, Kind, Relay};

use crate::plan::*;
use crate::report::{Measured, Results, Tally};
use crate::tables::*;

static NEXT_KEY: AtomicI64 = AtomicI64::new(EXTRA);

/// What one caller keeps between its calls.
#[derive(Default)]
struct Caller {
    random: fastrand::Rng,
    /// The rows that it may keep copies of.
    keys: std::ops::Range<i64>,
    /// Current copies, used in rotation.
    rows: std::collections::VecDeque<Product>,
    wides: std::collections::VecDeque<Wide>,
    annotated: std::collections::VecDeque<Annotated>,
}

impl Caller {
    fn row(&mut self) -> Product {
        self.rows.pop_front().unwrap()
    }

    /// Loads the copies that the next calls need. This is not timed.
    #[flavor]
    async fn prepare(&mut self, conn: &mut Conn, op: Op, calls: usize) {
        let (needed, mut keys) = (op.rows() * calls, self.keys.clone());
        match op {
            Op::SaveWide | Op::BatchWide(_) if self.wides.is_empty() => {
                self.wides = wides::table.load(conn).await.unwrap().into()
            }
            Op::UpdateGroup if self.annotated.is_empty() => {
                self.annotated = products::table
                    .select(Annotated::as_select())
                    .limit(2_000)
                    .load(conn)
                    .await
                    .unwrap()
                    .into();
            }
            _ if (op.deletes() || op == Op::Batch(100_000)) && self.rows.len() < needed => {
                let count = needed.max(50) as i64;
                let first = NEXT_KEY.fetch_add(count, Relaxed);
                keys = first..first + count;
                conn.batch_execute(&fill(keys.clone())).await.unwrap();
            }
            _ => {}
        }
        if self.rows.len() < needed && op.needs_copies() {
            let rows = products::table
                .filter(products::id.between(keys.start, keys.end - 1))
                .select(Product::as_select());
            self.rows = rows.order(products::id).load(conn).await.unwrap().into();
        }
    }
}

#[flavor]
async fn call(conn: &mut Conn, workload: &Workload, side: Side, caller: &mut Caller) {
    let key = workload.keys.pick(&mut caller.random);
    match workload.op {
        op if op.contends() => contended::call(conn, op, side, key, &mut caller.random).await,
        op if side == Side::Ours => ours::call(conn, op, key, caller).await.unwrap(),
        op => rival::call(conn, op, side, workload.in_transaction, key, caller).await.unwrap(),
    }
}

/// Calls until the time is up, at least once.
#[flavor]
async fn keep_calling(
    pool: Pool,
    combiner: Combiner<Listing, Db>,
    workload: Workload,
    side: Side,
    mut caller: Caller,
    until: Instant,
) -> Tally {
    let (calls, mut tally) = (workload.calls(), Tally::default());
    let mut own =
        if workload.callers == 1 && side != Side::Combiner { Some(pool.get().await.unwrap()) } else { None };
    while tally.calls == 0 || Instant::now() < until {
        if let Some(conn) = &mut own {
            caller.prepare(conn, workload.op, calls).await;
        }
        let start = Instant::now();
        let mut borrowed = None;
        if own.is_none() && side != Side::Combiner {
            borrowed = Some(pool.get().await.unwrap());
        }
        match own.as_mut().or(borrowed.as_mut()) {
            None => contended::combined(&combiner, workload.keys.pick(&mut caller.random)).await,
            Some(conn) if workload.in_transaction => {
                let (workload, caller) = (&workload, &mut caller);
                let calls = Conn::transaction(conn, async move |conn| {
                    // What hand-written locks need on SQLite. Ours would take it by themselves.
                    if KIND == Kind::Sqlite && side.is_rival() && workload.op.only_locks() {
                        rival::take_write_lock(conn).await?;
                    }
                    for _ in 0..calls {
                        call(conn, workload, side, caller).await;
                    }
                    QueryResult::Ok(())
                });
                calls.await.unwrap();
            }
            Some(conn) => call(conn, &workload, side, &mut caller).await,
        }
        drop(borrowed);
        tally.calls += calls as i64;
        if workload.callers == 1 || Instant::now() <= until {
            tally.timed_calls += calls as i64;
        }
        tally.latencies.push(start.elapsed());
    }
    tally.left = caller.rows.iter().filter(|row| row.id >= EXTRA).count() as i64;
    tally
}

type Access = (Pool, Combiner<Listing, Db>);

struct Bench {
    db: Database,
    relay: Option<Relay>,
    observer: Conn,
    /// As the workload's last slice left them.
    totals: Option<Effect>,
    /// By size, distance, and whether SQLite syncs each commit.
    pools: HashMap<(usize, bool, bool), Access>,
}

#[flavor]
impl Bench {
    async fn pool(&mut self, size: usize, workload: &Workload) -> Access {
        let durable = KIND == Kind::Sqlite && workload.op.contends();
        let key = (size, workload.distant, durable);
        if let Some(pool) = self.pools.get(&key) {
            return pool.clone();
        }
        let pool = new_pool(
            self.relay.as_ref().filter(|_| workload.distant).map_or(&self.db.url, |relay| &relay.url),
            size,
        );
        let mut opened = Vec::new();
        for _ in 0..size {
            let mut conn = pool.get().await.unwrap();
            let sqlite = format!(
                "PRAGMA busy_timeout = 60000; PRAGMA foreign_keys = ON; PRAGMA synchronous = {}",
                if durable { "FULL" } else { "NORMAL" }
            );
            conn.batch_execute(KIND.pick(&sqlite, "SELECT 1", "SELECT 1")).await.unwrap();
            opened.push(conn);
        }
        self.pools.entry(key).or_insert((pool.clone(), Combiner::new(pool).unwrap())).clone()
    }

    /// The totals that [`Op::effect`] predicts.
    async fn totals(&mut self, op: Op) -> Effect {
        let (table, views, versions) = match op {
            Op::SaveWide | Op::BatchWide(_) | Op::ModifyWide => ("wides", "0", "version - 1"),
            _ => ("products", "views", "version + note_version - 2"),
        };
        let counted = if op == Op::Batch(100_000) { "1 = 1".into() } else { format!("id < {EXTRA}") };
        let mut totals = [0; 4];
        let queries = [
            format!("SUM(1000000000 - quantity + {views}) FROM {table} WHERE {counted}"),
            format!("SUM({versions}) FROM {table} WHERE {counted}"),
            "COUNT(*) FROM orders".into(),
            format!("COUNT(*) FROM products WHERE id >= {EXTRA}"),
        ];
        for (total, query) in totals.iter_mut().zip(queries) {
            let query = format!("CAST((SELECT {query}) AS {})", KIND.pick("INTEGER", "BIGINT", "SIGNED"));
            *total = diesel::select(sql::<BigInt>(&query)).get_result(&mut self.observer).await.unwrap();
        }
        totals
    }

    async fn slice(&mut self, workload: &Workload, side: Side, size: usize, length: Duration) -> Tally {
        let (pool, combiner) = self.pool(size, workload).await;
        let before = match self.totals.take() {
            Some(totals) => totals,
            None => self.totals(workload.op).await,
        };
        let (mut callers, share) = (Vec::new(), WIDE_ROWS / workload.callers as i64);
        for index in 0..workload.callers as i64 {
            let mut caller = Caller { keys: index * share..(index + 1) * share, ..Caller::default() };
            if workload.callers > 1 {
                caller.prepare(&mut self.observer, workload.op, 1).await;
            }
            callers.push((pool.clone(), combiner.clone(), workload.clone(), caller));
        }
        let start = Instant::now();
        let callers: Vec<_> = callers
            .into_iter()
            .map(|(pool, combiner, workload, caller)| {
                launch(move || keep_calling(pool, combiner, workload, side, caller, start + length))
            })
            .collect();
        let mut tally: Tally = callers.into_iter().map(|join| join()).sum();
        tally.time = if workload.callers == 1 { tally.latencies.iter().sum() } else { length };

        let after = self.totals(workload.op).await;
        let mut expected: Vec<_> =
            before.iter().zip(workload.op.effect()).map(|(total, each)| total + each * tally.calls).collect();
        expected[3] += tally.left;
        assert_eq!(
            after[..],
            expected,
            "{} by {side:?} left other totals than its calls reported",
            workload.name
        );
        if workload.op.deletes() || matches!(workload.op, Op::Batch(100_000) | Op::Insert | Op::Sale) {
            let clean = format!(
                "DELETE FROM products WHERE id >= {EXTRA}; {} orders",
                KIND.pick("DELETE FROM", "TRUNCATE", "DELETE FROM")
            );
            self.observer.batch_execute(&clean).await.unwrap();
        }
        self.totals = Some([after[0], after[1], 0, 0]);
        tally
    }

    /// Warms each side up, finds its best pool size, and then times the sides in alternation.
    async fn measure(&mut self, workload: &Workload) -> Vec<Measured> {
        let unit = crate::report::slice_length()
            * if workload.distant { 3 } else { 1 }
            * if workload.callers > 1 { 2 } else { 1 };
        let mut sides = Vec::new();
        self.totals = None;
        for &side in workload.sides.iter().filter(|&&side| match side {
            Side::PlainReturning => KIND == Kind::Sqlite && rival::returns(workload.op),
            Side::OneStatement => KIND == Kind::Postgres,
            _ => true,
        }) {
            let most = if side == Side::Combiner { 1 } else { workload.callers };
            let mut best = (0.0, 1);
            for size in [1, 4, 8, 32].into_iter().filter(|&size| size <= most && workload.op.rows() < 100_000)
            {
                if size > 1 {
                    self.slice(workload, side, size, unit / 4).await;
                }
                let rate = self.slice(workload, side, size, unit / 2).await.per_second();
                best = if rate > best.0 { (rate, size) } else { best };
            }
            sides.push(Measured { side, pool: best.1, slices: Vec::new() });
        }
        for _ in 0..if workload.op.rows() < 100_000 { 3 } else { 1 } {
            for Measured { side, pool, slices } in &mut sides {
                slices.push(self.slice(workload, *side, *pool, unit).await);
            }
        }
        sides
    }
}

/// Measures the workloads that the filters choose, and returns their number.
pub fn run(filters: &[String], results: &mut Results) -> usize {
    let mode = if IS_ASYNC { "async" } else { "sync" };
    if let Some(rest) = filters.split_first().filter(|(first, _)| *first == "costs").map(|(_, rest)| rest) {
        let is_chosen = rest.iter().all(|filter| format!("{}/{mode}", KIND.name()).contains(filter));
        return usize::from(is_chosen.then(costs::run).is_some());
    }
    let chosen = |workload: &Workload| {
        let label = format!("{}/{}/{mode}", workload.name, KIND.name());
        filters.iter().all(|filter| filter.split('|').any(|part| label.contains(part)))
            && !(workload.distant && KIND == Kind::Sqlite)
    };
    let workloads: Vec<_> = workloads().into_iter().filter(chosen).collect();
    #[flavor]
    async fn run_all(workloads: Vec<Workload>, mode: &str, results: &mut Results) {
        let db = Database::new(KIND, &schema(KIND, workloads[0].schema));
        let relay = (KIND != Kind::Sqlite).then(|| Relay::new(&db.url, Duration::from_millis(1)));
        let mut bench = Bench {
            observer: Conn::establish(&db.url).await.unwrap(),
            db,
            relay,
            totals: None,
            pools: HashMap::new(),
        };
        for workload in workloads {
            results.add(&workload, &KIND.name(), mode, &bench.measure(&workload).await);
        }
    }
    #[flavor]
    fn wait(workloads: Vec<Workload>, mode: &str, results: &mut Results) {
        wait_for(async || run_all(workloads, mode, results).await);
    }
    for alike in workloads.chunk_by(|a, b| a.schema == b.schema) {
        wait(alike.into(), mode, results);
    }
    workloads.len()
}
