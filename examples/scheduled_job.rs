//! Several processes run the same schedule, and each night's billing still happens exactly once.
//!
//! `cargo run -p diesel-lock-examples --example scheduled_job`
//!
//! The first server to get the lock for night 2 dies while it holds it. Its lease runs out and another takes over.

use std::process::Command;
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, Pool};
use diesel_lock::migration;
use diesel_lock::named::Locks;

diesel::table! {
    billing (id) {
        id -> Integer,
        night -> Integer,
    }
}

const NIGHTS: [i32; 3] = [1, 2, 3];

fn serve(server: &str, url: &str) -> anyhow::Result<()> {
    // The locks get a pool of their own, so that the job cannot starve their renewals.
    let pool = Pool::builder().max_size(2).build(ConnectionManager::<SqliteConnection>::new(url))?;
    let locks = Locks::new(pool).lease(Duration::from_secs(2));
    let mut conn = SqliteConnection::establish(url)?;

    for night in NIGHTS {
        locks.run("billing", Duration::from_secs(30), |guard| {
            if night == 2 && std::fs::File::create_new(format!("{url}.crashed")).is_ok() {
                println!("night {night}: server {server} dies with the lock");
                std::process::exit(0);
            }
            // A lock keeps two runs from overlapping. Only a record keeps one from following the other.
            let billed = guard.transaction(&mut conn, |conn| {
                let runs: i64 = billing::table.filter(billing::night.eq(night)).count().get_result(conn)?;
                if runs == 0 {
                    diesel::insert_into(billing::table).values(billing::night.eq(night)).execute(conn)?;
                }
                anyhow::Ok(runs == 0)
            })?;
            if billed {
                println!("night {night}: server {server} ran the billing");
            }
            anyhow::Ok(())
        })?;
    }
    Ok(())
}

fn main() -> anyhow::Result<()> {
    if let [_, server, url] = &std::env::args().collect::<Vec<_>>()[..] {
        return serve(server, url);
    }
    let directory = tempfile::tempdir()?;
    let url = directory.path().join("shop.db").display().to_string();
    let mut conn = SqliteConnection::establish(&url)?;
    conn.batch_execute(
        "PRAGMA journal_mode = WAL;
         CREATE TABLE nights (id INTEGER PRIMARY KEY);
         INSERT INTO nights VALUES (1), (2), (3);
         CREATE TABLE billing (id INTEGER PRIMARY KEY, night INTEGER NOT NULL REFERENCES nights (id))",
    )?;
    conn.batch_execute(&migration::lock_tables(migration::Database::Sqlite).up)?;

    let start = |server: &str| Command::new(std::env::current_exe()?).args([server, &url]).spawn();
    for server in ["A", "B", "C", "D"].map(start) {
        anyhow::ensure!(server?.wait()?.success(), "a server failed");
    }
    let billed: Vec<i32> = billing::table.select(billing::night).order(billing::night).load(&mut conn)?;
    anyhow::ensure!(billed == NIGHTS, "these nights were billed: {billed:?}");
    println!("each night was billed once");
    Ok(())
}
