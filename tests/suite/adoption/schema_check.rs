//! Each finding of the schema check is provoked, and gone after its fix.

use diesel_async::{AsyncConnection, SimpleAsyncConnection};
use diesel_lock::migration::{ColumnType, Triggers};
use diesel_lock::schema::{Problem, Report};

use super::site::connected;
use super::*;

on_every_database! {
    a_legacy_table_is_mended_by_the_printed_sql,
    a_missing_table_is_one_finding,
    only_integer_versions_need_triggers,
    a_nullable_version,
    a_version_near_its_maximum,
    a_trigger_that_is_dropped_or_disabled,
    a_trigger_for_other_columns,
    a_trigger_for_another_key,
    a_trigger_that_names_a_dropped_or_generated_column,
    a_renamed_table_keeps_its_triggers,
    a_key_that_is_not_unique,
    keys_that_can_be_reused,
    a_lookup_without_an_index,
    a_column_that_the_database_maintains,
    a_connection_that_cannot_save,
    #[only(postgres)]
    a_child_table_without_triggers,
    #[only(mysql, mariadb)]
    a_cascade_that_fires_no_trigger,
    #[only(sqlite)]
    a_trigger_that_keeps_a_full_text_index,
}

const BOOK: &str =
    "CREATE TABLE book (id BIGINT PRIMARY KEY, title VARCHAR(100) NOT NULL, stock INTEGER NOT NULL";

#[track_caller]
fn assert_problems(report: &Report, expected: &[Problem]) {
    assert!(report.problems().eq(expected), "expected {expected:?}\n{report}");
}

/// Asserts the problems, runs their fixes, and asserts that none is left.
macro_rules! assert_mended {
    ($site:expr, $model:ty, $expected:expr) => {
        let report = $site.check::<$model>();
        assert_problems(&report, &$expected);
        $site.mend(&report);
        assert_problems(&$site.check::<$model>(), &[]);
    };
}

fn with_version(kind: Kind, definition: &str, column_type: ColumnType, version: &str) -> Site {
    let site = Site::new(
        kind,
        &format!(
            "{BOOK}, version {definition}); INSERT INTO book VALUES (1, 'a', 0, {version}), (2, 'b', 0, 5)"
        ),
    );
    site.migrate(&Migration::new("book").existing("version", column_type));
    site
}

fn a_legacy_table_is_mended_by_the_printed_sql(kind: Kind) {
    let site = Site::new(kind, LEGACY);
    let report = site.check::<Page>();
    let text = report.to_string();
    assert!(
        text.starts_with(
            "`page` has 4 problems:\n\n1. The version column `version` is missing. To mend it:\n"
        ),
        "{text}"
    );
    assert_eq!(format!("{:?}", report.into_result().unwrap_err()), text);
    let sql: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("    ")).chain(["SELECT 1"]).collect();
    site.outside(&sql.join("\n"));
    assert_eq!(site.check::<Page>().to_string(), "`page` suits its model");
    site.outside("UPDATE page SET views = 1; UPDATE page SET title = 'new', views = 2");
    assert_eq!(site.number("SELECT 10 * version + body_version FROM page"), 21);
    assert_mended!(
        site,
        Book,
        [Problem::MissingVersion("version"), Problem::MissingTrigger, Problem::ReusableKeys]
    );
}

fn a_missing_table_is_one_finding(kind: Kind) {
    assert_problems(&Site::new(kind, "SELECT 1").check::<Book>(), &[Problem::MissingTable]);
}

fn only_integer_versions_need_triggers(kind: Kind) {
    table! { book { id -> BigInt, stock -> Integer, updated_at -> Timestamp } }
    #[derive(Queryable, Selectable, Versioned)]
    #[diesel(table_name = book)]
    #[lock(pessimistic)]
    struct Unversioned {
        id: i64,
        stock: i32,
    }
    #[derive(Queryable, Selectable, Versioned)]
    #[diesel(table_name = book)]
    struct Stamped {
        id: i64,
        stock: i32,
        #[version]
        updated_at: chrono::NaiveDateTime,
    }
    let site = Site::new(kind, LEGACY);
    assert_problems(&site.check::<Unversioned>(), &[]);
    assert_problems(&site.check::<Stamped>(), &[Problem::MissingVersion("updated_at")]);
    manage_updated_at(&site, "book");
    assert_problems(&site.check::<Stamped>(), &[]);
}

