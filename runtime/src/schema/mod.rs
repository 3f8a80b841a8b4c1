//! Compares a model with its table in a live database.

mod check;
mod fixes;

use crate::model::Versioned;
use crate::model::columns::Columns;

#[cfg_attr(
    not(any(feature = "r2d2", feature = "deadpool", feature = "bb8")),
    allow(dead_code, reason = "without a combiner, only the check reads the rules")
)]
pub(crate) mod folding;
mod maintained;

use std::fmt;

pub use self::folding::unfoldable::Unfoldable;

/// Checks that the database can keep the promises that the model's calls make.
pub trait SchemaDsl: Versioned {
    methods! { Self,
        /// Compares the model with its table and the connection's settings, for a test or for start-up.
        ///
        /// It changes nothing. To find versions near their maximum it reads the table once for each version.
        fn check_schema / check_schema_async [] (conn: &mut C) -> Report
        where [] {
            conn, Self::LAYOUT.settings, check::check::<Self, _>, lookups = Vec::new()
        }

        /// As `check_schema`, and also that each of a tuple of columns by which rows are locked starts an index.
        fn check_schema_with_lookups / check_schema_with_lookups_async [L] (conn: &mut C, _lookups: L) -> Report
        where [L: Columns + diesel::AppearsOnTable<Self::Table> + Send] {
            conn, Self::LAYOUT.settings, check::check::<Self, _>, lookups = names::<L>()
        }
    }
}

impl<M: Versioned> SchemaDsl for M {}

fn names<L: Columns>() -> Vec<&'static str> {
    let mut names = Vec::new();
    L::each(&mut |_, name| names.push(name));
    names
}

/// What `check_schema` found. It prints as a list of problems, each with the SQL that mends it.
#[derive(Clone, PartialEq, Eq)]
#[must_use = "a problem is a finding and no error; `into_result` makes it one"]
#[non_exhaustive]
pub struct Report {
    /// The model's table.
    pub table: &'static str,
    /// The findings, in the order in which to run their fixes.
    pub findings: Vec<Finding>,
    /// Why a combiner would write changes of this model one by one. These cost only speed, and are no problems.
    pub unfoldable: Vec<Unfoldable>,
}

/// One problem, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub problem: Problem,
    /// The statements that mend it. Where SQL cannot, the problem's text says what does.
    pub fix: Option<String>,
}

