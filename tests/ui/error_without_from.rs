use diesel::SqliteConnection;

#[derive(Debug)]
enum ShopError {
    SoldOut,
}

impl std::fmt::Display for ShopError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("sold out")
    }
}

impl std::error::Error for ShopError {}

fn without_from(conn: &mut SqliteConnection) {
    let _ = diesel_lock::transaction(conn, |_| Err::<(), _>(ShopError::SoldOut));
}

fn main() {}
