//! What the triggers make of other programs' writes.

use std::collections::HashSet;

use diesel_lock::migration::{ColumnType, Triggers};

use super::*;

on_every_database! {
    every_update_advances_the_version_once_and_none_moves_it_back,
    counters_are_exempt_and_field_versions_follow_their_fields,
    values_are_compared_as_bytes,
    a_column_added_later_is_guarded,
    a_maintained_column_leaves_counters_exempt,
    a_changed_key_does_not_take_over_the_version_of_a_deleted_row,
    a_composite_key_touches_only_its_row,
    an_existing_column_keeps_its_values_and_its_range,
    another_orm_can_keep_its_first_version,
    concurrent_writers_advance_the_version_once_each,
    random_writes_never_bring_a_version_back,
}

fn page_versions(site: &Site) -> [i64; 2] {
    ["version", "body_version"].map(|column| site.number(&format!("SELECT {column} FROM page WHERE id = 1")))
}

fn every_update_advances_the_version_once_and_none_moves_it_back(kind: Kind) {
    for setting in kind.pick(&["", "PRAGMA recursive_triggers = ON;"][..], &[""], &[""]) {
        let site = adopted(kind);
        for (set, expected) in [
            ("stock = 9", 2),
            ("stock = stock", 3),
            ("stock = 8, version = version + 1", 4),
            ("version = 1", 5),
            ("stock = 7, version = -3", 6),
            ("version = version + 10", 16),
        ] {
            site.outside(&format!("{setting} UPDATE book SET {set} WHERE id = 1"));
            assert_eq!(site.version(1), expected, "{setting} {set}");
        }
        let upsert =
            if kind.is_innodb() { "ON DUPLICATE KEY UPDATE" } else { "ON CONFLICT (id) DO UPDATE SET" };
        site.outside(&format!(
            "{setting} INSERT INTO book (id, title, stock) VALUES (1, 'one', 0) {upsert} stock = 0"
        ));
        assert_eq!([site.version(1), site.version(2)], [17, 1]);
    }
}

fn counters_are_exempt_and_field_versions_follow_their_fields(kind: Kind) {
    for setting in kind.pick(&["", "PRAGMA recursive_triggers = ON;"][..], &[""], &[""]) {
        let site = adopted(kind);
        for (set, expected) in [
            ("views = views + 1", [1, 1]),
            ("title = 'new'", [2, 1]),
            ("body = NULL", [2, 2]),
            ("body = 'again', views = 0", [2, 3]),
            ("title = 'newer', views = 5", [3, 3]),
            ("title = 'newest', body = ''", [4, 4]),
            ("views = 6, version = 1, body_version = 1", [4, 4]),
            ("body_version = body_version + 1", [4, 5]),
            ("title = title", [5, 5]),
        ] {
            site.outside(&format!("{setting} UPDATE page SET {set}"));
            assert_eq!(page_versions(&site), expected, "{setting} {set}");
        }
    }
}

fn values_are_compared_as_bytes(kind: Kind) {
    let text = kind.pick("TEXT COLLATE NOCASE", "TEXT", "VARCHAR(10)");
    let site = Site::new(
        kind,
        &format!("CREATE TABLE t (id INTEGER PRIMARY KEY, a {text}, b JSON, c FLOAT, n INTEGER)"),
    );
    site.db.run("INSERT INTO t VALUES (1, 'a', '[1]', 1.000001, 0)");
    site.migrate(&Migration::new("t").counters(["n"]).columns(["a", "b", "c"]));
    for (expected, set) in (2..).zip(["a = 'A'", "a = 'A '", "a = NULL", "b = '[2]'", "c = 1.000002"]) {
        site.outside(&format!("UPDATE t SET {set}, n = n + 1; UPDATE t SET n = n + 1"));
        assert_eq!(site.number("SELECT version FROM t"), expected, "{set}");
    }
}

fn a_column_added_later_is_guarded(kind: Kind) {
    let site = adopted(kind);
    site.outside("ALTER TABLE page ADD author TEXT; UPDATE page SET author = 'someone'");
    assert_eq!(page_versions(&site), [2, 1]);
}

