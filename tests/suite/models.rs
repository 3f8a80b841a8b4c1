//! The tables that most tests use.

use diesel::prelude::*;
use diesel_lock::prelude::*;

pub const TABLES: &str = "
    CREATE TABLE item (
        id BIGINT PRIMARY KEY,
        name VARCHAR(200) NOT NULL,
        note TEXT,
        stock INTEGER NOT NULL CHECK (stock > -1000),
        status VARCHAR(20) NOT NULL,
        version BIGINT NOT NULL
    );
    CREATE TABLE orders (id BIGINT PRIMARY KEY, item_id BIGINT NOT NULL, amount INTEGER NOT NULL);";

table! {
    item {
        id -> BigInt,
        name -> Text,
        note -> Nullable<Text>,
        stock -> Integer,
        status -> Text,
        version -> BigInt,
    }
}

table! {
    orders {
        id -> BigInt,
        item_id -> BigInt,
        amount -> Integer,
    }
}

allow_tables_to_appear_in_same_query!(item, orders);

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Identifiable, Insertable, Versioned)]
#[diesel(table_name = item, treat_none_as_default_value = false)]
pub struct Item {
    pub id: i64,
    pub name: String,
    pub note: Option<String>,
    pub stock: i32,
    pub status: String,
    pub version: i64,
}

impl Item {
    pub fn new(id: i64, stock: i32) -> Self {
        Self {
            id,
            name: format!("item {id}"),
            note: Some("note".into()),
            stock,
            status: "new".into(),
            version: 1,
        }
    }
}

#[derive(Insertable)]
#[diesel(table_name = item)]
pub struct NewItem<'a> {
    pub id: i64,
    pub name: &'a str,
    pub note: Option<&'a str>,
    pub stock: i32,
    pub status: &'a str,
}

impl NewItem<'_> {
    pub fn new(id: i64) -> Self {
        Self { id, name: "fresh", note: None, stock: 1, status: "new" }
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Insertable, Versioned)]
#[diesel(table_name = orders)]
#[lock(pessimistic)]
pub struct Order {
    pub id: i64,
    pub item_id: i64,
    pub amount: i32,
}

#[derive(Debug, Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = item)]
#[lock(lock_timeout_ms = 50)]
pub struct Impatient {
    pub id: i64,
    pub stock: i32,
    pub version: i64,
}

/// An error type as applications commonly write it.
#[derive(Debug, thiserror::Error)]
pub enum ShopError {
    #[error("sold out")]
    SoldOut,
    #[error(transparent)]
    Lock(#[from] diesel_lock::Error),
    #[error(transparent)]
    Diesel(#[from] diesel::result::Error),
}
