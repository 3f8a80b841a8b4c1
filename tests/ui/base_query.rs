include!("schema.in");

allow_tables_to_appear_in_same_query!(items, others);

#[derive(HasQuery, Versioned)]
#[diesel(table_name = items, base_query = items::table.filter(items::stock.gt(0_i32)).limit(10_i64))]
struct Limited {
    id: i64,
    version: i64,
}

#[derive(HasQuery, Versioned)]
#[diesel(table_name = items, base_query = items::table.inner_join(others::table.on(others::id.eq(items::id))))]
struct Joined {
    id: i64,
    version: i64,
}

fn main() {}
