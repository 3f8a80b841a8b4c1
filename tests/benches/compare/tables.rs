//! The benchmark's tables and models.

use diesel::backend::Backend;
use diesel::prelude::*;
use diesel::query_builder::{AstPass, QueryFragment, QueryId};
use diesel::serialize::ToSql;
use diesel::sql_types::{BigInt, HasSqlType};
use diesel_lock::prelude::*;
use diesel_lock_tests::Kind;

pub const ROWS: i64 = 20_000;
pub const WIDE_ROWS: i64 = 2_000;
/// Rows from this key on are inserted and deleted by workloads.
pub const EXTRA: i64 = 1_000_000;

table! {
    products {
        id -> BigInt,
        name -> Text,
        note -> Nullable<Text>,
        quantity -> Integer,
        status -> Text,
        version -> BigInt,
        note_version -> BigInt,
        views -> BigInt,
        price -> Numeric,
        updated_at -> Timestamp,
    }
}

table! {
    orders {
        id -> BigInt,
        product_id -> BigInt,
        amount -> Integer,
    }
}

allow_tables_to_appear_in_same_query!(products, orders);

#[derive(Clone, Queryable, Selectable, Identifiable, Insertable, AsChangeset, Versioned)]
#[diesel(treat_none_as_null = true, treat_none_as_default_value = false)]
pub struct Product {
    pub id: i64,
    pub name: String,
    pub note: Option<String>,
    pub quantity: i32,
    pub status: String,
    pub version: i64,
}

impl Product {
    pub fn new(id: i64) -> Self {
        Self { id, name: format!("product {id}"), note: None, quantity: 0, status: "new".into(), version: 1 }
    }
}

#[derive(Insertable)]
#[diesel(table_name = products, treat_none_as_default_value = false)]
pub struct NewProduct {
    pub id: i64,
    pub name: &'static str,
}

/// The same rows, whose status stands for a tenant.
#[derive(Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = products)]
pub struct Owned {
    pub id: i64,
    pub quantity: i32,
    #[tenant]
    pub status: String,
    pub version: i64,
}

/// The same rows with the further columns that the sales' tables have.
#[derive(Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = products)]
pub struct Listing {
    pub id: i64,
    pub name: String,
    pub note: Option<String>,
    pub quantity: i32,
    pub status: String,
    pub price: bigdecimal::BigDecimal,
    #[diesel(skip_update)]
    #[allow(dead_code, reason = "a model reads it, which the combiner must allow for")]
    pub updated_at: chrono::NaiveDateTime,
    pub version: i64,
}

/// The same rows with a field version and a counter.
#[derive(Clone, Queryable, Selectable, Identifiable, Versioned)]
#[diesel(table_name = products)]
pub struct Annotated {
    pub id: i64,
    pub note: Option<String>,
    pub version: i64,
    #[version(of(note))]
    pub note_version: i64,
    #[counter]
    pub views: diesel_lock::Counter<i64>,
}

/// Without the attribute, Diesel would not keep the INSERT prepared.
#[derive(Insertable)]
#[diesel(treat_none_as_default_value = false)]
pub struct Order {
    pub id: i64,
    pub product_id: i64,
    pub amount: i32,
}

/// PostgreSQL's guarded update and insert, for a product's and an order's key. Unlike `sql_query` it stays prepared.
#[derive(QueryId)]
pub struct SaleStatement(pub i64, pub i64);

impl<DB: Backend + HasSqlType<BigInt>> QueryFragment<DB> for SaleStatement
where
    i64: ToSql<BigInt, DB>,
{
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        pass.push_sql(
            "WITH sold AS (UPDATE products SET quantity = quantity - 1, version = version + 1 WHERE id = ",
        );
        pass.push_bind_param::<BigInt, _>(&self.0)?;
        pass.push_sql(" AND quantity >= 1 RETURNING id) INSERT INTO orders SELECT ");
        pass.push_bind_param::<BigInt, _>(&self.1)?;
        pass.push_sql(", id, 1 FROM sold");
        Ok(())
    }
}

impl diesel::query_dsl::RunQueryDslSupport for SaleStatement {}

