//! Idempotency keys, on transactions and on combined calls.

use std::pin::Pin;

use diesel_lock::idempotency::{self, Key, Once};
use diesel_lock::{Combiner, Policy, migration};
use diesel_lock_tests::{Mishap, Relay, block_on};

use super::scopes::in_one_round;
use super::*;

fn shop_with_keys(stock: i32) -> Database {
    let db = shop(2, stock);
    db.run(&migration::idempotency_table(KIND.database()).up);
    db
}

fn key(key: &str, order: i64) -> Key {
    Key::new("a customer", key, &("buy", order)).unwrap()
}

#[flavor]
async fn sell(conn: &mut Conn, order: i64) -> Result<(i64, String), ShopError> {
    Item::take_async(conn, 1, item::stock, 1, 0..).await?.into_result().map_err(|_| ShopError::SoldOut)?;
    insert_order(conn, order).await?;
    Ok((order, "🧾 \0'; --\\".into()))
}

#[flavor]
async fn buy(conn: &mut Conn, key: Key, order: i64) -> Result<Once<i64>, ShopError> {
    let sale = Policy::new().transaction_once_async(conn, &key, async move |conn| sell(conn, order).await);
    Ok(match sale.await? {
        Once::First((order, _)) => Once::First(order),
        Once::Repeat((order, text)) => Once::Repeat(if text == "🧾 \0'; --\\" { order } else { -1 }),
    })
}

#[scenario]
async fn a_repeat_stores_nothing_and_gets_the_first_result_whatever_its_closure_meets() {
    let db = shop_with_keys(3);
    let conn = &mut connect(&db.url).await;
    assert_eq!(buy(conn, key("a", 1), 1).await.unwrap(), Once::First(1));
    // In turn the closure would succeed, break a unique key, and find the item sold out.
    assert_eq!(buy(conn, key("a", 1), 2).await.unwrap(), Once::Repeat(1));
    assert_eq!(buy(conn, key("a", 1), 1).await.unwrap(), Once::Repeat(1));
    assert_matches!(buy(conn, key("a", 3), 3).await, Err(ShopError::Lock(Error::KeyReused)));
    assert_eq!((load(conn, 1).await.stock, order_ids(conn).await), (2, vec![1]));
    db.run("UPDATE item SET stock = 0");
    assert_eq!(buy(conn, key("a", 1), 1).await.unwrap(), Once::Repeat(1));

    assert_matches!(buy(conn, key("b", 4), 4).await, Err(ShopError::SoldOut));
    db.run("UPDATE item SET stock = 9");
    assert_eq!(buy(conn, key("b", 5), 5).await.unwrap(), Once::First(5));
    assert_eq!(buy(conn, key("A", 6), 6).await.unwrap(), Once::First(6));
    assert_eq!(buy(conn, Key::new("another", "a", &("buy", 1)).unwrap(), 7).await.unwrap(), Once::First(7));

    db.run("UPDATE diesel_lock_keys SET created_at = created_at - 7200000");
    assert_eq!(buy(conn, key("c", 8), 8).await.unwrap(), Once::First(8));
    assert_eq!(idempotency::prune_async(conn, Duration::from_secs(3600)).await.unwrap(), 4);
    assert_eq!(buy(conn, key("c", 8), 8).await.unwrap(), Once::Repeat(8));
}

#[scenario]
async fn of_the_callers_that_send_one_key_at_once_one_is_first() {
    for stock in [1, 100] {
        let db = shop_with_keys(stock);
        let results =
            race(&db, 6, async |conn, caller| buy(conn, key("a", 0), caller as i64).await.unwrap()).await;
        let stored = order_ids(&mut connect(&db.url).await).await;
        assert_eq!(results.iter().filter(|once| matches!(once, Once::First(_))).count(), 1);
        assert!(results.into_iter().all(|once| [once.into_inner()] == stored[..]));
    }
}

#[scenario]
async fn a_repeat_waits_for_a_first_call_that_is_still_in_its_closure() {
    let (db, inside, runs) = (shop_with_keys(1), Arc::new(Barrier::new(2)), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    let results = race(&db, 2, async move |conn, caller| {
        let (inside, counted) = (&inside, &counted);
        if caller == 1 {
            inside.wait();
        }
        let claim_seat = async move |conn: &mut Conn| {
            counted.fetch_add(1, SeqCst);
            let seat = Item::lock().skip_locked().find_async(conn, 1).await?;
            inside.wait();
            for _ in 0..50 {
                load(conn, 1).await;
            }
            Ok::<_, Error>(seat.id)
        };
        Policy::new().transaction_once_async(conn, &key("a", 1), claim_seat).await.unwrap()
    });
    assert_eq!((results.await, runs.load(SeqCst)), (vec![Once::First(1), Once::Repeat(1)], 1));
}

#[scenario(only(postgres))]
async fn settling_ends_at_the_deadline_and_holds_up_no_other_call() {
    let db = shop_with_keys(5);
    db.run(
        "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END $$;
        CREATE CONSTRAINT TRIGGER die AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.id = 13)
            EXECUTE FUNCTION die()",
    );
    let (pool, brief) = (new_pool(&db.url, 2), Duration::from_millis(200));
    let once = key("a", 13);
    let sale = Policy::new()
        .deadline(brief)
        .transaction_once_pooled_async(&pool, &once, async |conn| sell(conn, 13).await);
    assert_matches!(sale.await, Err(ShopError::Lock(Error::OutcomeUnknown(_))));
    let combiner = Combiner::new(pool).unwrap();
    let hurried = combiner.with(Item::policy().deadline(brief));
    assert_matches!(block_on(combined(&hurried, once, 13)), Err(ShopError::Lock(Error::OutcomeUnknown(_))));

    let mut doomed = combined(&combiner, key("b", 13), 13);
    assert!(block_on(futures_lite::future::poll_once(&mut doomed)).is_none());
    assert_matches!(block_on(combined(&combiner, key("c", 1), 1)), Ok(Once::First(1)));
    assert!(block_on(futures_lite::future::poll_once(&mut doomed)).is_none());
    db.run("DROP TRIGGER die ON orders");
    assert_matches!(block_on(doomed), Ok(Once::First(13)));
}

