//! `update_optimistic` and `delete_optimistic`.

use diesel_lock_tests::Relay;

use super::*;

#[scenario]
async fn a_save_writes_the_whole_row_and_advances_the_version() {
    let db = shop(2, 10);
    let conn = &mut connect(&db.url).await;
    let edited =
        Item {
            name: "'; DROP TABLE item; -- \"`\\ é😀".into(), note: None, stock: 7, ..load(conn, 1).await
        };
    let saved = edited.clone().update_optimistic_async(conn).await.unwrap();
    assert_eq!(saved, Item { version: 2, ..edited });
    assert_eq!(all_items(conn).await, [saved.clone(), Item::new(2, 10)]);
    assert_eq!(saved.update_optimistic_async(conn).await.unwrap().version, 3);
}

#[scenario]
async fn an_old_copy_stays_stale() {
    let db = shop(1, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let old = load(a, 1).await;
    let theirs = Item { stock: 5, ..load(b, 1).await }.update_optimistic_async(b).await.unwrap();
    for _ in 0..3 {
        let error = old.clone().update_optimistic_async(a).await.unwrap_err();
        assert_matches!(error, Error::Stale { table: "item", expected, found, .. } if *expected == 1 && *found == 2);
        assert!(error.to_string().contains("expected version 1, found 2"), "{error}");
    }
    assert_matches!(old.delete_optimistic_async(a).await, Err(Error::Stale { .. }));
    assert_eq!(load(a, 1).await, theirs);
}

#[scenario]
async fn a_value_that_came_back_is_still_stale() {
    let db = shop(1, 100);
    let conn = &mut connect(&db.url).await;
    let old = load(conn, 1).await;
    Item::modify_async(conn, 1, |item| item.stock = 0).await.unwrap();
    Item::modify_async(conn, 1, |item| item.stock = 100).await.unwrap();
    assert_matches!(old.update_optimistic_async(conn).await, Err(Error::Stale { found, .. }) if *found == 3);
}

#[scenario]
async fn a_deleted_row_is_told_from_a_changed_one_even_under_an_old_snapshot() {
    let db = shop(2, 10);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let copy = load(a, 1).await;
    copy.clone().delete_optimistic_async(b).await.unwrap();
    assert_matches!(
        copy.clone().update_optimistic_async(a).await,
        Err(Error::NotFound { table: Some("item"), .. })
    );
    assert_matches!(copy.delete_optimistic_async(a).await, Err(Error::NotFound { .. }));

    let result = a.transaction(async |a| {
        let copy = load(a, 2).await;
        copy.clone().delete_optimistic_async(b).await.unwrap();
        copy.update_optimistic_async(a).await
    });
    match KIND {
        Kind::Sqlite => assert_matches!(result.await, Err(Error::Conflict(_))),
        _ => assert_matches!(result.await, Err(Error::NotFound { .. })),
    }
}

#[scenario]
async fn of_the_writers_that_hold_one_version_exactly_one_wins() {
    let db = shop(1, 0);
    let save = async |conn: &mut Conn, index| Item::new(1, index as i32).update_optimistic_async(conn).await;
    let (won, lost): (Vec<_>, Vec<_>) = race(&db, 8, save).await.into_iter().partition(Result::is_ok);
    assert_eq!(won.into_iter().flatten().collect::<Vec<_>>(), [load(&mut connect(&db.url).await, 1).await]);
    assert!(lost.iter().all(|result| matches!(result, Err(Error::Stale { .. }))), "{lost:?}");
}

#[scenario]
async fn a_version_at_its_maximum_fails_by_name() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let claimed = Item { version: i64::MAX, ..Item::new(1, 0) };
    assert_matches!(claimed.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
    db.run(&format!("UPDATE item SET version = {}", i64::MAX - 1));
    let last = load(conn, 1).await.update_optimistic_async(conn).await.unwrap();
    assert_matches!(last.clone().update_optimistic_async(conn).await, Err(Error::VersionOverflow { .. }));
    assert_matches!(
        Item::modify_async(conn, 1, |item| item.stock = 0).await,
        Err(Error::VersionOverflow { .. })
    );
    assert_matches!(Item::take_async(conn, 1, item::stock, 1, 0..).await, Err(Error::VersionOverflow { .. }));
    let bulk = Item::update_where_async(conn, item::id.gt(0), item::stock.eq(0)).await;
    assert_matches!(bulk, Err(Error::VersionOverflow { .. }));
    assert_eq!(load(conn, 1).await, last);
}

#[scenario(only(sqlite))]
async fn a_reader_that_blocks_the_commit_gives_no_false_ok() {
    let db = shop(1, 10);
    db.run("PRAGMA journal_mode = DELETE");
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    b.batch_execute("BEGIN; SELECT * FROM item").await.unwrap();
    let blocked = Impatient { id: 1, stock: 0, version: 1 }.update_optimistic_async(a).await;
    assert_matches!(blocked, Err(Error::LockUnavailable(_)));
    b.batch_execute("COMMIT").await.unwrap();
    assert_eq!(load(b, 1).await, Item::new(1, 10));
    Impatient { id: 1, stock: 0, version: 1 }.update_optimistic_async(a).await.unwrap();
    assert_eq!(load(b, 1).await.stock, 0);
}

#[scenario]
async fn the_returned_row_shows_what_a_trigger_made_of_it() {
    #[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    struct Stamped {
        id: i64,
        #[diesel(skip_update)]
        stock: i32,
        version: i64,
    }
    let db = shop(2, 10);
    db.run(KIND.pick(
        "CREATE TRIGGER t AFTER UPDATE OF version ON item BEGIN UPDATE item SET stock = stock + 1 WHERE id = NEW.id; END",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.stock := OLD.stock + 1; RETURN NEW; END $$;
         CREATE TRIGGER t BEFORE UPDATE ON item FOR EACH ROW EXECUTE FUNCTION f()",
        "CREATE TRIGGER t BEFORE UPDATE ON item FOR EACH ROW SET NEW.stock = OLD.stock + 1",
    ));
    let conn = &mut connect(&db.url).await;
    let first = Stamped { id: 1, stock: 0, version: 1 }.update_optimistic_async(conn).await.unwrap();
    assert_eq!(first.stock, 11);
    let both =
        Stamped::update_all_optimistic_async(conn, vec![Stamped { id: 2, stock: 0, version: 1 }, first])
            .await
            .unwrap();
    assert_eq!([both[0].stock, both[1].stock], [11, 12]);
    let touched = conn.transaction(async |conn| Stamped::modify_async(conn, 1, |_| {}).await).await;
    assert_eq!(touched.unwrap().stock, 13);
}

