include!("schema.in");

#[derive(Versioned)]
struct Item {
    id: i64,
    stock: String,
    version: i64,
}

fn main() {}
