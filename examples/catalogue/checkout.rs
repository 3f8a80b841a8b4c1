//! The API of the edit lock, with which one person checks a product out for ten minutes.

use std::time::UNIX_EPOCH;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{Failure, Id};
use crate::store::{LockChange, Store};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    owner: String,
    #[serde(default)]
    take_over: bool,
}

/// A token that is not text holds no lock.
pub fn token(headers: &HeaderMap) -> Option<String> {
    headers.get("Lock-Token").map(|token| token.to_str().unwrap_or_default().into())
}

pub async fn show<S: Store>(State(store): State<S>, Id(id): Id) -> Result<Json<Value>, Failure> {
    Ok(Json(store.holder(id).await?.map_or(Value::Null, |holder| {
        json!({"owner": holder.owner, "until": holder.until.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()})
    })))
}

pub async fn take<S: Store>(
    State(store): State<S>,
    Id(id): Id,
    Json(request): Json<Request>,
) -> Result<Json<Value>, Failure> {
    let Request { owner, take_over } = request;
    if owner.trim().is_empty() || owner.len() > 200 {
        return Err(Failure(
            StatusCode::UNPROCESSABLE_ENTITY,
            "Give your name, in at most 200 bytes.".into(),
        ));
    }
    let change = if take_over { LockChange::TakeOver(owner) } else { LockChange::Take(owner) };
    Ok(Json(json!({"token": store.change_lock(id, change).await?})))
}

pub async fn renew<S: Store>(
    State(store): State<S>,
    Id(id): Id,
    headers: HeaderMap,
) -> Result<StatusCode, Failure> {
    store.change_lock(id, LockChange::Renew(token(&headers).unwrap_or_default())).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn release<S: Store>(
    State(store): State<S>,
    Id(id): Id,
    headers: HeaderMap,
) -> Result<StatusCode, Failure> {
    store.change_lock(id, LockChange::Release(token(&headers).unwrap_or_default())).await?;
    Ok(StatusCode::NO_CONTENT)
}
