include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
#[lock(pessimistic)]
struct Item {
    id: i64,
    stock: i32,
}

fn save(conn: &mut SqliteConnection, item: Item) {
    let _ = item.update_optimistic(conn);
}

fn take(conn: &mut SqliteConnection) {
    let _ = Item::take(conn, 1, items::stock, 1, 0..);
}

fn main() {}
