//! `modify` writes only what its closure changed, and undoes nothing that the closure caused.

use std::collections::HashMap;

use diesel::connection::InstrumentationEvent;
use diesel_lock::Combiner;

use super::*;
use crate::derive_models::{Compared, Label, WIDE_TABLE, Wide};

diesel::table! {
    documents { id -> Integer, hits -> Integer, body -> Text, title -> Text, seen -> Timestamp, version -> BigInt }
}

/// JSON that is stored with fewer digits than it was loaded with, and in an order of its own.
#[derive(Debug, Clone, PartialEq)]
struct Body(HashMap<String, f64>);

/// Its equality ignores case.
#[derive(Debug, Clone)]
struct Title(String);

impl PartialEq for Title {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

macro_rules! as_text {
    ($($name:ident: |$text:ident| $from:expr, |$value:ident| $into:expr;)*) => {$(
        impl From<String> for $name {
            fn from($text: String) -> Self { Self($from) }
        }
        impl From<$name> for String {
            fn from($value: $name) -> Self { $into }
        }
    )*};
}

as_text! {
    Body: |text| serde_json::from_str(&text).unwrap(), |body| serde_json::to_string(&body.0).unwrap();
    Title: |text| text, |title| title.0;
}

#[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, Versioned)]
struct Document {
    id: i32,
    hits: i32,
    #[diesel(serialize_as = String, deserialize_as = String)]
    body: Body,
    #[diesel(serialize_as = String, deserialize_as = String)]
    title: Title,
    seen: chrono::NaiveDateTime,
    version: i64,
}

/// Neither it nor its title can be compared.
#[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
#[diesel(table_name = documents)]
struct Labelled {
    id: i32,
    #[diesel(serialize_as = String, deserialize_as = String)]
    title: Label,
    version: i64,
}

const BODY: &str = r#"{"a": 12345678901234567.89, "b": 1, "c": 2, "d": 3, "e": 4}"#;

fn archive() -> Database {
    let time = KIND.pick("TEXT", "TIMESTAMP", "DATETIME(6)");
    let table = format!(
        "CREATE TABLE documents (id INT PRIMARY KEY, hits INT, body TEXT, title TEXT, seen {time}, version BIGINT)"
    );
    Database::new(
        KIND,
        &format!("{table}; INSERT INTO documents VALUES (1, 0, '{BODY}', 'a', '2001-01-01 00:00:00', 1)"),
    )
}

#[scenario]
async fn an_untouched_column_is_not_written_and_a_change_that_equality_misses_is() {
    let db = archive();
    let (conn, combiner) =
        (&mut connect(&db.url).await, Combiner::<Document, _>::new(new_pool(&db.url, 1)).unwrap());
    for strategy in STRATEGIES {
        let policy = Document::policy().strategy(strategy);
        policy.modify_async(conn, 1, |row| row.hits += 1).await.unwrap();
        let work = policy.modify_in_transaction_async(conn, 1, async |_, row| {
            row.seen += chrono::TimeDelta::seconds(1);
            Ok::<_, Error>(())
        });
        work.await.unwrap();
    }
    combiner.modify_async(1, |row| row.hits += 1).await.unwrap();
    let last = Document::modify_async(conn, 1, |row| row.title = Title("A".into())).await.unwrap();
    assert_eq!((last.hits, &*last.title.0, last.version), (4, "A", 9));
    assert_eq!(ask(conn, "SELECT body FROM documents").await, BODY);
}

#[scenario]
async fn without_a_change_the_version_advances_only_inside_a_transaction() {
    let db = archive();
    let (conn, combiner) =
        (&mut connect(&db.url).await, Combiner::<Document, _>::new(new_pool(&db.url, 1)).unwrap());
    for (strategy, version) in STRATEGIES.into_iter().zip([1, 3, 5]) {
        let policy = Document::policy().strategy(strategy);
        assert_eq!(policy.modify_async(conn, 1, |row| row.hits = 0).await.unwrap().version, version);
        assert_eq!(combiner.modify_async(1, |row| row.hits = 0).await.unwrap().version, version);
        conn.transaction(async |conn| policy.modify_async(conn, 1, |_| {}).await).await.unwrap();
        let (row, ()) =
            policy.modify_in_transaction_async(conn, 1, async |_, _| Ok::<_, Error>(())).await.unwrap();
        assert_eq!(row.version, version + 2);
    }
    let row = Labelled::modify_async(conn, 1, |_| {}).await.unwrap();
    assert_eq!((&*row.title.0, row.version), ("a", 8));
}

#[scenario]
async fn a_nested_write_to_the_row_stands_unless_the_struct_would_undo_it() {
    for strategy in STRATEGIES {
        let db = shop(1, 10);
        db.run("INSERT INTO orders VALUES (1, 1, 10)");
        let conn = &mut connect(&db.url).await;
        let versioned =
            Item::policy().strategy(strategy).modify_in_transaction_async(conn, 1, async |conn, row| {
                row.name = "outer".into();
                Item::take_async(conn, 1, item::stock, 3, 0..).await
            });
        assert_eq!(versioned.await.unwrap().0, Item { name: "outer".into(), version: 3, ..Item::new(1, 7) });
        let versionless =
            Order::policy().strategy(strategy).modify_in_transaction_async(conn, 1, async |conn, order| {
                order.item_id = 2;
                Order::modify_async(conn, 1, |order| order.amount -= 3).await
            });
        assert_eq!(versionless.await.unwrap().0, Order { id: 1, item_id: 2, amount: 7 });
        let both = Compared::policy().strategy(strategy).retries(2).modify_in_transaction_async(
            conn,
            1,
            async |conn, row| {
                row.stock -= 1;
                Compared::take_async(conn, 1, item::stock, 3, 0..).await
            },
        );
        match strategy {
            Strategy::Optimistic => assert_matches!(both.await, Err(Error::RetriesExhausted { .. })),
            _ => assert_matches!(both.await, Err(Error::WrittenTwice { field: "stock", .. })),
        }
        assert_eq!(load(conn, 1).await.stock, 7);
    }
}

#[scenario]
async fn the_write_of_an_inserts_trigger_is_never_undone() {
    let db = archive();
    db.run(&format!(
        "{TABLES} {}",
        KIND.trigger("t", "AFTER INSERT ON orders", "UPDATE documents SET hits = hits + 1, title = 'b'")
    ));
    let conn = &mut connect(&db.url).await;
    let unseen =
        Labelled::modify_in_transaction_async(conn, 1, async |conn, _| Ok(insert_order(conn, 1).await?));
    assert_matches!(unseen.await, Err(Error::WrittenTwice { field: "title", .. }));
    for strategy in STRATEGIES {
        let same =
            Document::policy().strategy(strategy).modify_in_transaction_async(conn, 1, async |conn, row| {
                row.hits += 10;
                Ok(insert_order(conn, 1).await?)
            });
        assert_matches!(same.await, Err(Error::WrittenTwice { field: "hits", .. }));
    }
    let other = Document::modify_in_transaction_async(conn, 1, async |conn, _| {
        Ok::<_, Error>(insert_order(conn, 1).await?)
    });
    assert_matches!(other.await, Ok((Document { hits: 1, version: 2, .. }, ())));
}

#[scenario]
async fn any_number_of_column_sets_keeps_few_statements_prepared() {
    let db = Database::new(KIND, &format!("{WIDE_TABLE}; INSERT INTO wides (id) VALUES (1)"));
    let (conn, cached) = (&mut connect(&db.url).await, Arc::new(AtomicUsize::new(0)));
    let counter = cached.clone();
    conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
        counter.fetch_add(matches!(event, InstrumentationEvent::CacheQuery { .. }).into(), SeqCst);
    });
    for set in 1..128 {
        let change = |row: &mut Wide| {
            let fields =
                [&mut row.a0, &mut row.a1, &mut row.a2, &mut row.a3, &mut row.a4, &mut row.a5, &mut row.a6];
            fields.into_iter().enumerate().for_each(|(bit, field)| *field += set >> bit & 1);
        };
        Wide::modify_async(conn, 1, change).await.unwrap();
    }
    assert_eq!(Wide::modify_async(conn, 1, |_| {}).await.unwrap().a6, 64);
    assert!(cached.load(SeqCst) < 64 + 10, "{cached:?}");
}
