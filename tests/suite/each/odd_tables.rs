//! Tables that need a model of their own or a race, and so are not in the zoo.

use super::*;
use crate::zoo::{Animal, ROLE, Table, as_role, create_role, zoo};

#[scenario]
async fn one_writer_of_a_version_wins_and_no_increment_is_lost_on_any_table() {
    for table in Table::all(KIND) {
        if matches!(table, Table::WithoutTransactions | Table::Generated) {
            continue;
        }
        let (db, meeting) = (table.create(KIND), Meeting::of(4));
        let winners = race(&db, 4, async move |conn, _| {
            let row: Animal = zoo::table.find(1).first(conn).await.unwrap();
            meeting.attend();
            let saved = row.update_optimistic_async(conn).await;
            assert_matches!(saved, Ok(_) | Err(Error::Stale { .. }));
            Animal::modify_async(conn, 3, |row| row.qty += 1).await.unwrap();
            drop(Animal::add_async(conn, 3, zoo::qty, 1, ..).await.unwrap());
            usize::from(saved.is_ok())
        });
        let winners: usize = winners.await.into_iter().sum();
        assert_eq!(
            (winners, &*ask(&mut connect(&db.url).await, "SELECT qty FROM zoo WHERE id = 3").await),
            (1, "18"),
            "{table:?}"
        );
    }
}

#[scenario]
async fn a_batch_keeps_the_callers_order_under_unique_and_foreign_keys() {
    let db = Table::UniqueName.create(KIND);
    let conn = &mut connect(&db.url).await;
    let rows: Vec<Animal> = zoo::table.order(zoo::id).load(conn).await.unwrap();
    let renamed = |index: usize, name: &str| Animal { name: name.into(), ..rows[index].clone() };
    let backwards =
        Animal::update_all_optimistic_async(conn, vec![renamed(1, "n1"), renamed(0, "free")]).await;
    assert_matches!(backwards, Err(Error::Database(DatabaseError(DatabaseErrorKind::UniqueViolation, _))));
    Animal::update_all_optimistic_async(conn, vec![renamed(1, "free"), renamed(0, "n2")]).await.unwrap();

    let db = Table::Tree.create(KIND);
    let conn = &mut connect(&db.url).await;
    conn.batch_execute(KIND.pick("PRAGMA foreign_keys = ON", "SELECT 1", "SELECT 1")).await.unwrap();
    let mut rows: Vec<Animal> = zoo::table.order(zoo::id).load(conn).await.unwrap();
    assert_matches!(Animal::delete_all_optimistic_async(conn, rows.clone()).await, Err(Error::Database(_)));
    rows.reverse();
    Animal::delete_all_optimistic_async(conn, rows).await.unwrap();
    assert_eq!(ask(conn, "SELECT count(*) FROM zoo").await, "0");
}

#[scenario]
async fn a_key_whose_column_pads_it_is_found_in_both_forms() {
    diesel::table! { codes { id -> Text, qty -> Integer, version -> BigInt } }
    #[derive(Debug, Clone, diesel::Queryable, diesel::Selectable, diesel::Insertable, Versioned)]
    struct Code {
        id: String,
        qty: i32,
        version: i64,
    }
    let db = Database::new(
        KIND,
        "CREATE TABLE codes (id CHAR(8) PRIMARY KEY, qty INT NOT NULL, version BIGINT NOT NULL)",
    );
    let conn = &mut connect(&db.url).await;
    let new = |id: &str| Code { id: id.into(), qty: 0, version: 0 };
    let first =
        new("abc").insert_versioned_async(conn).await.unwrap().update_optimistic_async(conn).await.unwrap();
    new("def").upsert_versioned_async(conn).await.unwrap();
    let second = Code::modify_async(conn, "def", |code| code.qty += 1).await.unwrap();
    let both = Code::update_all_optimistic_async(conn, vec![second, first]).await.unwrap();
    let found = conn.transaction(async |conn| Code::lock().find_all_async(conn, ["abc", &both[0].id]).await);
    assert_eq!(found.await.unwrap()[1].qty, 1);
    Code::delete_all_optimistic_async(conn, both).await.unwrap();
}

