//! The migrations under Diesel's own tools, and on large tables. `tests/run adopt` runs the ignored tests.

use std::path::Path;
use std::process::Command;

use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};

use super::*;

on_every_database! {
    embedded_migrations_run_and_revert,
    #[ignore = "needs the Diesel CLI"]
    the_diesel_cli_runs_redoes_and_prints_what_the_command_wrote,
    #[ignore = "fills a large table"]
    a_million_rows_are_not_rewritten,
    #[ignore = "creates an account on the server"]
    the_documented_privileges_suffice,
}

#[cfg(feature = "sqlite")]
const SQLITE: EmbeddedMigrations = embed_migrations!("migrations/sqlite");
#[cfg(feature = "postgres")]
const POSTGRES: EmbeddedMigrations = embed_migrations!("migrations/postgres");
#[cfg(any(feature = "mysql", feature = "mariadb"))]
const MYSQL: EmbeddedMigrations = embed_migrations!("migrations/mysql");

/// The files are what the first release wrote. They stay as they are, because the check must go on accepting them.
fn embedded_migrations_run_and_revert(kind: Kind) {
    fn run<C: Connection + MigrationHarness<C::Backend>>(
        site: &Site,
        migrations: fn() -> EmbeddedMigrations,
    ) {
        let conn = &mut C::establish(&site.db.url).unwrap();
        assert_eq!(conn.run_pending_migrations(migrations()).unwrap().len(), 1);
        site.check::<Page>().into_result().unwrap();
        site.outside("UPDATE page SET title = 'new'");
        assert_eq!(site.number("SELECT version FROM page"), 2);
        conn.revert_all_migrations(migrations()).unwrap();
        assert!(site.try_run("SELECT page.version FROM page").is_err());
    }
    let site = &Site::new(kind, LEGACY);
    match kind {
        #[cfg(feature = "sqlite")]
        Kind::Sqlite => run::<SqliteConnection>(site, || SQLITE),
        #[cfg(feature = "postgres")]
        Kind::Postgres => run::<PgConnection>(site, || POSTGRES),
        #[cfg(feature = "mysql")]
        Kind::Mysql => run::<MysqlConnection>(site, || MYSQL),
        #[cfg(feature = "mariadb")]
        Kind::Mariadb => run::<diesel::MariadbConnection>(site, || MYSQL),
        #[allow(unreachable_patterns)]
        _ => unreachable!("its feature is off"),
    }
}

