//! The one error type.

use std::hash::Hash;

use diesel::result::{DatabaseErrorKind, Error as DieselError};

use super::hash;
use super::mark::Mark;
use super::tag::Tag;

/// Why a call failed. Except for [`Error::OutcomeUnknown`], nothing of the call is stored. Only a named lock's
/// `run` can fail after its closure has committed transactions, and those stand.
///
/// An error holds tables, versions and batch positions, never the values of a row. The message of a
/// server's own error is passed on as it is.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The row has changed since this copy of it was loaded. [`Error::stale`] makes one.
    #[non_exhaustive]
    Stale {
        /// The row's table.
        table: &'static str,
        /// The version that the caller held.
        expected: Tag,
        /// The version that is stored.
        found: Tag,
        /// After a batch call, every stale and missing row. The fields above describe the first stale one.
        batch: Vec<Rejection>,
        #[doc(hidden)]
        copy: Outdated,
    },
    /// The row does not exist, or lies outside the model's `base_query` or the call's scope.
    NotFound {
        /// The table, unless the error was converted from Diesel's.
        table: Option<&'static str>,
        /// After a batch call in which no row was stale, every missing row.
        batch: Vec<Rejection>,
    },
    /// A trigger, a rule, a row policy or a missing privilege kept the row from being written or locked. Trying again
    /// would not help.
    Refused {
        /// The row's table.
        table: &'static str,
        /// After a batch call, every row that was rejected, unless the database raised an error.
        batch: Vec<Rejection>,
        /// The error that the database raised. There is none if it only left the row as it was.
        source: Option<DieselError>,
    },
    /// The write would have left its row outside the call's filters, or with another tenant.
    OutOfScope {
        /// The row's table.
        table: &'static str,
    },
    /// The idempotency key has been used for a different request.
    KeyReused,
    /// A lock was requested outside a transaction, where it would hold nothing.
    NotInTransaction,
    /// Someone else held a lock for longer than the call would wait.
    LockUnavailable(DieselError),
    /// A deadlock or a serialization failure: the whole transaction must be run again.
    Conflict(DieselError),
    /// Every attempt met a stale version or a conflict, until the retries were used up or the deadline had passed.
    RetriesExhausted {
        /// How often the call was tried.
        attempts: u32,
        /// What the last attempt failed with. It is also this error's source.
        last: Box<Error>,
    },
    /// The write was sent and may or may not be stored. It is never retried.
    OutcomeUnknown(DieselError),
    /// A statement failed, the closure carried on, and the database had already given up the transaction.
    RolledBack,
    /// The version is at the maximum of its type.
    VersionOverflow {
        /// The row's table.
        table: &'static str,
    },
    /// A closure or a changeset changed a key, a version or a counter, or a column whose version was not given.
    ProtectedColumn {
        /// The row's table.
        table: &'static str,
        /// The column that may not be changed in this way.
        column: &'static str,
    },
    /// A closure changed a field in its struct, and its own statements or their triggers changed the same field in the
    /// database. Saving the struct would have undone that.
    WrittenTwice {
        /// The row's table.
        table: &'static str,
        /// The field that was changed in both ways.
        field: &'static str,
    },
    /// A filter or a key that should choose one row matches several.
    Ambiguous {
        /// The table that was searched.
        table: &'static str,
    },
    /// A batch holds one row twice.
    RepeatedKey {
        /// The positions of the two copies in the batch.
        positions: [usize; 2],
    },
    /// The amount to add or take is below zero, or not a number.
    NegativeAmount,
    /// The amount to add or take has more decimal places than its column keeps.
    InexactAmount {
        /// The row's table.
        table: &'static str,
        /// The column that would have rounded the result.
        column: &'static str,
    },
    /// Someone else held a named lock for longer than the call would wait, or holds an edit lock.
    Busy,
    /// Someone else may have the named lock or the edit lock by now. What was committed under it stays committed.
    LockLost,
    /// The store of a named lock failed or did not answer.
    Store(Box<dyn std::error::Error + Send + Sync>),
    /// The call cannot work as it was made. The text says why.
    Invalid(&'static str),
    /// The pool gave no connection.
    Pool(Box<dyn std::error::Error + Send + Sync>),
    /// The combiner has been shut down.
    Closed,
    /// Any other error of Diesel or the database.
    Database(DieselError),
}

