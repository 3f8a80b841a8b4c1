//! The checkout and the transfer. Each runs in a transaction that an idempotency key makes safe to repeat.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;
use diesel_async::RunQueryDsl;
use diesel_lock::prelude::*;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::database::Conn;
use crate::models::*;

#[derive(Debug, thiserror::Error)]
pub enum ShopError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0} is sold out")]
    SoldOut(String),
    #[error("the wallet holds too little")]
    TooPoor,
    #[error(transparent)]
    Lock(#[from] diesel_lock::Error),
}

impl From<diesel::result::Error> for ShopError {
    fn from(error: diesel::result::Error) -> Self {
        Self::Lock(error.into())
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cart {
    pub wallet: Uuid,
    /// How many of each product.
    pub items: BTreeMap<Uuid, i32>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    pub from: Uuid,
    pub to: Uuid,
    pub amount: BigDecimal,
}

/// Gives the id of the new order.
pub async fn check_out(conn: &mut Conn, tenant: &str, cart: &Cart) -> Result<String, ShopError> {
    // Every checkout locks its products in key order, then its wallet, and inserts last. So none can deadlock.
    let keys: Vec<_> = cart.items.keys().map(Uuid::to_string).collect();
    let mut items = Product::for_tenant(tenant).lock().no_key().find_all_async(conn, keys).await?;
    let (id, mut total, mut lines) = (Uuid::new_v4().to_string(), BigDecimal::default(), Vec::new());
    for (item, &quantity) in items.iter_mut().zip(cart.items.values()) {
        if item.stock < quantity {
            return Err(ShopError::SoldOut(item.name.clone()));
        }
        item.stock -= quantity;
        total += cents(&item.price) * quantity;
        lines.push(OrderLine { order_id: id.clone(), product_id: item.id.clone(), quantity });
    }
    Product::for_tenant(tenant).update_all_optimistic_async(conn, items).await?;
    pay(conn, tenant, cart.wallet, total.clone()).await?;

    let order = Order { id: id.clone(), tenant_id: tenant.into(), wallet_id: cart.wallet.to_string(), total };
    diesel::insert_into(orders::table).values(order).execute(conn).await?;
    for line in lines {
        diesel::insert_into(order_lines::table).values(line).execute(conn).await?;
    }
    Ok(id)
}

/// Gives the payer's new balance.
pub async fn transfer(conn: &mut Conn, tenant: &str, transfer: &Transfer) -> Result<BigDecimal, ShopError> {
    let [from, to] = [transfer.from, transfer.to].map(|id| id.to_string());
    Wallet::for_tenant(tenant).lock().no_key().find_all_async(conn, [from, to.clone()]).await?;
    let payer = pay(conn, tenant, transfer.from, transfer.amount.clone()).await?;
    let paid = Wallet::for_tenant(tenant).add_async(
        conn,
        to,
        wallets::balance,
        transfer.amount.clone(),
        ..=most_money(),
    );
    paid.await?
        .into_result()
        .map_err(|_| ShopError::Malformed("the other wallet cannot hold that much".into()))?;
    Ok(cents(&payer.balance))
}

async fn pay(conn: &mut Conn, tenant: &str, wallet: Uuid, amount: BigDecimal) -> Result<Wallet, ShopError> {
    let paid = Wallet::for_tenant(tenant).take_async(
        conn,
        wallet.to_string(),
        wallets::balance,
        amount,
        BigDecimal::default()..,
    );
    paid.await?.into_result().map_err(|_| ShopError::TooPoor)
}

pub fn most_money() -> BigDecimal {
    BigDecimal::from(1_000_000_000)
}
