//! Read, change and write under contention, and the sale, in every way.

use super::*;

fn order(product_id: i64) -> Order {
    Order { id: NEXT_KEY.fetch_add(1, Relaxed), product_id, amount: 1 }
}

fn take_one(product: &mut Product) {
    assert!(product.quantity > 0);
    product.quantity -= 1;
}

#[flavor]
async fn insert_order(conn: &mut Conn, key: i64) -> QueryResult<usize> {
    diesel::insert_into(orders::table).values(order(key)).execute(conn).await
}

#[flavor]
pub async fn combined(combiner: &Combiner<Listing, Db>, key: i64) {
    let purchase = combiner.modify_and_insert_async(key, |product, inserts| {
        assert!(product.quantity > 0);
        product.quantity -= 1;
        inserts.push(orders::table, order(product.id));
        Ok::<_, Error>(())
    });
    purchase.await.unwrap();
}

#[flavor]
pub async fn call(conn: &mut Conn, op: Op, side: Side, key: i64, random: &mut fastrand::Rng) {
    let policy = if let Side::OursFixed(strategy) = side {
        Product::policy().strategy(strategy).retries(u32::MAX)
    } else {
        Product::policy()
    };
    match side {
        Side::OurTransaction => {
            let purchase = diesel_lock::transaction_async(conn, async move |conn| {
                assert!(
                    Product::take_async(conn, key, products::quantity, 1, 0..).await?.into_result().is_ok()
                );
                insert_order(conn, key).await
            });
            purchase.await.unwrap();
        }
        Side::Ours | Side::OursFixed(_) if op == Op::Modify => {
            drop(policy.modify_async(conn, key, take_one).await.unwrap())
        }
        Side::Ours if op == Op::ModifyWide => {
            drop(Wide::modify_async(conn, key % WIDE_ROWS, |wide| wide.quantity -= 1).await.unwrap())
        }
        Side::Ours | Side::OurModify => {
            let purchase = policy.modify_in_transaction_async(conn, key, async move |conn, product| {
                take_one(product);
                insert_order(conn, key).await
            });
            purchase.await.unwrap();
        }
        Side::OneStatement => assert_eq!(SaleStatement(key, order(key).id).execute(conn).await, Ok(1)),
        _ => {
            let mut ceiling = Duration::from_micros(500);
            while by_hand(conn, op, side, key).await.optional().unwrap().is_none() {
                nap(ceiling.mul_f64(random.f64())).await;
                ceiling = (ceiling * 2).min(Duration::from_millis(100));
            }
        }
    }
}

/// One attempt. A stale version is `NotFound`.
#[flavor]
async fn by_hand(conn: &mut Conn, op: Op, side: Side, key: i64) -> QueryResult<()> {
    let (sale, mut read) = (op == Op::Sale, None);
    let alone = if KIND == Kind::Sqlite { Side::PlainReturning } else { Side::Plain };
    let wide = move || wides::table.find(key % WIDE_ROWS).select(Wide::as_select());
    if side == Side::RetryLoop && op == Op::ModifyWide {
        let row = wide().get_result(conn).await?;
        return rival::save_wide(conn, alone, false, row).await.map(drop);
    }
    if side == Side::RetryLoop {
        let row = products::table.find(key).select(Product::as_select()).get_result(conn).await?;
        if !sale {
            return rival::save(conn, alone, false, row).await.map(drop);
        }
        read = Some(row);
    }
    let attempt = conn.transaction(async move |conn| {
        if KIND == Kind::Sqlite && side == Side::ForUpdate {
            rival::take_write_lock(conn).await?;
        }
        let in_stock = products::table.find(key).filter(products::quantity.ge(1));
        let changes =
            (products::quantity.eq(products::quantity - 1), products::version.eq(products::version + 1));
        let count = match (side, read) {
            (Side::GuardedUpdate, _) => diesel::update(in_stock).set(changes).execute(conn).await?,
            (_, Some(row)) => {
                diesel::update(in_stock.filter(products::version.eq(row.version)))
                    .set(changes)
                    .execute(conn)
                    .await?
            }
            _ if op == Op::ModifyWide => {
                let row = locking!(wide()).get_result(conn).await?;
                rival::save_wide(conn, Side::Plain, true, row).await.map(|_| 1)?
            }
            _ => {
                let row = rival::lock(conn, key).await?;
                rival::save(conn, Side::Plain, true, row).await.map(|_| 1)?
            }
        };
        if count == 0 {
            return Err(diesel::result::Error::NotFound);
        }
        // The order goes last, because its foreign key would take a shared lock on the row, and deadlock.
        if sale {
            insert_order(conn, key).await?;
        }
        Ok(())
    });
    attempt.await
}