/// A row of a batch that could not be written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    /// The row's index in the batch.
    pub position: usize,
    /// The version that the caller held.
    pub expected: Tag,
    /// The version that is stored, or `None` if the row does not exist.
    pub found: Option<Tag>,
}

impl Rejection {
    /// Whether the row is current, and it was a trigger, a rule or a row policy that kept it from being written.
    pub fn is_refused(&self) -> bool {
        self.found.as_ref() == Some(&self.expected)
    }
}

/// The source of a stale error. It identifies the stale copy of the row, so that a retry can tell whether the closure
/// reads the row again. It is a separate error because `#[error(transparent)]` lets only the source through.
#[derive(Clone, Copy, Default, PartialEq, Eq, thiserror::Error)]
#[error("the copy of the row is outdated")]
pub struct Outdated {
    pub(crate) table: &'static str,
    /// A hash of the table, the key and the version, if all are known.
    pub(crate) hash: Option<u64>,
    /// Whether a retry wrapper has given up on it.
    pub(crate) is_final: bool,
}

impl std::fmt::Debug for Outdated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Outdated")
    }
}

impl Error {
    /// Diesel's error inside this one, if there is any, for code that already knows what to do with such errors.
    pub fn as_diesel(&self) -> Option<&DieselError> {
        match self {
            Self::Database(source)
            | Self::Conflict(source)
            | Self::LockUnavailable(source)
            | Self::OutcomeUnknown(source)
            | Self::Refused { source: Some(source), .. } => Some(source),
            Self::NotFound { .. } => Some(&DieselError::NotFound),
            Self::RetriesExhausted { last, .. } => last.as_diesel(),
            _ => None,
        }
    }

    /// The error for a row of `table` that has the version `found`.
    pub fn stale(table: &'static str, expected: impl Into<Tag>, found: impl Into<Tag>) -> Self {
        Self::Stale {
            table,
            expected: expected.into(),
            found: found.into(),
            batch: Vec::new(),
            copy: Outdated { table, ..Outdated::default() },
        }
    }

    /// Some row of a statement did not match, and it is not known which row or what versions it has.
    pub(crate) fn stale_somewhere(table: &'static str) -> Self {
        Self::stale(table, Tag::default(), Tag::default())
    }

    /// Notes which row a stale error is about.
    pub(crate) fn about(mut self, id: &impl Hash) -> Self {
        if let Self::Stale { table, expected, copy, .. } = &mut self {
            copy.hash = (!expected.is_empty()).then(|| hash((&table, id, &expected)));
        }
        self
    }

    /// Notes that we have waited or retried for as long as we were told to, so that no outer wrapper starts over.
    pub(crate) fn into_final(mut self) -> Self {
        if let Self::Stale { copy, .. } = &mut self {
            copy.is_final = true;
        }
        match self {
            Self::Conflict(source) => Self::Conflict(Mark::Final.put_on(source)),
            Self::LockUnavailable(source) => Self::LockUnavailable(Mark::Final.put_on(source)),
            other => other,
        }
    }

    /// The error for a missing row of `table`.
    pub fn not_found(table: &'static str) -> Self {
        Self::NotFound { table: Some(table), batch: Vec::new() }
    }

    pub(crate) fn refused(table: &'static str) -> Self {
        Self::Refused { table, batch: Vec::new(), source: None }
    }

