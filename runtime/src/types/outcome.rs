//! The results of calls that may write nothing without failing.

use super::error::Rejection;

/// The outcome of a batch that keeps its good rows. Both lists are in the order of the batch.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the rejected rows were not written"]
pub struct Partial<M> {
    /// The rows that were saved, as stored, or deleted.
    pub written: Vec<M>,
    /// The stale, missing and refused rows, as they were passed in.
    pub rejected: Vec<(M, Rejection)>,
}

impl<M> Partial<M> {
    /// The written rows if none was rejected, or else the whole outcome as the error.
    pub fn into_result(self) -> Result<Vec<M>, Self> {
        if self.rejected.is_empty() { Ok(self.written) } else { Err(self) }
    }
}

/// The outcome of a write that a condition guards. A missing row is an error.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "after a refusal nothing was written"]
pub enum Guarded<M> {
    /// The row as this write left it.
    Applied(M),
    /// The row as it was found, not meeting the condition.
    Refused(M),
}

impl<M> Guarded<M> {
    /// The new row, or as the error the one that was found.
    pub fn into_result(self) -> Result<M, M> {
        match self {
            Self::Applied(row) => Ok(row),
            Self::Refused(row) => Err(row),
        }
    }
}

/// What `update_changed` does when someone else has saved the row meanwhile.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnConflict {
    /// Write nothing, and return the stored row.
    Report,
    /// Write the edit if the other writer changed none of its fields.
    Merge,
}

/// The outcome of `update_changed`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "after a collision nothing was written"]
pub enum Changed<M> {
    /// The row as it is stored now.
    Saved(M),
    /// Someone else saved the row first, and nothing was written.
    Collision {
        /// The row as the other writer left it.
        stored: M,
        /// The fields that both changed. Under [`OnConflict::Report`] there may be none.
        fields: Vec<&'static str>,
    },
}

impl<M> Changed<M> {
    /// The saved row, or as the error the stored one and the fields that both changed.
    pub fn into_result(self) -> Result<M, (M, Vec<&'static str>)> {
        match self {
            Self::Saved(row) => Ok(row),
            Self::Collision { stored, fields } => Err((stored, fields)),
        }
    }
}
