#[derive(diesel_lock::LockConnection)]
struct NoEnum;

#[derive(diesel_lock::LockConnection)]
enum NoConnection {
    Sqlite,
}

#[derive(diesel_lock::LockConnection)]
#[lock(pessimistic)]
enum UnknownOption {}

fn main() {}
