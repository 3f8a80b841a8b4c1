include!("schema.in");

#[derive(Versioned)]
enum Status {
    New,
}

#[derive(Versioned)]
struct NoKey {
    version: i64,
}

#[derive(Versioned)]
#[diesel(table_name = items, table_name = others)]
struct TwoTables {
    id: i64,
    version: i64,
}

#[derive(Versioned)]
struct Unnamed(#[diesel(column_name = id)] i64, i64);

#[derive(Identifiable, Versioned)]
#[allow(deprecated)]
#[table_name = "items"]
struct OldSpelling {
    id: i64,
    version: i64,
}

fn main() {}
