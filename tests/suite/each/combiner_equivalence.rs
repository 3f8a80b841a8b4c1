//! The combiner beside its oracle: the same calls through `modify`, one after another.

use diesel::connection::InstrumentationEvent;
use diesel_lock::Combiner;
use diesel_lock::schema::Unfoldable;
use diesel_lock_tests::block_on;
use futures_lite::future::poll_once;

use super::*;
use crate::combiner_tables::{Call, Change, Good, ROWS, Schema, Stamped, describe, goods, ledger, log};

/// A combiner on one connection, whose UPDATEs are counted.
struct Counted {
    pool: Pool,
    combiner: Combiner<Good, Db>,
    updates: Arc<AtomicUsize>,
}

#[flavor]
impl Counted {
    async fn new(url: &str) -> Self {
        let (pool, updates) = (new_pool(url, 1), Arc::new(AtomicUsize::new(0)));
        let counter = updates.clone();
        pool.get().await.unwrap().set_instrumentation(move |event: InstrumentationEvent<'_>| {
            if let InstrumentationEvent::StartQuery { query, .. } = event {
                let sql = query.to_string();
                counter
                    .fetch_add(usize::from(sql.starts_with("UPDATE ") || sql.contains("*/ UPDATE ")), SeqCst);
            }
        });
        Self { combiner: Combiner::new(pool.clone()).unwrap(), pool, updates }
    }

    /// Makes the calls in their order while the pool is empty, so that they form two batches at most. Gives their
    /// answers and the number of UPDATEs.
    async fn run(&self, calls: &[Call]) -> (Vec<Result<Good, ShopError>>, usize) {
        let held = self.pool.get().await.unwrap();
        (queue_then(&self.combiner, calls, || drop(held)), self.updates.swap(0, SeqCst))
    }
}

fn queue_then(
    combiner: &Combiner<Good, Db>,
    calls: &[Call],
    then: impl FnOnce(),
) -> Vec<Result<Good, ShopError>> {
    let submit = |call: Call| async move {
        if call.entry_for.is_none() {
            return combiner.try_modify_async(call.id, move |good| call.apply(good).map(drop)).await;
        }
        let work = combiner.modify_and_insert_async(call.id, move |good, inserts| {
            call.apply(good)?.into_iter().for_each(|entry| inserts.push(ledger::table, entry));
            Ok(())
        });
        work.await
    };
    let mut calls: Vec<_> = calls.iter().map(|&call| Box::pin(submit(call))).collect();
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    then();
    calls.into_iter().map(block_on).collect()
}

#[flavor]
async fn through_modify(conn: &mut Conn, call: Call) -> Result<Good, ShopError> {
    if call.entry_for.is_none() {
        return Good::try_modify_async(conn, call.id, |good| call.apply(good).map(drop)).await;
    }
    let work = Good::modify_in_transaction_async(conn, call.id, async move |conn, good| {
        let insert = diesel::insert_into(ledger::table).values(call.apply(good)?.unwrap());
        Ok(insert.execute(conn).await.map_err(Error::from)?)
    });
    work.await.map(|(good, _)| good)
}

/// All that is stored, the ledger and the log in the order in which they were written.
#[flavor]
async fn contents(conn: &mut Conn) -> (String, Vec<String>, Vec<(i64, i32)>) {
    (
        format!("{:?}", goods::table.order(goods::id).load::<Good>(conn).await.unwrap()),
        ledger::table.order(ledger::id).select(ledger::entry).load(conn).await.unwrap(),
        log::table.order(log::id).select((log::good, log::stock)).load(conn).await.unwrap(),
    )
}

