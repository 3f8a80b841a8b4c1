//! Sends a script and a read in one round trip, on the async connections that can.
//!
//! A generic connection lends itself to one statement at a time, so this works only where we can ask for the
//! connection's type, as we can for those of a pool.

use diesel_async::AsyncConnectionCore;

use crate::sql::Sql;

/// Sends the script and then the read. The read runs even if the script fails, so it must not write.
pub(crate) type Pipeline<C> = for<'a> fn(
    &'a mut C,
    String,
    Sql<'a, <C as AsyncConnectionCore>::Backend>,
) -> <C as AsyncConnectionCore>::LoadFuture<'a, 'a>;

/// The pipeline of the connection type `C`, if it has one.
#[cfg(any(feature = "deadpool", feature = "bb8"))]
pub(crate) fn of<C: AsyncConnectionCore + 'static>() -> Option<Pipeline<C>> {
    let known: &[&dyn std::any::Any] = &[
        #[cfg(feature = "postgres")]
        &(super::postgres::pipeline::send as Pipeline<diesel_async::AsyncPgConnection>),
    ];
    known.iter().find_map(|pipeline| pipeline.downcast_ref().copied())
}
