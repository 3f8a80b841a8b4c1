include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    #[version]
    stock: i32,
    #[version]
    version: i64,
}

fn main() {}
