//! Finds out whether an insert would wait for a lock, where timeouts are per connection.
//!
//! There an INSERT waits for at least a second, which would hold up every other caller. A read can be told not to wait,
//! so we first lock the rows that the insert's foreign and unique keys will look for.

use std::time::Duration;

use crate::backend::errors::is_inaccessible;
use crate::backend::locks::Wait;
use crate::driver::Driver;
use crate::model::layout::TableName;
use crate::model::lock::LockMode;
use crate::model::values::Clause;
use crate::schema::folding::inserts::Lookup;
use crate::session::Session;
use crate::sql::inserted::Inserted;
use crate::sql::{ByText, Sql};
use crate::types::error::Error;

/// Takes those locks for an INSERT of one row, and waits for each of them no longer than `wait`.
pub(super) async fn lock_ahead<D: Driver>(
    session: &mut Session<'_, D>,
    insert: &mut Clause<'_, D::Backend>,
    lookups: &[Lookup],
    wait: Option<Duration>,
) -> Result<(), Error> {
    let (dialect, values) = (session.dialect(), Inserted::of(session.backend, &**insert)?);
    let lock =
        (dialect.locks().clause)(LockMode::Shared, if wait.is_some() { Wait::Queue } else { Wait::Fail });
    for Lookup { table: (schema, name), pairs } in lookups {
        if !pairs.iter().all(|(column, _)| values.has(column)) {
            continue;
        }
        let read = session.execute::<ByText>({
            let mut sql = Sql::read();
            sql.text((dialect.syntax().select)(false, wait))
                .text("1 FROM ")
                .named_table(TableName { schema: schema.as_deref(), name });
            sql.text(" WHERE ").node(Box::new(values.condition(insert, pairs))).text(" LIMIT 1");
            sql.list(lock, "", Sql::text);
            sql
        });
        match read.await {
            // The account need not be allowed to read the other table.
            Err(error) if is_inaccessible(&error) => {}
            read => drop(read?),
        }
    }
    Ok(())
}
