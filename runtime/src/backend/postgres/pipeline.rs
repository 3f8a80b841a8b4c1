//! diesel-async pipelines statements that are sent through a shared reference to its own connection.

use diesel::pg::Pg;
use diesel::sql_types::Untyped;
use diesel_async::{AsyncConnectionCore, AsyncPgConnection, SimpleAsyncConnection};

use crate::sql::{ByText, Sql};

pub(in crate::backend) fn send<'a>(
    conn: &'a mut AsyncPgConnection,
    script: String,
    read: Sql<'a, Pg>,
) -> <AsyncPgConnection as AsyncConnectionCore>::LoadFuture<'a, 'a> {
    let mut conn = &*conn;
    let rows = AsyncConnectionCore::load(&mut conn, read.identify::<ByText, Untyped>());
    Box::pin(async move {
        // A script is sent when it is first polled, so the read cannot overtake it.
        let script = SimpleAsyncConnection::batch_execute(&mut conn, &script);
        let (script, rows) = futures_lite::future::zip(script, rows).await;
        script.and(rows)
    })
}
