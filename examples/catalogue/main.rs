//! An editor for a small catalogue, in which two people can work on one product without losing a word.
//!
//! `cargo run --example catalogue`, then open the address that it prints in two tabs.

mod api;
mod checkout;
mod store;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use clap::Parser;

use self::store::Store;

#[derive(Parser)]
struct Options {
    /// An SQLite file, or a postgres://, mysql:// or mariadb:// URL [default: a temporary file]
    #[arg(long)]
    database: Option<String>,
    /// The port on 127.0.0.1
    #[arg(long, default_value_t = 3000)]
    port: u16,
}

async fn app(database: &str) -> anyhow::Result<axum::Router> {
    Ok(match database.split_once("://") {
        Some(("postgres" | "postgresql", _)) => api::router(store::Postgres::open(database).await?),
        Some(("mysql", _)) => api::router(store::Mysql::open(database).await?),
        Some(("mariadb", _)) => api::router(store::Mariadb::open(database).await?),
        _ => api::router(store::Sqlite::open(database).await?),
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (options, directory) = (Options::parse(), tempfile::tempdir()?);
    let temporary = directory.path().join("catalogue.db").display().to_string();
    let app = app(&options.database.unwrap_or(temporary)).await?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await?;
    println!("Open http://{} in two tabs.", listener.local_addr()?);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    Ok(axum::serve(listener, app).with_graceful_shutdown(interrupted).await?)
}
