include!("schema.in");

#[derive(Clone, Copy, Queryable, Selectable, Versioned)]
struct Item<T> {
    id: i64,
    stock: T,
    version: i64,
}

fn main() {}
