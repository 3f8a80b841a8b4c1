//! What is remembered about a table: it keeps plain tables fast, follows a migration, and stays with its database.

use diesel::connection::InstrumentationEvent;

use super::*;

/// How soon the manual says that a migration is noticed.
const NOTICED: Duration = Duration::from_millis(1_010);

fn set_name() -> String {
    let sqlite = "UPDATE item SET name = 'set' WHERE id = NEW.id";
    KIND.trigger(
        "t",
        KIND.pick("AFTER UPDATE ON item", "AFTER UPDATE ON item", "BEFORE UPDATE ON item"),
        KIND.pick(sqlite, &format!("{sqlite} AND name <> 'set'"), "SET NEW.name = 'set'"),
    )
}

#[scenario]
async fn on_a_plain_table_a_write_is_one_statement() {
    let db = shop(1, 100);
    let (conn, sent) = (&mut connect(&db.url).await, Arc::new(AtomicUsize::new(0)));
    let counter = sent.clone();
    conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
        counter.fetch_add(matches!(event, InstrumentationEvent::StartQuery { .. }).into(), SeqCst);
    });
    let (count, mut row, mut new) =
        (|| sent.load(SeqCst), Item { name: "é".repeat(150), ..Item::new(1, 50) }, Vec::new());
    let save =
        fewest(conn, count, async |conn| row = row.clone().update_optimistic_async(conn).await.unwrap())
            .await;
    let optimistic = Item::policy().strategy(Strategy::Optimistic);
    let modify = fewest(conn, count, async |conn| {
        drop(optimistic.modify_async(conn, 1, |item| item.stock += 1).await.unwrap())
    })
    .await;
    let take =
        fewest(conn, count, async |conn| drop(Item::take_async(conn, 1, item::stock, 1, 0..).await.unwrap()))
            .await;
    let insert = async |conn: &mut Conn| {
        new.push(Item::new(2 + new.len() as i64, 0).insert_versioned_async(conn).await.unwrap())
    };
    let insert = fewest(conn, count, insert).await;
    let delete =
        fewest(conn, count, async |conn| new.pop().unwrap().delete_optimistic_async(conn).await.unwrap())
            .await;
    // Without RETURNING, a value that the database works out is read in a transaction.
    let computed = KIND.pick(1, 1, 4);
    assert_eq!([save, modify, take, insert, delete], [1, 2, computed, computed, 1]);
}

#[scenario]
async fn a_new_trigger_is_noticed_within_a_second() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    let row = Item::new(1, 1).update_optimistic_async(conn).await.unwrap();
    db.run(&set_name());
    std::thread::sleep(NOTICED);
    assert_eq!(row.update_optimistic_async(conn).await.unwrap().name, "set");
}

#[scenario]
async fn the_facts_of_one_database_are_not_taken_for_anothers() {
    let (plain, triggered) = (shop(1, 0), shop(1, 0));
    triggered.run(&set_name());
    let mut conns = [connect(&plain.url).await, connect(&triggered.url).await];
    for step in 0..8 {
        // Each connection takes the other's place in memory.
        let row = Item { version: 1 + step / 2, ..Item::new(1, 0) }
            .update_optimistic_async(&mut conns[0])
            .await
            .unwrap();
        assert_eq!(row.name, ["item 1", "set"][step as usize % 2]);
        conns.swap(0, 1);
    }
}

#[scenario(only(sqlite))]
async fn a_long_schema_is_told_from_its_twin_and_from_itself_before_a_migration() {
    let (plain, triggered) = (shop(1, 0), shop(1, 0));
    let tables: String = (0..70).map(|number| format!("CREATE TABLE other_{number} (id INT);")).collect();
    // Both get the same number of migrations, and so the same schema version.
    plain.run(&format!("CREATE INDEX names ON item (name); {tables}"));
    triggered.run(&format!("{} {tables}", set_name()));
    let mut conns = [connect(&plain.url).await, connect(&triggered.url).await];
    let save = async |conn: &mut Conn, version| {
        Item { version, ..Item::new(1, 0) }.update_optimistic_async(conn).await.unwrap().name
    };
    for step in 0..4 {
        assert_eq!(save(&mut conns[0], 1 + step / 2).await, ["item 1", "set"][step as usize % 2]);
        conns.swap(0, 1);
    }
    let conn = &mut conns[0];
    assert_eq!(save(conn, 3).await, "item 1");
    conn.batch_execute(&set_name().replace("CREATE", "CREATE TEMP")).await.unwrap();
    assert_eq!(save(conn, 4).await, "set");
    conn.batch_execute("DROP TRIGGER temp.t").await.unwrap();
    assert_eq!(save(conn, 5).await, "item 1");
    plain.run(&set_name());
    assert_eq!(save(conn, 6).await, "set");
}

