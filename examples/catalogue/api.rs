//! The JSON API, and the page that uses it.

use axum::extract::{Path, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use diesel_lock::{Error, Expected, IfMatchError, Versioned};

use crate::store::{Edit, Product, Store};

pub fn router<S: Store>(store: S) -> Router {
    Router::new()
        .route("/", get(Html(include_str!("page.html"))))
        .route("/page.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("page.js"))))
        .route("/products", get(list::<S>))
        .route("/products/{id}", get(show::<S>).patch(edit::<S>).delete(remove::<S>))
        .with_state(store)
}

async fn list<S: Store>(State(store): State<S>) -> Result<Json<Vec<Product>>, Failure> {
    Ok(Json(store.list().await?))
}

async fn show<S: Store>(State(store): State<S>, Path(id): Path<i64>) -> Result<Response, Failure> {
    Ok(tagged(StatusCode::OK, store.find(id).await?))
}

async fn edit<S: Store>(
    State(store): State<S>,
    Path(id): Path<i64>,
    headers: HeaderMap,
    Json(edit): Json<Edit>,
) -> Result<Response, Failure> {
    let expected = Expected::if_match(&headers)?;
    validate(&edit).map_err(|reason| Failure(StatusCode::UNPROCESSABLE_ENTITY, reason.into()))?;
    match store.edit(id, expected, edit).await {
        Ok(saved) => Ok(tagged(StatusCode::OK, saved)),
        Err(error) => refusal(&store, id, error).await,
    }
}

async fn remove<S: Store>(
    State(store): State<S>,
    Path(id): Path<i64>,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    match store.remove(id, Expected::if_match(&headers)?).await {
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

struct Failure(StatusCode, String);

impl From<IfMatchError> for Failure {
    fn from(error: IfMatchError) -> Self {
        Self(error.status(), error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        if let Some(Error::NotFound { .. }) = error.downcast_ref() {
            return Self(StatusCode::NOT_FOUND, "There is no such product. It may have been deleted.".into());
        }
        eprintln!("{error:#}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, "The database failed.".into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}