fn a_maintained_column_leaves_counters_exempt(kind: Kind) {
    let site = Site::new(kind, LEGACY);
    manage_updated_at(&site, "page");
    site.migrate(&page_migration().skip_update(["updated_at"]));
    site.outside("UPDATE page SET views = 1; UPDATE page SET views = 2");
    assert_eq!(page_versions(&site), [1, 1]);
    site.outside("UPDATE page SET title = 'new'");
    assert_eq!(page_versions(&site), [2, 1]);
    assert_eq!(site.number("SELECT count(*) FROM page WHERE updated_at > '2002-01-01'"), 1);
}

fn a_changed_key_does_not_take_over_the_version_of_a_deleted_row(kind: Kind) {
    let site = adopted(kind);
    site.outside(
        "UPDATE book SET stock = 0 WHERE id = 1; DELETE FROM book WHERE id = 1; UPDATE book SET id = 1",
    );
    assert!(site.version(1) > 2);
    // A key that a row only ever got by an UPDATE counts as used too.
    site.outside("UPDATE book SET id = 7");
    let old = site.version(7);
    site.outside(&format!(
        "DELETE FROM book; INSERT INTO book (id, title, stock, version) VALUES (7, 'x', 0, {old})"
    ));
    assert_ne!(site.version(7), old);
}

fn a_composite_key_touches_only_its_row(kind: Kind) {
    let table = "CREATE TABLE line (shop VARCHAR(9), place INTEGER, n INTEGER, PRIMARY KEY (shop, place))";
    let site = Site::new(kind, &format!("{table} {}", kind.pick("WITHOUT ROWID", "", "")));
    site.db.run("INSERT INTO line VALUES ('a', 1, 0), ('a', 2, 0), ('b', 1, 0)");
    site.migrate(&Migration::new("line").key(["shop", "place"]));
    site.outside("UPDATE line SET n = 1 WHERE shop = 'a' AND place = 1");
    assert_eq!(site.number("SELECT sum(version) FROM line"), 4);
    site.outside("DELETE FROM line WHERE shop = 'b'; INSERT INTO line (shop, place) VALUES ('b', 1)");
    assert_eq!(site.number("SELECT sum(version) FROM line WHERE shop = 'a'"), 3);
    assert!(site.number("SELECT version FROM line WHERE shop = 'b'") > 1);
}

fn an_existing_column_keeps_its_values_and_its_range(kind: Kind) {
    for (sql_type, column_type, max) in
        [("SMALLINT", ColumnType::SmallInt, 1 << 14), ("INTEGER", ColumnType::Integer, 1 << 30)]
    {
        let site = Site::new(
            kind,
            &format!("CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, revision {sql_type})"),
        );
        site.db.run("INSERT INTO t VALUES (1, 0, 7), (2, 0, NULL)");
        let migration = Migration::new("t").column("revision").existing("revision", column_type);
        site.migrate(&migration);
        let scripts = site.migrate(&migration);
        site.outside("UPDATE t SET n = 1; UPDATE t SET revision = NULL WHERE id = 1");
        assert_eq!([1, 2].map(|id| site.number(&format!("SELECT revision FROM t WHERE id = {id}"))), [9, 1]);
        site.outside("DELETE FROM t WHERE id = 2; INSERT INTO t (id) VALUES (2)");
        assert!((1..=max).contains(&site.number("SELECT revision FROM t WHERE id = 2")));
        site.db.run(&scripts.down);
        site.outside("UPDATE t SET n = 2");
        assert_eq!(site.number("SELECT revision FROM t WHERE id = 1"), 9);
    }
}

fn another_orm_can_keep_its_first_version(kind: Kind) {
    let site = adopted(kind);
    site.migrate(
        &Migration::new("book").existing("version", ColumnType::BigInt).triggers(Triggers::UpdateOnly),
    );
    site.outside("DELETE FROM book; INSERT INTO book (id, title, stock, version) VALUES (1, 'x', 0, 0)");
    site.outside("UPDATE book SET stock = 1, version = 1 WHERE version = 0; UPDATE book SET stock = 2");
    assert_eq!(site.version(1), 2);
}

