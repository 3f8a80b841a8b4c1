//! Statements about the tables that this crate keeps for itself.

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::Session;
use crate::backend::Backend;
use crate::backend::errors::cause;
use crate::backend::locks::Wait;
use crate::driver::Driver;
use crate::driver::rows::{Strings, TextAndInteger};
use crate::model::lock::LockMode;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;

/// A template with its values. Beside those it can have `{now}`, which is the server's clock in milliseconds, the clause
/// that takes a `{shared_lock}`, and the end of an INSERT that does nothing `{unless_present}`.
#[derive(Clone)]
pub(crate) struct Statement {
    sql: &'static str,
    values: Vec<(&'static str, Value)>,
}

#[derive(Clone)]
enum Value {
    Text(String),
    Number(i64),
}

/// A SELECT gives a text and an integer for each row. Other statements give only the count.
pub(crate) struct Outcome {
    pub count: usize,
    pub rows: Vec<(String, i32)>,
}

impl Statement {
    /// All of those tables have the key `name`.
    pub fn new(sql: &'static str, name: &str) -> Self {
        Self { sql, values: Vec::new() }.text("name", name)
    }

    pub fn text(mut self, placeholder: &'static str, text: &str) -> Self {
        self.values.push((placeholder, Value::Text(text.into())));
        self
    }

    pub fn number(mut self, placeholder: &'static str, number: i64) -> Self {
        self.values.push((placeholder, Value::Number(number)));
        self
    }

    fn is_select(&self) -> bool {
        self.sql.starts_with("SELECT")
    }

    fn build<DB: Backend>(&self, backend: &DB) -> Sql<'_, DB> {
        let dialect = backend.dialect();
        let mut sql = if self.is_select() { Sql::read() } else { Sql::new() };
        sql.template(self.sql, |sql, name| match (name, self.values.iter().find(|value| value.0 == name)) {
            (_, Some((_, Value::Text(text)))) => sql.node(DB::text_node(text.clone())),
            (_, Some((_, Value::Number(number)))) => sql.node(DB::integer_node(*number)),
            ("now", _) => sql.text(dialect.named_locks().now),
            ("shared_lock", _) => {
                sql.list((dialect.locks().clause)(LockMode::Shared, Wait::Queue), "", Sql::text)
            }
            ("unless_present", _) => sql.template(dialect.syntax().unless_present, |sql, _| sql.text("name")),
            _ => sql.unknown_placeholder(),
        });
        sql
    }

    pub async fn run<D: Driver>(&self, session: &mut Session<'_, D>) -> Result<Outcome, Error> {
        let backend = session.backend;
        if self.is_select() {
            let rows = session.load(self.build(backend), TextAndInteger).await?;
            return Ok(Outcome { count: rows.len(), rows });
        }
        Ok(Outcome { count: session.execute::<ByText>(self.build(backend)).await?, rows: Vec::new() })
    }

    /// Runs a SELECT of up to three strings.
    pub async fn strings<D: Driver>(&self, session: &mut Session<'_, D>) -> Result<Vec<[String; 3]>, Error> {
        let backend = session.backend;
        Ok(session.load(self.build(backend), Strings).await?)
    }

    /// Runs an INSERT that ends in `{unless_present}`, and says whether it has inserted its row.
    pub async fn insert<D: Driver>(&self, session: &mut Session<'_, D>) -> Result<bool, Error> {
        match self.run(session).await {
            Err(Error::Database(error)) if session.dialect().means_row_exists(&error) => Ok(false),
            outcome => Ok(outcome?.count > 0),
        }
    }
}

/// Replaces the error which says that one of our tables is missing or forbidden by `advice`.
pub(crate) fn advise(error: Error, advice: &'static str) -> Error {
    match &error {
        Error::Database(source @ DieselError::DatabaseError(DatabaseErrorKind::Unknown, details))
            if cause(source).is_none()
                && ["keys", "leases", "fences"]
                    .iter()
                    .any(|it| details.message().contains(&format!("diesel_lock_{it}"))) =>
        {
            Error::Invalid(advice)
        }
        _ => error,
    }
}

/// The server's clock, in milliseconds since 1970.
pub(crate) async fn now<D: Driver>(session: &mut Session<'_, D>) -> Result<i64, Error> {
    let rows = Statement::new("SELECT CAST({now} AS CHAR(20))", "").strings(session).await?;
    number(rows.first().map_or("", |[now, ..]| now))
}

/// Reads a number that was cast to `CHAR(20)`, which is the one type for text that every database has.
pub(crate) fn number(text: &str) -> Result<i64, Error> {
    text.trim().parse().map_err(|error| Error::Database(DieselError::DeserializationError(Box::new(error))))
}
