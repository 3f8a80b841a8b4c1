include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
#[diesel(primary_key(id, version))]
struct Item {
    id: i64,
    version: i64,
}

fn main() {}
