//! Models that use what Diesel's derives offer, and the other kinds of version.

use diesel::backend::Backend;
use diesel::deserialize::{self, FromSql, FromSqlRow};
use diesel::expression::AsExpression;
use diesel::prelude::*;
use diesel::serialize::{self, Output, ToSql};
use diesel::sql_types::{SmallInt, Text};
use diesel_lock::prelude::*;
use diesel_lock::{Advance, Counter, Version};

use crate::models::{item, orders};

pub mod schema {
    diesel::table! {
        #[sql_name = "Select"]
        categorys (r#type, code) {
            r#type -> Text,
            code -> Integer,
            #[sql_name = "my order"]
            position -> Nullable<Text>,
            revision -> SmallInt,
        }
    }
}

use schema::categorys;

/// The default table name, a composite key in another order than the fields, and names that need quoting.
#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
#[diesel(primary_key(r#type, code))]
#[lock(optimistic, retries = 5, max_backoff_ms = 10)]
pub struct Category {
    pub code: i32,
    pub r#type: String,
    #[diesel(column_name = "position")]
    pub place: Option<String>,
    #[version]
    pub revision: Revision,
}

/// A tuple struct with a table path, a key that is converted, and neither `Clone` nor `PartialEq`.
#[derive(Debug, Queryable, Selectable, Versioned)]
#[diesel(table_name = self::schema::categorys, primary_key(r#type))]
pub struct Pair(
    #[diesel(column_name = r#type, serialize_as = String, deserialize_as = String)] pub Label,
    #[diesel(column_name = position)] pub Option<String>,
    #[version]
    #[diesel(column_name = revision)]
    pub i16,
);

#[derive(Debug, Clone)]
pub struct Label(pub String);

impl From<String> for Label {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<Label> for String {
    fn from(label: Label) -> Self {
        label.0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, AsExpression, FromSqlRow)]
#[diesel(sql_type = SmallInt)]
pub struct Revision(pub i16);

impl Version for Revision {
    const ADVANCE: Advance = i16::ADVANCE;

    fn to_number(&self) -> i128 {
        self.0.to_number()
    }

    fn from_number(number: i128) -> Option<Self> {
        i16::from_number(number).map(Self)
    }
}

impl<DB: Backend> ToSql<SmallInt, DB> for Revision
where
    i16: ToSql<SmallInt, DB>,
{
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, DB>) -> serialize::Result {
        self.0.to_sql(out)
    }
}

impl<DB: Backend> FromSql<SmallInt, DB> for Revision
where
    i16: FromSql<SmallInt, DB>,
{
    fn from_sql(value: DB::RawValue<'_>) -> deserialize::Result<Self> {
        i16::from_sql(value).map(Self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, AsExpression, FromSqlRow)]
#[diesel(sql_type = Text)]
pub enum Status {
    New,
    Paid,
}

impl<DB: Backend> ToSql<Text, DB> for Status
where
    str: ToSql<Text, DB>,
{
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, DB>) -> serialize::Result {
        if *self == Self::New { "new" } else { "paid" }.to_sql(out)
    }
}

impl<DB: Backend> FromSql<Text, DB> for Status
where
    String: FromSql<Text, DB>,
{
    fn from_sql(value: DB::RawValue<'_>) -> deserialize::Result<Self> {
        Ok(if String::from_sql(value)? == "new" { Self::New } else { Self::Paid })
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, AsChangeset)]
#[diesel(table_name = item)]
pub struct Texts {
    pub note: Option<String>,
    #[diesel(skip_update)]
    pub status: Status,
}

#[derive(Debug, Clone, Queryable, Selectable, AsChangeset)]
#[diesel(table_name = item)]
pub struct Converted {
    #[diesel(serialize_as = String, deserialize_as = String)]
    pub name: Label,
}

#[derive(Debug, Clone, Queryable, Selectable, Versioned)]
#[diesel(table_name = item)]
pub struct Embedding {
    pub id: i64,
    #[diesel(embed)]
    pub texts: Texts,
    #[diesel(embed)]
    pub converted: Converted,
    #[diesel(skip_update, select_expression = item::stock * 2, select_expression_type = diesel::dsl::Mul<item::stock, i32>)]
    pub twice: i32,
    pub stock: i32,
    pub version: i64,
}

