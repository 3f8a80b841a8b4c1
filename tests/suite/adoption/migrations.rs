//! The scripts themselves: names, failures, and the way back.

use diesel_lock::migration::{ColumnType, MigrationError, Triggers};

use super::*;

on_every_database! {
    programs_that_know_no_version_keep_working_and_down_restores_the_table,
    without_triggers_only_the_column_is_added,
    a_wrong_column_stops_the_migration_before_any_change,
    odd_names_are_quoted,
    random_names_work_or_are_refused,
    unusable_names_and_contradictions_are_refused,
}

/// The triggers, functions and tables in the test's schema.
fn objects(site: &Site) -> i64 {
    let schema = site.schema();
    let count = |view: &str, column: &str| {
        format!("(SELECT count(*) FROM information_schema.{view} WHERE {column} = '{schema}')")
    };
    let counts = [
        count("tables", "table_schema"),
        count("triggers", "trigger_schema"),
        count("routines", "routine_schema"),
    ];
    site.number(&if site.kind == Kind::Sqlite {
        "SELECT count(*) FROM sqlite_master".into()
    } else {
        format!("SELECT {}", counts.join(" + "))
    })
}

fn programs_that_know_no_version_keep_working_and_down_restores_the_table(kind: Kind) {
    let site = Site::new(kind, LEGACY);
    let before = objects(&site);
    let scripts = [Migration::new("book"), page_migration()].map(|migration| site.scripts(&migration));
    scripts.iter().for_each(|scripts| site.outside(&format!("{}SELECT 1", scripts.up)));
    let columns = kind.pick("(id, title, stock)", "", "");
    site.outside(&format!(
        "INSERT INTO book {columns} VALUES (3, 'three', 5); UPDATE book SET stock = 7 WHERE id = 2"
    ));
    assert_eq!([site.version(1), site.version(2)], [1, 2]);
    assert!((1..1 << 53).contains(&site.version(3)));

    scripts.iter().for_each(|scripts| site.outside(&format!("{}SELECT 1", scripts.down)));
    assert_eq!(objects(&site), before);
    assert!(site.try_run("SELECT book.version FROM book").is_err());
    site.outside("INSERT INTO book VALUES (4, 'four', 100); UPDATE page SET views = 1");
    assert_eq!(site.number("SELECT sum(id * stock) FROM book"), 10 + 14 + 15 + 400);
    assert_eq!(site.text("SELECT body FROM page"), "text");
}

fn without_triggers_only_the_column_is_added(kind: Kind) {
    let site = Site::new(kind, LEGACY);
    let before = objects(&site);
    site.migrate(&Migration::new("book").triggers(Triggers::None));
    site.outside("UPDATE book SET stock = 0");
    assert_eq!((objects(&site), site.version(1)), (before, 1));
}

fn a_wrong_column_stops_the_migration_before_any_change(kind: Kind) {
    let site = Site::new(kind, LEGACY);
    let before = objects(&site);
    for migration in [
        Migration::new("book").key(["typo"]),
        Migration::new("book").counters(["stock"]).columns(["typo"]),
        Migration::new("book").column("typo").existing("typo", ColumnType::BigInt),
    ] {
        let error = site.try_run(&site.scripts(&migration).up).unwrap_err();
        assert!(error.to_string().contains("typo"), "{error}");
    }
    assert_eq!(objects(&site), before);
    site.migrate(&Migration::new("book"));
}

/// Migrates a table with these names, writes to it, and reverts the migration.
fn exercise(site: &Site, [table, key, version, field, counter]: [&str; 5]) -> Result<(), MigrationError> {
    let migration = Migration::new(table).schema(site.schema()).key([key]).column(version);
    let scripts = migration.counters([counter]).columns([field]).scripts(site.kind.database())?;
    let [table, key, version, field, counter] =
        [table, key, version, field, counter].map(|name| site.quote(name));
    site.db.run(&format!(
        "CREATE TABLE {table} ({key} INTEGER PRIMARY KEY, {field} INTEGER, {counter} INTEGER); {}
        INSERT INTO {table} ({key}) VALUES (1), (2); DELETE FROM {table}; INSERT INTO {table} ({key}) VALUES (1)",
        scripts.up
    ));
    // Diesel's `sql` would take no offence at a name, but a server's parser for bound values might.
    site.db.run(&format!(
        "DELETE FROM probe; INSERT INTO probe SELECT {version} FROM {table};
        UPDATE {table} SET {field} = 1; UPDATE {table} SET {counter} = 1;
        INSERT INTO probe SELECT {version} FROM {table}; {} DROP TABLE {table}",
        scripts.down
    ));
    assert_eq!(site.number("SELECT max(n) - min(n) FROM probe WHERE n > 2"), 1, "{}", scripts.up);
    Ok(())
}

