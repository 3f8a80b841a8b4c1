//! The JSON API.

use std::time::Duration;

use axum::extract::{FromRequestParts, Path, State};
use axum::http::header::ETAG;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bigdecimal::BigDecimal;
use diesel::{BelongingToDsl, ExpressionMethods, HasQuery, QueryDsl};
use diesel_async::RunQueryDsl;
use diesel_lock::idempotency::{Key, Once};
use diesel_lock::prelude::*;
use diesel_lock::{Checkout, Error, Expected, Policy};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use crate::database::{Conn, Pool, TENANTS};
use crate::models::*;
use crate::service::{self, Cart, ShopError, Transfer, most_money};

/// A client is waiting, so no call waits long for a lock.
const PATIENCE: Duration = Duration::from_secs(5);
const MOST_ITEMS: usize = 100;

type Answer = Result<Response, ShopError>;

pub fn router(pool: Pool) -> Router {
    Router::new()
        .route("/products", get(list_products).post(add_product))
        .route("/products/{id}", get(show_product).patch(edit_product).delete(remove_product))
        .route("/wallets", post(add_wallet))
        .route("/wallets/{id}", get(show_wallet))
        .route("/orders", post(check_out))
        .route("/orders/{id}", get(show_order))
        .route("/transfers", post(transfer))
        .with_state(pool)
}

/// A real service would take this from a login, and never from a header that any client can set.
struct Tenant(&'static str);

impl<S: Sync> FromRequestParts<S> for Tenant {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let named = |tenant: &&str| parts.headers.get("X-Tenant").is_some_and(|name| name == tenant);
        TENANTS
            .into_iter()
            .find(named)
            .map(Self)
            .ok_or((StatusCode::UNAUTHORIZED, "X-Tenant must name a tenant"))
    }
}

async fn connect(pool: &Pool) -> Result<impl std::ops::DerefMut<Target = Conn>, Error> {
    Ok(Checkout::from(pool.get().await.map_err(|error| Error::Pool(error.into()))?))
}

async fn list_products(State(pool): State<Pool>, Tenant(tenant): Tenant) -> Answer {
    // A plain read is Diesel's, so here the filter is ours to remember.
    let query = Product::query().filter(products::tenant_id.eq(tenant)).order(products::name);
    Ok(Json(query.load(&mut *connect(&pool).await?).await?).into_response())
}

async fn show_product(State(pool): State<Pool>, Tenant(tenant): Tenant, Path(id): Path<Uuid>) -> Answer {
    let query =
        Product::query().filter(products::tenant_id.eq(tenant)).filter(products::id.eq(id.to_string()));
    Ok(tagged(StatusCode::OK, query.get_result::<Product>(&mut *connect(&pool).await?).await?))
}

async fn add_product(
    State(pool): State<Pool>,
    Tenant(tenant): Tenant,
    Json(new): Json<NewProduct>,
) -> Answer {
    check_product(Some(&new.name), Some(&new.price), Some(new.stock))?;
    let values = (new, products::id.eq(Uuid::new_v4().to_string()), products::tenant_id.eq(tenant));
    let product = Product::for_tenant(tenant).insert_new_async(&mut *connect(&pool).await?, values).await?;
    Ok(tagged(StatusCode::CREATED, product))
}

async fn edit_product(
    State(pool): State<Pool>,
    Tenant(tenant): Tenant,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
    Json(edit): Json<ProductEdit>,
) -> Answer {
    check_product(edit.name.as_deref(), edit.price.as_ref(), edit.stock)?;
    let (ours, expected) = (Product::for_tenant(tenant).lock_timeout(PATIENCE), if_match(&headers)?);
    Ok(tagged(
        StatusCode::OK,
        ours.patch_async(&mut *connect(&pool).await?, id.to_string(), expected, edit).await?,
    ))
}

