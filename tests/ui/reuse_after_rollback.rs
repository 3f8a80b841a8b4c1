include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    version: i64,
}

fn save_twice(conn: &mut SqliteConnection, mut item: Item) {
    let _ = conn.transaction(|conn| {
        item = item.update_optimistic(conn)?;
        Err::<(), _>(diesel::result::Error::RollbackTransaction)
    });
    let _ = item.update_optimistic(conn);
}

fn main() {}
