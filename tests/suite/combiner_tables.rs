//! One model on many kinds of table, and random calls to compare the combiner with `modify` on them.

use bigdecimal::BigDecimal;
use diesel::prelude::*;
use diesel_lock::migration::{ColumnType, Migration};
use diesel_lock::prelude::*;
use diesel_lock_tests::{Database, Kind};

use crate::models::ShopError;

table! {
    goods {
        id -> BigInt,
        name -> Text,
        note -> Nullable<Text>,
        stock -> Integer,
        price -> Numeric,
        shelf -> Integer,
        derived -> Integer,
        version -> BigInt,
    }
}

table! {
    ledger {
        id -> BigInt,
        good -> BigInt,
        entry -> Text,
    }
}

table! {
    log {
        id -> BigInt,
        good -> BigInt,
        stock -> Integer,
    }
}

#[derive(Debug, Clone, Queryable, Selectable, Versioned)]
#[lock(fold_triggers("sees_the_last"))]
pub struct Good {
    pub id: i64,
    pub name: String,
    pub note: Option<String>,
    pub stock: i32,
    pub price: BigDecimal,
    pub shelf: i32,
    #[diesel(skip_update)]
    pub derived: i32,
    pub version: i64,
}

table! {
    #[sql_name = "goods"]
    stamped {
        id -> BigInt,
        stock -> Integer,
        updated_at -> Timestamp,
        version -> BigInt,
    }
}

#[derive(Debug, Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = stamped)]
pub struct Stamped {
    pub id: i64,
    pub stock: i32,
    pub updated_at: chrono::NaiveDateTime,
    pub version: i64,
}

#[derive(Insertable)]
#[diesel(table_name = ledger)]
pub struct Entry {
    pub good: i64,
    pub entry: String,
}

pub const ROWS: i64 = 5;

/// What the table `goods` has beside its columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Schema {
    /// Foreign keys, CHECKs, a decimal, our triggers and an `updated_at`.
    Usual,
    Generated,
    /// A trigger sets `derived`, and limits the stock.
    Maintained,
    Audited,
    /// A trigger that the model names in `fold_triggers` logs the changes.
    NamedTrigger,
    UniqueName,
    /// A trigger reads the ledger, and except on InnoDB writes the next row.
    Entangled,
    /// An entry in the ledger changes its good.
    Booked,
    /// A unique key that PostgreSQL checks at the commit, and a foreign key that SQLite checks there.
    Deferred,
    /// A trigger derives a unique column from the name.
    Slugged,
    /// A stock of 11 is refused: by an index on PostgreSQL, and elsewhere by a CHECK that only the database evaluates.
    NotEleven,
}

