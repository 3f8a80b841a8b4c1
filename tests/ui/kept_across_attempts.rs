include!("schema.in");

#[derive(Clone, Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    version: i64,
}

fn in_a_transaction(conn: &mut SqliteConnection, mut item: Item) {
    let _ = diesel_lock::transaction(conn, |conn| {
        item = item.clone().update_optimistic(conn)?;
        Item::modify(conn, 2, |_| {})
    });
}

fn beside_another_row(conn: &mut SqliteConnection, mut item: Item) {
    let _ = Item::modify_in_transaction(conn, 2, move |conn, _| {
        item = item.clone().update_optimistic(conn)?;
        Ok::<_, diesel_lock::Error>(())
    });
}

fn main() {}