#[scenario(only(mysql, mariadb))]
async fn a_save_returns_rounded_times_cut_text_and_the_time_of_the_update() {
    diesel::table! { notes { id -> BigInt, code -> Text, due -> Timestamp, updated_at -> Timestamp, version -> BigInt } }
    #[derive(Debug, Clone, PartialEq, diesel::Queryable, diesel::Selectable, Versioned)]
    struct Note {
        id: i64,
        code: String,
        due: chrono::NaiveDateTime,
        updated_at: chrono::NaiveDateTime,
        version: i64,
    }
    for stamp in ["updated_at DATETIME NOT NULL DEFAULT '2001-01-01'", KIND.updated_at_column()] {
        let db = Database::new(
            KIND,
            &format!(
                "CREATE TABLE notes (id BIGINT PRIMARY KEY, code VARCHAR(3) NOT NULL, due DATETIME NOT NULL, {stamp},
                    version BIGINT NOT NULL);
                INSERT INTO notes (id, code, due, version) VALUES (1, '', '2020-01-01', 1)"
            ),
        );
        let conn = &mut connect(&db.url).await;
        let edits: [fn(&mut Note); 3] = [
            |note| note.code = "abc  ".into(),
            |note| note.due += chrono::Duration::milliseconds(1_200),
            |note| note.code = "x".into(),
        ];
        for edit in edits {
            let mut note = Note::modify_async(conn, 1, edit).await.unwrap();
            assert_eq!(note, notes::table.first(conn).await.unwrap());
            edit(&mut note);
            let note = note.update_optimistic_async(conn).await.unwrap();
            assert_eq!(note, notes::table.first(conn).await.unwrap());
        }
    }
}

#[scenario(only(mysql, mariadb))]
async fn a_version_that_a_narrow_column_would_keep_is_refused() {
    let db = shop(1, 0);
    db.run("ALTER TABLE item MODIFY version TINYINT NOT NULL; UPDATE item SET version = 127");
    let conn = &mut connect(&db.url).await;
    conn.batch_execute("SET sql_mode = ''").await.unwrap();
    assert!(Item { version: 127, ..Item::new(1, 9) }.update_optimistic_async(conn).await.is_err());
    assert_eq!(load(conn, 1).await.stock, 0);
}

#[scenario(except(sqlite))]
async fn an_account_with_privileges_on_some_columns_writes_those_and_is_refused_the_rest() {
    let db = shop(1, 0);
    let (name, owner) = (format!("u{}", fastrand::u32(..)), &mut connect(&db.url).await);
    // An account of MySQL without the TRIGGER privilege cannot see this.
    db.run(&KIND.trigger(
        "t",
        "BEFORE UPDATE ON item",
        KIND.pick("", "NEW.note := 'set'", "SET NEW.note = 'set'"),
    ));
    let grant = "GRANT SELECT, UPDATE (stock, version) ON item TO";
    db.run(&KIND.pick(
        String::new(),
        format!("{} {grant} {ROLE}", create_role()),
        format!("CREATE USER {name}@localhost; {grant} {name}@localhost"),
    ));
    let url = KIND.pick(String::new(), as_role(&db.url), db.url.replace("root@", &format!("{name}@")));
    let conn = &mut connect(&url).await;
    let row = Item::modify_async(conn, 1, |item| item.stock = 5).await.unwrap();
    assert_eq!((row.note.as_deref(), &row), (Some("set"), &load(owner, 1).await));
    assert_matches!(
        row.clone().update_optimistic_async(conn).await,
        Err(Error::Refused { source: Some(_), .. })
    );
    assert_matches!(row.delete_optimistic_async(conn).await, Err(Error::Refused { source: Some(_), .. }));
    db.run(&KIND.pick(String::new(), "SELECT 1".into(), format!("DROP USER {name}@localhost")));
}

