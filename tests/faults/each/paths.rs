//! One call through each write path.

use diesel_lock::idempotency::Key;
use diesel_lock::prelude::*;
use diesel_lock::{Changed, Guarded, Isolation, OnConflict, Policy, Strategy};

use super::*;
use crate::coordinator::PATIENCE;
use crate::workload::Leg;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("refused")]
    Refused,
    #[error(transparent)]
    Lock(#[from] Error),
}

impl From<diesel::result::Error> for Failure {
    fn from(error: diesel::result::Error) -> Self {
        Self::Lock(error.into())
    }
}

#[derive(Clone, Copy)]
pub struct Choices {
    strategy: Strategy,
    isolation: Option<Isolation>,
}

impl Choices {
    pub fn new(random: &mut fastrand::Rng) -> Self {
        let levels = [Isolation::ReadCommitted, Isolation::RepeatableRead, Isolation::Serializable];
        Self {
            strategy: [Strategy::Optimistic, Strategy::Pessimistic, Strategy::Adaptive][random.usize(..3)],
            isolation: levels.get(random.usize(..=3)).copied(),
        }
    }

    fn isolated<M>(self, policy: Policy<M>) -> Policy<M> {
        self.isolation.map_or(policy, |level| policy.isolation(level))
    }
}

fn add(row: &mut Account, amount: i64) -> Result<(), Failure> {
    row.balance += amount;
    if row.balance < 0 { Err(Failure::Refused) } else { Ok(()) }
}

/// The row with its part of the call added.
fn changed(mut row: Account, call: &Call) -> Result<Account, Failure> {
    let Leg(_, amount) = *call.legs.iter().find(|leg| leg.0 == row.id).unwrap();
    add(&mut row, amount).map(|()| row)
}

fn stamped(row: Account, call: &Call) -> Result<Account, Failure> {
    changed(Account { stamp: call.id, ..row }, call)
}

fn applied(outcome: Guarded<Account>) -> Result<Account, Failure> {
    outcome.into_result().map_err(|_| Failure::Refused)
}

fn keys(call: &Call) -> Vec<i64> {
    call.legs.iter().map(|leg| leg.0).collect()
}

#[flavor]
async fn load(conn: &mut Conn, call: &Call) -> QueryResult<Vec<Account>> {
    let (first, last) = (keys(call).into_iter().min().unwrap(), keys(call).into_iter().max().unwrap());
    accounts::table.filter(accounts::id.between(first, last)).load(conn).await
}

#[flavor]
async fn insert_receipts(conn: &mut Conn, call: &Call) -> QueryResult<()> {
    for account in keys(call) {
        diesel::insert_into(receipts::table)
            .values(Receipt { call_id: call.id, account })
            .execute(conn)
            .await?;
    }
    Ok(())
}

/// Writes a row with no check at all.
#[flavor]
async fn overwrite(conn: &mut Conn, mut row: Account) -> QueryResult<Account> {
    use accounts::{balance, stamp, version};
    row.version += 1;
    let values = (balance.eq(row.balance), stamp.eq(row.stamp), version.eq(row.version));
    diesel::update(accounts::table.find(row.id)).set(values).execute(conn).await?;
    Ok(row)
}

