//! The API through its router. `tests/run adopt` runs the ignored test too.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use diesel_lock_tests::{Database, Kind};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::{api, database};

#[derive(Clone)]
struct Client {
    app: Router,
    tenant: &'static str,
}

impl Client {
    /// `header` is both the `If-Match` and the `Idempotency-Key`.
    async fn send(&self, request: &str, header: &str, body: Value) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path).header("Content-Type", "application/json");
        let request = request
            .header("X-Tenant", self.tenant)
            .header("If-Match", header)
            .header("Idempotency-Key", header);
        let response =
            self.app.clone().oneshot(request.body(Body::from(body.to_string())).unwrap()).await.unwrap();
        let (status, bytes) =
            (response.status().as_u16(), to_bytes(response.into_body(), usize::MAX).await.unwrap());
        (status, serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
    }

    async fn create(&self, path: &str, body: Value) -> String {
        let (status, created) = self.send(&format!("POST {path}"), "first", body).await;
        assert_eq!(status, 201, "{created}");
        created["id"].as_str().unwrap().into()
    }

    async fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), "", Value::Null).await.1
    }

    /// Gives a product, a wallet, and an order of one unit. Both tenants use the same idempotency key for it.
    async fn set_up(&self) -> [String; 3] {
        let product =
            self.create("/products", json!({"name": self.tenant, "price": "19.99", "stock": 4})).await;
        let wallet = self.create("/wallets", json!({"balance": "100.10"})).await;
        let order = self.create("/orders", json!({"wallet": wallet, "items": {&product: 1}})).await;
        [product, wallet, order]
    }

    async fn state(&self, [_, wallet, order]: &[String; 3]) -> [Value; 3] {
        [
            self.get("/products").await,
            self.get(&format!("/wallets/{wallet}")).await,
            self.get(&format!("/orders/{order}")).await,
        ]
    }
}

async fn open(db: &Database) -> [Client; 2] {
    let app = api::router(database::open(&db.url).await.unwrap());
    database::TENANTS.map(|tenant| Client { app: app.clone(), tenant })
}

async fn no_endpoint_tells_another_tenants_row_from_a_missing_one(kind: Kind) {
    let db = Database::new(kind, "SELECT 1");
    let [north, south] = open(&db).await;
    let (ours, theirs) = (north.set_up().await, south.set_up().await);
    let before = [north.state(&ours).await, south.state(&theirs).await];
    assert_eq!(before[0][0], json!([{"id": ours[0], "name": "north", "price": "19.99", "stock": 3}]));
    assert_eq!(
        (&before[0][1]["balance"], &before[0][2]["lines"][0]["quantity"]),
        (&json!("80.11"), &json!(1))
    );

    for [product, wallet, order] in [theirs.clone(), [(); 3].map(|()| uuid::Uuid::new_v4().to_string())] {
        let mut requests = vec![
            (format!("GET /products/{product}"), "", Value::Null),
            (format!("GET /wallets/{wallet}"), "", Value::Null),
            (format!("GET /orders/{order}"), "", Value::Null),
            ("POST /orders".into(), "k", json!({"wallet": ours[1], "items": {&product: 1, &ours[0]: 1}})),
            ("POST /orders".into(), "k", json!({"wallet": ours[1], "items": {&product: 999}})),
            ("POST /orders".into(), "k", json!({"wallet": wallet, "items": {&ours[0]: 1}})),
            ("POST /transfers".into(), "k", json!({"from": wallet, "to": ours[1], "amount": "999"})),
            ("POST /transfers".into(), "k", json!({"from": ours[1], "to": wallet, "amount": "1"})),
        ];
        for tag in ["*", "\"1\""] {
            requests.push((format!("PATCH /products/{product}"), tag, json!({"stock": 0})));
            requests.push((format!("DELETE /products/{product}"), tag, Value::Null));
        }
        for (request, header, body) in requests {
            assert_eq!(
                north.send(&request, header, body).await,
                (404, json!("there is no such thing")),
                "{request}"
            );
        }
    }
    for (request, body) in [
        (format!("PATCH /products/{}", ours[0]), json!({"tenant_id": "south"})),
        ("POST /products".into(), json!({"name": "x", "price": "1", "stock": 1, "tenant_id": "south"})),
        ("POST /wallets".into(), json!({"balance": "1", "tenant_id": "south"})),
    ] {
        assert_eq!(north.send(&request, "*", body).await.0, 422, "{request}");
    }
    assert_eq!(
        Client { tenant: "west", ..north.clone() }.send("GET /products", "", Value::Null).await.0,
        401
    );
    assert_eq!([north.state(&ours).await, south.state(&theirs).await], before);
}

/// Sends one request twice under each of some keys, all at once, and gives the statuses in order.
async fn storm(client: &Client, request: &'static str, keys: usize, body: Value) -> Vec<u16> {
    let mut calls = tokio::task::JoinSet::new();
    for key in (0..keys).chain(0..keys) {
        let (client, body) = (client.clone(), body.clone());
        calls.spawn(async move { client.send(request, &format!("{request} {key}"), body).await.0 });
    }
    let mut statuses = calls.join_all().await;
    statuses.sort_unstable();
    statuses
}

async fn repeats_move_no_money_twice_and_a_deleted_product_is_gone(kind: Kind) {
    let db = Database::new(kind, "SELECT 1");
    let [north, _] = open(&db).await;
    let ids @ [product, wallet, order] = &north.set_up().await;
    let cart = json!({"wallet": wallet, "items": {product: 1}});
    assert_eq!(
        storm(&north, "POST /orders", 4, cart.clone()).await,
        [200, 200, 200, 201, 201, 201, 409, 409]
    );
    let other = north.create("/wallets", json!({"balance": "0"})).await;
    let transfer = |amount| json!({"from": wallet, "to": other, "amount": amount});
    assert_eq!(storm(&north, "POST /transfers", 3, transfer("10.07")).await, [200, 200, 201, 201, 409, 409]);
    assert_eq!(north.get(&format!("/wallets/{other}")).await["balance"], "20.14");
    for (key, amount, status) in
        [("first", "0", 422), ("", "1", 400), ("k", "0.001", 400), ("k", "1e999999999", 400)]
    {
        assert_eq!(north.send("POST /transfers", key, transfer(amount)).await.0, status, "{key} {amount}");
    }

    let delete = format!("DELETE /products/{product}");
    for (tag, status) in [("\"0\"", 412), ("*", 204), ("*", 404)] {
        assert_eq!(north.send(&delete, tag, Value::Null).await.0, status);
    }
    assert_eq!(north.send("POST /orders", "new", cart.clone()).await.0, 404);
    assert_eq!(north.send("POST /orders", "first", cart).await, (200, json!({"id": order})));
    let [products, wallet, order] = north.state(ids).await;
    assert_eq!(
        [&products, &wallet["balance"], &order["order"]["total"]],
        [&json!([]), &json!("0.00"), &json!("19.99")]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_tenants_stay_apart_and_repeats_are_safe() {
    no_endpoint_tells_another_tenants_row_from_a_missing_one(Kind::Sqlite).await;
    repeats_move_no_money_twice_and_a_deleted_product_is_gone(Kind::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the servers"]
async fn on_the_servers_tenants_stay_apart_and_repeats_are_safe() {
    for kind in [Kind::Postgres, Kind::Mysql, Kind::Mariadb] {
        no_endpoint_tells_another_tenants_row_from_a_missing_one(kind).await;
        repeats_move_no_money_twice_and_a_deleted_product_is_gone(kind).await;
    }
}