/// Generic, and not `Send` where `S` is not.
#[derive(Debug, Queryable, Selectable, Versioned)]
#[diesel(table_name = item)]
pub struct Generic<'a, S, V>
where
    S: std::fmt::Debug,
{
    pub id: i64,
    pub name: std::borrow::Cow<'a, str>,
    pub status: S,
    pub version: V,
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
#[diesel(table_name = item)]
#[lock(compare)]
pub struct Compared {
    pub id: i64,
    pub name: String,
    pub note: Option<String>,
    pub stock: i32,
}

#[derive(Debug, Clone, Queryable, Selectable, Insertable, Versioned)]
#[diesel(table_name = orders)]
pub struct Numbered {
    #[diesel(skip_insertion)]
    pub id: i64,
    pub item_id: i64,
    #[version]
    pub amount: i32,
}

table! {
    posts {
        id -> Integer,
        title -> Text,
        settings -> Json,
        layout -> Json,
        views -> BigInt,
        version -> BigInt,
        settings_version -> BigInt,
        layout_version -> Integer,
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
pub struct Post {
    pub id: i32,
    pub title: String,
    pub settings: serde_json::Value,
    pub layout: serde_json::Value,
    #[counter]
    pub views: Counter<i64>,
    pub version: i64,
    #[version(of(settings))]
    pub settings_version: i64,
    #[version(of(layout))]
    pub layout_version: i32,
}

table! {
    events {
        id -> Integer,
        hits -> Integer,
        at -> Timestamp,
    }
}

#[derive(Debug, Clone, PartialEq, Queryable, Selectable, Versioned)]
pub struct Event<T> {
    pub id: i32,
    pub hits: i32,
    #[version]
    pub at: T,
}

table! {
    wallets {
        id -> Integer,
        balance -> Numeric,
        version -> BigInt,
    }
}

#[derive(Debug, Queryable, Selectable, Versioned)]
pub struct Wallet {
    pub id: i32,
    pub balance: bigdecimal::BigDecimal,
    pub version: i64,
}

macro_rules! wide {
    ($($column:ident)*) => {
        table! { wides { id -> Integer, $($column -> Integer,)* version -> BigInt } }

        #[derive(Debug, Clone, Default, PartialEq, Queryable, Selectable, Versioned)]
        pub struct Wide { pub id: i32, $(pub $column: i32,)* pub version: i64 }

        pub const WIDE_TABLE: &str =
            concat!("CREATE TABLE wides (id INT PRIMARY KEY, ", $(stringify!($column), " INT DEFAULT 0, ",)* "version BIGINT DEFAULT 0)");
    };
}

wide!(
    a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9 c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0
    d1 d2 d3 d4 d5 d6 d7 d8 d9 e0 e1 e2 e3 e4 e5 e6 e7 e8 e9 f0 f1 f2 f3 f4 f5 f6 f7 f8 f9 g0 g1
);

/// Generated code must not lean on any name in the user's scope.
#[allow(dead_code, non_camel_case_types)]
mod shadowed {
    use ::diesel_lock as renamed;

    #[allow(unused_imports)]
    use crate::models::item::dsl::*;

    struct Result;
    struct Option;
    struct Ok;
    struct Some;
    struct None;
    struct Clone;
    struct Into;
    struct usize;
    struct i128;
    struct bool;
    struct row;
    struct key;
    struct index;
    mod core {}

    #[derive(renamed::Versioned)]
    #[diesel(table_name = crate::models::item, belongs_to(Other, foreign_key = other_id))]
    #[lock(crate = renamed, lock_timeout_ms = 5)]
    struct Row {
        id: i64,
        #[diesel(serialize_as = String)]
        note: std::option::Option<super::Label>,
        version: i64,
    }
}

#[test]
fn a_counter_survives_a_trip_through_json() {
    let counter: diesel_lock::Counter<i64> = serde_json::from_str("7").unwrap();
    assert_eq!((*counter, serde_json::to_string(&counter).unwrap()), (7, "7".into()));
    assert_ne!(diesel_lock::__private::stamp(&counter), 0, "a save would refuse it as never loaded");
}
