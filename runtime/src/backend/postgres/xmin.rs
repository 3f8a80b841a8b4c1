//! PostgreSQL's `xmin` system column as a version.

use diesel::deserialize::{self, FromSql, FromSqlRow};
use diesel::expression::AsExpression;
use diesel::pg::{Pg, PgValue};
use diesel::query_builder::QueryId;
use diesel::serialize::{self, Output, ToSql};
use diesel::sql_types::{Oid, SqlType};

use crate::types::version::{Advance, Version};

/// The SQL type of PostgreSQL's `xmin`. Add `xmin -> diesel_lock::Xid` to the `table!`.
#[derive(Debug, Clone, Copy, SqlType, QueryId)]
#[diesel(postgres_type(oid = 28, array_oid = 1011))]
pub struct Xid;

/// The transaction that last wrote a PostgreSQL row: a version that needs no column.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, AsExpression, FromSqlRow)]
#[diesel(sql_type = Xid)]
pub struct Xmin(u32);

impl ToSql<Xid, Pg> for Xmin {
    fn to_sql<'b>(&'b self, out: &mut Output<'b, '_, Pg>) -> serialize::Result {
        ToSql::<Oid, Pg>::to_sql(&self.0, out)
    }
}

impl FromSql<Xid, Pg> for Xmin {
    fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
        FromSql::<Oid, Pg>::from_sql(value).map(Self)
    }
}

#[diagnostic::do_not_recommend]
impl Version for Xmin {
    const ADVANCE: Advance = Advance::ByDatabase;

    fn to_number(&self) -> i128 {
        self.0.to_number()
    }

    fn from_number(number: i128) -> Option<Self> {
        u32::from_number(number).map(Self)
    }
}
