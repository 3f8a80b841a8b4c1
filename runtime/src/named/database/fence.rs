//! Lets the protected database refuse every holder but the latest.
//!
//! A new holder stamps the name's row with a random token before it reads anything. A fenced transaction begins by
//! locking that row, shared, and finding its own token there. So it either ends before the next stamp or is refused,
//! whatever the store believes. Tokens never repeat, so deleting a row can only refuse more.

use std::sync::Arc;

use super::{Database, Statement};
use crate::named::guard::Guard;
use crate::named::name;
use crate::named::store::StoreError;
use crate::types::error::Error;
use crate::types::fence::{Check, Fence, Proof};

/// What a holder has stamped the fence with.
pub(in crate::named) struct Stamp {
    token: String,
    on_cluster: bool,
}

/// Gives `None` if a transaction of an earlier holder is in the way.
pub(in crate::named) async fn stamp(
    database: Arc<dyn Database>,
    key: String,
) -> Result<Option<Stamp>, StoreError> {
    let sql = database.dialect().await?.named_locks();
    if let (Some(query), None) = (sql.is_cluster, database.is_cluster().get()) {
        let answer = database.run(Statement::new(query, "")).await?;
        database.is_cluster().get_or_init(|| answer.rows.iter().any(|&(_, count)| count > 0));
    }
    // Each try has a new token. A stamp that we gave up on may still be stored after a later holder's, and must not let
    // us in.
    let token = name::random_id();
    for step in sql.stamp {
        match database.run(Statement::new(step, &key).text("id", &token)).await {
            Ok(_) => {}
            // A lock on the whole database may be anyone's, and says nothing about this name.
            Err(error @ Error::LockUnavailable(_)) if !error.is_busy() => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(Some(Stamp { token, on_cluster: database.is_cluster().get() == Some(&true) }))
}

impl Fence for &Guard {
    fn proof(&self) -> Result<Proof<'_>, Error> {
        let Some(Stamp { token, on_cluster }) = &self.0.stamp else {
            return Err(Error::Invalid("these locks have no fence; make them with `Locks::with_store`"));
        };
        // The fence would refuse it anyway. Stopping here keeps a holder that has lost the lock from delaying its
        // successor's stamp.
        if self.is_lost() {
            return Err(Error::LockLost);
        }
        Ok(Proof {
            name: self.0.lease.claim.key(),
            token,
            check: if *on_cluster { Check::Write } else { Check::Read },
        })
    }

    /// The store may still count the lock as ours, but it is of no more use.
    fn note_lost(&self) {
        self.0.lease.end();
    }
}
