//! A shop with wallets that several tenants share. See docs/shop-example.md.
//!
//! `cargo run --example shop`

mod api;
mod database;
mod models;
mod service;
#[cfg(test)]
mod tests;

use std::net::Ipv4Addr;

use clap::Parser;

#[derive(Parser)]
struct Options {
    /// An SQLite file, or a postgres://, mysql:// or mariadb:// URL [default: a temporary file]
    #[arg(long)]
    database: Option<String>,
    /// The port on 127.0.0.1
    #[arg(long, default_value_t = 3001)]
    port: u16,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (options, directory) = (Options::parse(), tempfile::tempdir()?);
    let temporary = directory.path().join("shop.db").display().to_string();
    let app = api::router(database::open(&options.database.unwrap_or(temporary)).await?);
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, options.port)).await?;
    println!(
        "Listening on http://{}. Send X-Tenant with one of {:?}.",
        listener.local_addr()?,
        database::TENANTS
    );
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    Ok(axum::serve(listener, app).with_graceful_shutdown(interrupted).await?)
}
