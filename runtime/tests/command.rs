//! The `diesel-lock` command, run as users run it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use diesel_lock::migration::{ColumnType, Database, Migration, Triggers};

/// Gives the standard output, or after a failure the standard error.
fn run_with(directory: &Path, environment: &[(&str, &str)], arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_diesel-lock"));
    command
        .env_remove("MIGRATION_DIRECTORY")
        .env_remove("DIESEL_CONFIG_FILE")
        .envs(environment.iter().copied());
    let output = command.arg("migration").args(arguments).current_dir(directory).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn run(directory: &Path, line: &str) -> Result<String, String> {
    run_with(directory, &[], &line.split(' ').collect::<Vec<_>>())
}

/// A directory with a `Cargo.toml`, an empty `src` and the given files.
fn project(files: &[(&str, &str)]) -> tempfile::TempDir {
    let project = tempfile::tempdir().unwrap();
    fs::create_dir(project.path().join("src")).unwrap();
    for (name, text) in files.iter().chain(&[("Cargo.toml", "")]) {
        fs::write(project.path().join(name), text).unwrap();
    }
    project
}

fn entries(directory: PathBuf) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

#[test]
fn it_writes_the_sql_of_the_library_and_prints_the_fields() {
    let grouped =
        Migration::new("t").field_version("v", ["a", "b"]).counters(["n"]).columns(["c"]).skip_update(["at"]);
    for (line, migration, field) in [
        ("t", Migration::new("t"), "\n    version: i64,\n"),
        ("shop.t --key a,b", Migration::new("t").schema("shop").key(["a", "b"]), "version: i64"),
        ("a.b --schema shop", Migration::new("a.b").schema("shop"), "version: i64"),
        ("t --no-triggers", Migration::new("t").triggers(Triggers::None), "version: i64"),
        ("t --no-insert-trigger", Migration::new("t").triggers(Triggers::UpdateOnly), "version: i64"),
        (
            "t --column rev --existing INT",
            Migration::new("t").column("rev").existing("rev", ColumnType::Integer),
            "#[version] rev: i32,",
        ),
        (
            "t --field-version v=a,b --counter n --columns c --skip-update at --existing v=smallint",
            grouped.existing("v", ColumnType::SmallInt),
            "#[version(of(a, b))] v: i16,\n    #[counter] n: ",
        ),
    ] {
        let project = project(&[]);
        let output = run(project.path(), &format!("{line} --backend sqlite")).unwrap();
        assert!(output.starts_with("Creating migrations") && output.contains(field), "{output}");
        let (written, scripts) =
            (entries(project.path().join("migrations")), migration.scripts(Database::Sqlite).unwrap());
        let read = |file| fs::read_to_string(written[0].join(file)).unwrap();
        assert_eq!([read("up.sql"), read("down.sql")], [scripts.up, scripts.down], "{line}");
    }
}

#[test]
fn it_finds_the_directory_as_diesel_does() {
    let configured = "\u{feff}# Saved on Windows\r\n[print_schema]\r\nfile = 'a.rs'\r\n[migrations_directory]\r\ndir = 'my db'\r\n";
    let other = ("other.toml", "migrations_directory.dir = 'other'");
    for (files, environment, option, expected) in [
        (&[][..], &[][..], &[][..], "migrations"),
        (&[("diesel.toml", "[print_schema]")], &[], &[], "migrations"),
        (&[("diesel.toml", configured)], &[], &[], "my db"),
        (&[("diesel.toml", configured)], &[("MIGRATION_DIRECTORY", "set")], &[], "src/set"),
        (
            &[("diesel.toml", configured)],
            &[("MIGRATION_DIRECTORY", "set")],
            &["--migration-dir", "given"],
            "src/given",
        ),
        (&[("diesel.toml", configured), other], &[("DIESEL_CONFIG_FILE", "../other.toml")], &[], "other"),
    ] {
        let project = project(files);
        run_with(&project.path().join("src"), environment, &[&["t", "--backend", "mysql"], option].concat())
            .unwrap();
        assert_eq!(entries(project.path().join(expected)).len(), 1, "{expected}");
    }
}

#[test]
fn it_overwrites_nothing_and_gives_each_migration_its_own_version() {
    let project = project(&[]);
    let migrations = || entries(project.path().join("migrations"));
    run(project.path(), "t --backend postgres").unwrap();
    assert!(run(project.path(), "t --backend postgres").unwrap_err().contains("already"));
    let edited = migrations()[0].join("up.sql");
    fs::write(&edited, "-- edited").unwrap();
    for table in ["t", "../../u", "v"] {
        run(project.path(), &format!("{table} --schema s --backend postgres")).unwrap();
    }
    assert_eq!(fs::read_to_string(edited).unwrap(), "-- edited");
    let version =
        |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().split('_').next().unwrap().to_owned();
    let versions: Vec<_> = migrations().iter().map(version).collect();
    assert!(versions.len() == 4 && versions.is_sorted_by(|a, b| a < b), "{versions:?}");
    assert!(migrations()[3].to_str().unwrap().contains("_version_v"));
}

#[test]
fn bad_input_names_its_cause_and_writes_nothing() {
    for (config, line, cause) in [
        ("", "t --backend oracle", "possible values: sqlite, postgres, mysql, mariadb"),
        ("", "t --backend mysql --counter n", "--columns"),
        ("", "t --backend mysql --existing lock_version", "--column"),
        ("", "t --backend mysql --field-version v", "settings_version=theme,layout"),
        ("", "t --backend mysql --key a,,b", "it is empty"),
        ("", "t --backend mysql --config-file absent.toml", "absent.toml"),
        ("", "t --backend mysql --migration-dir Cargo.toml", "cannot write to Cargo.toml"),
        ("[migrations_directory]\ndir = db", "t --backend mysql", "line 2"),
        ("[migration_directory]\ndir = 'db'", "t --backend mysql", "unknown field `migration_directory`"),
    ] {
        let project = project(&[("diesel.toml", config)]);
        let error = run(project.path(), line).unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(entries(project.path().into()).len(), 3, "{line}");
    }
}

#[test]
fn it_writes_the_tables_of_named_locks_and_of_idempotency_keys() {
    use diesel_lock::migration::{idempotency_table, lock_tables};
    for (name, scripts) in [
        ("lock-tables", lock_tables(Database::Mysql)),
        ("idempotency-table", idempotency_table(Database::Mysql)),
    ] {
        let project = project(&[]);
        let mut command = Command::new(env!("CARGO_BIN_EXE_diesel-lock"));
        command
            .args([name, "--backend", "mysql", "--migration-dir", "migrations"])
            .current_dir(project.path());
        assert!(command.output().unwrap().status.success());
        let written =
            fs::read_to_string(entries(project.path().join("migrations"))[0].join("up.sql")).unwrap();
        assert_eq!(written, scripts.up);
    }
}