fn concurrent_writers_advance_the_version_once_each(kind: Kind) {
    let site = adopted(kind);
    let script = "UPDATE book SET stock = stock + 1 WHERE id = 1;".repeat(25);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                site.outside(&format!(
                    "{} {script} SELECT 1",
                    kind.pick("PRAGMA busy_timeout = 20000;", "", "")
                ))
            });
        }
    });
    assert_eq!([site.number("SELECT stock FROM book WHERE id = 1"), site.version(1)], [110, 101]);
}

/// After each write that changes a row, its key and version must be a pair that was never seen before.
fn random_writes_never_bring_a_version_back(kind: Kind) {
    let site = adopted(kind);
    site.db.run("CREATE TABLE seen (id BIGINT, version BIGINT, stock INTEGER)");
    let mut random = fastrand::Rng::with_seed(5);
    let mut script = String::from(kind.pick("PRAGMA synchronous = OFF; BEGIN;", "BEGIN;", "BEGIN;"));
    for step in 100..400 {
        let (id, other) = (random.i64(1..=4), random.i64(1..=4));
        let old = format!("COALESCE((SELECT max(version) FROM seen WHERE id = {id}), 1)");
        let version = random.choice(["1", &old, &format!("{old} - 1")]).unwrap().to_owned();
        let row = format!(
            "INTO book (id, title, stock, version) VALUES ({id}, 'title {step}', {step}, {version});"
        );
        script += &match random.u8(0..6) {
            0 => format!("UPDATE book SET stock = {step} WHERE id = {id};"),
            1 => format!("UPDATE book SET stock = {step}, version = version - {other} WHERE id = {id};"),
            2 => format!("DELETE FROM book WHERE id = {id};"),
            3 if kind != Kind::Postgres => format!("REPLACE {row}"),
            4 => format!(
                "DELETE FROM book WHERE id = {id}; UPDATE book SET id = {id}, stock = {step} WHERE id = {other};"
            ),
            _ => format!("DELETE FROM book WHERE id = {id}; INSERT {row}"),
        };
        script += "INSERT INTO seen SELECT id, version, stock FROM book;\n";
    }
    site.outside(&(script + "COMMIT"));
    let reused = "SELECT id FROM seen GROUP BY id, version HAVING count(DISTINCT stock) > 1";
    assert_eq!(site.number(&format!("SELECT count(*) FROM ({reused}) AS reused")), 0);
    assert!(site.number("SELECT count(DISTINCT version) FROM seen") > 100);
    assert!(site.number("SELECT max(version) FROM seen") < 1 << 53);
}

#[test]
#[cfg(feature = "sqlite")]
fn sqlite_tells_new_keys_from_used_ones_by_the_collation_of_the_key() {
    for (collation, reused) in [("BINARY", false), ("NOCASE", true)] {
        let site =
            Site::new(Kind::Sqlite, &format!("CREATE TABLE t (id TEXT COLLATE {collation} PRIMARY KEY)"));
        site.migrate(&Migration::new("t"));
        site.outside("INSERT INTO t (id) VALUES ('a'); DELETE FROM t; INSERT INTO t (id) VALUES ('A')");
        assert_eq!(site.number("SELECT version FROM t") != 1, reused, "{collation}");
    }
}

#[test]
#[cfg(feature = "sqlite")]
fn sqlite_notices_a_row_that_replace_removed_for_another_unique_column() {
    let site = adopted(Kind::Sqlite);
    site.outside("REPLACE INTO book (id, title, stock) VALUES (3, 'one', 0)");
    site.outside("INSERT OR IGNORE INTO book (id, title, stock) VALUES (1, 'back', 0)");
    assert_eq!(HashSet::from([1, 2, 3].map(|id| site.version(id))).len(), 2);
    assert_ne!(site.version(1), 1);
}

/// Without the index on the used keys this would take minutes.
#[test]
#[cfg(feature = "sqlite")]
fn sqlite_inserts_in_linear_time() {
    for key in ["INTEGER", "TEXT"] {
        let site = Site::new(Kind::Sqlite, &format!("CREATE TABLE t (id {key} PRIMARY KEY)"));
        site.migrate(&Migration::new("t"));
        let start = std::time::Instant::now();
        site.db.run("INSERT INTO t (id) WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 30000) SELECT i FROM n");
        assert!(start.elapsed().as_secs() < 20, "{key}");
        assert_eq!(site.number("SELECT sum(version) FROM t"), 30000);
    }
}
