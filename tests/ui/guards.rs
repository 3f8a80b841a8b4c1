include!("schema.in");

#[derive(Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    version: i64,
}

fn misuse(conn: &mut SqliteConnection) {
    let _ = Item::take(conn, 1, items::name, "1", ..);
    let _ = Item::update_if(conn, 1, others::id.eq(1), items::stock.eq(1));
    let _ = Item::patch(conn, 1, 1, others::id.eq(1));
    let _ = Item::find_for_update(conn, "1");
    let _ = Item::find_for_update(&mut 1_u8, 1);
}

fn main() {}
