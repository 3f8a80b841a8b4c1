//! Finds out whether an insert would wait for a lock, on InnoDB.
//!
//! InnoDB lets an INSERT wait for at least a second, which would hold up every other caller. A read can be told
//! not to wait, so we first lock the rows that the insert's foreign and unique keys will look for.

use std::time::Duration;

use crate::driver::Driver;
use crate::model::layout::TableName;
use crate::schema::folding::inserts::Lookup;
use crate::session::Session;
use crate::sql::inserted::Inserted;
use crate::sql::{ByText, Clause, Sql};
use crate::{Error, cause};

/// Takes those locks for an INSERT of one row, and waits for each of them no longer than `wait`.
pub(super) async fn lock_ahead<D: Driver>(
    session: &mut Session<D>,
    insert: &mut Clause<'_, D::Backend>,
    lookups: &[Lookup],
    wait: Option<Duration>,
) -> Result<(), Error> {
    let (dialect, values) = (Session::<D>::DIALECT, Inserted::of(&**insert)?);
    for Lookup { table: (schema, name), pairs } in lookups {
        if !pairs.iter().all(|(column, _)| values.has(column)) {
            continue;
        }
        let read = session.execute::<ByText>({
            let mut sql = Sql::from_text((dialect.opening)("SELECT", false, wait));
            sql.text("1 FROM ").named_table(TableName { schema: schema.as_deref(), name });
            sql.text(" WHERE ").node(Box::new(values.condition(insert, pairs))).text(" LIMIT 1");
            sql.text(dialect.lock_shared).text(if wait.is_none() { " NOWAIT" } else { "" });
            sql
        });
        match read.await {
            // The account need not be allowed to read the other table.
            Err(error) if cause::has_state(&error, "42") => {}
            read => drop(read?),
        }
    }
    Ok(())
}