#[scenario]
async fn an_insert_shows_what_a_trigger_made_of_it_and_must_carry_its_version() {
    #[derive(Debug, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned)]
    #[diesel(table_name = item)]
    struct Unversioned {
        id: i64,
        #[diesel(skip_insertion)]
        version: i64,
    }
    let db = shop(1, 10);
    db.run(KIND.pick(
        "CREATE TRIGGER t AFTER INSERT ON item BEGIN UPDATE item SET stock = 7 WHERE id = NEW.id; END",
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.stock := 7; RETURN NEW; END $$;
         CREATE TRIGGER t BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION f()",
        "CREATE TRIGGER t BEFORE INSERT ON item FOR EACH ROW SET NEW.stock = 7",
    ));
    let conn = &mut connect(&db.url).await;
    assert_eq!(Item::new(2, 0).insert_versioned_async(conn).await.unwrap().stock, 7);
    let refused = Unversioned { id: 3, version: 1 }.insert_versioned_async(conn).await;
    assert_matches!(refused, Err(Error::Invalid(why)) if why.contains("skip_insertion"));
}

#[scenario(except(sqlite))]
async fn on_a_server_a_save_is_one_round_trip_and_a_lost_reply_is_an_unknown_outcome() {
    let db = shop(1, 10);
    let (relay, direct) = (Relay::new(&db.url, Duration::ZERO), &mut connect(&db.url).await);
    let conn = &mut connect(&relay.url).await;
    let mut row = Item::new(1, 9);
    let save = async |conn: &mut Conn| row = row.clone().update_optimistic_async(conn).await.unwrap();
    assert_eq!(fewest(conn, || relay.round_trips(), save).await, 1);
    // If the reply that is lost is the catalog's, the save was never sent.
    loop {
        let conn = &mut connect(&relay.url).await;
        row = row.update_optimistic_async(conn).await.unwrap();
        relay.cut_after(0);
        let is_unknown =
            matches!(row.clone().update_optimistic_async(conn).await, Err(Error::OutcomeUnknown(_)));
        let stored = load(direct, 1).await;
        assert!(is_unknown || stored == row);
        if std::mem::replace(&mut row, stored).version < row.version {
            break;
        }
    }
}

#[scenario]
async fn a_row_that_cannot_be_read_back_is_not_stored_behind_a_plain_error() {
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    #[allow(dead_code)]
    struct Picky {
        id: i64,
        #[diesel(skip_update, deserialize_as = i32)]
        stock: u8,
        version: i64,
    }
    let db = shop(2, 500);
    let (a, b) = (&mut connect(&db.url).await, &mut connect(&db.url).await);
    let error = Picky { id: 1, stock: 0, version: 1 }.update_optimistic_async(a).await.unwrap_err();
    assert_eq!(load(b, 1).await.version == 2, matches!(error, Error::OutcomeUnknown(_)), "{error:?}");
    let ignored = a.transaction(async |a| {
        assert_matches!(
            Picky { id: 2, stock: 0, version: 1 }.update_optimistic_async(a).await,
            Err(Error::Database(_))
        );
        QueryResult::Ok(())
    });
    assert!(ignored.await.is_err());
    assert_eq!(load(b, 2).await.version, 1);
}

#[scenario(only(mysql, mariadb))]
async fn a_patch_reads_its_row_back_in_the_transaction_of_its_write() {
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = item)]
    struct Small {
        id: i64,
        #[diesel(serialize_as = i32, deserialize_as = i32)]
        stock: u8,
        version: i64,
    }

    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    assert_matches!(Small::patch_async(conn, 1, 1, item::stock.eq(500)).await, Err(Error::Database(_)));
    assert_eq!(load(conn, 1).await, Item::new(1, 10));
}
