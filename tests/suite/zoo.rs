//! One shape of row, in every kind of table that a `table!` can name.

use bigdecimal::BigDecimal;
use diesel::{ExpressionMethods, HasQuery, Insertable, QueryDsl, table};
use diesel_lock::migration::{ColumnType, Migration, Triggers};
use diesel_lock::prelude::*;
use diesel_lock_tests::{Database, Kind};

table! {
    zoo {
        id -> BigInt,
        name -> Text,
        qty -> Integer,
        price -> Numeric,
        slug -> Text,
        hidden -> Integer,
        parent -> Nullable<BigInt>,
        version -> BigInt,
    }
}

macro_rules! model {
    ($(#[$attribute:meta])* $name:ident $(, #[$slug:meta])?) => {
        #[derive(Debug, Clone, PartialEq, HasQuery, Insertable, Versioned)]
        #[diesel(table_name = zoo, treat_none_as_default_value = false)]
        $(#[$attribute])*
        pub struct $name {
            pub id: i64,
            pub name: String,
            pub qty: i32,
            pub price: BigDecimal,
            $(#[$slug])?
            pub slug: String,
            pub hidden: i32,
            pub parent: Option<i64>,
            pub version: i64,
        }
    };
}

model!(Animal);
model!(#[diesel(base_query = zoo::table.filter(zoo::hidden.eq(0_i32)).order_by(zoo::name))] Shown, #[diesel(skip_update, skip_insertion)]);

/// The role of PostgreSQL that row policies and privileges apply to.
pub const ROLE: &str = "diesel_lock_keeper";

/// What `zoo` is. Rows 1 to 6 exist, and row 6 is hidden.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Table {
    /// It has a CHECK and a decimal.
    Plain,
    OurTriggers,
    Generated,
    /// A trigger sets `slug`.
    Slugged,
    Audited,
    /// A trigger writes the row again.
    Rewritten,
    /// A trigger logs each write of row 2 or 8, and drops it.
    Vetoed,
    /// A trigger raises an error for those rows.
    Raising,
    /// A trigger hides a row in place of deleting it.
    SoftDeleted,
    /// A trigger sends new rows to a child table.
    Redirected,
    /// A rule does so, and hides a row in place of deleting it.
    Ruled,
    View,
    InsteadOf,
    /// Row 2 can only be read, row 3 cannot be deleted, and row 5 cannot be seen.
    Policies,
    Partitioned,
    /// A child table has another row 2.
    Inherited,
    /// There is no unique index, and there are two rows 2.
    RepeatedKey,
    UniqueName,
    /// Each row refers to the one before it.
    Tree,
    WithoutTransactions,
}

impl Table {
    pub fn all(kind: Kind) -> Vec<Self> {
        use self::Table::*;
        let mut all = vec![
            Plain,
            OurTriggers,
            Generated,
            Slugged,
            Audited,
            Vetoed,
            Raising,
            RepeatedKey,
            UniqueName,
            Tree,
        ];
        all.extend(kind.pick(
            &[Rewritten, SoftDeleted, InsteadOf][..],
            &[Rewritten, SoftDeleted, Redirected, Ruled, View, InsteadOf, Policies, Partitioned, Inherited],
            &[View, Partitioned, WithoutTransactions],
        ));
        all
    }

    /// The table that stores the rows.
    pub fn storage(self) -> &'static str {
        if matches!(self, Self::View | Self::InsteadOf) { "cage" } else { "zoo" }
    }

    pub fn create(self, kind: Kind) -> Database {
        let (key, slug) = match self {
            Self::RepeatedKey => ("NOT NULL", "NOT NULL DEFAULT ''"),
            Self::Generated => ("PRIMARY KEY", "GENERATED ALWAYS AS (upper(name)) STORED"),
            _ => ("PRIMARY KEY", "NOT NULL DEFAULT ''"),
        };
        let (constraint, options) = match self {
            Self::UniqueName => (", UNIQUE (name)", ""),
            Self::Tree => (", FOREIGN KEY (parent) REFERENCES zoo (id)", ""),
            Self::WithoutTransactions => ("", "ENGINE = MyISAM"),
            Self::Partitioned => (
                "",
                kind.pick(
                    "",
                    "PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF zoo FOR VALUES FROM (0) TO (4);
                    CREATE TABLE high PARTITION OF zoo DEFAULT",
                    "PARTITION BY HASH (id) PARTITIONS 2",
                ),
            ),
            _ => ("", ""),
        };
        let parent =
            |id: i32| if self == Self::Tree && id > 1 { (id - 1).to_string() } else { "NULL".into() };
        let rows: Vec<_> =
            (1..=6).map(|id: i32| format!("({id}, 'n{id}', 10, {}, {})", id / 6, parent(id))).collect();
        let serial =
            kind.pick("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY", "BIGINT AUTO_INCREMENT PRIMARY KEY");
        let (storage, rest) = (self.storage(), self.additions(kind));
        let db = Database::new(
            kind,
            &format!(
                "CREATE TABLE log (number {serial}, id BIGINT NOT NULL);
                CREATE TABLE {storage} (id BIGINT {key}, name VARCHAR(20) NOT NULL, qty INT NOT NULL CHECK (qty >= 0),
                    price DECIMAL(10, 2) NOT NULL DEFAULT 1, slug VARCHAR(20) {slug}, hidden INT NOT NULL, parent BIGINT,
                    version BIGINT NOT NULL DEFAULT 1{constraint}) {options};
                INSERT INTO {storage} (id, name, qty, hidden, parent) VALUES {}; {rest}",
                rows.join(", ")
            ),
        );
        if self == Self::OurTriggers {
            let migration =
                Migration::new("zoo").existing("version", ColumnType::BigInt).triggers(Triggers::UpdateOnly);
            db.run(&migration.scripts(kind.database()).unwrap().up);
        }
        db
    }

    fn additions(self, kind: Kind) -> String {
        const HIDE: &str = "UPDATE zoo SET hidden = 1 WHERE id = OLD.id";
        const NEW_ROW: &str = "VALUES (NEW.id, NEW.name, NEW.qty, NEW.price, coalesce(NEW.slug, ''), NEW.hidden, NEW.parent, NEW.version)";
        // The function gets each event and the name of its row.
        let on = |events: &[&str], timing: &str, body: &dyn Fn(&str, &str) -> String| -> String {
            let trigger = |&event: &&str| {
                let body = body(event, if event == "DELETE" { "OLD" } else { "NEW" });
                kind.trigger(&format!("on_{event}"), &format!("{timing} {event} ON zoo"), &body)
            };
            events.iter().map(trigger).collect()
        };
        let (writes, all) = (&["INSERT", "UPDATE"], &["INSERT", "UPDATE", "DELETE"]);
        let rewrite = |_: &str, _: &str| {
            "UPDATE zoo SET slug = upper(NEW.name) WHERE id = NEW.id AND slug <> upper(NEW.name)".to_owned()
        };
        match self {
            Self::Slugged if kind != Kind::Sqlite => {
                on(writes, "BEFORE", &|_, _| kind.pick("", "NEW.slug := upper(NEW.name)", "SET NEW.slug = upper(NEW.name)").into())
            }
            Self::Slugged | Self::Rewritten => on(writes, "AFTER", &rewrite),
            Self::Audited => on(all, "AFTER", &|_, row| format!("INSERT INTO log (id) VALUES ({row}.id)")),
            Self::Vetoed => on(if kind.is_innodb() { &["UPDATE"] } else { all }, "BEFORE", &|_, row| {
                let log = format!("INSERT INTO log (id) VALUES ({row}.id)");
                kind.pick(
                    format!("{log}; SELECT RAISE(IGNORE) WHERE {row}.id IN (2, 8)"),
                    format!("{log}; IF {row}.id IN (2, 8) THEN RETURN NULL; END IF"),
                    format!("BEGIN {log}; IF NEW.id IN (2, 8) THEN SET NEW.qty = OLD.qty, NEW.version = OLD.version; END IF; END"),
                )
            }),
            Self::Raising => on(all, "BEFORE", &|_, row| {
                kind.pick(
                    format!("SELECT RAISE(ABORT, 'it''s protected') WHERE {row}.id IN (2, 8)"),
                    format!("IF {row}.id IN (2, 8) THEN RAISE 'it''s protected'; END IF"),
                    format!("IF {row}.id IN (2, 8) THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'it''s protected'; END IF"),
                )
            }),
            Self::SoftDeleted => on(&["DELETE"], "BEFORE", &|_, _| format!("{HIDE}; {}", kind.pick("SELECT RAISE(IGNORE)", "RETURN NULL", ""))),
            Self::Redirected => {
                "CREATE TABLE annex (PRIMARY KEY (id)) INHERITS (zoo);".to_owned()
                    + &on(&["INSERT"], "BEFORE", &|_, _| format!("INSERT INTO annex {NEW_ROW}; RETURN NULL"))
            }
            Self::Ruled => format!(
                "CREATE TABLE annex (PRIMARY KEY (id)) INHERITS (zoo);
                CREATE RULE send AS ON INSERT TO zoo DO INSTEAD INSERT INTO annex {NEW_ROW};
                CREATE RULE hide AS ON DELETE TO zoo DO INSTEAD {HIDE}"
            ),
            Self::View => "CREATE VIEW zoo AS SELECT * FROM cage".into(),
            Self::InsteadOf => {
                let write = |event: &str, _: &str| match event {
                    "INSERT" => format!("INSERT INTO cage {NEW_ROW}"),
                    "DELETE" => "DELETE FROM cage WHERE id = OLD.id".into(),
                    _ => "UPDATE cage SET name = NEW.name, qty = NEW.qty, price = NEW.price, slug = upper(NEW.name),
                        hidden = NEW.hidden, version = NEW.version WHERE id = OLD.id"
                        .into(),
                };
                "CREATE VIEW zoo AS SELECT * FROM cage;".to_owned() + &on(all, "INSTEAD OF", &write)
            }
            Self::Policies => format!(
                "{} ALTER TABLE zoo ENABLE ROW LEVEL SECURITY; GRANT ALL ON zoo, log TO {ROLE};
                CREATE POLICY seeing ON zoo FOR SELECT USING (id <> 5); CREATE POLICY adding ON zoo FOR INSERT WITH CHECK (id NOT IN (5, 8));
                CREATE POLICY changing ON zoo FOR UPDATE USING (id <> 2); CREATE POLICY removing ON zoo FOR DELETE USING (id > 3 OR id = 1)",
                create_role()
            ),
            Self::Inherited => "CREATE TABLE annex () INHERITS (zoo); INSERT INTO annex VALUES (2, 'twin', 10, 1, '', 0, NULL, 1)".into(),
            Self::RepeatedKey => "INSERT INTO zoo VALUES (2, 'twin', 10, 1, '', 0, NULL, 1)".into(),
            _ => String::new(),
        }
    }
}

/// Makes [`ROLE`] unless another test has, and lets it into the test's schema.
pub fn create_role() -> String {
    format!(
        "DO $$ BEGIN
            BEGIN CREATE ROLE {ROLE}; EXCEPTION WHEN duplicate_object OR unique_violation THEN END;
            EXECUTE format('GRANT USAGE ON SCHEMA %I TO {ROLE}', current_schema());
        END $$;"
    )
}

/// A URL of PostgreSQL whose connections have [`ROLE`].
pub fn as_role(url: &str) -> String {
    url.replace("options=", &format!("options=-crole%3D{ROLE}%20"))
}