    /// The error for a batch with these rejected rows: `Refused` if any is, or else `Stale` if any is, or else `NotFound`.
    pub fn rejected(table: &'static str, batch: Vec<Rejection>) -> Self {
        // Reloading the stale rows would not get the batch past a refusal.
        if batch.iter().any(Rejection::is_refused) {
            return Self::Refused { table, batch, source: None };
        }
        match batch.iter().find_map(|row| Some((row.expected.clone(), row.found.clone()?))) {
            Some((expected, found)) => {
                Self::Stale { table, expected, found, batch, copy: Outdated { table, ..Outdated::default() } }
            }
            None => Self::NotFound { table: Some(table), batch },
        }
    }

    /// Diesel's error gets the kind that marks a conflict, because `#[error(transparent)]` shows an outer
    /// wrapper only our source.
    pub(crate) fn conflict(source: DieselError) -> Self {
        Self::Conflict(match source {
            DieselError::DatabaseError(_, details) => {
                DieselError::DatabaseError(DatabaseErrorKind::SerializationFailure, details)
            }
            other => other,
        })
    }

    /// Stands for an error of the caller's own, which is rolled back and never retried.
    pub(crate) fn refusal() -> Self {
        Self::Database(DieselError::RollbackTransaction)
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Database(DieselError::RollbackTransaction))
    }
}

