//! The reasons for which a combiner writes changes one by one.

use std::fmt;

/// Why a combiner cannot fold several changes of a row into one write. It then writes each of them in turn, still in
/// one commit, which is slower and gives the same results.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unfoldable {
    /// The trigger of this name must see every change.
    Trigger(String),
    /// The account may not see whether the table of this name has triggers.
    HiddenTriggers(String),
    /// The table is a view, or has something else that can react to a write in ways that the catalog does not show.
    NotPlainTable,
    /// The model has a field with a `select_expression`.
    SelectExpression,
    /// The model has a version that is not an integer.
    Version,
    /// A generated column is computed from the column of this name.
    Generated(String),
    /// The column of this name has a unique or a foreign key, or a CHECK that only a write can evaluate.
    Constraint(String),
    /// The column may store the field of this name differently from how it is given.
    FieldType(&'static str),
    /// A closure inserts into the table of this name, which is the model's own or is not a plain table.
    Insert(String),
    /// The model's `base_query` depends on the column of this name.
    BaseQuery(String),
}

impl Unfoldable {
    /// The value of the label `reason` in metrics.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Trigger(_) => "trigger",
            Self::HiddenTriggers(_) => "hidden_triggers",
            Self::NotPlainTable => "not_plain_table",
            Self::SelectExpression => "select_expression",
            Self::Version => "version",
            Self::Generated(_) => "generated",
            Self::Constraint(_) => "constraint",
            Self::FieldType(_) => "field_type",
            Self::Insert(_) => "insert",
            Self::BaseQuery(_) => "base_query",
        }
    }
}

impl fmt::Display for Unfoldable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trigger(name) => write!(
                f,
                "Every change, because the trigger `{name}` must see it. If the last of several changes is enough for \
                 that trigger, name it in `#[lock(fold_triggers(..))]`."
            ),
            Self::HiddenTriggers(table) => write!(
                f,
                "Every change, because this account cannot see whether `{table}` has triggers. Grant it the TRIGGER \
                 privilege on that table."
            ),
            Self::NotPlainTable => f.write_str(
                "Every change, because the table is a view, or has rules, row-level security, partitions, children, \
                 system versioning or a CHECK that calls a function of yours.",
            ),
            Self::SelectExpression => f.write_str("Every change, because the model has a `select_expression`."),
            Self::Version => f.write_str("Every change, because a version is not an integer."),
            Self::Generated(column) => write!(f, "A change of `{column}`, because a generated column depends on it."),
            Self::Constraint(column) => write!(f, "A change of `{column}`, because only a write can check its constraint."),
            Self::FieldType(field) => write!(f, "A change of `{field}`, because its column may not store it as it is given."),
            Self::BaseQuery(column) => write!(f, "A change that can set `{column}`, because the `base_query` may then hide the row."),
            Self::Insert(table) => write!(f, "A change that goes with an insert into `{table}`."),
        }
    }
}