#[flavor]
pub async fn make(client: &Client, call: &Call, choices: Choices) -> Result<Vec<Account>, Failure> {
    let (call_id, Leg(id, amount)) = (call.id, call.legs[0]);
    let policy = Account::policy().strategy(choices.strategy);
    if call.path == Path::Combiner {
        let sale = client.combiner.modify_and_insert_async(id, move |row, inserts| {
            inserts.push(receipts::table, Receipt { call_id, account: id });
            add(row, amount)
        });
        return Ok(vec![sale.await?]);
    }
    if call.path.is_keyed() {
        return keyed(client, call, choices).await;
    }
    let mut conn = client.checkout().await?;
    let conn = &mut *conn;
    let row = match call.path {
        Path::Modify => {
            let sale = policy.try_modify_async(conn, id, |row| {
                row.stamp = call_id;
                add(row, amount)
            });
            sale.await?
        }
        Path::ModifyInTransaction => {
            let sale =
                choices.isolated(policy).modify_in_transaction_async(conn, id, async move |conn, row| {
                    insert_receipts(conn, call).await?;
                    add(row, amount)
                });
            sale.await?.0
        }
        Path::Save => stamped(load(conn, call).await?.remove(0), call)?.update_optimistic_async(conn).await?,
        Path::Patch => {
            let row = stamped(load(conn, call).await?.remove(0), call)?;
            let changes = (accounts::balance.eq(row.balance), accounts::stamp.eq(call_id));
            Account::patch_async(conn, id, row.version, changes).await?
        }
        Path::Merge => {
            let loaded = load(conn, call).await?.remove(0);
            let edited = stamped(loaded.clone(), call)?;
            match Account::update_changed_async(conn, &loaded, &edited, OnConflict::Report).await? {
                Changed::Saved(row) => row,
                Changed::Collision { .. } => return Err(Failure::Refused),
            }
        }
        Path::UpdateIf => {
            let changes = (accounts::balance.eq(accounts::balance + amount), accounts::stamp.eq(call_id));
            applied(Account::update_if_async(conn, id, accounts::balance.ge(-amount), changes).await?)?
        }
        Path::Unguarded => {
            let row = stamped(load(conn, call).await?.remove(0), call)?;
            overwrite(conn, row).await?
        }
        Path::Batch => {
            let rows = load(conn, call)
                .await?
                .into_iter()
                .map(|row| stamped(row, call))
                .collect::<Result<_, _>>()?;
            return Ok(Account::update_all_optimistic_async(conn, rows).await?);
        }
        Path::PartialBatch => {
            let rows = load(conn, call).await?.into_iter().flat_map(|row| stamped(row, call)).collect();
            return Ok(Account::update_each_optimistic_async(conn, rows).await?.written);
        }
        Path::FencedTransfer => return fenced(&client.locks, conn, call).await,
        _ => {
            let transfer = async move |conn: &mut Conn| transfer(conn, call, policy).await;
            return choices.isolated(Policy::new()).transaction_async(conn, transfer).await;
        }
    };
    Ok(vec![row])
}

/// The trigger writes the receipts of these calls. A row's balance would show one that was applied twice.
#[flavor]
async fn keyed(client: &Client, call: &Call, choices: Choices) -> Result<Vec<Account>, Failure> {
    let (key, call_id, Leg(id, amount)) = (Key::new("", &call.id.to_string(), call)?, call.id, call.legs[0]);
    if call.path == Path::KeyedCombiner {
        let combiner = client.combiner.with(Account::policy().deadline(PATIENCE));
        let sale = combiner.modify_once_async(&key, id, move |row, _| {
            row.stamp = call_id;
            add(row, amount).map(|()| vec![Account { version: row.version + 1, ..row.clone() }])
        });
        return Ok(sale.await?.into_inner());
    }
    let transfer = async move |conn: &mut Conn| {
        let mut saved = Vec::new();
        for row in Account::lock().find_all_async(conn, keys(call)).await? {
            saved.push(stamped(row, call)?.update_optimistic_async(conn).await?);
        }
        Ok::<_, Failure>(saved)
    };
    let patient = choices.isolated(Policy::new()).deadline(PATIENCE);
    Ok(patient.transaction_once_pooled_async(&client.pool, &key, transfer).await?.into_inner())
}

/// Except for the locked one, these take their rows in any order, and so deadlock.
#[flavor]
async fn transfer(conn: &mut Conn, call: &Call, policy: Policy<Account>) -> Result<Vec<Account>, Failure> {
    insert_receipts(conn, call).await?;
    let mut saved = Vec::new();
    if call.path == Path::LockedTransfer {
        for row in Account::lock().find_all_async(conn, keys(call)).await? {
            saved.push(changed(row, call)?.update_optimistic_async(conn).await?);
        }
        return Ok(saved);
    }
    for &Leg(id, amount) in &call.legs {
        saved.push(match call.path {
            Path::NestedTransfer => policy.try_modify_async(conn, id, |row| add(row, amount)).await?,
            _ if amount < 0 => {
                applied(Account::take_async(conn, id, accounts::balance, -amount, 0..).await?)?
            }
            _ => applied(Account::add_async(conn, id, accounts::balance, amount, ..).await?)?,
        });
    }
    Ok(saved)
}

/// Reads outside the transaction and writes blindly, so that only the lock and its fence keep the vault right.
#[flavor]
async fn fenced(locks: &Locks, conn: &mut Conn, call: &Call) -> Result<Vec<Account>, Failure> {
    let guard = locks.acquire_async("vault", Duration::from_millis(20)).await?;
    let rows = load(conn, call).await?;
    let transfer = guard.transaction_async(conn, async move |conn| {
        let mut saved = Vec::new();
        for row in rows.clone() {
            saved.push(overwrite(conn, stamped(row, call)?).await?);
        }
        Ok(saved)
    });
    transfer.await
}