#[scenario]
async fn without_its_table_a_key_names_the_command_and_stores_nothing() {
    let db = shop(1, 1);
    let conn = &mut connect(&db.url).await;
    let result = buy(conn, key("a", 1), 1).await;
    assert_matches!(result, Err(ShopError::Lock(Error::Invalid(why))) if why.contains("diesel-lock idempotency-table"));
    assert_eq!(load(conn, 1).await.stock, 1);
}

#[scenario(except(sqlite))]
async fn a_key_costs_one_round_trip() {
    let db = shop_with_keys(100);
    let relay = Relay::new(&db.url, Duration::ZERO);
    let (conn, next) = (&mut connect(&relay.url).await, AtomicUsize::new(0));
    let order = || next.fetch_add(1, SeqCst) as i64;
    let with_key =
        async |conn: &mut Conn| drop(buy(conn, key(&order().to_string(), 0), order()).await.unwrap());
    let with_key = fewest(conn, || relay.round_trips(), with_key).await;
    let without = async |conn: &mut Conn| {
        let order = order();
        diesel_lock::transaction_async(conn, async move |conn| sell(conn, order).await).await.unwrap();
    };
    assert_eq!(with_key, fewest(conn, || relay.round_trips(), without).await + 1);
}

type Sale<'a> = Pin<Box<dyn Future<Output = Result<Once<i64>, ShopError>> + 'a>>;

fn combined(combiner: &Combiner<Item, Db>, key: Key, order: i64) -> Sale<'_> {
    let sale = move |item: &mut Item, inserts: &mut diesel_lock::Inserts<Db>| {
        inserts.push(orders::table, Order { id: order, item_id: 1, amount: 1 });
        item.stock -= 1;
        if item.stock < 0 { Err(ShopError::SoldOut) } else { Ok(order) }
    };
    Box::pin(async move { combiner.modify_once_async(&key, 1, sale).await })
}

#[scenario]
async fn combined_calls_with_one_key_are_stored_once_in_a_round_and_across_rounds() {
    use Once::{First, Repeat};
    let db = shop_with_keys(3);
    let pool = new_pool(&db.url, 1);
    let combiner = &Combiner::new(pool.clone()).unwrap();
    let call = |(name, request, order)| combined(combiner, key(name, request), order);
    assert_matches!(block_on(call(("a", 1, 1))), Ok(First(1)));
    assert_matches!(block_on(call(("a", 1, 1))), Ok(Repeat(1)));
    let calls = [
        ("b", 2, 2),
        ("a", 1, 9),
        ("b", 2, 9),
        ("b", 9, 9),
        ("c", 1, 1),
        ("c", 3, 3),
        ("d", 4, 4),
        ("c", 3, 3),
    ];
    assert_matches!(
        in_one_round(&pool, calls.map(call).into()).await[..],
        [
            Ok(First(2)),
            Ok(Repeat(1)),
            Ok(Repeat(2)),
            Err(ShopError::Lock(Error::KeyReused)),
            Err(ShopError::Lock(Error::Database(DatabaseError(DatabaseErrorKind::UniqueViolation, _)))),
            Ok(First(3)),
            Err(ShopError::SoldOut),
            Ok(Repeat(3))
        ]
    );
    assert_matches!(block_on(call(("c", 3, 3))), Ok(Repeat(3)));
    db.run("UPDATE item SET stock = 9");
    assert_matches!(
        in_one_round(&pool, [("d", 5, 5), ("e", 6, 6)].map(call).into()).await[..],
        [Ok(First(5)), Ok(First(6))]
    );
    assert_matches!(block_on(call(("e", 6, 7))), Ok(Repeat(6)));
    assert_eq!(order_ids(&mut connect(&db.url).await).await, [1, 2, 3, 5, 6]);
}

#[scenario(except(sqlite))]
async fn given_a_pool_a_lost_reply_to_the_commit_is_settled() {
    let db = shop_with_keys(2);
    let relay = Relay::new(&db.url, Duration::ZERO);
    let pool = new_pool(&relay.url, 2);
    relay.spoil_commit(Mishap::Dropped);
    let once = key("a", 1);
    let sale = Policy::new().transaction_once_pooled_async(&pool, &once, async |conn| sell(conn, 1).await);
    assert_matches!(sale.await, Ok(Once::First((1, _))));
    assert!(relay.has_spoilt_all());

    relay.spoil_commit(Mishap::Dropped);
    assert_matches!(block_on(combined(&Combiner::new(pool).unwrap(), key("b", 2), 2)), Ok(Once::First(2)));
    assert!(relay.has_spoilt_all());
    let conn = &mut connect(&db.url).await;
    assert_eq!((load(conn, 1).await.stock, order_ids(conn).await), (0, vec![1, 2]));
}
