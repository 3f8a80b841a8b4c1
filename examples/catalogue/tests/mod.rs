//! The API through its router. `tests/run adopt` runs the ignored tests too.

mod browser;

use std::any::Any;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection};
use diesel_lock::migration::Migration;
use diesel_lock_tests::{Database, Kind, Relay};
use serde_json::{Value, json};
use tower::ServiceExt;

const SERVERS: [Kind; 3] = [Kind::Postgres, Kind::Mysql, Kind::Mariadb];

/// Gives the status, the ETag and the body. A body that is not JSON is given as a string.
async fn send(app: &Router, request: &str, if_match: Option<&str>, body: Value) -> (u16, String, Value) {
    let (method, path) = request.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(path).header("Content-Type", "application/json");
    if let Some(tags) = if_match {
        // A lock's token can follow a semicolon.
        let (tags, token) = tags.split_once(';').map_or((tags, None), |(tags, token)| (tags, Some(token)));
        request = token
            .into_iter()
            .fold(request.header("If-Match", tags), |request, token| request.header("Lock-Token", token));
    }
    let response = app.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    let etag = head.headers.get("ETag").map_or("", |etag| etag.to_str().unwrap()).into();
    let text = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
    (head.status.as_u16(), etag, serde_json::from_str(&text).unwrap_or(Value::String(text)))
}

#[track_caller]
fn assert_says(answer: &(u16, String, Value), status: u16, words: &str) {
    assert!(answer.0 == status && answer.2.as_str().is_some_and(|text| text.contains(words)), "{answer:?}");
}

/// Runs statements as another program would. Its locks last until the result is dropped.
async fn session(kind: Kind, db: &Database, sql: &str) -> diesel::QueryResult<Box<dyn Any + Send>> {
    async fn on<C: AsyncConnection + 'static>(
        url: &str,
        sql: &str,
    ) -> diesel::QueryResult<Box<dyn Any + Send>> {
        let mut conn = C::establish(url).await.unwrap();
        conn.batch_execute(sql).await?;
        Ok(Box::new(conn))
    }
    match kind {
        Kind::Sqlite => on::<SyncConnectionWrapper<diesel::SqliteConnection>>(&db.url, sql).await,
        Kind::Postgres => on::<AsyncPgConnection>(&db.url, sql).await,
        Kind::Mysql => on::<AsyncMysqlConnection>(&db.url, sql).await,
        Kind::Mariadb => on::<AsyncMariadbConnection>(&db.url, sql).await,
    }
}

/// Side by side, because a test may spend its time waiting for a lock.
async fn on_the_servers<F: Future<Output = ()> + Send + 'static>(test: impl Fn(Kind) -> F) {
    SERVERS.map(test).into_iter().collect::<tokio::task::JoinSet<_>>().join_all().await;
}

async fn get(app: &Router) -> (u16, String, Value) {
    send(app, "GET /products/1", None, Value::Null).await
}

async fn writes_need_the_current_etag(kind: Kind) {
    let db = Database::new(kind, "SELECT 1");
    let app = &crate::app(&db.url).await.unwrap();
    let (_, first, _) = get(app).await;
    let patch = async |tags: Option<&str>, body| send(app, "PATCH /products/1", tags, body).await;
    for (tags, body, status) in [
        (None, json!({"stock": 0}), 428),
        (Some("1"), json!({"stock": 0}), 400),
        (Some("W/\"1\""), json!({"stock": 0}), 412),
        (Some(&first), json!({"version": 7}), 422),
        (Some(&first), json!({"stock": -1}), 422),
        (Some(&first), json!({"name": "a\0"}), 422),
    ] {
        assert_eq!(patch(tags, body).await.0, status, "{tags:?}");
    }

    let (status, second, saved) = patch(Some(&first), json!({"name": "Pot"})).await;
    assert_eq!((status, &saved["name"], &saved["stock"]), (200, &json!("Pot"), &json!(12)));
    assert_eq!(patch(Some(&first), json!({"stock": 0})).await, (412, second.clone(), saved));

    db.run("UPDATE product SET stock = 11");
    assert_eq!(send(app, "DELETE /products/1", Some(&second), Value::Null).await.0, 412);
    assert_eq!(send(app, "DELETE /products/1", None, Value::Null).await.0, 428);
    let (_, third, _) = get(&crate::app(&db.url).await.unwrap()).await;
    assert_eq!(send(app, "DELETE /products/1", Some(&third), Value::Null).await.0, 204);
    assert_eq!([get(app).await.0, patch(Some("*"), json!({})).await.0], [404, 404]);
}

