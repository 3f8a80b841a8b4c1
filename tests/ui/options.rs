include!("schema.in");

#[derive(Versioned)]
#[lock(pesimistic)]
struct Unknown {
    id: i64,
}

#[derive(Versioned)]
#[lock(optimistic, pessimistic)]
struct Clashing {
    id: i64,
    version: i64,
}

#[derive(Versioned)]
#[lock(retries = 3, retries = 4)]
struct Repeated {
    id: i64,
    version: i64,
}

#[derive(Versioned)]
#[lock(lock_timeout_ms = "5s")]
struct NotANumber {
    id: i64,
    version: i64,
}

#[derive(Versioned)]
#[lock(compare)]
struct ComparedAndVersioned {
    id: i64,
    version: i64,
}

#[derive(Versioned)]
struct OnAField {
    id: i64,
    #[lock(pessimistic)]
    version: i64,
}

fn main() {}
