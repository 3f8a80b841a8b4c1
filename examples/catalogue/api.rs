//! The JSON API, and the page that uses it.

use axum::extract::{FromRequestParts, Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use diesel_lock::{Error, Expected, IfMatchError, Versioned};

use crate::checkout;
use crate::store::{Edit, Product, Store};

pub fn router<S: Store>(store: S) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"))))
        .route("/checkout.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("checkout.js"))))
        .route(
            "/products/{id}/lock",
            get(checkout::show::<S>)
                .post(checkout::take::<S>)
                .put(checkout::renew::<S>)
                .delete(checkout::release::<S>),
        )
        .route("/products", get(list::<S>))
        .route("/products/{id}", get(show::<S>).patch(edit::<S>).delete(remove::<S>))
        .fallback(async || Failure(StatusCode::NOT_FOUND, "There is nothing at this address.".into()))
        .with_state(store)
}

/// `Path<i64>`, with a refusal that a person can read.
pub struct Id(pub i64);

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let reason = "That is not a product's id. An id is a whole number that fits in 64 bits, such as 1.";
        match Path::from_request_parts(parts, state).await {
            Ok(Path(id)) => Ok(Self(id)),
            Err(_) => Err(Failure(StatusCode::BAD_REQUEST, reason.into())),
        }
    }
}

async fn list<S: Store>(State(store): State<S>) -> Result<Json<Vec<Product>>, Failure> {
    Ok(Json(store.list().await?))
}

async fn show<S: Store>(State(store): State<S>, Id(id): Id) -> Result<Response, Failure> {
    Ok(tagged(StatusCode::OK, store.find(id).await?))
}

async fn edit<S: Store>(
    State(store): State<S>,
    Id(id): Id,
    headers: HeaderMap,
    Json(edit): Json<Edit>,
) -> Result<Response, Failure> {
    let expected = Expected::if_match(&headers)?;
    validate(&edit).map_err(|reason| Failure(StatusCode::UNPROCESSABLE_ENTITY, reason.into()))?;
    match store.edit(id, expected, checkout::token(&headers), edit).await {
        Ok(saved) => Ok(tagged(StatusCode::OK, saved)),
        Err(error) => refusal(&store, id, error).await,
    }
}

async fn remove<S: Store>(
    State(store): State<S>,
    Id(id): Id,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    match store.remove(id, Expected::if_match(&headers)?, checkout::token(&headers)).await {
        Ok(()) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error) => refusal(&store, id, error).await,
    }
}

fn validate(edit: &Edit) -> Result<(), &'static str> {
    let unfit = |text: &String| text.contains('\0') || text.chars().count() > 10_000;
    if edit.name.as_ref().is_some_and(|name| name.trim().is_empty()) {
        Err("The name is empty.")
    } else if edit.name.iter().chain(&edit.description).any(unfit) {
        Err("A text may have 10,000 characters, and no NUL.")
    } else if edit.stock.is_some_and(|stock| stock < 0) {
        Err("The stock is below zero.")
    } else {
        Ok(())
    }
}

/// A stale write is answered with the stored product, which is all that a client needs to merge.
async fn refusal(store: &impl Store, id: i64, error: anyhow::Error) -> Result<Response, Failure> {
    match error.downcast_ref() {
        Some(Error::Stale { .. }) => Ok(tagged(StatusCode::PRECONDITION_FAILED, store.find(id).await?)),
        _ => Err(error.into()),
    }
}

fn tagged(status: StatusCode, product: Product) -> Response {
    (status, [(ETAG, product.version_tag().etag())], [(CACHE_CONTROL, "no-cache")], Json(product))
        .into_response()
}

pub struct Failure(pub StatusCode, pub String);

impl From<IfMatchError> for Failure {
    fn from(error: IfMatchError) -> Self {
        Self(error.status(), error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let (status, reason) = match error.downcast_ref() {
            Some(Error::NotFound { .. }) => {
                (StatusCode::NOT_FOUND, "There is no such product. It may have been deleted.")
            }
            Some(Error::Busy) => (StatusCode::LOCKED, "Someone else has checked this product out."),
            Some(Error::LockLost) => {
                (StatusCode::LOCKED, "Your check-out has ended, or someone has taken it over.")
            }
            Some(Error::OutcomeUnknown(_)) => (
                StatusCode::BAD_GATEWAY,
                "The database's reply was lost, so the change may or may not be stored. It is safe to try again.",
            ),
            Some(error) if is_locked(error) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "Someone else has locked the database. Nothing was changed; try again in a moment.",
            ),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "The database failed. Nothing was changed."),
        };
        if status.is_server_error() {
            eprintln!("{error:#}");
        }
        Self(status, reason.into())
    }
}

fn is_locked(error: &Error) -> bool {
    match error {
        Error::LockUnavailable(_) | Error::Conflict(_) | Error::RetriesExhausted { .. } => true,
        // The reads are plain Diesel, which drops the error numbers of MySQL and MariaDB.
        Error::Database(source) => source.to_string().contains("Lock wait timeout"),
        _ => false,
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
