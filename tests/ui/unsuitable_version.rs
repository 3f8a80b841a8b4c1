include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    #[version]
    name: String,
}

fn main() {}
