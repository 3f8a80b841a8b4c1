//! Migrations, triggers and the schema check, where blocking or async makes no difference.

/// Runs each `fn(Kind)` of a module as a test on every database, or on those that `#[only(..)]` names.
macro_rules! on_every_database {
    (@one $feature:literal, $module:ident, $scenario:ident, $kind:ident,
        $($(#[only$databases:tt])? $(#[ignore = $reason:literal])? $test:ident,)*) => {
        #[cfg(feature = $feature)]
        mod $module {$(
            #[diesel_lock_test_macros::$scenario($(only$databases)?)]
            $(#[ignore = $reason])?
            fn $test() {
                super::$test(diesel_lock_tests::Kind::$kind);
            }
        )*}
    };
    ($($tests:tt)*) => {
        on_every_database!(@one "sqlite", sqlite, sqlite_sync, Sqlite, $($tests)*);
        on_every_database!(@one "postgres", postgres, postgres_sync, Postgres, $($tests)*);
        on_every_database!(@one "mysql", mysql, mysql_sync, Mysql, $($tests)*);
        on_every_database!(@one "mariadb", mariadb, mariadb_sync, Mariadb, $($tests)*);
    };
}

mod migrations;
mod schema_check;
pub mod site;
mod tools;
mod triggers;

use diesel::prelude::*;
use diesel_lock::Counter;
use diesel_lock::migration::Migration;
use diesel_lock::prelude::*;
use diesel_lock_tests::Kind;

use self::site::Site;

/// Tables as an application has them before it knows of versions.
pub const LEGACY: &str = "
    CREATE TABLE book (id BIGINT PRIMARY KEY, title VARCHAR(100) NOT NULL UNIQUE, stock INTEGER NOT NULL);
    INSERT INTO book VALUES (1, 'one', 10), (2, 'two', 10);
    CREATE TABLE page (id BIGINT PRIMARY KEY, title VARCHAR(100) NOT NULL, body TEXT, views BIGINT NOT NULL DEFAULT 0);
    INSERT INTO page VALUES (1, 'one', 'text', 0);";

table! {
    book {
        id -> BigInt,
        title -> Text,
        stock -> Integer,
        version -> BigInt,
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Insertable, Versioned)]
#[diesel(table_name = book)]
pub struct Book {
    pub id: i64,
    pub title: String,
    pub stock: i32,
    pub version: i64,
}

table! {
    page {
        id -> BigInt,
        title -> Text,
        body -> Nullable<Text>,
        views -> BigInt,
        version -> BigInt,
        body_version -> BigInt,
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
#[diesel(table_name = page)]
pub struct Page {
    pub id: i64,
    pub title: String,
    pub body: Option<String>,
    #[counter]
    pub views: Counter<i64>,
    pub version: i64,
    #[version(of(body))]
    pub body_version: i64,
}

pub fn page_migration() -> Migration {
    let migration = Migration::new("page").field_version("body_version", ["body"]).counters(["views"]);
    migration.columns(["id", "title", "body", "views"])
}

/// The legacy tables after their migrations.
pub fn adopted(kind: Kind) -> Site {
    let site = Site::new(kind, LEGACY);
    site.migrate(&Migration::new("book"));
    site.migrate(&page_migration());
    site
}

/// Gives a table an `updated_at` in the way that is usual on each database. On PostgreSQL that is the trigger
/// of `diesel setup`; on SQLite Diesel's function of the same name must be called on one of its connections.
pub fn manage_updated_at(site: &Site, table: &str) {
    let add = format!("ALTER TABLE {table} ADD updated_at TIMESTAMP NOT NULL DEFAULT '2001-01-01 00:00:00'");
    site.db.run(&match site.kind {
        Kind::Sqlite => format!("{add}; SELECT diesel_manage_updated_at('{table}')"),
        Kind::Postgres => format!(
            "{add}; CREATE OR REPLACE FUNCTION diesel_set_updated_at() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF NEW IS DISTINCT FROM OLD AND NEW.updated_at IS NOT DISTINCT FROM OLD.updated_at THEN
                    NEW.updated_at := current_timestamp;
                END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER set_updated_at BEFORE UPDATE ON {table} FOR EACH ROW EXECUTE PROCEDURE diesel_set_updated_at()"
        ),
        Kind::Mysql | Kind::Mariadb => format!("{add} ON UPDATE CURRENT_TIMESTAMP"),
    });
}