/// A way in which a table or a connection does not suit a model.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// The table does not exist, or the account cannot see it.
    MissingTable,
    /// The table lacks this version column.
    MissingVersion(&'static str),
    /// This version column allows NULL.
    NullableVersion(&'static str),
    /// In this column, some row has used nine tenths of what the column or 2^53 allows.
    ExhaustedVersion(&'static str),
    /// In this column, some row has used nine tenths of what the model's field can hold. The column is wider.
    NarrowField(&'static str),
    /// No trigger makes other programs advance the version.
    MissingTrigger,
    /// The trigger of this name does not fire.
    DisabledTrigger(String),
    /// The trigger of this name was made for other columns, or other roles of them.
    OutdatedTrigger(String),
    /// This table inherits from the model's, whose triggers do not fire for its rows.
    UnguardedChild(String),
    /// A foreign key's `CASCADE` or `SET NULL` changes this column without advancing the version.
    UnguardedCascade(String),
    /// The trigger of this name keeps a full-text index, and would damage it beside ours.
    FullTextTrigger(String),
    /// No unique index covers the model's key.
    KeyNotUnique,
    /// A new row can get the key and the version of a deleted one.
    ReusableKeys,
    /// Rows are locked by this column, and no index starts with it.
    UnindexedLookup(&'static str),
    /// The table has this storage engine, which has no transactions.
    NoTransactions(String),
    /// The connection has `autocommit = 0`.
    AutocommitOff,
    /// The connection's isolation level is `READ UNCOMMITTED`.
    DirtyReads,
    /// The database maintains this column, and the model writes it.
    MaintainedColumn(&'static str),
    /// The connection cannot write.
    ReadOnly,
}

impl Report {
    /// Makes a report with findings an error, for `?` or `unwrap`.
    pub fn into_result(self) -> Result<(), Self> {
        if self.findings.is_empty() { Ok(()) } else { Err(self) }
    }

    /// The problems, without their fixes.
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.findings.iter().map(|finding| &finding.problem)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let table = self.table;
        match self.findings.len() {
            0 => write!(f, "`{table}` suits its model")?,
            1 => write!(f, "`{table}` has 1 problem:")?,
            count => write!(f, "`{table}` has {count} problems:")?,
        }
        for (number, finding) in (1..).zip(&self.findings) {
            write!(f, "\n\n{number}. {}", finding.problem)?;
            if let Some(fix) = &finding.fix {
                f.write_str(" To mend it:\n")?;
                fix.lines().filter(|line| !line.is_empty()).try_for_each(|line| write!(f, "\n    {line}"))?;
            }
        }
        if !self.unfoldable.is_empty() {
            f.write_str("\n\nA combiner writes these changes one by one, which costs only speed:")?;
        }
        self.unfoldable.iter().try_for_each(|reason| write!(f, "\n- {reason}"))
    }
}

/// The same as `Display`, because this is what `unwrap` and a failing `main` print.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Report {}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingTable => {
                f.write_str("The table does not exist, or this account cannot see it. Run your migrations.")
            }
            Self::MissingVersion(column) => write!(f, "The version column `{column}` is missing."),
            Self::NullableVersion(column) => {
                write!(f, "The version column `{column}` allows NULL, and such a row cannot be loaded.")
            }
            Self::ExhaustedVersion(column) => write!(f, "A row's `{column}` is near its maximum."),
            Self::NarrowField(column) => {
                write!(f, "A row's `{column}` is near or above the maximum of the model's field. Widen the field.")
            }
            Self::MissingTrigger => f.write_str(
                "No trigger advances the version, so a save can overwrite what another program wrote. (MySQL and \
                 MariaDB show triggers only to accounts with the TRIGGER privilege.)",
            ),
            Self::DisabledTrigger(name) => write!(f, "The trigger `{name}` is disabled."),
            Self::OutdatedTrigger(name) => {
                write!(f, "The trigger `{name}` was made for another key, or other versions, counters or columns than the model has.")
            }
            Self::UnguardedChild(child) => write!(
                f,
                "`{child}` inherits from the table but not its triggers. Write a migration for it with `--existing`."
            ),
            Self::UnguardedCascade(column) => write!(
                f,
                "A foreign key's action changes `{column}` and fires no trigger, so a save of an older copy writes the \
                 old value back. Make the action RESTRICT, or mark the field `#[diesel(skip_update)]`."
            ),
            Self::FullTextTrigger(name) => write!(
                f,
                "The trigger `{name}` fires for our triggers' second write of a row, which damages its full-text \
                 index. Make it AFTER UPDATE OF the indexed columns."
            ),
            Self::KeyNotUnique => f.write_str(
                "No unique index covers the key, so calls are slow, and fail where it repeats. See that `primary_key(..)` is whole.",
            ),
            Self::ReusableKeys => {
                f.write_str("A new row can get the key and version of a deleted one, whose copies then overwrite it.")
            }
            Self::UnindexedLookup(column) => {
                write!(f, "No index starts with `{column}`, so a lock by it scans the table. InnoDB locks all it scans.")
            }
            Self::NoTransactions(engine) => {
                write!(f, "The storage engine {engine} has no transactions, so every call is refused.")
            }
            Self::AutocommitOff => {
                f.write_str("The connection has autocommit off, so a call outside a transaction is refused.")
            }
            Self::DirtyReads => f.write_str(
                "The connection reads uncommitted rows. If one is rolled back its version comes again, and a save of \
                 that copy overwrites the real one.",
            ),
            Self::MaintainedColumn(column) => write!(
                f,
                "The database maintains `{column}`, so a save should leave it out. Mark the field \
                 `#[diesel(skip_update)]`."
            ),
            Self::ReadOnly => {
                f.write_str("The connection is read-only, as that to a replica is. Save and lock on the primary.")
            }
        }
    }
}
