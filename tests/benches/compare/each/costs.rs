//! What a scope, a key or a fence adds to a call. The two forms take turns call by call, which shows a few percent.

#![allow(clippy::let_unit_value, reason = "some of the timed calls give nothing")]

use diesel::JoinOnDsl;
use diesel_lock::idempotency::Key;
use diesel_lock::named::{self, EditLock};
use diesel_lock::{Policy, migration};

use super::*;

const TEN_MINUTES: Duration = Duration::from_secs(600);
const CALLERS: usize = 64;

fn next() -> i64 {
    NEXT_KEY.fetch_add(1, Relaxed)
}

fn key() -> Key {
    Key::new("shop", &next().to_string(), &("buy", 1)).unwrap()
}

/// Prints the median time of `$call`, and its ratio to that of `$base`.
macro_rules! pair {
    ($name:literal, $call:expr, $base:expr) => {{
        let (start, mut times) = (Instant::now(), [Vec::new(), Vec::new()]);
        while times[0].len() < 9 || start.elapsed() < 10 * crate::report::slice_length() {
            // Whichever comes second finds the caches as the other has left them, so they swap places.
            for side in if times[0].len() % 2 == 0 { [0, 1] } else { [1, 0] } {
                let start = Instant::now();
                if side == 0 {
                    let _outcome = $call;
                } else {
                    let _outcome = $base;
                }
                times[side].push(start.elapsed());
            }
        }
        let [call, base] = times.map(|mut times| {
            times.sort_unstable();
            times[times.len() / 2].as_secs_f64()
        });
        println!("{:<46} {CONNECTION:<15} {:>9.0} µs {:>6.2}", $name, call * 1e6, call / base);
    }};
}

