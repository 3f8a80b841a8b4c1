//! The rows. Each model names its tenant, so a call of diesel-lock that forgets it does not compile.

use bigdecimal::BigDecimal;
use diesel::prelude::*;
use diesel_lock::prelude::*;
use serde::{Deserialize, Serialize, Serializer};

table! {
    products {
        id -> Text, tenant_id -> Text, name -> Text, price -> Numeric, stock -> Integer, deleted -> Bool, version -> BigInt,
    }
}
table! { wallets { id -> Text, tenant_id -> Text, balance -> Numeric, version -> BigInt } }
table! { orders { id -> Text, tenant_id -> Text, wallet_id -> Text, total -> Numeric } }
table! { order_lines (order_id, product_id) { order_id -> Text, product_id -> Text, quantity -> Integer } }

/// A deleted product is hidden from every call, and stays for the orders that refer to it.
#[derive(HasQuery, Versioned, Serialize)]
#[diesel(base_query = products::table.filter(products::deleted.eq(false)))]
pub struct Product {
    pub id: String,
    #[tenant]
    #[serde(skip)]
    pub tenant_id: String,
    pub name: String,
    #[serde(serialize_with = "money")]
    pub price: BigDecimal,
    pub stock: i32,
    #[serde(skip)]
    pub version: i64,
}

#[derive(Insertable, Deserialize)]
#[diesel(table_name = products)]
#[serde(deny_unknown_fields)]
pub struct NewProduct {
    pub name: String,
    pub price: BigDecimal,
    pub stock: i32,
}

#[derive(AsChangeset, Deserialize)]
#[diesel(table_name = products)]
#[serde(deny_unknown_fields)]
pub struct ProductEdit {
    pub name: Option<String>,
    pub price: Option<BigDecimal>,
    pub stock: Option<i32>,
}

#[derive(Queryable, Selectable, Versioned, Serialize)]
pub struct Wallet {
    pub id: String,
    #[tenant]
    #[serde(skip)]
    pub tenant_id: String,
    #[serde(serialize_with = "money")]
    pub balance: BigDecimal,
    #[serde(skip)]
    pub version: i64,
}

#[derive(Queryable, Selectable, Identifiable, Insertable, Versioned, Serialize)]
#[lock(pessimistic)]
pub struct Order {
    pub id: String,
    #[tenant]
    #[serde(skip)]
    pub tenant_id: String,
    pub wallet_id: String,
    #[serde(serialize_with = "money")]
    pub total: BigDecimal,
}

#[derive(Queryable, Selectable, Identifiable, Insertable, Associations, Serialize)]
#[diesel(primary_key(order_id, product_id), belongs_to(Order))]
pub struct OrderLine {
    #[serde(skip)]
    pub order_id: String,
    pub product_id: String,
    pub quantity: i32,
}

/// SQLite gives a decimal back as the nearest float.
pub fn cents(amount: &BigDecimal) -> BigDecimal {
    amount.with_scale_round(2, bigdecimal::RoundingMode::HalfEven)
}

fn money<S: Serializer>(amount: &BigDecimal, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.2}", cents(amount)))
}