fn odd_names_are_quoted(kind: Kind) {
    let site = Site::new(kind, "CREATE TABLE probe (n BIGINT)");
    let long = ["a", "b", "c", "d", "e"].map(|end| "x".repeat(62) + end);
    for names in [
        ["order", "select", "group", "end", "new"],
        ["Mixed Case", "Id", "Row Version", "größe", "数量"],
        ["t\"; DROP TABLE probe; --", "`; DROP TABLE probe; #", "'); $$ /*", "a\\", "%s ? $1 {table}"],
        long.each_ref().map(String::as_str),
    ] {
        exercise(&site, names).unwrap();
    }
    // Names that are cut to the same stem must not share a trigger.
    for table in &long[..2] {
        site.db.run(&format!("CREATE TABLE {table} (id INTEGER PRIMARY KEY)"));
        site.migrate(&Migration::new(table));
    }
}

fn random_names_work_or_are_refused(kind: Kind) {
    let site = Site::new(kind, "CREATE TABLE probe (n BIGINT)");
    let pieces = [
        "\"",
        "`",
        "'",
        "\\",
        ";",
        "--",
        "/*",
        "$$",
        " ",
        ".",
        "é",
        "Z",
        "%",
        "[",
        "]",
        ":=",
        "?",
        "\n",
        "$diesel_lock$",
    ];
    let (mut random, mut worked) = (fastrand::Rng::with_seed(11), 0);
    for _ in 0..12 {
        let names = ["t", "k", "v", "f", "c"].map(|letter| {
            let [before, after] = [(); 2].map(|()| random.choice(pieces).unwrap());
            format!("{before}{letter}{after}")
        });
        match exercise(&site, names.each_ref().map(String::as_str)) {
            Ok(()) => worked += 1,
            Err(error) => assert!(matches!(error, MigrationError::Name { .. }), "{error}"),
        }
    }
    assert!(worked >= 2, "{worked}");
}

fn unusable_names_and_contradictions_are_refused(kind: Kind) {
    let error = |migration: Migration| migration.scripts(kind.database()).unwrap_err();
    for name in ["", "a\0b", "a\nb", kind.pick("NEW", &"é".repeat(32), "a ")] {
        assert!(
            matches!(error(Migration::new(name)), MigrationError::Name { name: given, .. } if given == name)
        );
    }
    let table = || Migration::new("t");
    assert_eq!(error(table().column("id")), MigrationError::TwoRoles("id".into()));
    assert_eq!(
        error(table().counters(["a"]).field_version("v", ["a"])),
        MigrationError::TwoRoles("a".into())
    );
    assert_eq!(error(table().counters(["a"])), MigrationError::NoColumns);
    assert_eq!(error(table().key([""; 0])), MigrationError::NoKey);
    assert_eq!(error(table().field_version("v", [""; 0])), MigrationError::NoFields("v".into()));
    assert_eq!(error(table().existing("v", ColumnType::BigInt)), MigrationError::NotAVersion("v".into()));
    assert_eq!(
        error(table().existing("version", ColumnType::BigInt).triggers(Triggers::None)),
        MigrationError::Empty
    );
}

/// Databases keep these names, and a later release must find them.
#[test]
fn the_names_of_triggers_are_fixed() {
    let up = |table: &str| Migration::new(table).scripts(Kind::Sqlite.database()).unwrap().up;
    assert!(up("book").contains("\"diesel_lock_update_book\""));
    assert!(up("Book").contains("\"diesel_lock_update_book_28742158\""), "{}", up("Book"));
}
