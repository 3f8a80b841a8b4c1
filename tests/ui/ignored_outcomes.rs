include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    version: i64,
}

#[deny(unused_must_use)]
#[allow(dead_code)]
fn ignore(conn: &mut SqliteConnection, item: Item) -> Result<(), diesel_lock::Error> {
    Item::take(conn, 1, items::stock, 1, 0..)?;
    Item::update_changed(conn, &item, &item, diesel_lock::OnConflict::Merge)?;
    Item::update_each_optimistic(conn, vec![item])?;
    Ok(())
}

fn main() {}