#[scenario]
async fn a_table_that_is_made_anew_is_not_taken_for_the_old_one_on_a_new_connection() {
    let db = shop(1, 0);
    Item::new(1, 0).update_optimistic_async(&mut connect(&db.url).await).await.unwrap();
    db.run(&format!("DROP TABLE item; DROP TABLE orders; {}", TABLES.replace("PRIMARY KEY", "NOT NULL")));
    db.run("INSERT INTO item VALUES (1, 'a', '', 0, '', 1), (1, 'b', '', 0, '', 1)");
    let saved = Item::new(1, 0).update_optimistic_async(&mut connect(&db.url).await).await;
    assert_matches!(saved, Err(Error::Ambiguous { .. }));
}

#[scenario(only(mysql, mariadb))]
async fn a_missed_write_inside_a_transaction_does_not_answer_by_the_facts_of_another_database() {
    let plain = shop(1, 0);
    let weak = Database::new(
        KIND,
        "CREATE TABLE item (id BIGINT PRIMARY KEY, name TEXT, note TEXT, stock INT, status TEXT, version BIGINT)
            ENGINE = MyISAM",
    );
    let mut conn = connect(&plain.url).await;
    Item::new(1, 0).update_optimistic_async(&mut conn).await.unwrap();
    conn = connect(&weak.url).await;
    let saved = conn.transaction(async |conn| Item::new(1, 0).update_optimistic_async(conn).await);
    assert_matches!(saved.await, Err(Error::Invalid(_)));
}

#[scenario(except(sqlite))]
async fn a_connection_survives_a_change_of_a_columns_type_in_any_language() {
    let db = shop(1, 0);
    let conn = &mut connect(&db.url).await;
    for (length, in_german) in [(300, false), (400, true)] {
        if in_german {
            speak_german(conn).await;
        }
        let alter = |length| {
            db.run(&format!(
                "ALTER TABLE item {}",
                KIND.pick("", "ALTER name TYPE", "MODIFY name").to_owned() + &format!(" VARCHAR({length})")
            ))
        };
        let work = async |conn: &mut Conn| {
            // The caller's own statement is outdated too.
            let row = item::table.find(1).select(Item::as_select()).first(conn).await?;
            Ok::<_, ShopError>(row.update_optimistic_async(conn).await?)
        };
        Item::modify_async(conn, 1, |item| item.stock += 1).await.unwrap();
        alter(length);
        Item::modify_async(conn, 1, |item| item.stock += 1).await.unwrap();
        diesel_lock::transaction_async(conn, work).await.unwrap();
        alter(length + 1);
        diesel_lock::transaction_async(conn, work).await.unwrap();
    }
    assert_eq!(load(conn, 1).await.version, 9);
}

#[scenario(only(postgres))]
async fn a_batch_that_was_prepared_on_a_small_table_uses_the_index_after_an_import() {
    let db = shop(40, 0);
    db.run("ALTER TABLE item SET (autovacuum_enabled = off); ANALYZE item");
    let conn = &mut connect(&db.url).await;
    let mut rows = all_items(conn).await;
    let work = conn.transaction(async |conn| {
        for _ in 0..8 {
            rows = Item::update_all_optimistic_async(conn, rows.clone()).await?;
        }
        conn.batch_execute("INSERT INTO item SELECT n, '', '', 0, '', 1 FROM generate_series(41, 5000) AS n").await?;
        let read = "pg_stat_get_xact_tuples_returned('item'::regclass) + pg_stat_get_xact_tuples_returned('item_pkey'::regclass)";
        let before: i64 = ask(conn, read).await.parse().unwrap();
        Item::update_all_optimistic_async(conn, rows).await?;
        Ok::<_, Error>((ask(conn, read).await.parse::<i64>().unwrap() - before, ask(conn, "current_setting('enable_seqscan')").await))
    });
    assert_matches!(work.await, Ok((..2_000, setting)) if setting == "on");
}

#[scenario(only(postgres))]
async fn what_an_old_snapshot_shows_of_the_catalog_is_not_taken_for_the_present() {
    let db = shop(2, 0);
    let (old, new) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let both = old.transaction(async |old| {
        old.batch_execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await?;
        db.run(&set_name());
        std::thread::sleep(NOTICED);
        Item::find_for_update_async(old, 2).await?;
        Item::new(1, 1).update_optimistic_async(new).await
    });
    assert_eq!(both.await.unwrap().name, "set");
}