/// Lets `?` work in code that returns Diesel's `QueryResult`. What Diesel has no variant for travels inside
/// `QueryBuilderError`, and converting back restores it.
impl From<Error> for DieselError {
    fn from(error: Error) -> Self {
        match error {
            Error::Database(source)
            | Error::Conflict(source)
            | Error::Refused { source: Some(source), .. } => source,
            Error::NotFound { batch, .. } if batch.is_empty() => Self::NotFound,
            ours => Self::QueryBuilderError(Box::new(ours)),
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotFound { table: Some(table), batch } if !batch.is_empty() => write!(
                f,
                "`{table}` has no row for {} of the keys, the first at position {}; leave those out",
                batch.len(),
                batch[0].position
            ),
            Self::Refused { table, source: Some(source), .. } => {
                write!(f, "a trigger, a row policy or a privilege of `{table}` refused the call: {source}")
            }
            Self::Refused { table, batch, .. } if !batch.is_empty() => write!(
                f,
                "a trigger, a rule or a row policy of `{table}` refused a row of the batch, so none was written; \
                 leave out the {} rejected rows, the first at position {}",
                batch.len(),
                batch[0].position
            ),
            Self::Refused { table, .. } => write!(
                f,
                "a trigger, a rule or a row policy of `{table}` refused the call, or kept the row or its version \
                 from being stored; nothing was written"
            ),
            Self::Stale { table, batch, .. } if !batch.is_empty() => {
                let missing = batch.iter().filter(|row| row.found.is_none()).count();
                let stale = batch.len() - missing;
                write!(
                    f,
                    "the batch for `{table}` has {stale} stale and {missing} missing rows, the first at position \
                     {}; nothing was written. Reload them or leave them out",
                    batch[0].position
                )
            }
            Self::Stale { table, expected, found, .. } if expected.is_empty() || found.is_empty() => {
                write!(f, "the row of `{table}` is not as it was expected to be; reload it and try again")
            }
            Self::Stale { table, expected, found, .. } => write!(
                f,
                "the row of `{table}` has changed: expected version {expected}, found {found}; reload it and try again"
            ),
            Self::NotFound { table: Some(table), .. } => {
                write!(f, "the row of `{table}` does not exist; it may have been deleted")
            }
            Self::NotFound { .. } => f.write_str("the row does not exist; it may have been deleted"),
            Self::OutOfScope { table } => write!(
                f,
                "the write would leave the row of `{table}` outside the call's filters or tenant; nothing was written. \
                 To test a column that the write changes, use `update_if`, `matching` or a `base_query`"
            ),
            Self::KeyReused => f.write_str("the idempotency key has been used for a different request; send a new key"),
            Self::NotInTransaction => f.write_str(
                "a lock outside a transaction would hold nothing; take it inside `diesel_lock::transaction` or \
                 Diesel's `transaction`",
            ),
            Self::LockUnavailable(_) => f.write_str("someone else holds the lock; try again later or wait longer"),
            Self::Conflict(_) => f.write_str(
                "the transaction collided with another and must be run again; `diesel_lock::transaction` does that",
            ),
            Self::RetriesExhausted { attempts, last } => {
                let cause = match &**last {
                    Self::Stale { table, .. } => format!("a changed row of `{table}`"),
                    other => std::error::Error::source(other).map_or_else(String::new, ToString::to_string),
                };
                write!(
                    f,
                    "all {attempts} attempts collided with other writers (the last cause: {cause}); lock the rows \
                     first and in one order, or allow more retries and time"
                )
            }
            Self::OutcomeUnknown(_) => {
                f.write_str("the write may or may not be stored; repeat it only under an idempotency key or the same version")
            }
            Self::RolledBack => f.write_str(
                "the transaction was rolled back after a failure that the closure ignored; return such errors, or \
                 run the statement in a nested transaction",
            ),
            Self::VersionOverflow { table } => {
                write!(f, "a version in `{table}` is at its maximum; widen the column and the field")
            }
            Self::ProtectedColumn { table, column } => write!(
                f,
                "`{table}.{column}` may not be changed by this call; leave keys and versions alone, change \
                 counters with `add` and `take`, and pass the version of each group that you change"
            ),
            Self::WrittenTwice { table, field } => write!(
                f,
                "the closure's own statements, or their triggers, changed `{field}` of its row in `{table}`, and \
                 saving the struct would undo that; change the field in only one of the two ways (one that is not \
                 `PartialEq` always counts as changed)"
            ),
            Self::InexactAmount { table, column } => write!(
                f,
                "`{table}.{column}` cannot hold all the decimal places of the amount; round the amount first"
            ),
            Self::Ambiguous { table } => write!(
                f,
                "several rows of `{table}` match, so the filter or the key is not unique; narrow the filter, or name \
                 the whole key in `primary_key(..)`"
            ),
            Self::RepeatedKey { positions: [first, second] } => {
                write!(f, "positions {first} and {second} of the batch hold the same row; keep one")
            }
            Self::NegativeAmount => f.write_str("the amount must be zero or more; use `add` to add and `take` to take"),
            Self::Busy => f.write_str("someone else holds the named lock or the edit lock; try again later or wait longer"),
            Self::LockLost => f.write_str("the lock was lost or has ended; stop the work, or take the lock again"),
            Self::Store(_) => f.write_str("the store of the named lock failed; see the error's source"),
            Self::Invalid(reason) => f.write_str(reason),
            Self::Closed => f.write_str("the combiner has been shut down; nothing was written"),
            Self::Pool(_) => f.write_str("the pool gave no connection; nothing was written"),
            Self::Database(DieselError::BrokenTransactionManager) => f.write_str(
                "this connection was left in a cancelled or failed transaction; drop it and open another",
            ),
            Self::Database(source) => source.fmt(f),
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Stale { copy, .. } => Some(copy),
            Self::RetriesExhausted { last, .. } => Some(&**last),
            Self::LockUnavailable(source) | Self::Conflict(source) | Self::OutcomeUnknown(source) => {
                Some(source)
            }
            Self::Refused { source: Some(source), .. } => Some(source),
            Self::Pool(source) | Self::Store(source) => Some(&**source),
            Self::Database(source) => source.source(),
            _ => None,
        }
    }
}

/// Gives our results the `optional` that Diesel's have.
pub trait OptionalRow<T> {
    /// Turns [`Error::NotFound`] into `None`. That of a batch stays an error, since it may have other rows that exist.
    fn optional(self) -> Result<Option<T>, Error>;
}

impl<T> OptionalRow<T> for Result<T, Error> {
    fn optional(self) -> Result<Option<T>, Error> {
        match self {
            Err(Error::NotFound { batch, .. }) if batch.is_empty() => Ok(None),
            result => result.map(Some),
        }
    }
}
