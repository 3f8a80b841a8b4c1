include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    stock: i32,
}

// Uses of the model add no further errors.
fn save(conn: &mut SqliteConnection, item: Item) {
    let _ = item.update_optimistic(conn);
    let _ = Item::modify(conn, 1, |item| item.stock += 1);
}

fn main() {}
