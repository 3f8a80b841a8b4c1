//! What a backend must say so that we can build and read its SQL.
//!
//! The fields that are templates name their placeholders.

use std::fmt::Debug;
use std::time::Duration;

use diesel::QueryResult;
use diesel::internal::derives::multiconnection::AstPassHelper;
use diesel::query_builder::{AstPass, QueryBuilder, QueryFragment};

use super::tokens::Lexical;
use crate::model::values::Node;

/// One of Diesel's backends, as far as building statements needs it.
pub trait Render: diesel::backend::Backend + 'static {
    fn syntax(&self) -> &'static Syntax;
    fn empty_query(&self) -> Self::QueryBuilder;
    fn bind_integer(value: i64) -> Node<'static, Self>;
    fn bind_text(value: String) -> Node<'static, Self>;

    /// The SQL of a fragment, without its values.
    fn text_of(&self, fragment: &dyn QueryFragment<Self>) -> QueryResult<String> {
        let mut sql = self.empty_query();
        fragment.to_sql(&mut sql, self)?;
        Ok(sql.finish())
    }

    /// The values of a fragment, up to any that fails. Diesel's `debug_query` does not take a `MultiBackend`.
    fn values_of<'a>(&'a self, fragment: &'a dyn QueryFragment<Self>) -> Vec<Box<dyn Debug + 'a>> {
        let mut values = Vec::new();
        drop(fragment.walk_ast(AstPass::collect_debug_binds_pass(&mut values, self)));
        values
    }
}

pub struct Syntax {
    pub lexical: Lexical,
    /// The start of a SELECT. If it `joins` a list, each row must be looked up, so that no others are locked. A backend
    /// that can limit the time of one statement adds the `limit`.
    pub select: fn(joins: bool, limit: Option<Duration>) -> String,
    pub returning: Returning,
    /// The schema of a table that names none, if queries about it need one.
    pub default_schema: Option<&'static str>,
    /// Ends an `EXISTS`, so that it finds the present partner of a row whose lock was waited for, or which is newer than the
    /// transaction's snapshot.
    pub latest_partner: &'static str,
    /// The operator that is true for equal values, and for two NULLs.
    pub same: &'static str,
    /// Goes around a bound string, so that it equals its padded form in a column.
    pub padded: [&'static str; 2],
    /// What is assigned to a `{column}` with `ON UPDATE`, which an assignment of its old `{value}` would hold back. Its
    /// fraction of a second has some `{digits}`.
    pub stamp: &'static str,
    /// Rewrites the start of a statement, so that it sees a row that has changed since the transaction's snapshot.
    pub past_snapshot: fn(&str) -> String,
    /// Whether the target of an assignment can name its table, as it must in an UPDATE of a join.
    pub qualifies_targets: bool,
    /// Goes around a version column, and makes the statement fail with [`OVERFLOW_MARK`] in its message.
    pub overflow: [&'static str; 2],
    /// Goes around a bound `Timestamp`.
    pub timestamp: Option<[&'static str; 2]>,
    /// Whether two values that name one time are equal in SQL.
    pub compares_timestamps: bool,
    /// The end of an INSERT that leaves an existing row alone: `{keys}`, `{first_key}` and `{stored_first_key}`.
    pub unless_present: &'static str,
    /// How to find a key that the database has generated, where the INSERT cannot return it.
    pub generated_key: Option<GeneratedKey>,
    /// Where an INSERT can return a key but not always its row: an expression for the SQL condition that the
    /// `{column}`, whose name is `{column_name}`, has its value.
    pub key_as_condition: Option<&'static str>,
    pub arithmetic: Arithmetic,
    pub lists: Lists,
}

/// A number that appears in the error of [`Syntax::overflow`] in any server language.
pub const OVERFLOW_MARK: &str = "18446744073709551615";

/// Which writes can have a `RETURNING` clause.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Returning {
    Never,
    /// Those of one row. The clause cannot name a row's position in a list. It also fills a temporary table, which
    /// costs more than a SELECT that needs neither a transaction nor another thread.
    SingleRows,
    Always,
}

pub struct GeneratedKey {
    /// A statement that sets `value` to zero.
    pub reset: &'static str,
    /// An expression for the key that the connection's last INSERT generated.
    pub value: &'static str,
}

/// The expressions behind `add` and `take`. Their placeholders are `{column}`, `{sign}` and `{amount}`, and as strings
/// `{schema_name}`, `{table_name}` and `{column_name}`.
pub struct Arithmetic {
    /// Appended to an integer, this makes a sum with it unable to overflow.
    pub widen: &'static str,
    /// Goes around a bound decimal.
    pub decimal: [&'static str; 2],
    /// The new value of a decimal column.
    pub decimal_result: &'static str,
    /// The condition that a decimal column keeps every place of the amount.
    pub keeps_places: &'static str,
}

/// The statements about many rows, each of which joins a table with a list of values.
///
/// Their placeholders are the `{list}`, the model's `{table}`, its `{keys}` and `{stored_keys}`, the condition that
/// `{pairs}` the rows by key and version, the one that `{pairs_by_key}`, the `{where}` clause with our other conditions,
/// the call's own filters as `{and_filters}`, and the assignments to `{set}`.
pub struct Lists {
    /// A table named `diesel_lock_rows` whose `column1` is the position: `{rows}`, `{table}` and `{keys_as_columns}`.
    pub list: &'static str,
    /// What opens one of those rows.
    pub row: &'static str,
    pub cells: Cells,
    /// Goes around a listed value, to compare the stored one with it.
    pub equals: [&'static str; 2],
    /// What follows FROM in a SELECT. It locks the rows in the order of the list, as all of these do.
    pub select_from: &'static str,
    /// For rows that are locked already.
    pub update_held: &'static str,
    pub update: &'static str,
    pub delete_held: &'static str,
    pub delete: &'static str,
    /// The most rows in one statement.
    pub max_rows: usize,
    /// The most bound values in one statement. While it is prepared, the server keeps memory for each.
    pub max_values: usize,
    /// The most bytes of values in one statement.
    pub max_bytes: Option<usize>,
}

/// Where the values of a list stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cells {
    /// In the list's columns.
    Columns,
    /// In a `CASE` over the positions. The list has only those, and a NULL of the right type for each key.
    Cases,
}
