//! What a dialect can do with a connection.

use diesel::QueryResult;

use crate::model::layout::TableName;
use crate::types::reply::{Reply, Rows};

/// A connection of any type, blocking or async.
pub trait Executor: Send {
    fn is_blocking(&self) -> bool;

    /// Sends statements as text.
    fn script<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<()>>;

    /// Keeps a script to send together with the next read. Says whether this connection can do that.
    fn defer(&mut self, sql: &str) -> bool;

    /// Runs one statement, and keeps it prepared.
    fn prepared<'a>(&'a mut self, sql: &'a str) -> Reply<'a, QueryResult<usize>>;

    /// Gives up to three strings of each row. In the template, `{table}` and `{schema}` are bound as strings,
    /// `{catalog}` is the schema as a name, and `{qualified}` is the table as a name.
    fn strings<'a>(&'a mut self, template: &'static str, table: TableName<'a>) -> Rows<'a, [String; 3]>;

    /// Gives the string and the integer with which each row begins.
    fn labelled_integers(&mut self, sql: &'static str) -> Rows<'_, (String, i32)>;

    /// Drops the prepared statements of a blocking connection, and leaves its cache on or off as it was.
    fn clear_statement_cache(&mut self) -> QueryResult<()>;

    /// Drops the prepared statements of a connection whose cache is known to be on. This sends nothing.
    fn renew_statement_cache(&mut self);
}