async fn only_the_holder_writes_a_product_that_is_checked_out(kind: Kind) {
    let db = Database::new(kind, "SELECT 1");
    let app = &crate::app(&db.url).await.unwrap();
    let (before, take) = (get(app).await, async |body| send(app, "POST /products/1/lock", None, body).await);
    let under = |taken: (_, _, Value)| format!("*;{}", taken.2["token"].as_str().unwrap());
    let first = under(take(json!({"owner": "first"})).await);
    assert_says(&take(json!({"owner": "second"})).await, 423, "checked this product out");
    assert_eq!(send(app, "PUT /products/1/lock", Some(&first), Value::Null).await.0, 204);
    assert_eq!(get(app).await, before);

    let second = under(take(json!({"owner": "second", "take_over": true})).await);
    assert_eq!(send(app, "GET /products/1/lock", None, Value::Null).await.2["owner"], "second");
    for (request, headers, status) in [
        ("PATCH /products/1", "*", 423),
        ("PATCH /products/1", &first, 423),
        ("DELETE /products/1", &first, 423),
        ("PATCH /products/2", &second, 423),
        ("PATCH /products/1", &second, 200),
        ("DELETE /products/1/lock", &second, 204),
        ("PATCH /products/1", "*", 200),
    ] {
        assert_eq!(
            send(app, request, Some(headers), json!({"stock": 1})).await.0,
            status,
            "{request} {headers}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_only_the_holder_writes_a_product_that_is_checked_out() {
    only_the_holder_writes_a_product_that_is_checked_out(Kind::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_only_the_holder_writes_a_product_that_is_checked_out() {
    on_the_servers(only_the_holder_writes_a_product_that_is_checked_out).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_writes_need_the_current_etag() {
    writes_need_the_current_etag(Kind::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_writes_need_the_current_etag() {
    for kind in SERVERS {
        writes_need_the_current_etag(kind).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_many_writers_with_one_etag_one_wins() {
    let db = Database::new(Kind::Sqlite, "SELECT 1");
    let app = crate::app(&db.url).await.unwrap();
    let mut writers = tokio::task::JoinSet::new();
    for stock in 0..16 {
        let app = app.clone();
        writers.spawn(async move {
            send(&app, "PATCH /products/1", Some("\"1\""), json!({"stock": stock})).await
        });
    }
    let mut answers = writers.join_all().await;
    answers.sort_by_key(|answer| answer.0);
    assert_eq!(answers[0], get(&app).await);
    assert!(answers[1..].iter().all(|answer| answer.0 == 412), "{answers:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_does_not_start_on_a_table_without_its_trigger() {
    let db = Database::new(Kind::Sqlite, "SELECT 1");
    drop(crate::app(&db.url).await.unwrap());
    db.run("DROP TRIGGER diesel_lock_update_product");
    assert!(crate::app(&db.url).await.unwrap_err().to_string().contains("CREATE TRIGGER"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_id_is_refused_in_plain_words() {
    let db = Database::new(Kind::Sqlite, "SELECT 1");
    let app = crate::app(&db.url).await.unwrap();
    for (id, status, words) in [
        ("abc", 400, "not a product's id"),
        ("1.5", 400, "not a product's id"),
        ("%FF", 400, "not a product's id"),
        ("9223372036854775808", 400, "not a product's id"),
        ("9223372036854775807", 404, "no such product"),
        ("-1", 404, "no such product"),
        ("", 404, "nothing at this address"),
    ] {
        for method in ["GET", "PATCH", "DELETE"] {
            let answer = send(&app, &format!("{method} /products/{id}"), Some("*"), json!({})).await;
            assert_says(&answer, status, words);
        }
    }
}

async fn a_locked_database_is_named(kind: Kind) {
    let db = Database::new(kind, "SELECT 1");
    let app = &crate::app(&db.url).await.unwrap();
    let before = get(app).await;
    let patch = async || send(app, "PATCH /products/1", Some(&before.1), json!({"stock": 0})).await;

    let row_lock = session(kind, &db, "BEGIN; UPDATE product SET stock = 7").await.unwrap();
    let delete = send(app, "DELETE /products/1", Some(&before.1), Value::Null);
    for answer in <[_; 2]>::from(tokio::join!(patch(), delete)) {
        assert_says(&answer, 503, "locked the database");
    }
    assert_eq!(get(app).await, before);
    drop(row_lock);

    // In WAL mode nothing keeps SQLite's readers out.
    if kind != Kind::Sqlite {
        let sql = kind.pick("", "BEGIN; LOCK TABLE product", "LOCK TABLES product WRITE");
        let _table_lock = session(kind, &db, sql).await.unwrap();
        let list = send(app, "GET /products", None, Value::Null);
        for answer in <[_; 3]>::from(tokio::join!(patch(), get(app), list)) {
            assert_says(&answer, 503, "locked the database");
        }
    }
    assert_eq!(patch().await.0, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_a_locked_database_is_named() {
    a_locked_database_is_named(Kind::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_a_locked_database_is_named() {
    on_the_servers(a_locked_database_is_named).await;
}

/// Drops each reply of a save in turn. SQLite has none to drop.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_a_lost_reply_is_never_taken_for_a_failure() {
    on_the_servers(async |kind| {
        let db = Database::new(kind, "SELECT 1");
        let relay = Relay::new(&db.url, Duration::ZERO);
        let app = &crate::app(&relay.url).await.unwrap();
        let mut stored_in_doubt = 0;
        // A read of the catalog adds replies to a round, so one sweep can step over the reply to the commit.
        for (sweep, passed) in (0..5).flat_map(|sweep| (0..24).map(move |passed| (sweep, passed))) {
            if sweep > 0 && stored_in_doubt > 0 {
                break;
            }
            // This prepares the statements on a new connection, so that each round has the same replies.
            let etag = send(app, "PATCH /products/1", Some("*"), json!({"stock": 0})).await.1;
            let etag = send(app, "PATCH /products/1", Some(&etag), json!({"stock": 0})).await.1;
            let change = json!({"stock": 1});
            relay.cut_after(passed);
            let answer = send(app, "PATCH /products/1", Some(&etag), change.clone()).await;
            relay.cut_after(usize::MAX / 2);
            let is_stored = get(app).await.2["stock"] == change["stock"];
            match answer.0 {
                200 => assert!(is_stored),
                502 => {
                    assert_says(&answer, 502, "may or may not be stored");
                    let again = send(app, "PATCH /products/1", Some(&etag), change).await;
                    assert_eq!(again.0, if is_stored { 412 } else { 200 });
                    stored_in_doubt += usize::from(is_stored);
                }
                _ => {
                    assert_says(&answer, 500, "Nothing was changed");
                    assert!(!is_stored, "{kind:?}, after {passed} replies");
                }
            }
        }
        assert!(stored_in_doubt > 0, "{kind:?} lost no reply to a stored save");
    })
    .await;
}

async fn the_table_refuses_bad_rows_from_other_programs(kind: Kind) {
    let db = Database::new(kind, "SELECT 1");
    drop(crate::app(&db.url).await.unwrap());
    let enforce = kind.pick("PRAGMA foreign_keys = ON;", "", "");
    for (change, is_valid) in
        [("stock = -1", false), ("category_id = 9", false), ("stock = 0, category_id = 2", true)]
    {
        let result = session(kind, &db, &format!("{enforce}UPDATE product SET {change}")).await;
        assert_eq!(result.is_ok(), is_valid, "{kind:?}: {change}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_the_table_refuses_bad_rows_from_other_programs() {
    the_table_refuses_bad_rows_from_other_programs(Kind::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_the_table_refuses_bad_rows_from_other_programs() {
    on_the_servers(the_table_refuses_bad_rows_from_other_programs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_without_categories_still_opens() {
    let table = "
        CREATE TABLE product (id BIGINT PRIMARY KEY, name TEXT NOT NULL, description TEXT NOT NULL, stock INTEGER NOT NULL);
        INSERT INTO product VALUES (1, 'Urn', '', 3)";
    let db = Database::new(Kind::Sqlite, table);
    db.run(&Migration::new("product").scripts(Kind::Sqlite.database()).unwrap().up);
    let app = &crate::app(&db.url).await.unwrap();
    let etag = get(app).await.1;
    assert_eq!(send(app, "PATCH /products/1", Some(&etag), json!({"stock": -1})).await.0, 422);
    let saved = send(app, "PATCH /products/1", Some(&etag), json!({"stock": 2})).await.2;
    assert_eq!(saved, json!({"id": 1, "name": "Urn", "description": "", "stock": 2}));
}
