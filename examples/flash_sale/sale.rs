// The sale on one backend. `Conn` is its connection, and `SETUP` runs on each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use diesel::{ExpressionMethods, QueryDsl};
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool};
use diesel_async::{AsyncConnectionCore, RunQueryDsl, SimpleAsyncConnection};
use diesel_lock::Combiner;
use diesel_lock::prelude::*;

use crate::{METHODS, Method, Options, Order, Report, ShopError, Stock, orders, progress, stock};

const DROP: &str =
    "DROP TABLE IF EXISTS flash_sale_example_orders; DROP TABLE IF EXISTS flash_sale_example_stock";
const CREATE: &str = "
    CREATE TABLE flash_sale_example_stock (
        id INTEGER PRIMARY KEY, quantity INTEGER NOT NULL CHECK (quantity >= 0), version BIGINT NOT NULL);
    CREATE TABLE flash_sale_example_orders (
        buyer INTEGER PRIMARY KEY, stock_id INTEGER NOT NULL,
        FOREIGN KEY (stock_id) REFERENCES flash_sale_example_stock (id))";

#[derive(Clone)]
struct Shop {
    pool: Pool<Conn>,
    combiner: Combiner<Stock, <Conn as AsyncConnectionCore>::Backend>,
    checks: Arc<AtomicUsize>,
}

impl Shop {
    fn check(checks: &AtomicUsize, quantity: i32) -> Result<(), ShopError> {
        checks.fetch_add(1, Relaxed);
        if quantity < 1 { Err(ShopError::SoldOut) } else { Ok(()) }
    }

    /// Checks the stock, inserts an order and decrements. Says whether the buyer got an item.
    async fn buy(self, method: Method, buyer: i32) -> anyhow::Result<bool> {
        let checks = self.checks;
        let result = match method {
            Method::Unguarded => {
                let conn = &mut self.pool.get().await?;
                let quantity = stock::table.select(stock::quantity).first(conn).await?;
                let checked = Self::check(&checks, quantity);
                if checked.is_ok() {
                    diesel::insert_into(orders::table)
                        .values(Order { buyer, stock_id: 1 })
                        .execute(conn)
                        .await?;
                    // Buyers who read the same quantity write the same one, which the CHECK cannot notice.
                    diesel::update(stock::table).set(stock::quantity.eq(quantity - 1)).execute(conn).await?;
                }
                checked
            }
            Method::Modify(strategy) => {
                let conn = &mut self.pool.get().await?;
                let purchase = Stock::policy().strategy(strategy).modify_in_transaction_async(
                    conn,
                    1,
                    async move |conn, stock| {
                        Self::check(&checks, stock.quantity)?;
                        stock.quantity -= 1;
                        Ok(diesel::insert_into(orders::table)
                            .values(Order { buyer, stock_id: 1 })
                            .execute(conn)
                            .await?)
                    },
                );
                purchase.await.map(drop)
            }
            Method::Combiner => {
                let purchase = self.combiner.modify_and_insert_async(1, move |stock, inserts| {
                    Self::check(&checks, stock.quantity)?;
                    stock.quantity -= 1;
                    inserts.push(orders::table, Order { buyer, stock_id: 1 });
                    Ok(())
                });
                purchase.await.map(drop)
            }
        };
        match result {
            Err(ShopError::SoldOut) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    async fn sell(&self, name: &str, method: Method, options: &Options) -> anyhow::Result<Report> {
        let fill = format!("INSERT INTO flash_sale_example_stock VALUES (1, {}, 1)", options.items);
        self.pool.get().await?.batch_execute(&format!("{DROP}; {CREATE}; {fill}")).await?;
        self.checks.store(0, Relaxed);

        let (start, mut buyers) = (Instant::now(), tokio::task::JoinSet::new());
        for buyer in 0..options.buyers {
            let purchase = self.clone().buy(method, buyer);
            buyers.spawn(async move { purchase.await.map(|bought| (bought, start.elapsed())) });
        }
        let (mut waits, mut told, mut selling) = (Vec::new(), 0, Duration::ZERO);
        while let Some(buyer) = buyers.join_next().await {
            let (bought, wait) = buyer?.with_context(|| format!("a purchase failed under {name}"))?;
            if bought {
                (told, selling) = (told + 1, selling.max(wait));
            }
            waits.push(wait);
            progress(name, waits.len(), options.buyers);
        }
        eprintln!("\r{name:<13} {} of {} buyers served", waits.len(), options.buyers);

        waits.sort_unstable();
        let conn = &mut self.pool.get().await?;
        Ok(Report {
            orders: orders::table.count().get_result(conn).await?,
            left: stock::table.select(stock::quantity).first(conn).await?,
            told,
            retries: self.checks.load(Relaxed) - waits.len(),
            selling,
            p99: waits[(waits.len() - 1) * 99 / 100],
        })
    }
}

pub async fn run(url: &str, options: &Options) -> anyhow::Result<Vec<Report>> {
    let size = options.connections.get().into();
    let pool = Pool::builder(AsyncDieselConnectionManager::<Conn>::new(url)).max_size(size).build()?;
    let mut opened = Vec::new();
    for _ in 0..size {
        let mut conn = pool.get().await.context("cannot connect to the database")?;
        conn.batch_execute(SETUP).await?;
        opened.push(conn);
    }
    drop(opened);

    let shop = Shop { combiner: Combiner::new(pool.clone())?, pool, checks: Arc::default() };
    let mut reports = Vec::new();
    for (name, method) in METHODS {
        reports.push(shop.sell(name, method, options).await?);
    }
    shop.pool.get().await?.batch_execute(DROP).await?;
    Ok(reports)
}