#[flavor]
async fn agrees_with_modify(schema: Schema, batches: &[Vec<Call>]) {
    let (ours, oracle) = (schema.create(KIND), schema.create(KIND));
    let (combined, conn) = (Counted::new(&ours.url).await, &mut connect(&oracle.url).await);
    for (batch, calls) in batches.iter().enumerate() {
        for (index, answer) in combined.run(calls).await.0.iter().enumerate() {
            let expected = describe(&through_modify(conn, calls[index]).await);
            assert_eq!(describe(answer), expected, "{schema:?}, batch {batch}, {:?}", &calls[..=index]);
        }
    }
    assert_eq!(contents(&mut connect(&ours.url).await).await, contents(conn).await, "{schema:?}");
}

#[scenario]
async fn random_calls_give_what_modify_gives_on_every_kind_of_table() {
    use Schema::*;
    let seed = std::env::var("SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    let mut random = fastrand::Rng::with_seed(seed * 8 + KIND as u64 * 2 + u64::from(IS_ASYNC));
    for schema in [
        Usual, Usual, Generated, Maintained, Audited, UniqueName, Entangled, Booked, Deferred, Slugged,
        NotEleven,
    ] {
        let batch = |gentle| (0..24).map(|_| Call::random(&mut random, gentle)).collect();
        agrees_with_modify(schema, &[true, false, true, false].map(batch)).await;
    }
}

#[scenario]
async fn a_constraint_judges_a_change_that_the_next_one_takes_back() {
    let pairs = [
        (Schema::Usual, [Change::Stock(-50), Change::Stock(50)]),
        (Schema::Usual, [Change::Stock(95), Change::Stock(-95)]),
        (Schema::Usual, [Change::Price("40.00"), Change::Price("-40.00")]),
        (Schema::Usual, [Change::Shelf(3), Change::Shelf(2)]),
        (Schema::Usual, [Change::Note(None), Change::Note(Some("a"))]),
        (Schema::UniqueName, [Change::Name("n2"), Change::Name("free")]),
        (Schema::Deferred, [Change::Name("n2"), Change::Name("free")]),
        (Schema::Deferred, [Change::Shelf(3), Change::Shelf(2)]),
    ];
    for (schema, [wrong, mended]) in pairs {
        let calls =
            [Change::Price("0.25"), Change::Stock(1), wrong, mended].map(|change| Call::new(1, change));
        let db = schema.create(KIND);
        let (answers, _) = Counted::new(&db.url).await.run(&calls).await;
        assert_matches!(answers[..3], [Ok(_), Ok(_), Err(ShopError::Lock(Error::Database(_)))]);
    }
}

#[scenario]
async fn the_order_of_arrival_decides_a_unique_column_that_a_trigger_sets() {
    let rename = |id, name| Call::new(id, Change::Name(name));
    let calls = [rename(1, "a"), rename(3, "c"), rename(2, "a"), rename(1, "q")];
    agrees_with_modify(Schema::Slugged, &[calls[..1].into(), calls[1..].into()]).await;
}

#[scenario]
async fn what_the_rest_of_the_schema_refuses_is_refused_for_each_change() {
    let concatenates = KIND.trigger("t", "BEFORE UPDATE ON goods", "SET NEW.name = CONCAT('x', NEW.note)");
    let blank = format!("ALTER TABLE goods MODIFY note VARCHAR(9); {concatenates}");
    let referenced = "CREATE INDEX by_name ON goods (name); CREATE TABLE tags (name VARCHAR(4), FOREIGN KEY (name) REFERENCES goods (name));
        INSERT INTO tags VALUES ('n1')";
    let (note, call) = (Change::Note(Some("a")), Call::new);
    let cases = match KIND {
        Kind::Postgres => vec![
            (
                "ALTER TABLE goods ADD CHECK (stock > 10) NOT VALID",
                [call(1, note), call(1, Change::Stock(5))],
            ),
            (
                "ALTER TABLE goods ADD CHECK (stock + 0 > 10) NOT VALID",
                [call(1, note), call(1, Change::Stock(5))],
            ),
        ],
        Kind::Mariadb => vec![
            (&*blank, [call(1, Change::Note(None)), call(2, note)]),
            (referenced, [call(1, Change::Name("q")), call(1, Change::Name("n1"))]),
        ],
        Kind::Mysql => vec![(&*blank, [call(1, Change::Note(None)), call(2, note)])],
        Kind::Sqlite => vec![(
            "CREATE UNIQUE INDEX one ON goods (note) WHERE note <> '' OR id = 9; UPDATE goods SET note = 'a' WHERE id = 2",
            [call(1, note), call(1, Change::Note(Some("")))],
        )],
    };
    for (schema, [refused, accepted]) in cases {
        let db = Schema::NamedTrigger.create(KIND);
        db.run(schema);
        let (answers, _) =
            Counted::new(&db.url).await.run(&[call(5, Change::Nothing), refused, accepted]).await;
        assert_matches!(answers[1..], [Err(ShopError::Lock(Error::Database(_))), Ok(_)]);
    }
}

#[scenario]
async fn a_named_trigger_sees_the_inserts_of_the_change_that_fires_it() {
    let db = Schema::Generated.create(KIND);
    let count = "INSERT INTO log (good, stock) SELECT NEW.id, count(*) FROM ledger";
    db.run(&KIND.trigger("sees_the_last", "AFTER UPDATE ON goods", count));
    Counted::new(&db.url).await.run(&[Call { id: 1, change: Change::Book, entry_for: Some(1) }; 4]).await;
    assert_eq!(contents(&mut connect(&db.url).await).await.2, [(1, 1), (1, 2), (1, 3), (1, 4)]);
}

#[scenario]
async fn a_generated_column_stops_the_sale_and_a_column_rounds_each_fee() {
    let db = Schema::Generated.create(KIND);
    let combined = Counted::new(&db.url).await;
    let (answers, _) = combined.run(&[Call::new(1, Change::Book); 64]).await;
    assert_eq!(answers.iter().position(Result::is_err), Some(5));
    assert_eq!(answers.iter().flatten().count(), 5);
    let (mut answers, _) = combined.run(&[Call::new(2, Change::Price("0.28971")); 200]).await;
    let total = answers.pop().unwrap().unwrap().price.round(3).normalized();
    assert_eq!(total.to_string(), KIND.pick("57.942", "58", "58"));
}

#[scenario]
async fn the_usual_table_folds_and_so_does_one_whose_trigger_is_named() {
    let price = if KIND == Kind::Sqlite { Change::Nothing } else { Change::Price("0.25") };
    let calls = [Change::Stock(1), price, Change::Note(Some("sold"))].map(|change| Call {
        id: 1,
        change,
        entry_for: Some(1),
    });
    for schema in [Schema::Usual, Schema::NamedTrigger] {
        let db = schema.create(KIND);
        let (answers, updates) = Counted::new(&db.url).await.run(&calls.repeat(20)).await;
        assert!(answers.iter().all(Result::is_ok) && (1..=4).contains(&updates), "{schema:?}: {updates}");
    }
}

#[scenario]
async fn rows_that_cannot_fold_still_share_their_statements() {
    let calls: Vec<_> = (0..8 * ROWS).map(|step| Call::new(1 + step % ROWS, Change::Stock(1))).collect();
    for schema in [Schema::Generated, Schema::Audited] {
        let db = schema.create(KIND);
        // SQLite would fire the trigger in the order of its rowids.
        let expected = if (KIND, schema) == (Kind::Sqlite, Schema::Audited) { 40..=40 } else { 8..=9 };
        let (_, updates) = Counted::new(&db.url).await.run(&calls).await;
        assert!(expected.contains(&updates), "{schema:?}: {updates}");
    }
}

/// Adds 20 to the stock of a row that was last written long ago, and 1 to any other.
fn restock(combiner: &Combiner<Stamped, Db>, then: impl FnOnce()) -> [Stamped; 5] {
    let change =
        |row: &mut Stamped| row.stock += if row.updated_at.to_string().starts_with("2001") { 20 } else { 1 };
    let mut calls = [2, 1, 1, 1, 1].map(|id| Box::pin(combiner.modify_async(id, change)));
    assert!(calls.iter_mut().all(|call| block_on(poll_once(call)).is_none()));
    then();
    calls.map(|call| block_on(call).unwrap())
}

#[scenario]
async fn every_caller_of_a_fold_sees_a_new_updated_at() {
    let db = Schema::Usual.create(KIND);
    let pool = new_pool(&db.url, 1);
    let combiner = Combiner::new(pool.clone()).unwrap();
    // The second time, the rows have just been written.
    for expected in [[30, 30, 31, 32, 33], [50, 53, 54, 55, 56]] {
        let mut held = pool.get().await.unwrap();
        held.batch_execute("UPDATE goods SET updated_at = '2001-01-02 00:00:00', version = version + 1")
            .await
            .unwrap();
        let rows = restock(&combiner, || drop(held));
        assert!(rows.iter().all(|row| !row.updated_at.to_string().starts_with("2001")), "{rows:?}");
        assert_eq!(rows.map(|row| row.stock), expected);
    }
}

#[scenario]
async fn a_migration_is_noticed_within_a_second() {
    let db = Schema::UniqueName.create(KIND);
    let (combined, calls) = (Counted::new(&db.url).await, [Call::new(1, Change::Stock(1)); 10]);
    assert!(combined.run(&calls).await.1 <= 2);
    db.run(&KIND.trigger(
        "t",
        "AFTER UPDATE ON goods",
        "INSERT INTO log (good, stock) VALUES (NEW.id, NEW.stock)",
    ));
    std::thread::sleep(Duration::from_secs(1));
    combined.run(&calls).await;
    let (.., logged) = contents(&mut connect(&db.url).await).await;
    assert_eq!(logged, (21..=30).map(|stock| (1, stock)).collect::<Vec<_>>());
}

#[scenario]
async fn the_schema_check_says_what_cannot_fold() {
    for (schema, expected) in [
        (Schema::Usual, vec![Unfoldable::Constraint("name".into()), Unfoldable::Constraint("shelf".into())]),
        (Schema::Generated, vec![Unfoldable::Generated("stock".into())]),
        (Schema::Audited, vec![Unfoldable::Trigger("t".into())]),
        (Schema::NamedTrigger, vec![]),
    ] {
        let db = schema.create(KIND);
        let mut report = Good::check_schema_async(&mut connect(&db.url).await).await.unwrap();
        assert!(expected.iter().all(|reason| report.to_string().contains(&reason.to_string())), "{report}");
        report.unfoldable.retain(|reason| KIND != Kind::Sqlite || *reason != Unfoldable::FieldType("price"));
        assert_eq!(report.unfoldable, expected);
    }
}

#[scenario(only(mysql, mariadb))]
async fn a_trigger_that_the_account_cannot_see_still_fires_for_each_change() {
    let db = Schema::Audited.create(KIND);
    let user = format!("clerk_{}", uuid::Uuid::new_v4().as_fields().0);
    db.run(&format!("CREATE USER {user}; GRANT SELECT, INSERT, UPDATE ON * TO {user}"));
    let url = db.url.replacen("root@", &format!("{user}@"), 1);
    let (answers, _) = Counted::new(&url).await.run(&[Call::new(1, Change::Stock(1)); 10]).await;
    let report = Good::check_schema_async(&mut connect(&url).await).await.unwrap();
    db.run(&format!("DROP USER {user}"));
    assert!(answers.iter().all(Result::is_ok), "{answers:?}");
    assert_matches!(report.unfoldable[..], [Unfoldable::HiddenTriggers(_) | Unfoldable::Trigger(_)]);
    assert_eq!(contents(&mut connect(&db.url).await).await.2.len(), 10);
}