fn a_nullable_version(kind: Kind) {
    let site = with_version(kind, "BIGINT", ColumnType::BigInt, "NULL");
    assert_mended!(site, Book, [Problem::NullableVersion("version")]);
    assert_eq!([site.version(1), site.version(2)], [1, 5]);
}

fn a_version_near_its_maximum(kind: Kind) {
    let site = with_version(kind, "BIGINT NOT NULL", ColumnType::BigInt, "9007199254740000");
    assert_mended!(site, Book, [Problem::ExhaustedVersion("version")]);
    assert!(site.version(1) <= 1 << 52 && site.version(2) == 5);

    if kind != Kind::Sqlite {
        let site = with_version(kind, "INTEGER NOT NULL", ColumnType::Integer, "2000000000");
        assert_mended!(site, Book, [Problem::ExhaustedVersion("version")]);
        site.outside("UPDATE book SET version = version + 2000000000");
        assert_eq!(site.version(1), 4_000_000_000);
    }

    table! { #[sql_name = "book"] narrow { id -> BigInt, stock -> Integer, version -> Integer } }
    #[derive(Queryable, Selectable, Versioned)]
    #[diesel(table_name = narrow)]
    struct Narrow {
        id: i64,
        stock: i32,
        version: i32,
    }
    let site = with_version(kind, "BIGINT NOT NULL", ColumnType::BigInt, "2000000000");
    let too_wide = Problem::OutdatedTrigger("diesel_lock_insert_book".into());
    assert_problems(&site.check::<Narrow>(), &[Problem::NarrowField("version"), too_wide]);
}

fn a_trigger_that_is_dropped_or_disabled(kind: Kind) {
    let site = adopted(kind);
    site.outside(&format!("DROP TRIGGER diesel_lock_update_book {}", kind.pick("", "ON book", "")));
    assert_mended!(site, Book, [Problem::MissingTrigger]);
    if kind == Kind::Postgres {
        site.outside("ALTER TABLE book DISABLE TRIGGER diesel_lock_update_book");
        assert_mended!(site, Book, [Problem::DisabledTrigger("diesel_lock_update_book".into())]);
    }
    site.outside("UPDATE book SET stock = 0");
    assert_eq!(site.version(1), 2);
}

fn a_trigger_for_other_columns(kind: Kind) {
    let grouped = || Migration::new("page").field_version("body_version", ["body"]);
    for migration in [grouped().columns(["title", "views"]), grouped().counters(["views"]).columns(["id"])] {
        let site = Site::new(kind, LEGACY);
        site.migrate(&migration);
        assert_mended!(site, Page, [Problem::OutdatedTrigger("diesel_lock_update_page".into())]);
    }
    // The trigger exempts a column that this model saves.
    let site = Site::new(kind, LEGACY);
    site.migrate(&Migration::new("book").counters(["stock"]).columns(["title"]));
    assert_mended!(site, Book, [Problem::OutdatedTrigger("diesel_lock_update_book".into())]);
}

fn a_trigger_for_another_key(kind: Kind) {
    let outdated = ["update", "insert"].map(|on| Problem::OutdatedTrigger(format!("diesel_lock_{on}_book")));
    for (key, count) in [(["title", "stock"], kind.pick(2, 1, 1)), (["title", "id"], 0), (["id", "title"], 0)]
    {
        let site = Site::new(kind, LEGACY);
        site.migrate(&Migration::new("book").key(key));
        assert_mended!(site, Book, outdated[..count]);
        site.outside("DELETE FROM book; INSERT INTO book (id, title, stock) VALUES (1, 'one', 0)");
        assert_ne!(site.version(1), 1);
    }
}

fn a_renamed_table_keeps_its_triggers(kind: Kind) {
    let site = Site::new(kind, &format!("{BOOK}); ALTER TABLE book RENAME TO tome"));
    site.migrate(&Migration::new("tome").counters(["stock"]).columns(["title"]));
    site.outside("ALTER TABLE tome RENAME TO book");
    assert_mended!(site, Book, [Problem::OutdatedTrigger("diesel_lock_update_tome".into())]);
}

fn a_key_that_is_not_unique(kind: Kind) {
    let site = Site::new(
        kind,
        "CREATE TABLE book (id BIGINT, title VARCHAR(100), stock INTEGER, UNIQUE (id, title)); CREATE INDEX plain ON book (id)",
    );
    if !kind.is_innodb() {
        site.db.run("CREATE UNIQUE INDEX partial ON book (id) WHERE stock > 0");
    }
    if kind == Kind::Sqlite {
        let refused = site.try_run(&site.scripts(&Migration::new("book")).up).unwrap_err();
        assert!(refused.to_string().contains("the key is not unique"), "{refused}");
    }
    site.db.run("CREATE UNIQUE INDEX for_now ON book (id)");
    site.migrate(&Migration::new("book"));
    site.db.run(&format!("DROP INDEX for_now {}", kind.pick("", "", "ON book")));
    assert_mended!(site, Book, [Problem::KeyNotUnique]);
}

fn keys_that_can_be_reused(kind: Kind) {
    let fresh = kind.pick(
        "INTEGER PRIMARY KEY AUTOINCREMENT",
        "BIGSERIAL PRIMARY KEY",
        "BIGINT AUTO_INCREMENT PRIMARY KEY",
    );
    for (key, expected) in [("INTEGER PRIMARY KEY", &[Problem::ReusableKeys][..]), (fresh, &[])] {
        let site = Site::new(kind, &format!("CREATE TABLE book (id {key}, title TEXT, stock INTEGER)"));
        site.migrate(&Migration::new("book").triggers(Triggers::UpdateOnly));
        assert_mended!(site, Book, expected[..]);
    }
}

fn a_lookup_without_an_index(kind: Kind) {
    let site = adopted(kind);
    site.db.run("CREATE INDEX pair ON page (views, title)");
    let lookups = (page::id, page::views, page::title, page::body);
    let check =
        || connected!(site, |conn| Page::check_schema_with_lookups_async(conn, lookups).await.unwrap());
    assert_problems(&check(), &[Problem::UnindexedLookup("title"), Problem::UnindexedLookup("body")]);
    site.mend(&check());
    assert_problems(&check(), &[]);
}

fn a_column_that_the_database_maintains(kind: Kind) {
    table! { book { id -> BigInt, stock -> Integer, worth -> Integer, updated_at -> Timestamp, version -> BigInt } }
    #[derive(Queryable, Selectable, Versioned)]
    #[diesel(table_name = book)]
    struct Careless {
        id: i64,
        stock: i32,
        worth: i32,
        updated_at: chrono::NaiveDateTime,
        version: i64,
    }
    let site = adopted(kind);
    manage_updated_at(&site, "book");
    site.db.run(&format!(
        "ALTER TABLE book ADD worth INTEGER GENERATED ALWAYS AS (stock * 2) {}",
        kind.pick("", "STORED", "")
    ));
    assert_problems(
        &site.check::<Careless>(),
        &[Problem::MaintainedColumn("worth"), Problem::MaintainedColumn("updated_at")],
    );
    assert_problems(&site.check::<Book>(), &[]);
}

fn a_connection_that_cannot_save(kind: Kind) {
    let site = adopted(kind);
    let after = |sql: &str| {
        connected!(site, |conn| {
            conn.batch_execute(sql).await.unwrap();
            Book::check_schema_async(conn).await.unwrap()
        })
    };
    let read_only = kind.pick(
        "PRAGMA query_only = ON",
        "SET default_transaction_read_only = on",
        "SET SESSION TRANSACTION READ ONLY",
    );
    assert_problems(&after(read_only), &[Problem::ReadOnly]);
    if kind.is_innodb() {
        for (setting, problem) in [
            ("SET autocommit = 0", Problem::AutocommitOff),
            ("SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", Problem::DirtyReads),
        ] {
            let report = after(setting);
            assert_problems(&report, &[problem]);
            assert_problems(&after(&format!("{setting}; {}", report.findings[0].fix.as_ref().unwrap())), &[]);
        }
        site.db.run("ALTER TABLE book ENGINE = MyISAM");
        assert_mended!(site, Book, [Problem::NoTransactions("MyISAM".into())]);
    }
}

#[test]
#[cfg(feature = "sqlite")]
fn an_sqlite_file_that_is_opened_read_only() {
    let site = adopted(Kind::Sqlite);
    let conn =
        &mut <SqliteConnection as Connection>::establish(&format!("file:{}?mode=ro", site.db.url)).unwrap();
    assert_problems(&Book::check_schema(conn).unwrap(), &[Problem::ReadOnly]);
}

fn a_trigger_that_names_a_dropped_or_generated_column(kind: Kind) {
    // SQLite refuses to drop a column that a trigger names.
    let dropped = (kind != Kind::Sqlite).then_some(("INTEGER", "ALTER TABLE book DROP COLUMN extra"));
    let generated =
        (kind == Kind::Postgres).then_some(("INTEGER GENERATED ALWAYS AS (stock * 2) STORED", "SELECT 1"));
    for (definition, afterwards) in dropped.into_iter().chain(generated) {
        let site = Site::new(kind, &format!("{BOOK}, hits INTEGER, extra {definition})"));
        site.migrate(
            &Migration::new("book").counters(["hits"]).columns(["id", "title", "stock", "hits", "extra"]),
        );
        site.outside(afterwards);
        assert_mended!(site, Book, [Problem::OutdatedTrigger("diesel_lock_update_book".into())]);
    }
}

fn a_child_table_without_triggers(kind: Kind) {
    let site = with_version(kind, "BIGINT NOT NULL", ColumnType::BigInt, "1");
    site.outside("CREATE TABLE novel () INHERITS (book)");
    assert_problems(&site.check::<Book>(), &[Problem::UnguardedChild("novel".into())]);
    site.migrate(&Migration::new("novel").existing("version", ColumnType::BigInt));
    assert_problems(&site.check::<Book>(), &[]);
}

fn a_cascade_that_fires_no_trigger(kind: Kind) {
    let site = with_version(kind, "BIGINT NOT NULL", ColumnType::BigInt, "1");
    site.db.run("CREATE TABLE level (id INTEGER PRIMARY KEY); INSERT INTO level VALUES (0)");
    site.db.run("ALTER TABLE book ADD FOREIGN KEY (stock) REFERENCES level (id) ON DELETE CASCADE");
    assert_problems(&site.check::<Book>(), &[]);
    site.db.run("ALTER TABLE book ADD FOREIGN KEY (stock) REFERENCES level (id) ON UPDATE CASCADE");
    assert_problems(&site.check::<Book>(), &[Problem::UnguardedCascade("stock".into())]);
}

fn a_trigger_that_keeps_a_full_text_index(kind: Kind) {
    let site =
        Site::new(kind, &format!("{BOOK}); CREATE VIRTUAL TABLE words USING fts5(title, content = book)"));
    let index_after = |event: &str| {
        site.db.run(&format!(
            "DROP TRIGGER IF EXISTS indexer; CREATE TRIGGER indexer AFTER {event}\n ON book BEGIN
                INSERT INTO words (words, rowid, title) VALUES ('delete', old.rowid, old.title);
                INSERT INTO words (rowid, title) VALUES (new.rowid, new.title);
            END"
        ))
    };
    site.db.run("INSERT INTO book VALUES (1, 'a', 0); INSERT INTO words (words) VALUES ('rebuild')");
    index_after("UPDATE");
    let error = site.try_run(&site.scripts(&Migration::new("book")).up).unwrap_err().to_string();
    assert!(error.contains("indexer AFTER UPDATE OF"), "{error}");
    index_after("UPDATE OF title");
    site.migrate(&Migration::new("book"));
    site.db.run("UPDATE book SET title = 'b'; INSERT INTO words (words, rank) VALUES ('integrity-check', 1)");
    assert_problems(&site.check::<Book>(), &[]);
    index_after("UPDATE");
    assert_problems(&site.check::<Book>(), &[Problem::FullTextTrigger("indexer".into())]);
}
