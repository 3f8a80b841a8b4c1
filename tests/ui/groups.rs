include!("schema.in");

#[derive(Versioned)]
struct UnknownField {
    id: i64,
    #[version(of(nmae))]
    stock: i32,
    version: i64,
}

#[derive(Versioned)]
struct Twice {
    id: i64,
    name: String,
    #[version(of(name, name))]
    stock: i32,
    version: i64,
}

#[derive(Versioned)]
struct NoFields {
    id: i64,
    #[version(name)]
    version: i64,
}

fn main() {}
