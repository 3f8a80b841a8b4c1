//! The combiner's round trips.

use diesel_lock::Combiner;
use diesel_lock_tests::Relay;

use super::*;

#[scenario]
async fn an_async_combiner_begins_and_reads_in_one_round_trip() {
    let db = shop(1, 0);
    // The delay keeps requests that are sent together from counting twice.
    let relay = Relay::new(&db.url, Duration::from_millis(2));
    let shop = Combiner::<Item, Db>::new(new_pool(&relay.url, 1)).unwrap();
    let mut counts = Vec::new();
    for _ in 0..30 {
        let before = relay.round_trips();
        shop.modify_async(1, |item| item.stock += 1).await.unwrap();
        counts.push(relay.round_trips() - before);
    }
    assert_eq!(counts.into_iter().min(), Some(if IS_ASYNC { 3 } else { 4 }));

    db.run("ALTER TABLE item RENAME TO moved");
    assert_matches!(shop.modify_async(1, |item| item.stock += 1).await, Err(Error::Database(_)));
    db.run("ALTER TABLE moved RENAME TO item");
    assert_eq!(shop.modify_async(1, |item| item.stock += 1).await.unwrap().stock, 31);
}
