//! The table of idempotency keys.
//!
//! A key is inserted in the same transaction as its work, and before that work's writes. The insert waits for any other
//! transaction that has inserted the key, so only one of them can commit.

use diesel::result::DatabaseErrorKind;

use crate::backend::values::Scalars;
use crate::driver::Driver;
use crate::driver::rows::Strings;
use crate::session::Session;
use crate::session::statement::{Statement, advise};
use crate::sql::tokens::Lexical;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;
use crate::types::mark::database_error;
use crate::types::random;

const INSERT: &str = "INSERT INTO diesel_lock_keys (name, request, caller, result, created_at) \
    VALUES ({name}, {request}, {caller}, {result}, {now}){unless_present}";
/// The lock makes this see a row that is newer than the transaction's snapshot.
const READ: &str = "SELECT request, caller, result FROM diesel_lock_keys WHERE name = {name}{shared_lock}";
/// The most keys in one statement.
const LIST: usize = 256;

pub(crate) fn advise_migration(error: Error) -> Error {
    advise(
        error,
        "the table `diesel_lock_keys` is missing, or the account may not use it; write its migration with \
         `diesel-lock idempotency-table --backend <database>`, and run that",
    )
}

/// One call's use of a key.
#[derive(Clone)]
pub(crate) struct Claim {
    /// Hashes of the key and of the request.
    pub name: String,
    pub request: String,
    /// It tells a call that has lost a reply whether the stored result is its own.
    pub caller: String,
}

/// What is stored under a key.
#[derive(Clone)]
pub(crate) struct Receipt {
    pub request: String,
    pub caller: String,
    pub result: String,
}

impl Claim {
    pub fn new(name: &str, request: &str) -> Self {
        Self {
            name: name.into(),
            request: request.into(),
            caller: format!("{:016x}", random::generator().u64(..)),
        }
    }

    #[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
    pub fn receipt(&self, result: String) -> Receipt {
        Receipt { request: self.request.clone(), caller: self.caller.clone(), result }
    }

    /// The statement that adds the result to a key that was stored without one. It travels with the commit, and so can
    /// bind nothing.
    pub fn record(&self, lexical: &Lexical, result: &str) -> String {
        let [result, name, caller] = [result, &self.name, &self.caller].map(lexical.string);
        format!("UPDATE diesel_lock_keys SET result = {result} WHERE name = {name} AND caller = {caller}")
    }

    /// Stores the key with its result. If it is taken, gives what it holds.
    pub async fn store<D: Driver>(
        &self,
        session: &mut Session<'_, D>,
        result: &str,
    ) -> Result<Option<Receipt>, Error> {
        let insert =
            Statement::new(INSERT, &self.name).text("request", &self.request).text("caller", &self.caller);
        if insert.text("result", result).insert(session).await.map_err(advise_migration)? {
            return Ok(None);
        }
        match Statement::new(READ, &self.name).strings(session).await?.pop() {
            Some([request, caller, result]) => Ok(Some(Receipt { request, caller, result })),
            None => {
                Err(database_error(DatabaseErrorKind::SerializationFailure, "the key was pruned meanwhile")
                    .into())
            }
        }
    }
}

/// Gives the stored ones of these keys. It does not wait for those that are on their way.
#[cfg_attr(not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")), allow(dead_code))]
pub(crate) async fn look_up<D: Driver>(
    session: &mut Session<'_, D>,
    names: &[String],
) -> Result<Vec<(String, Receipt)>, Error> {
    let mut found = Vec::new();
    for names in names.chunks(LIST) {
        let rows = session.load(
            {
                let mut sql = Sql::read();
                sql.text("SELECT name FROM diesel_lock_keys");
                among(&mut sql, names);
                sql
            },
            Strings,
        );
        for [name, ..] in rows.await.map_err(|error| advise_migration(error.into()))? {
            let stored = Statement::new(READ, &name).strings(session).await?.pop();
            found.extend(stored.map(|[request, caller, result]| (name, Receipt { request, caller, result })));
        }
    }
    Ok(found)
}

/// Adds a WHERE clause for these keys. The last is repeated up to a power of two, so that few statements are prepared.
pub(crate) fn among<'s, 'a, DB: crate::backend::Backend>(
    sql: &'s mut Sql<'a, DB>,
    names: &[String],
) -> &'s mut Sql<'a, DB> {
    let padded = names.iter().chain(names.last().into_iter().cycle()).take(names.len().next_power_of_two());
    sql.text(" WHERE name IN (")
        .list(padded, ", ", |sql, name| sql.node(DB::text_node(name.clone())))
        .text(")")
}

/// Stores keys that were just looked up. It fails if one has been taken since.
#[cfg_attr(not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")), allow(dead_code))]
pub(crate) async fn store_all<D: Driver>(
    session: &mut Session<'_, D>,
    keys: &[(String, Receipt)],
) -> Result<(), Error> {
    let now = session.dialect().named_locks().now;
    for keys in keys.chunks(LIST) {
        let insert = session.execute::<ByText>({
            let mut sql = Sql::new();
            sql.text("INSERT INTO diesel_lock_keys (name, request, caller, result, created_at) VALUES ")
                .once();
            sql.list(keys, ", ", |sql, (name, Receipt { request, caller, result })| {
                let values = [name, request, caller, result].map(|text| D::Backend::text_node(text.clone()));
                sql.text("(").list(values, ", ", Sql::node).text(", ").text(now).text(")")
            });
            sql
        });
        insert.await?;
    }
    Ok(())
}
