//! The API through its router. `tests/run adopt` runs the ignored tests too.

mod browser;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use diesel_lock_tests::{Database, Kind};
use serde_json::{Value, json};
use tower::ServiceExt;

/// Gives the status, the ETag and the body.
async fn send(app: &Router, request: &str, if_match: Option<&str>, body: Value) -> (u16, String, Value) {
    let (method, path) = request.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(path).header("Content-Type", "application/json");
    if let Some(tags) = if_match {
        request = request.header("If-Match", tags);
    }
    let response = app.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap();
    let (head, body) = response.into_parts();
    let etag = head.headers.get("ETag").map_or("", |etag| etag.to_str().unwrap()).into();
    (
        head.status.as_u16(),
        etag,
        serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap_or_default(),
    )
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

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_writes_need_the_current_etag() {
    writes_need_the_current_etag(Kind::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_writes_need_the_current_etag() {
    for kind in [Kind::Postgres, Kind::Mysql, Kind::Mariadb] {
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