impl Schema {
    pub fn create(self, kind: Kind) -> Database {
        let derived =
            if self == Self::Generated { "GENERATED ALWAYS AS (stock - 5) STORED" } else { "DEFAULT 5" };
        let deferred = kind.pick("DEFERRABLE INITIALLY DEFERRED", "DEFERRABLE INITIALLY DEFERRED", "");
        let constraints = match self {
            Self::Usual => format!(
                ", {}, CHECK (stock >= 0), CHECK (stock <= room OR name = 'big'), CHECK (price < 30), CHECK (version > 0),
                FOREIGN KEY (shelf) REFERENCES shelves (id)",
                kind.updated_at_column()
            ),
            Self::UniqueName => ", UNIQUE (name)".into(),
            Self::Slugged => ", slug VARCHAR(9), UNIQUE (slug)".into(),
            Self::NotEleven => kind.pick(", CHECK (stock - 11 <> 0)", "", ", CHECK (stock - 11 <> 0)").into(),
            Self::Deferred => format!(
                ", FOREIGN KEY (shelf) REFERENCES shelves (id) {deferred}, UNIQUE (name) {}",
                kind.pick("", deferred, "")
            ),
            _ => String::new(),
        };
        let log = "INSERT INTO log (good, stock) VALUES (NEW.id, NEW.stock)";
        let before = |set: &str| {
            kind.trigger("t", "BEFORE UPDATE ON goods", &format!("{}{set}", kind.pick("", "", "SET ")))
        };
        let after = |update: &str| {
            kind.trigger("u", "AFTER UPDATE OF stock ON goods", &format!("UPDATE goods SET {update}"))
        };
        let entries = "(SELECT count(*) FROM ledger)";
        let triggers = match self {
            Self::Usual => kind.manage_updated_at("goods"),
            Self::Maintained => kind.pick(
                after("derived = OLD.stock - 5, stock = min(stock, 12) WHERE id = NEW.id"),
                before("NEW.derived = OLD.stock - 5; NEW.stock = least(NEW.stock, 12)"),
                before("NEW.derived = OLD.stock - 5, NEW.stock = least(NEW.stock, 12)"),
            ),
            Self::Audited => kind.trigger("t", "AFTER UPDATE ON goods", log),
            Self::NamedTrigger => kind.trigger("sees_the_last", "AFTER UPDATE ON goods", log),
            Self::Entangled if kind.is_innodb() => before(&format!("NEW.derived = {entries} % 3")),
            Self::Entangled => after(&format!("derived = {entries} % 3 WHERE id IN (NEW.id, NEW.id + 1)")),
            Self::Booked => {
                let book = "UPDATE goods SET derived = derived + 1, shelf = shelf + 1 WHERE id = NEW.good";
                kind.trigger("t", "AFTER INSERT ON ledger", book)
            }
            Self::Slugged if kind == Kind::Sqlite => kind.trigger(
                "t",
                "AFTER UPDATE OF name ON goods",
                "UPDATE goods SET slug = name WHERE id = NEW.id",
            ),
            Self::Slugged => before("NEW.slug = NEW.name"),
            Self::NotEleven => kind.pick("", "CREATE INDEX ON goods ((100 / (stock - 11)));", "").into(),
            Self::Generated | Self::UniqueName | Self::Deferred => String::new(),
        };
        let serial =
            kind.pick("INTEGER PRIMARY KEY", "BIGSERIAL PRIMARY KEY", "BIGINT AUTO_INCREMENT PRIMARY KEY");
        let rows: Vec<_> = (1..=ROWS).map(|id| format!("({id}, 'n{id}')")).collect();
        let db = Database::new(
            kind,
            &format!(
                "CREATE TABLE shelves (id INT PRIMARY KEY); INSERT INTO shelves VALUES (1), (2);
                CREATE TABLE goods (id BIGINT PRIMARY KEY, name VARCHAR(4) NOT NULL, note VARCHAR(9) NOT NULL DEFAULT '',
                    stock INT NOT NULL DEFAULT 10, price DECIMAL(6, 2) NOT NULL DEFAULT 0, shelf INT NOT NULL DEFAULT 1,
                    derived INT {derived}, room INT DEFAULT 100, version BIGINT NOT NULL DEFAULT 1{constraints});
                CREATE TABLE ledger (id {serial}, good BIGINT NOT NULL, entry TEXT NOT NULL,
                    FOREIGN KEY (good) REFERENCES goods (id));
                CREATE TABLE log (id {serial}, good BIGINT, stock INT);
                {triggers} INSERT INTO goods (id, name) VALUES {}",
                rows.join(", ")
            ),
        );
        if self == Self::Usual {
            db.run(
                &Migration::new("goods")
                    .existing("version", ColumnType::BigInt)
                    .scripts(kind.database())
                    .unwrap()
                    .up,
            );
        }
        db
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Change {
    Nothing,
    Stock(i32),
    /// Takes one from the stock if `derived` is above zero.
    Book,
    Price(&'static str),
    Name(&'static str),
    Note(Option<&'static str>),
    Shelf(i32),
    /// Changes a field that is never written.
    Derived,
}

#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub id: i64,
    pub change: Change,
    /// The good for which it writes what it saw into the ledger.
    pub entry_for: Option<i64>,
}

impl Call {
    pub fn new(id: i64, change: Change) -> Self {
        Self { id, change, entry_for: None }
    }

    /// If it is `gentle`, no table refuses it by itself. A batch of such calls stays whole, and so folds the most.
    pub fn random(random: &mut fastrand::Rng, gentle: bool) -> Self {
        let kinds = [
            Change::Nothing,
            Change::Book,
            Change::Derived,
            Change::Stock(random.i32(0..4)),
            Change::Price(["0.25", "0.50", "0.28971", "1", "-0.5"][random.usize(..5)]),
            Change::Note([Some("a"), Some("é ")][random.usize(..2)]),
            Change::Stock([-50, 50, 95, -95][random.usize(..4)]),
            Change::Name(["n1", "n2", "free", "big", "too long"][random.usize(..5)]),
            Change::Note(None),
            Change::Shelf(random.i32(1..4)),
            Change::Price(["40.00", "-40.00"][random.usize(..2)]),
        ];
        let (most, change) =
            (random.i64(1..=ROWS + 1), kinds[random.usize(..if gentle { 6 } else { kinds.len() })]);
        let id = random.i64(1..=most);
        let entry_for = random.bool().then(|| if gentle || random.u8(..9) > 0 { id } else { 99 });
        Self { id, change, entry_for }
    }

    pub fn apply(self, good: &mut Good) -> Result<Option<Entry>, ShopError> {
        let entry = self.entry_for.map(|id| Entry { good: id, entry: format!("{good:?}") });
        match self.change {
            Change::Nothing => {}
            Change::Stock(amount) => good.stock += amount,
            Change::Book if good.derived > 0 => good.stock -= 1,
            Change::Book => return Err(ShopError::SoldOut),
            Change::Price(amount) => good.price += amount.parse::<BigDecimal>().unwrap(),
            Change::Name(name) => good.name = name.into(),
            Change::Note(note) => good.note = note.map(String::from),
            Change::Shelf(shelf) => good.shelf = shelf,
            Change::Derived => good.derived = -7,
        }
        Ok(entry)
    }
}

/// An answer in full, or an error's kind. A server's message can name the database, which differs.
pub fn describe(answer: &Result<Good, ShopError>) -> String {
    match answer {
        Err(ShopError::Lock(diesel_lock::Error::Database(diesel::result::Error::DatabaseError(kind, _)))) => {
            format!("{kind:?}")
        }
        other => format!("{other:?}"),
    }
}
