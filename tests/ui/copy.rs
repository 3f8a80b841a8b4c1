include!("schema.in");

#[derive(Clone, Copy, Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    version: i64,
}

fn main() {}