async fn remove_product(
    State(pool): State<Pool>,
    Tenant(tenant): Tenant,
    Path(id): Path<Uuid>,
    headers: HeaderMap,
) -> Answer {
    let (ours, expected) = (Product::for_tenant(tenant).lock_timeout(PATIENCE), if_match(&headers)?);
    ours.patch_async(&mut *connect(&pool).await?, id.to_string(), expected, products::deleted.eq(true))
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewWallet {
    balance: BigDecimal,
}

async fn add_wallet(State(pool): State<Pool>, Tenant(tenant): Tenant, Json(new): Json<NewWallet>) -> Answer {
    check_money(&new.balance)?;
    let values = (
        wallets::id.eq(Uuid::new_v4().to_string()),
        wallets::tenant_id.eq(tenant),
        wallets::balance.eq(new.balance),
    );
    let wallet = Wallet::for_tenant(tenant).insert_new_async(&mut *connect(&pool).await?, values).await?;
    Ok(tagged(StatusCode::CREATED, wallet))
}

async fn show_wallet(State(pool): State<Pool>, Tenant(tenant): Tenant, Path(id): Path<Uuid>) -> Answer {
    let query = wallets::table.find(id.to_string()).filter(wallets::tenant_id.eq(tenant));
    Ok(tagged(StatusCode::OK, query.get_result::<Wallet>(&mut *connect(&pool).await?).await?))
}

async fn show_order(State(pool): State<Pool>, Tenant(tenant): Tenant, Path(id): Path<Uuid>) -> Answer {
    let conn = &mut *connect(&pool).await?;
    let order: Order =
        orders::table.find(id.to_string()).filter(orders::tenant_id.eq(tenant)).get_result(conn).await?;
    let lines: Vec<OrderLine> = OrderLine::belonging_to(&order).load(conn).await?;
    Ok(Json(json!({"order": order, "lines": lines})).into_response())
}

async fn check_out(
    State(pool): State<Pool>,
    Tenant(tenant): Tenant,
    headers: HeaderMap,
    Json(cart): Json<Cart>,
) -> Answer {
    let is_cart =
        (1..=MOST_ITEMS).contains(&cart.items.len()) && cart.items.values().all(|&quantity| quantity > 0);
    require(is_cart, "a cart has from 1 to 100 products, and at least one of each")?;
    let (key, cart) = (key(tenant, &headers, &("checkout", &cart))?, &cart);
    let work = async move |conn: &mut Conn| service::check_out(conn, tenant, cart).await;
    Ok(done(
        "id",
        Policy::new().lock_timeout(PATIENCE).transaction_once_pooled_async(&pool, &key, work).await?,
    ))
}

async fn transfer(
    State(pool): State<Pool>,
    Tenant(tenant): Tenant,
    headers: HeaderMap,
    Json(body): Json<Transfer>,
) -> Answer {
    check_money(&body.amount)?;
    require(body.from != body.to, "a transfer needs two wallets")?;
    let (key, body) = (key(tenant, &headers, &("transfer", &body))?, &body);
    let work = async move |conn: &mut Conn| service::transfer(conn, tenant, body).await;
    Ok(done(
        "balance",
        Policy::new().lock_timeout(PATIENCE).transaction_once_pooled_async(&pool, &key, work).await?,
    ))
}

fn key(tenant: &str, headers: &HeaderMap, request: &impl Serialize) -> Result<Key, ShopError> {
    let key = headers.get("Idempotency-Key").and_then(|key| key.to_str().ok()).unwrap_or_default();
    Key::new(tenant, key, request).map_err(|error| ShopError::Malformed(format!("Idempotency-Key: {error}")))
}

fn if_match(headers: &HeaderMap) -> Result<Expected, ShopError> {
    Expected::if_match(headers).map_err(|error| ShopError::Malformed(error.to_string()))
}

fn require(holds: bool, rule: &str) -> Result<(), ShopError> {
    if holds { Ok(()) } else { Err(ShopError::Malformed(rule.into())) }
}

fn check_money(amount: &BigDecimal) -> Result<(), ShopError> {
    // The scale is looked at first, because arithmetic on a number such as 1e999999999 would take for ever.
    let is_money = (-9..=2).contains(&amount.fractional_digit_count())
        && (BigDecimal::default()..=most_money()).contains(amount);
    require(is_money, "an amount lies between 0 and 1,000,000,000, and has at most two decimal places")
}

fn check_product(
    name: Option<&str>,
    price: Option<&BigDecimal>,
    stock: Option<i32>,
) -> Result<(), ShopError> {
    let is_name = |name: &str| (1..=200).contains(&name.chars().count()) && !name.contains('\0');
    require(name.is_none_or(is_name), "a name has from 1 to 200 characters, and no NUL")?;
    require(stock.is_none_or(|stock| stock >= 0), "the stock is below zero")?;
    price.map_or(Ok(()), check_money)
}

fn tagged(status: StatusCode, row: impl Versioned + Serialize) -> Response {
    (status, [(ETAG, row.version_tag().etag())], Json(row)).into_response()
}

/// A repeat gets the first answer's body, with 200 in place of 201.
fn done(field: &str, outcome: Once<impl Serialize>) -> Response {
    let status = if matches!(outcome, Once::First(_)) { StatusCode::CREATED } else { StatusCode::OK };
    (status, Json(json!({field: outcome.into_inner()}))).into_response()
}

impl IntoResponse for ShopError {
    fn into_response(self) -> Response {
        let (status, text) = match &self {
            Self::Malformed(_) => (StatusCode::BAD_REQUEST, self.to_string()),
            Self::SoldOut(_) | Self::TooPoor => (StatusCode::CONFLICT, self.to_string()),
            Self::Lock(Error::NotFound { .. }) => (StatusCode::NOT_FOUND, "there is no such thing".into()),
            Self::Lock(Error::Stale { .. }) => (StatusCode::PRECONDITION_FAILED, self.to_string()),
            Self::Lock(Error::KeyReused) => (StatusCode::UNPROCESSABLE_ENTITY, self.to_string()),
            Self::Lock(Error::LockUnavailable(_) | Error::RetriesExhausted { .. } | Error::Pool(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "the shop is busy; send the request again".into())
            }
            Self::Lock(Error::OutcomeUnknown(_)) => (StatusCode::BAD_GATEWAY, self.to_string()),
            Self::Lock(error) => {
                eprintln!("{error}");
                (StatusCode::INTERNAL_SERVER_ERROR, "the database failed; nothing was changed".into())
            }
        };
        (status, text).into_response()
    }
}