#[scenario]
async fn a_trigger_that_keeps_a_row_without_a_version_is_a_refusal() {
    let db = shop(1, 0);
    let keep = KIND.pick("SELECT RAISE(IGNORE)", "RETURN OLD", "SET NEW.amount = OLD.amount");
    db.run(&format!(
        "INSERT INTO orders VALUES (1, 1, 1); {}",
        KIND.trigger("t", "BEFORE UPDATE ON orders", keep)
    ));
    let conn = &mut connect(&db.url).await;
    assert_matches!(Order::modify_async(conn, 1, |order| order.amount = 2).await, Err(Error::Refused { .. }));
}

#[scenario(only(mysql, mariadb))]
async fn an_on_update_time_moves_with_a_whole_row_unless_its_field_has_changed() {
    diesel::table! { notes { id -> BigInt, updated_at -> Nullable<Timestamp>, version -> BigInt } }
    #[derive(Debug, Clone, PartialEq, diesel::Queryable, diesel::Selectable, Versioned)]
    struct Note {
        id: i64,
        updated_at: Option<chrono::NaiveDateTime>,
        version: i64,
    }
    let db = Database::new(
        KIND,
        "CREATE TABLE notes (id BIGINT PRIMARY KEY, updated_at DATETIME(3) NULL ON UPDATE CURRENT_TIMESTAMP(3),
            version BIGINT NOT NULL);
        INSERT INTO notes VALUES (1, '2001-01-01', 1), (2, NULL, 1), (3, '2001-01-01', 1), (4, '2001-01-01', 1)",
    );
    let conn = &mut connect(&db.url).await;
    let mut rows: Vec<Note> = notes::table.order(notes::id).load(conn).await.unwrap();
    let chosen = rows[0].updated_at.map(|old| old + chrono::Duration::days(1));
    rows[3].updated_at = chosen;
    // In a transaction MySQL's facts come from another source.
    let first = rows.remove(0);
    let mut saved =
        vec![conn.transaction(async |conn| first.update_optimistic_async(conn).await).await.unwrap()];
    saved.extend(Note::update_all_optimistic_async(conn, rows).await.unwrap());
    assert!(
        saved[..3].iter().all(|note| note.updated_at > chosen) && saved[3].updated_at == chosen,
        "{saved:?}"
    );
    assert_eq!(saved, notes::table.order(notes::id).load(conn).await.unwrap());
}

#[scenario]
async fn a_change_returns_the_generated_column_that_it_has_moved_although_the_model_does_not_mark_it() {
    diesel::table! { seats { id -> BigInt, used -> Integer, free -> Integer, version -> BigInt } }
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    struct Seat {
        id: i64,
        used: i32,
        free: i32,
        version: i64,
    }
    let db = Database::new(
        KIND,
        "CREATE TABLE seats (id BIGINT PRIMARY KEY, used INT, free INT GENERATED ALWAYS AS (10 - used) STORED,
            version BIGINT);
        INSERT INTO seats (id, used, version) VALUES (1, 0, 1)",
    );
    let conn = &mut connect(&db.url).await;
    assert_eq!(Seat::modify_async(conn, 1, |seat| seat.used = 3).await.unwrap().free, 7);
}

#[scenario(only(sqlite))]
async fn a_save_returns_what_a_columns_affinity_has_made_of_its_value() {
    let db = Database::new(KIND, &TABLES.replacen("name VARCHAR(200)", "name NUMERIC", 1));
    db.run("INSERT INTO item VALUES (1, 'a', '', 0, '', 1)");
    let conn = &mut connect(&db.url).await;
    let row = || Item { name: "007".into(), ..Item::new(1, 0) };
    assert_eq!(row().update_optimistic_async(conn).await.unwrap().name, "7");
    let saved =
        conn.transaction(async |conn| Item { version: 2, ..row() }.update_optimistic_async(conn).await);
    assert_eq!(saved.await.unwrap().name, "7");
}
