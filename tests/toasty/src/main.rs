//! Times Toasty's `#[version]` on some workloads of the benchmark, and prints the rates as JSON.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use toasty::Db;

const ROWS: i64 = 20_000;
const STOCK: i32 = 1_000_000_000;
const SLICE: Duration = Duration::from_millis(200);
static PREFIX: LazyLock<String> = LazyLock::new(|| format!("toasty_{}_", fastrand::u32(..)));

#[derive(toasty::Model)]
struct Product {
    #[key]
    id: i64,
    name: String,
    note: Option<String>,
    quantity: i32,
    status: String,
    #[version]
    version: u64,
}

#[derive(toasty::Model)]
struct Order {
    #[key]
    id: i64,
    product_id: i64,
    amount: i32,
}

#[derive(Clone, Copy, PartialEq)]
enum Op {
    Save,
    Modify,
    Sale,
}

/// The name, the operation, how many call it, and on how many rows.
type Workload = (&'static str, Op, usize, i64);

const WORKLOADS: [Workload; 6] = [
    ("update_optimistic", Op::Save, 1, 2_000),
    ("modify_1", Op::Modify, 1, ROWS),
    ("modify_64_uniform", Op::Modify, 64, ROWS),
    ("modify_64_single", Op::Modify, 64, 1),
    ("sale_hot", Op::Sale, 64, 1),
    ("sale_spread", Op::Sale, 64, ROWS),
];

/// Toasty writes only the fields that are named, which is less work than our whole row.
async fn take_one(db: &mut dyn toasty::Executor, product: &mut Product) -> toasty::Result<()> {
    let quantity = product.quantity - 1;
    product.update().quantity(quantity).exec(db).await
}

async fn attempt(db: &Db, op: Op, key: i64) -> toasty::Result<()> {
    static NEXT_ORDER: AtomicI64 = AtomicI64::new(0);
    let mut conn = db.connection().await?;
    let mut product = Product::get_by_id(&mut conn, &key).await?;
    if op == Op::Modify {
        return take_one(&mut conn, &mut product).await;
    }
    let mut transaction = conn.transaction().await?;
    Order::create()
        .id(NEXT_ORDER.fetch_add(1, Relaxed))
        .product_id(key)
        .amount(1)
        .exec(&mut transaction)
        .await?;
    take_one(&mut transaction, &mut product).await?;
    transaction.commit().await
}

/// Gives how many calls were made, and how many of them ended in time.
async fn keep_calling(
    db: Db,
    op: Op,
    rows: i64,
    mut copies: Vec<Product>,
    until: Instant,
) -> Result<[i64; 2]> {
    let mut own = if op == Op::Save { Some(db.connection().await?) } else { None };
    let (mut calls, mut timed) = (0, 0);
    while Instant::now() < until {
        if let Some(conn) = &mut own {
            take_one(conn, &mut copies[(calls % rows) as usize]).await?;
        } else {
            let (key, mut ceiling) = (fastrand::i64(0..rows), Duration::from_micros(500));
            while let Err(error) = attempt(&db, op, key).await {
                ensure!(error.is_condition_failed() || error.is_serialization_failure(), error);
                tokio::time::sleep(ceiling.mul_f64(fastrand::f64())).await;
                ceiling = (ceiling * 2).min(Duration::from_millis(100));
            }
        }
        calls += 1;
        timed += i64::from(Instant::now() <= until);
    }
    Ok([calls, timed])
}

async fn taken(db: &mut Db) -> Result<i64> {
    Ok(Product::all().exec(db).await?.iter().map(|product| i64::from(STOCK - product.quantity)).sum())
}

/// Calls per second. The database's total must agree with the calls made.
async fn slice(db: &mut Db, (name, op, callers, rows): Workload) -> Result<f64> {
    let before = taken(db).await?;
    let mut copies = Vec::new();
    if op == Op::Save {
        copies = Product::filter(Product::fields().id().lt(rows)).exec(db).await?;
    }
    let until = Instant::now() + SLICE;
    let start = |_| tokio::spawn(keep_calling(db.clone(), op, rows, std::mem::take(&mut copies), until));
    let (mut made, mut in_time) = (0, 0);
    for caller in (0..callers).map(start).collect::<Vec<_>>() {
        let [calls, timed] = caller.await??;
        (made, in_time) = (made + calls, in_time + timed);
    }
    let orders = Order::all().exec(db).await?.len() as i64;
    ensure!(
        (taken(db).await? - before, orders) == (made, if op == Op::Sale { made } else { 0 }),
        "{name} left other totals than its calls reported"
    );
    // MariaDB 10.11 refuses the alias in Toasty's own DELETE.
    toasty::sql::statement(format!("DELETE FROM {}orders", *PREFIX)).exec(db).await?;
    Ok(in_time as f64 / SLICE.as_secs_f64())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (mut results, prefix) = (Vec::new(), &**PREFIX);
    for backend in ["postgres", "mysql", "mariadb"] {
        let url = std::env::var(format!("{}_URL", backend.to_uppercase()))?;
        // Toasty's MariaDB driver needs a newer server than Debian's.
        let url = url.replacen("mariadb:", "mysql:", 1);
        let mut pools = Vec::new();
        for size in [1, 4, 8, 32] {
            let mut builder = Db::builder();
            builder.models(toasty::models!(Product, Order)).table_name_prefix(prefix).max_pool_size(size);
            pools.push((size, builder.connect(&url).await?));
        }
        pools[0].1.push_schema().await?;
        let rows: Vec<_> = (0..ROWS).map(|id| format!("({id}, 'product {id}', {STOCK}, 'new', 1)")).collect();
        let fill = format!(
            "INSERT INTO {prefix}products (id, name, quantity, status, version) VALUES {}",
            rows.join(",")
        );
        toasty::sql::statement(fill).exec(&mut pools[0].1).await?;
        let analyze = if backend == "postgres" { "ANALYZE" } else { "ANALYZE TABLE" };
        toasty::sql::statement(format!("{analyze} {prefix}products")).exec(&mut pools[0].1).await?;

        for workload @ (name, _, callers, _) in WORKLOADS {
            let mut best = 0.0_f64;
            for (_, db) in pools.iter_mut().filter(|(size, _)| *size <= callers) {
                let mut rates =
                    [slice(db, workload).await?, slice(db, workload).await?, slice(db, workload).await?];
                rates.sort_by(f64::total_cmp);
                best = best.max(rates[1]);
            }
            eprintln!("{name}/{backend}/async: Toasty {best:.0}");
            results.push(json!({"workload": name, "backend": backend, "mode": "async", "per_s": best}));
        }
        toasty::sql::statement(format!("DROP TABLE {prefix}products, {prefix}orders"))
            .exec(&mut pools[0].1)
            .await?;
    }
    println!("{}", serde_json::to_string_pretty(&results)?);
    Ok(())
}
