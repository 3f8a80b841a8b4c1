//! Threads move money between accounts in both directions. None is lost, and no balance goes below zero.

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel_lock::prelude::*;

table! {
    accounts {
        id -> Integer,
        balance -> BigInt,
        version -> BigInt,
    }
}

table! {
    transfers {
        id -> Integer,
        payer -> Integer,
        payee -> Integer,
        amount -> BigInt,
    }
}

#[derive(Debug, Queryable, Selectable, Versioned)]
struct Account {
    id: i32,
    balance: i64,
    version: i64,
}

#[derive(Debug, thiserror::Error)]
enum BankError {
    #[error("the account holds only {0}")]
    InsufficientFunds(i64),
    #[error(transparent)]
    Lock(#[from] diesel_lock::Error),
    #[error(transparent)]
    Diesel(#[from] diesel::result::Error),
}

fn transfer(conn: &mut SqliteConnection, from: i32, to: i32, amount: i64) -> Result<(), BankError> {
    diesel_lock::transaction(conn, |conn| {
        // Locked in key order and returned in ours, so opposite transfers do not deadlock. The lock comes before the
        // insert, whose foreign keys would take shared locks that two transfers could not both strengthen.
        let mut pair = Account::lock().no_key().find_all(conn, [from, to])?;
        if pair[0].balance < amount {
            return Err(BankError::InsufficientFunds(pair[0].balance));
        }
        pair[0].balance -= amount;
        pair[1].balance += amount;
        Account::update_all_optimistic(conn, pair)?;
        let record = (transfers::payer.eq(from), transfers::payee.eq(to), transfers::amount.eq(amount));
        diesel::insert_into(transfers::table).values(record).execute(conn)?;
        Ok(())
    })
}

fn teller(url: &str) -> anyhow::Result<usize> {
    let conn = &mut SqliteConnection::establish(url)?;
    conn.batch_execute("PRAGMA foreign_keys = ON")?;
    let mut refused = 0;
    for _ in 0..50 {
        let from = fastrand::i32(0..3);
        match transfer(conn, from, (from + fastrand::i32(1..3)) % 3, fastrand::i64(1..80)) {
            Err(BankError::InsufficientFunds(_)) => refused += 1,
            result => result?,
        }
    }
    Ok(refused)
}

fn main() -> anyhow::Result<()> {
    let directory = tempfile::tempdir()?;
    let url = &directory.path().join("bank.db").display().to_string();
    let conn = &mut SqliteConnection::establish(url)?;
    conn.batch_execute(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance BIGINT NOT NULL CHECK (balance >= 0), version BIGINT NOT NULL);
         CREATE TABLE transfers (id INTEGER PRIMARY KEY, payer INTEGER NOT NULL REFERENCES accounts (id),
             payee INTEGER NOT NULL REFERENCES accounts (id), amount BIGINT NOT NULL);
         INSERT INTO accounts VALUES (0, 100, 1), (1, 100, 1), (2, 100, 1)",
    )?;

    let refused = std::thread::scope(|scope| {
        let tellers = [(); 4].map(|()| scope.spawn(|| teller(url)));
        tellers
            .into_iter()
            .map(|teller| teller.join().expect("no teller panics"))
            .sum::<anyhow::Result<usize>>()
    })?;

    let balances: Vec<i64> = accounts::table.select(accounts::balance).load(conn)?;
    println!("200 transfers, {refused} refused for lack of funds; the balances are {balances:?}");
    anyhow::ensure!(balances.iter().sum::<i64>() == 300 && balances.iter().all(|&balance| balance >= 0));
    anyhow::ensure!(transfers::table.count().get_result::<i64>(conn)? == 200 - i64::try_from(refused)?);
    Ok(())
}