fn run(project: &Path, site: &Site, line: &str) -> String {
    let (program, arguments) = line.split_once(' ').unwrap();
    // The Diesel CLI reaches MariaDB as MySQL.
    let url = site.db.url.replace("mariadb://", "mysql://");
    let mut command = Command::new(program);
    let output = command.args(arguments.split(' ')).current_dir(project).env("DATABASE_URL", url).output();
    let output =
        output.unwrap_or_else(|error| panic!("cannot run {program}: {error}; use `tests/run adopt`"));
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn the_diesel_cli_runs_redoes_and_prints_what_the_command_wrote(kind: Kind) {
    let (site, project) = (Site::new(kind, LEGACY), tempfile::tempdir().unwrap());
    std::fs::write(project.path().join("diesel.toml"), "[migrations_directory]\ndir = \"db/changes\"\n")
        .unwrap();
    let run = |line: &str| run(project.path(), &site, line);
    let schema = if kind == Kind::Postgres { format!(" --schema {}", site.schema()) } else { String::new() };
    let print_schema = || run(&format!("diesel print-schema{schema}"));
    let before = print_schema();

    let backend = kind.name();
    run(&format!("diesel-lock migration book --backend {backend}"));
    run(&format!(
        "diesel-lock migration page --backend {backend} --counter views --field-version body_version=body --columns title"
    ));
    for line in ["diesel migration run", "diesel migration redo --all"] {
        run(line);
        site.check::<Book>().into_result().unwrap();
        site.check::<Page>().into_result().unwrap();
        site.outside("UPDATE book SET stock = stock + 1");
        assert_eq!(site.version(1), 2, "{line}");
    }
    let after = print_schema();
    let added: Vec<_> = after.lines().filter(|line| !before.contains(line)).map(str::trim).collect();
    let big = kind.pick("BigInt", "Int8", "Bigint");
    assert_eq!(added, ["version", "version", "body_version"].map(|column| format!("{column} -> {big},")));

    run("diesel migration revert --all");
    assert_eq!((print_schema(), site.number("SELECT sum(stock) FROM book")), (before, 24));
}

fn a_million_rows_are_not_rewritten(kind: Kind) {
    let digits: Vec<_> = (0..1000).map(|digit| format!("({digit})")).collect();
    let site =
        Site::new(kind, &format!("CREATE TABLE n (n INTEGER); INSERT INTO n VALUES {}", digits.join(",")));
    site.db.run("CREATE TABLE book (id INTEGER PRIMARY KEY); INSERT INTO book SELECT a.n * 1000 + b.n FROM n AS a, n AS b ORDER BY 1");
    let tablespace =
        format!("SELECT space FROM information_schema.{{}} WHERE name = '{}/book'", site.schema());
    let storage = match kind {
        Kind::Sqlite => "SELECT rootpage FROM sqlite_master WHERE name = 'book'".into(),
        Kind::Postgres => "SELECT (pg_relation_filenode('book'), pg_relation_size('book'))".into(),
        Kind::Mysql => tablespace.replace("{}", "innodb_tables"),
        Kind::Mariadb => tablespace.replace("{}", "innodb_sys_tables"),
    };
    let (before, start) = (site.text(&storage), std::time::Instant::now());
    site.migrate(&Migration::new("book"));
    println!("{kind:?}: migrated in {:?}", start.elapsed());
    assert_eq!(site.text(&storage), before);
    assert_eq!(site.number("SELECT sum(version) FROM book"), 1_000_000);
}

/// The owner of the table migrates it, and a writer needs no privilege beyond those it had.
fn the_documented_privileges_suffice(kind: Kind) {
    let mut site = Site::new(kind, LEGACY);
    let (account, up) = (site.schema(), site.scripts(&Migration::new("book")).up);
    let write = "UPDATE book SET stock = 0; INSERT INTO book (id, title, stock) VALUES (3, 'three', 0)";
    if kind == Kind::Sqlite {
        site.outside(&format!("{up} PRAGMA trusted_schema = OFF; {write}"));
    } else if kind == Kind::Postgres {
        site.outside(&format!(
            "BEGIN; CREATE ROLE {account}; CREATE ROLE {account}_writer; ALTER TABLE book OWNER TO {account};
            GRANT USAGE, CREATE ON SCHEMA {account} TO {account}; GRANT USAGE ON SCHEMA {account} TO {account}_writer;
            GRANT INSERT, UPDATE ON book TO {account}_writer;
            SET ROLE {account}; {up} SET ROLE {account}_writer; {write}; RESET ROLE;
            REASSIGN OWNED BY {account} TO current_user; DROP OWNED BY {account}, {account}_writer;
            DROP ROLE {account}, {account}_writer; COMMIT"
        ));
    } else {
        let user = format!("{account}@'127.0.0.1'");
        site.db.run(&format!(
            "CREATE USER {user}; GRANT SELECT, INSERT, UPDATE, CREATE, ALTER ON {account}.* TO {user}"
        ));
        let mut url = url::Url::parse(&site.db.url).unwrap();
        url.set_username(&account).and(url.set_password(None)).unwrap();
        let (root, limited) = (site.db.url.clone(), url.to_string());
        let mut run_as = |url: &String, sql: &str| {
            site.db.url = url.clone();
            site.try_run(sql)
        };
        // Each refusal leaves the table as it was, or the last run would find the column.
        if kind == Kind::Mysql {
            assert!(
                run_as(&limited, &up).unwrap_err().to_string().contains("log_bin_trust_function_creators")
            );
            run_as(&root, &format!("GRANT SUPER ON *.* TO {user}")).unwrap();
        }
        assert!(run_as(&limited, &up).unwrap_err().to_string().contains("TRIGGER"));
        run_as(&root, &format!("GRANT TRIGGER ON {account}.* TO {user}")).unwrap();
        run_as(&limited, &format!("{up} {write}")).unwrap();
        run_as(&root, &format!("DROP USER {user}")).unwrap();
    }
    assert_eq!(site.version(1), 2);
}
