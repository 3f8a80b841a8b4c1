//! The derive on unusual models.

use diesel_lock::{Guarded, bounds::IntoKey};

use super::*;
use crate::derive_models::*;

fn categories() -> Database {
    let sql = "CREATE TABLE `Select` (type VARCHAR(9), code INT, `my order` TEXT, revision SMALLINT NOT NULL, PRIMARY KEY (type, code));
        INSERT INTO `Select` VALUES ('a', 1, 'x', 1), ('a', 2, 'y', 1), ('B', 1, 'z', 1)";
    Database::new(KIND, &sql.replace('`', KIND.pick("`", "\"", "`")))
}

#[scenario]
async fn composite_and_string_keys_quoted_names_and_a_newtype_version() {
    let db = categories();
    let conn = &mut connect(&db.url).await;
    let row = Category::modify_async(conn, ("a", 2), |row| row.place = None).await.unwrap();
    assert_eq!(row, Category { code: 2, r#type: "a".into(), place: None, revision: Revision(2) });
    let spellings: [(String, i32); 3] =
        [(&row.r#type, 2).into_key(), (row.r#type.clone(), &2).into_key(), ("a", &2).into_key()];
    assert!(spellings.iter().all(|key| *key == ("a".into(), 2)));
    let lock = conn.transaction(async |conn| {
        Category::lock().find_all_async(conn, [("a", 2), ("B", 1), ("a", 1)]).await
    });
    let rows = lock.await.unwrap();
    let rows = Category::update_all_optimistic_async(conn, rows).await.unwrap();
    assert_eq!(
        rows.iter().map(|row| (row.place.as_deref(), row.revision.0)).collect::<Vec<_>>(),
        [(None, 3), (Some("z"), 2), (Some("x"), 2)]
    );
    Category::delete_all_optimistic_async(conn, vec![rows[0].clone(), rows[1].clone()]).await.unwrap();
    let last =
        Category::modify_async(conn, (&rows[2].r#type, &rows[2].code), |row| row.place = None).await.unwrap();
    assert_eq!(last.revision, Revision(3));

    let pair = Pair::modify_async(conn, Label("a".into()), |pair| pair.1 = Some("new".into())).await.unwrap();
    assert_eq!(
        pair.update_optimistic_async(conn).await.map(|pair| (pair.1, pair.2)).unwrap(),
        (Some("new".into()), 5)
    );
}

#[scenario(only(mysql, mariadb))]
async fn keys_that_a_collation_makes_equal_are_one_row() {
    let db = categories();
    db.run("ALTER TABLE `Select` CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci");
    let conn = &mut connect(&db.url).await;
    let rows =
        ["b", "B"].map(|name| Category { code: 1, r#type: name.into(), place: None, revision: Revision(1) });
    assert_matches!(
        Category::update_all_optimistic_async(conn, rows.into()).await,
        Err(Error::RepeatedKey { .. })
    );
    assert_eq!(Category::modify_async(conn, ("b", 1), |_| {}).await.unwrap().r#type, "B");

    db.run("ALTER TABLE `Select` CONVERT TO CHARACTER SET latin1; UPDATE `Select` SET type = 'é' WHERE type = 'a'");
    let rows = [1, 2].map(|code| Category { code, r#type: "é".into(), place: None, revision: Revision(1) });
    let rows = Category::update_all_optimistic_async(conn, rows.into()).await.unwrap();
    Category::delete_all_optimistic_async(conn, rows).await.unwrap();
    assert_eq!(ask(conn, "SELECT COUNT(*) FROM `Select`").await, "1");
}

#[scenario]
async fn embedded_structs_are_saved_whole_with_none_as_null() {
    let db = shop(2, 10);
    let conn = &mut connect(&db.url).await;
    let change = |row: &mut Embedding| {
        (row.texts, row.converted.name, row.stock) =
            (Texts { note: None, status: Status::Paid }, Label("renamed".into()), 4);
    };
    let first = Embedding::modify_async(conn, 1, change).await.unwrap();
    assert_eq!((first.twice, &first.texts), (8, &Texts { note: None, status: Status::New }));
    assert_eq!(
        load(conn, 1).await,
        Item { name: "renamed".into(), note: None, version: 2, ..Item::new(1, 4) }
    );

    let second = Embedding { id: 2, version: 1, ..first.clone() };
    let first = Embedding { texts: Texts { note: Some("back".into()), ..first.texts }, ..first };
    let saved = Embedding::update_all_optimistic_async(conn, vec![second, first]).await.unwrap();
    assert_eq!(
        saved.iter().map(|row| (row.texts.note.as_deref(), row.version)).collect::<Vec<_>>(),
        [(None, 2), (Some("back"), 3)]
    );
}

#[scenario]
async fn generic_models_and_enum_columns() {
    let db = shop(1, 10);
    let conn = &mut connect(&db.url).await;
    let row = Generic::<Status, i64>::modify_async(conn, 1, |row| row.name = "static".into()).await.unwrap();
    assert_eq!((&*row.name, row.status, row.version), ("static", Status::New, 2));
    let paid =
        Generic::<Status, i64>::transition_async(conn, 1, item::status, [Status::New], Status::Paid).await;
    assert_matches!(paid, Ok(Guarded::Applied(Generic { status: Status::Paid, version: 3, .. })));
}

#[scenario]
async fn sixty_four_columns() {
    let values: Vec<_> = (0..600).map(|id| format!("({id})")).collect();
    let db =
        Database::new(KIND, &format!("{WIDE_TABLE}; INSERT INTO wides (id) VALUES {}", values.join(",")));
    let conn = &mut connect(&db.url).await;
    let rows: Vec<_> = (0..600).map(|id| Wide { id, a0: id, g1: -id, ..Wide::default() }).collect();
    let last = Wide::update_all_optimistic_async(conn, rows).await.unwrap().pop().unwrap();
    assert_eq!(
        Wide::modify_async(conn, 599, |row| row.b0 = 1).await.unwrap(),
        Wide { b0: 1, version: 2, ..last }
    );
}

#[scenario]
async fn an_insert_finds_its_generated_key() {
    let key = KIND.pick(
        "INTEGER PRIMARY KEY",
        "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "BIGINT PRIMARY KEY AUTO_INCREMENT",
    );
    let db = Database::new(
        KIND,
        &format!("CREATE TABLE orders (id {key}, item_id BIGINT NOT NULL, amount INT NOT NULL)"),
    );
    let conn = &mut connect(&db.url).await;
    for id in 1..=2 {
        let row = Numbered { id: 0, item_id: 10 * id, amount: 0 }.insert_versioned_async(conn).await.unwrap();
        assert_eq!(
            row.update_optimistic_async(conn).await.map(|row| (row.id, row.item_id)).unwrap(),
            (id, 10 * id)
        );
    }
    for (id, stored) in [(1, 1), (0, 3)] {
        let row = Numbered { id, item_id: 7, amount: 0 }.upsert_versioned_async(conn).await.unwrap();
        assert_eq!((row.id, row.item_id), (stored, 7));
    }
    let keyless = conn.transaction(async |conn| {
        Numbered::find_or_insert_for_update_async(conn, 1, Numbered { id: 1, item_id: 8, amount: 0 }).await
    });
    assert_eq!(keyless.await.is_ok(), !KIND.is_innodb());
    assert_eq!(order_ids(conn).await, [1, 2, 3]);
}