macro_rules! wide {
    ($($number:ident)*; $($text:ident)*) => {
        table! { wides { id -> BigInt, quantity -> Integer, $($number -> BigInt,)* $($text -> Text,)* version -> BigInt } }

        #[derive(Clone, Queryable, Selectable, Identifiable, AsChangeset, Versioned)]
        pub struct Wide { pub id: i64, pub quantity: i32, $(pub $number: i64,)* $(pub $text: String,)* pub version: i64 }

        const WIDE_COLUMNS: &str =
            concat!($(stringify!($number), " BIGINT DEFAULT 12345, ",)* $(stringify!($text), " VARCHAR(40) DEFAULT 'some twenty letters.', ",)*);
    };
}

wide!(a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9; c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0 d1 d2 d3 d4 d5 d6);

pub fn fill(keys: std::ops::Range<i64>) -> String {
    let rows: Vec<_> = keys.map(|id| format!("({id}, 'product {id}')")).collect();
    format!("INSERT INTO products (id, name) VALUES {}", rows.join(","))
}

/// What the tables have beside their columns.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Schema {
    Plain,
    /// Foreign keys, a CHECK, a decimal, and an `updated_at` that the database keeps.
    Usual,
    /// Those, and a trigger that logs each change of a product.
    Audited,
    /// The usual ones, and a trigger that looks at another table before each change of a product.
    Validated,
    /// Plain ones, among 150 other tables with an index each.
    Crowded,
}

pub fn schema(kind: Kind, schema: Schema) -> String {
    let key = kind.pick("INTEGER PRIMARY KEY", "BIGINT PRIMARY KEY", "BIGINT PRIMARY KEY");
    let (mut columns, mut reference, mut triggers) = (String::new(), "", String::new());
    if !matches!(schema, Schema::Plain | Schema::Crowded) {
        columns = format!(
            ", price DECIMAL(18, 2) DEFAULT 9.99, category_id BIGINT DEFAULT 1, {},
            CHECK (quantity >= 0), FOREIGN KEY (category_id) REFERENCES categories (id)",
            kind.updated_at_column()
        );
        reference = ", FOREIGN KEY (product_id) REFERENCES products (id)";
        triggers = kind.manage_updated_at("products");
    }
    if schema == Schema::Audited {
        triggers += "CREATE TABLE changes (product_id BIGINT, quantity INT);";
        let log = "INSERT INTO changes VALUES (NEW.id, NEW.quantity)";
        triggers += &kind.trigger("log", "AFTER UPDATE ON products", log);
    }
    if schema == Schema::Validated {
        let missing = "NOT EXISTS (SELECT 1 FROM categories WHERE id = NEW.category_id)";
        let sqlite = format!("SELECT RAISE(ABORT, 'no category') WHERE {missing}");
        let server = |raise| format!("IF {missing} THEN {raise}; END IF");
        let (postgres, innodb) = (server("RAISE 'no category'"), server("SIGNAL SQLSTATE '45000'"));
        triggers +=
            &kind.trigger("validate", "BEFORE UPDATE ON products", kind.pick(&sqlite, &postgres, &innodb));
    }
    if schema == Schema::Crowded {
        triggers.extend(
            (0..150).map(|number| format!("CREATE TABLE other_{number} (id {key}, code INT UNIQUE);")),
        );
    }
    format!(
        "CREATE TABLE categories (id {key}); INSERT INTO categories VALUES (1);
        CREATE TABLE products (id {key}, name VARCHAR(100), note VARCHAR(200), quantity INT DEFAULT 1000000000,
            status VARCHAR(20) DEFAULT 'new', version BIGINT DEFAULT 1, note_version BIGINT DEFAULT 1,
            views BIGINT DEFAULT 0{columns});
        CREATE TABLE wides (id {key}, quantity INT DEFAULT 1000000000, {WIDE_COLUMNS} version BIGINT DEFAULT 1);
        CREATE TABLE orders (id {key}, product_id BIGINT, amount INT{reference});
        {triggers} {}; INSERT INTO wides (id) SELECT id FROM products WHERE id < {WIDE_ROWS}; {}",
        fill(0..ROWS),
        kind.pick("ANALYZE", "ANALYZE products, wides", "ANALYZE TABLE products, wides")
    )
}
