//! What Diesel's instrumentation sees of our transactions.

use std::sync::Mutex;

use diesel::connection::InstrumentationEvent;

use super::*;

/// Gives a function that takes the transaction events since its last call, each with its depth.
pub(super) fn record(conn: &mut Conn) -> impl Fn() -> String + use<> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let recorder = events.clone();
    conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
        recorder.lock().unwrap().extend(match event {
            InstrumentationEvent::BeginTransaction { depth, .. } => Some(format!("begin {depth}")),
            InstrumentationEvent::CommitTransaction { depth, .. } => Some(format!("commit {depth}")),
            InstrumentationEvent::RollbackTransaction { depth, .. } => Some(format!("rollback {depth}")),
            _ => None,
        })
    });
    move || std::mem::take(&mut *events.lock().unwrap()).join(", ")
}

#[scenario]
async fn our_transactions_send_the_events_that_diesels_do() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let events = record(conn);
    let diesels = conn.transaction(async |conn| {
        conn.transaction(async |conn| insert_order(conn, 1).await).await?;
        conn.transaction(async |conn| insert_order(conn, 1).await).await
    });
    assert!(diesels.await.is_err());
    let expected = events();
    assert_eq!(expected, "begin 1, begin 2, commit 2, begin 2, rollback 2, rollback 1");
    let ours = diesel_lock::transaction_async(conn, async |conn| {
        diesel_lock::transaction_async(conn, async |conn| insert_order(conn, 1).await).await?;
        diesel_lock::transaction_async(conn, async |conn| insert_order(conn, 1).await).await
    });
    assert!(ours.await.is_err());
    assert_eq!(events(), expected);
    // A new connection may need a second attempt, after it has asked the catalog.
    Item::modify_async(conn, 1, |_| {}).await.unwrap();
    events();
    Item::policy()
        .strategy(Strategy::Pessimistic)
        .modify_async(conn, 1, |item| item.stock += 1)
        .await
        .unwrap();
    assert_eq!(events(), "begin 1, commit 1");
}

#[scenario]
async fn each_attempt_that_meets_a_lock_ends_what_it_began() {
    let db = shop(1, 0);
    let (conn, holder) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    holder.batch_execute("BEGIN; UPDATE item SET stock = 1").await.unwrap();
    let events = record(conn);
    let briefly = Item::policy().lock_timeout(Duration::from_millis(20));
    assert_matches!(
        briefly.modify_async(conn, 1, |item| item.stock += 1).await,
        Err(Error::LockUnavailable(_))
    );
    let events = events();
    assert!(
        !events.is_empty() && events.split("begin 1, rollback 1").all(|rest| ["", ", "].contains(&rest)),
        "{events}"
    );
}
