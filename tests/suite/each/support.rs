//! Steps that many tests share.

use super::*;

pub const STRATEGIES: [Strategy; 3] = [Strategy::Optimistic, Strategy::Pessimistic, Strategy::Adaptive];

/// A database with the items 1 to `count`, each with this stock and at version 1.
pub fn shop(count: i64, stock: i32) -> Database {
    let rows: Vec<_> =
        (1..=count).map(|id| format!("({id}, 'item {id}', 'note', {stock}, 'new', 1)")).collect();
    Database::new(KIND, &format!("{TABLES} INSERT INTO item VALUES {}", rows.join(", ")))
}

#[flavor]
pub async fn connect(url: &str) -> Conn {
    let mut conn = Conn::establish(&connection_url(url)).await.unwrap();
    if KIND == Kind::Sqlite {
        conn.batch_execute("PRAGMA busy_timeout = 10000; PRAGMA synchronous = OFF; PRAGMA busy_timeout = 0")
            .await
            .unwrap();
    }
    conn
}

#[flavor]
pub async fn load(conn: &mut Conn, id: i64) -> Item {
    item::table.find(id).select(Item::as_select()).first(conn).await.unwrap()
}

#[flavor]
pub async fn all_items(conn: &mut Conn) -> Vec<Item> {
    item::table.order(item::id).select(Item::as_select()).load(conn).await.unwrap()
}

#[flavor]
pub async fn order_ids(conn: &mut Conn) -> Vec<i64> {
    orders::table.select(orders::id).order(orders::id).load(conn).await.unwrap()
}

#[flavor]
pub async fn insert_order(conn: &mut Conn, id: i64) -> QueryResult<()> {
    diesel::insert_into(orders::table)
        .values(Order { id, item_id: 1, amount: 1 })
        .execute(conn)
        .await
        .map(drop)
}

/// The first value of a query, as text.
#[flavor]
pub async fn ask(conn: &mut Conn, expression: &str) -> String {
    let text = format!("CAST(({expression}) AS {})", KIND.pick("TEXT", "TEXT", "CHAR"));
    diesel::select(diesel::dsl::sql::<diesel::sql_types::Text>(&text)).get_result(conn).await.unwrap()
}

/// Runs `count` actors at once, each on a thread and a connection of its own, and gives their results in order.
#[flavor]
pub async fn race<T: Send + 'static>(
    db: &Database,
    count: usize,
    actor: impl AsyncFnOnce(&mut Conn, usize) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let (start, mut threads) = (Arc::new(Barrier::new(count)), Vec::new());
    for index in 0..count {
        let (mut conn, actor, start) = (connect(&db.url).await, actor.clone(), start.clone());
        threads.push(spawn(async move || {
            start.wait();
            actor(&mut conn, index).await
        }));
    }
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

/// A barrier that each actor meets on its first attempt only.
#[derive(Clone)]
pub struct Meeting(Arc<(Barrier, AtomicUsize, usize)>);

impl Meeting {
    pub fn of(count: usize) -> Self {
        Self(Arc::new((Barrier::new(count), AtomicUsize::new(0), count)))
    }

    pub fn attend(&self) {
        let (barrier, arrivals, count) = &*self.0;
        if arrivals.fetch_add(1, SeqCst) < *count {
            barrier.wait();
        }
    }

    pub fn arrivals(&self) -> usize {
        self.0.1.load(SeqCst)
    }
}

/// Asserts that a value matches a pattern, and shows it if not.
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match &$value {
            $pattern $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(super) use assert_matches;

pub fn ids(items: &[Item]) -> Vec<i64> {
    items.iter().map(|item| item.id).collect()
}

/// Switches the server's messages to German, and has PostgreSQL look for deadlocks early.
#[flavor]
pub async fn speak_german(conn: &mut Conn) {
    let postgres = "SET lc_messages = 'de_DE.UTF-8'; SET deadlock_timeout = '20ms'";
    conn.batch_execute(KIND.pick("SELECT 1", postgres, "SET lc_messages = 'de_DE'")).await.unwrap();
}

/// By how much a counter rises in the cheapest of several runs. The others may prepare statements or read the catalog.
#[flavor]
pub async fn fewest(
    conn: &mut Conn,
    counter: impl Fn() -> usize,
    mut call: impl AsyncFnMut(&mut Conn),
) -> usize {
    let mut fewest = usize::MAX;
    for _ in 0..6 {
        let before = counter();
        call(conn).await;
        fewest = fewest.min(counter() - before);
    }
    fewest
}
