//! The proof of holding a lock, which the database checks before a call writes.

use super::error::Error;

/// What [`Policy::fenced_by`](crate::Policy::fenced_by) takes: a reference to the guard of a named lock, or an edit lock
/// with its token.
pub trait Fence: Send + Sync {
    /// Fails if it is known to be lost without asking the database.
    #[doc(hidden)]
    fn proof(&self) -> Result<Proof<'_>, Error>;
    #[doc(hidden)]
    fn note_lost(&self) {}
}

/// The token that a row of `diesel_lock_fences` must have.
pub struct Proof<'a> {
    pub(crate) name: &'a str,
    pub(crate) token: &'a str,
    pub(crate) check: Check,
}

#[derive(Clone, Copy)]
pub(crate) enum Check {
    Read,
    /// On a cluster whose locks stay on their node, only a write collides with a stamp on another node.
    Write,
    /// As `Write`, where the row's time is the end of the lock and must not have come.
    Timed,
}
