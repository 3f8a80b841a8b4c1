//! Sends a script and a read to PostgreSQL in one round trip.
//!
//! diesel-async pipelines only through a shared reference to its own PostgreSQL connection. A generic connection lends
//! itself to one statement at a time, so this works where we can ask for the type: on the connections of a pool.

use diesel_async::AsyncConnectionCore;

use crate::sql::Sql;

/// Sends the script and then the read. The read runs even if the script fails, so it must not write.
pub(super) type Pipeline<C> = for<'a> fn(
    &'a mut C,
    String,
    Sql<'a, <C as AsyncConnectionCore>::Backend>,
) -> <C as AsyncConnectionCore>::LoadFuture<'a, 'a>;

/// The pipeline of the connection type `C`, if it has one.
#[cfg(any(feature = "deadpool", feature = "bb8"))]
pub(super) fn of<C: AsyncConnectionCore + 'static>() -> Option<Pipeline<C>> {
    let known: &[&dyn std::any::Any] = &[
        #[cfg(feature = "postgres")]
        &(postgres as Pipeline<diesel_async::AsyncPgConnection>),
    ];
    known.iter().find_map(|pipeline| pipeline.downcast_ref().copied())
}

#[cfg(all(feature = "postgres", any(feature = "deadpool", feature = "bb8")))]
fn postgres<'a>(
    conn: &'a mut diesel_async::AsyncPgConnection,
    script: String,
    read: Sql<'a, diesel::pg::Pg>,
) -> <diesel_async::AsyncPgConnection as AsyncConnectionCore>::LoadFuture<'a, 'a> {
    let mut conn = &*conn;
    let rows = AsyncConnectionCore::load(
        &mut conn,
        read.identify::<crate::sql::ByText, diesel::sql_types::Untyped>(),
    );
    Box::pin(async move {
        // A script is sent when it is first polled, so the read cannot overtake it.
        let script = diesel_async::SimpleAsyncConnection::batch_execute(&mut conn, &script);
        let (script, rows) = futures_lite::future::zip(script, rows).await;
        script.and(rows)
    })
}
