//! One table holds the shop's stock and the bank's accounts, and another a receipt for each row that a call wrote.

use std::ops::Range;

use diesel::prelude::*;
use diesel::sql_types::BigInt;
use diesel_lock::prelude::*;
use diesel_lock_tests::Kind;

/// The first few products and accounts are the hot ones.
pub const PRODUCTS: Range<i64> = 0..500;
pub const BANK: Range<i64> = 500..2_500;
/// Two more accounts, which only a named lock protects.
pub const VAULT: Range<i64> = 2_500..2_502;
pub const OPENING_BALANCE: i64 = 100;

table! { accounts { id -> BigInt, balance -> BigInt, stamp -> BigInt, version -> BigInt } }
table! { receipts (call_id, account) { call_id -> BigInt, account -> BigInt } }

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize, Queryable, Selectable, Versioned)]
pub struct Account {
    pub id: i64,
    pub balance: i64,
    /// A call that is one statement puts its id here, and a trigger writes its receipt.
    pub stamp: i64,
    pub version: i64,
}

#[derive(Insertable)]
#[diesel(treat_none_as_default_value = false)]
pub struct Receipt {
    pub call_id: i64,
    pub account: i64,
}

/// A row of any query that the coordinator asks.
#[derive(QueryableByName)]
pub struct Numbers {
    #[diesel(sql_type = BigInt)]
    pub a: i64,
    #[diesel(sql_type = BigInt)]
    pub b: i64,
    #[diesel(sql_type = BigInt)]
    pub c: i64,
}

pub fn schema(kind: Kind) -> String {
    let (receipt, stamped) = ("INSERT INTO receipts VALUES (NEW.stamp, NEW.id)", "NEW.stamp <> OLD.stamp");
    let trigger = "CREATE TRIGGER receipt AFTER UPDATE ON accounts FOR EACH ROW";
    let trigger = kind.pick(
        format!("PRAGMA journal_mode = WAL; {trigger} WHEN {stamped} BEGIN {receipt}; END"),
        format!(
            "CREATE OR REPLACE FUNCTION receipt() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {receipt}; RETURN NULL; END $$;
            {trigger} WHEN ({stamped}) EXECUTE FUNCTION receipt()"
        ),
        format!("{trigger} IF {stamped} THEN {receipt}; END IF"),
    );
    let rows: Vec<_> = (0..VAULT.end).map(|id| format!("({id}, {OPENING_BALANCE}, 0, 1)")).collect();
    let drop = ["accounts", "receipts", "diesel_lock_leases", "diesel_lock_fences", "diesel_lock_keys"]
        .map(|table| format!("DROP TABLE IF EXISTS {table};"));
    format!(
        "{} {}
        CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL, stamp BIGINT NOT NULL, version BIGINT NOT NULL);
        CREATE TABLE receipts (call_id BIGINT, account BIGINT, PRIMARY KEY (call_id, account));
        INSERT INTO accounts VALUES {}; {trigger}",
        drop.concat(),
        diesel_lock::migration::lock_tables(kind.database()).up + &diesel_lock::migration::idempotency_table(kind.database()).up,
        rows.join(", "),
    )
}
