//! Our calls on tables that have our triggers, beside other programs.

use diesel_lock::migration::Migration;

use super::*;
use crate::adoption::site::Site;
use crate::adoption::{Book, LEGACY, Page, adopted, book, manage_updated_at, page};

#[flavor]
async fn load_book(conn: &mut Conn, id: i64) -> Book {
    book::table.find(id).select(Book::as_select()).first(conn).await.unwrap()
}

#[scenario]
async fn a_write_in_plain_sql_makes_a_copy_stale() {
    let site = adopted(KIND);
    let conn = &mut connect(&site.db.url).await;
    Book::check_schema_async(conn).await.unwrap().into_result().unwrap();
    let copy = load_book(conn, 1).await;
    site.outside("UPDATE book SET stock = 3 WHERE id = 1");
    assert_matches!(copy.update_optimistic_async(conn).await, Err(Error::Stale { found, .. }) if *found == 2);
    let saved = Book::modify_async(conn, 1, |book| book.stock += 1).await.unwrap();
    assert_eq!((saved.stock, saved.version), (4, 3));
}

#[scenario]
async fn a_row_that_took_the_key_of_a_deleted_one_refuses_its_copy() {
    let site = adopted(KIND);
    let conn = &mut connect(&site.db.url).await;
    let (again, replace) =
        ("DELETE FROM book WHERE id = 1; INSERT", KIND.pick("REPLACE", "TRUNCATE book; INSERT", "REPLACE"));
    for verb in [again, replace, again] {
        for carries_version in [false, true] {
            let copy = load_book(conn, 1).await;
            let (column, value) = if carries_version {
                (", version", format!(", {}", copy.version))
            } else {
                ("", String::new())
            };
            site.outside(&format!(
                "{verb} INTO book (id, title, stock{column}) VALUES (1, 'other', 0{value})"
            ));
            assert_matches!(copy.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
        }
    }
    let copy = load_book(conn, 1).await;
    copy.clone().delete_optimistic_async(conn).await.unwrap();
    let inserted = copy.clone().insert_versioned_async(conn).await.unwrap();
    assert_matches!(copy.update_optimistic_async(conn).await, Err(Error::Stale { .. }));
    assert!(inserted.update_optimistic_async(conn).await.unwrap().version < 1 << 53);
}

#[scenario]
async fn a_row_that_an_ordinary_insert_returned_saves_at_once() {
    #[derive(diesel::QueryableByName)]
    #[diesel(table_name = book)]
    struct Returned {
        version: i64,
    }
    let site = adopted(KIND);
    let conn = &mut connect(&site.db.url).await;
    // The last key is new, though lower than one in use.
    for id in [9, 5] {
        let insert = format!("INSERT INTO book (id, title, stock) VALUES ({id}, '{id}', 0)");
        let version = if KIND == Kind::Mysql {
            conn.batch_execute(&insert).await.unwrap();
            load_book(conn, id).await.version
        } else {
            let returning = diesel::sql_query(format!("{insert} RETURNING version"));
            returning.load::<Returned>(conn).await.unwrap()[0].version
        };
        let saved = Book { id, title: id.to_string(), stock: 1, version }.update_optimistic_async(conn).await;
        assert_eq!(saved.unwrap().version, version + 1);
    }
}

#[scenario]
async fn our_writes_advance_their_versions_once() {
    let site = adopted(KIND);
    let conn = &mut connect(&site.db.url).await;
    let book = load_book(conn, 1).await.update_optimistic_async(conn).await.unwrap();
    let book = book.update_optimistic_async(conn).await.unwrap().touch_async(conn).await.unwrap();
    let books = Book::update_all_optimistic_async(conn, vec![book]).await.unwrap();
    assert_eq!((books[0].version, site.version(1)), (5, 5));
    assert_eq!(books[0].clone().upsert_versioned_async(conn).await.unwrap().version, 6);

    let versions = |page: &Page| [page.version, page.body_version];
    let page = Page::add_async(conn, 1, page::views, 2, ..).await.unwrap().into_result().unwrap();
    assert_eq!((versions(&page), *page.views), ([1, 1], 2));
    let page = page.update_group_async(conn, page::body_version).await.unwrap();
    assert_eq!(versions(&page), [1, 2]);
    let page = Page::patch_async(conn, 1, page.version_tag(), page::body.eq("new")).await.unwrap();
    assert_eq!(versions(&page), [1, 3]);
    let page = Page { title: "new".into(), ..page }.update_group_async(conn, page::version).await.unwrap();
    assert_eq!(versions(&page), [2, 3]);
    let page = page.update_optimistic_async(conn).await.unwrap().touch_async(conn).await.unwrap();
    assert_eq!(versions(&page), [4, 5]);
}

#[scenario]
async fn saves_beside_a_managed_updated_at() {
    diesel::table! { book { id -> BigInt, stock -> Integer, updated_at -> Timestamp, version -> BigInt } }
    #[derive(Debug, diesel::Queryable, diesel::Selectable, Versioned)]
    #[diesel(table_name = book)]
    struct Dated {
        id: i64,
        stock: i32,
        #[diesel(skip_update)]
        updated_at: chrono::NaiveDateTime,
        version: i64,
    }
    for ours_first in [true, false] {
        let site = if ours_first { adopted(KIND) } else { Site::new(KIND, LEGACY) };
        manage_updated_at(&site, "book");
        if !ours_first {
            site.migrate(&Migration::new("book"));
        }
        let conn = &mut connect(&site.db.url).await;
        Dated::check_schema_async(conn).await.unwrap().into_result().unwrap();
        let mut row = book::table.find(1).select(Dated::as_select()).first(conn).await.unwrap();
        let first = row.updated_at;
        for stock in 0..3 {
            let (time, version) = (row.updated_at, row.version);
            row = Dated { stock, ..row }.update_optimistic_async(conn).await.unwrap();
            assert!(row.updated_at >= time && row.updated_at > first && row.version > version, "{row:?}");
            assert_eq!(row.version, site.version(1));
        }
        site.outside("UPDATE book SET stock = 9, version = 1 WHERE id = 1");
        assert!(site.version(1) > row.version);
    }
}

#[scenario]
async fn a_combiner_and_another_program_lose_none_of_each_others_writes() {
    let site = adopted(KIND);
    let combiner = diesel_lock::Combiner::<Book, _>::new(new_pool(&site.db.url, 1)).unwrap();
    let mut buyers = Vec::new();
    for _ in 0..4 {
        let combiner = combiner.clone();
        buyers.push(spawn(async move || {
            for _ in 0..10 {
                combiner.modify_async(1, |book| book.stock += 1).await.unwrap();
            }
        }));
    }
    let updates = "UPDATE book SET stock = stock + 1 WHERE id = 1;".repeat(20);
    site.outside(&format!("{} {updates} SELECT 1", KIND.pick("PRAGMA busy_timeout = 20000;", "", "")));
    buyers.into_iter().for_each(|buyer| buyer.join().unwrap());
    combiner.shutdown_async().await;
    assert_eq!([site.number("SELECT stock FROM book WHERE id = 1"), site.version(1)], [70, 61]);
}