/// Has all the calls in flight at once.
fn together<T>(calls: impl Iterator<Item = impl Future<Output = Result<T, Error>>>) {
    let mut calls: Vec<_> = calls.map(Box::pin).collect();
    diesel_lock_tests::block_on(std::future::poll_fn(|context| {
        calls.retain_mut(|call| call.as_mut().poll(context).map(Result::unwrap).is_pending());
        if calls.is_empty() { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
    }));
}

fn combined(pool: Pool) {
    let _runtime = diesel_lock_tests::RUNTIME.enter();
    let combiner = Combiner::<Owned, Db>::new(pool).unwrap();
    let (all, ours) = (combiner.with(Owned::all_tenants()), combiner.with(Owned::for_tenant("new")));
    let filtered = combiner.with(Owned::all_tenants().filter(products::status.eq("new")));
    let sell = |row: &mut Owned, _: &mut diesel_lock::Inserts<Db>| {
        row.quantity -= 1;
        Ok::<_, Error>(())
    };
    let plain = |callers| together((0..callers).map(|_| all.modify_and_insert_async(5, sell)));
    let keyed =
        |callers| together((0..callers).map(|_| async { all.modify_once_async(&key(), 5, sell).await }));
    pair!(
        "combiner, 64 callers: tenant",
        together((0..CALLERS).map(|_| ours.modify_and_insert_async(5, sell))),
        plain(CALLERS)
    );
    pair!(
        "combiner, 64 callers: filter",
        together((0..CALLERS).map(|_| filtered.modify_and_insert_async(5, sell))),
        plain(CALLERS)
    );
    pair!("combiner, 64 callers: key", keyed(CALLERS), plain(CALLERS));
    pair!("combiner, one caller: key", keyed(1), plain(1));
}

#[flavor]
async fn scopes(conn: &mut Conn) -> Result<(), Error> {
    let (plain, scoped) = (Product::policy(), Product::policy().filter(products::status.eq("new")));
    let mut rows: Vec<Product> =
        products::table.select(Product::as_select()).order(products::id).limit(1_001).load(conn).await?;
    let mut row = rows.remove(0);
    let less = |row: Product| Product { quantity: row.quantity - 1, ..row };
    pair!(
        "update_optimistic: filter",
        row = scoped.update_optimistic_async(conn, less(row)).await?,
        row = plain.update_optimistic_async(conn, less(row)).await?
    );
    let mut owned: Owned = products::table.find(2_000).select(Owned::as_select()).get_result(conn).await?;
    pair!(
        "update_optimistic: tenant",
        owned = Owned::for_tenant("new")
            .update_optimistic_async(conn, Owned { quantity: owned.quantity - 1, ..owned })
            .await?,
        owned = Owned::all_tenants()
            .update_optimistic_async(conn, Owned { quantity: owned.quantity - 1, ..owned })
            .await?
    );
    let batch = |rows: &mut Vec<Product>| rows.drain(..).map(less).collect();
    pair!(
        "batch of 1,000: filter",
        rows = scoped.update_all_optimistic_async(conn, batch(&mut rows)).await?,
        rows = plain.update_all_optimistic_async(conn, batch(&mut rows)).await?
    );
    let (quantity, sell) = (products::quantity, |row: &mut Product| row.quantity -= 1);
    pair!(
        "take: filter",
        scoped.take_async(conn, 1, quantity, 1, 0..).await?,
        plain.take_async(conn, 1, quantity, 1, 0..).await?
    );
    pair!(
        "modify: filter",
        scoped.modify_async(conn, 1, sell).await?,
        plain.modify_async(conn, 1, sell).await?
    );
    pair!(
        "find_for_update: filter",
        conn.transaction(async |conn| scoped.find_for_update_async(conn, 1).await).await?,
        conn.transaction(async |conn| plain.find_for_update_async(conn, 1).await).await?
    );
    pair!(
        "insert_new: filter",
        scoped.insert_new_async(conn, products_row()).await?,
        plain.insert_new_async(conn, products_row()).await?
    );
    let owned_row = || (products_row(), products::status.eq("new"));
    pair!(
        "insert_new: tenant",
        Owned::for_tenant("new").insert_new_async(conn, owned_row()).await?,
        Owned::all_tenants().insert_new_async(conn, owned_row()).await?
    );
    Ok(())
}

fn products_row() -> NewProduct {
    NewProduct { id: next(), name: "new product" }
}

#[flavor]
async fn further_calls(conn: &mut Conn) -> Result<(), Error> {
    let (quantity, note) = (products::quantity, products::note.eq("sold"));
    let take = async |conn: &mut Conn| Product::take_async(conn, 1, quantity, 1, 0..).await.map(drop);
    pair!(
        "transaction: key",
        Policy::new().transaction_once_async(conn, &key(), take).await?,
        diesel_lock::transaction_async(conn, take).await?
    );
    pair!(
        "take: lock timeout",
        Product::policy().lock_timeout(TEN_MINUTES).take_async(conn, 1, quantity, 1, 0..).await?,
        take(conn).await?
    );
    pair!(
        "take_with, to take",
        Product::take_with_async(conn, 1, quantity, 1, 0.., note).await?,
        take(conn).await?
    );
    let mut row = Product::new(next()).insert_versioned_async(conn).await?;
    pair!(
        "upsert_optimistic, to upsert_versioned",
        row = row.upsert_optimistic_async(conn).await?,
        row = row.upsert_versioned_async(conn).await?
    );
    pair!(
        "insert_new, to insert_versioned",
        Product::insert_new_async(conn, products_row()).await?,
        Product::new(next()).insert_versioned_async(conn).await?
    );
    let thousand = || (0..1_000).map(|_| products_row());
    let in_a_loop = async |conn: &mut Conn| {
        for row in thousand() {
            diesel::insert_into(products::table).values(row).execute(conn).await?;
        }
        QueryResult::Ok(())
    };
    pair!(
        "insert_all_new of 1,000, to Diesel's loop",
        Product::insert_all_new_async(conn, thousand()).await?,
        conn.transaction(in_a_loop).await?
    );
    conn.batch_execute("INSERT INTO orders VALUES (1, 1, 1)").await?;
    let first = || Product::lock().filter(products::id.eq(1));
    let join = orders::table.on(orders::product_id.eq(products::id));
    pair!(
        "first: join",
        conn.transaction(async |conn| first().inner_join(join).first_async(conn).await).await?,
        conn.transaction(async |conn| first().first_async(conn).await).await?
    );

    let (lock, other) = (Product::policy().edit_lock_async(conn, 1).await?, EditLock::named("other")?);
    let token = lock.take_async(conn, "editor", TEN_MINUTES).await?;
    pair!(
        "take: fence",
        Product::policy().fenced_by(lock.with_token(&token)).take_async(conn, 1, quantity, 1, 0..).await?,
        take(conn).await?
    );
    pair!(
        "edit lock's take_over, to take",
        other.take_over_async(conn, "editor", TEN_MINUTES).await?,
        take(conn).await?
    );
    pair!(
        "edit lock's renew, to take",
        lock.renew_async(conn, &token, TEN_MINUTES).await?,
        take(conn).await?
    );
    pair!("edit lock's holder, to take", lock.holder_async(conn).await?, take(conn).await?);
    pair!(
        "claim_period, to take",
        named::claim_period_async(conn, &next().to_string(), TEN_MINUTES).await?,
        take(conn).await?
    );
    Ok(())
}

#[flavor]
pub fn run() {
    let ours = [migration::lock_tables, migration::idempotency_table]
        .map(|scripts| scripts(KIND.database()).up)
        .concat();
    let db = Database::new(KIND, &(ours + &schema(KIND, Schema::Usual)));
    let pool = new_pool(&db.url, 1);
    wait_for(async || {
        let conn = &mut *pool.get().await.unwrap();
        conn.batch_execute(KIND.pick(
            "PRAGMA foreign_keys = ON; PRAGMA synchronous = NORMAL",
            "SELECT 1",
            "SELECT 1",
        ))
        .await
        .unwrap();
        scopes(conn).await.unwrap();
        further_calls(conn).await.unwrap();
    });
    combined(pool);
}
