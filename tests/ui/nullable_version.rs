include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    version: Option<i64>,
}

fn main() {}
