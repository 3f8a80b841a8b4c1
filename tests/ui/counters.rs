include!("schema.in");

#[derive(Versioned)]
#[diesel(table_name = items)]
struct Editable {
    id: i64,
    #[counter]
    stock: i32,
    version: i64,
}

#[derive(Versioned)]
#[diesel(table_name = items)]
struct Unmarked {
    id: i64,
    stock: diesel_lock::Counter<i32>,
    version: i64,
}

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    #[counter]
    stock: diesel_lock::Counter<i32>,
    version: i64,
}

fn edit(item: &mut Item) {
    *item.stock += 1;
}

fn main() {}
