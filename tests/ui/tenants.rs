include!("schema.in");

#[derive(Clone, Queryable, Selectable, Versioned)]
struct Item {
    id: i64,
    #[tenant]
    name: String,
    version: i64,
}

#[derive(Queryable, Selectable, Versioned)]
#[diesel(table_name = items)]
struct Twice {
    #[tenant]
    id: i64,
    #[tenant]
    name: String,
    version: i64,
}

fn unnamed(
    conn: &mut SqliteConnection,
    item: Item,
    combiner: diesel_lock::Combiner<Item, diesel::sqlite::Sqlite>,
) {
    let _ = Item::patch(conn, 1, 1, items::stock.eq(1));
    let _ = item.update_optimistic(conn);
    let _ = Item::policy().filter(items::stock.gt(0)).modify(conn, 1, |_| {});
    let _ = Item::lock().load(conn);
    let _ = combiner.modify(1, |_| {});
}

fn main() {}
