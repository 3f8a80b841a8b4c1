//! What a table does with a model's writes, as far as that decides how a call must go about them.

pub(crate) mod reach;
mod read;
pub(crate) mod storage;

pub(crate) use self::read::{Reading, read};
use self::storage::Storage;
use crate::sql::restriction::PaddedKeys;

/// What a table does with one kind of write, beside storing it. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reaction {
    /// The statement's own answer tells all.
    #[default]
    Plain,
    /// The count of rows is true, but the row must be read to see what was stored.
    Changes,
    /// It may drop the write, send it elsewhere, or apply it to several rows. Only reading the row before and after
    /// tells, and the write must be undone if it went wrong.
    Anything,
}

/// How far a key can be trusted to name one row.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Key {
    #[default]
    Unique,
    /// The table has no unique index that covers it.
    Unindexed,
    /// The rows are stored elsewhere, as those of a view are.
    Unknown,
}

/// The columns that a trigger may put back to their old values, in a write that the server still counts.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Restored {
    pub all: bool,
    pub columns: Vec<String>,
}

impl Restored {
    pub fn has(&self, column: &str) -> bool {
        self.all || self.columns.iter().any(|name| name.eq_ignore_ascii_case(column))
    }
}

/// The default is a plain table that nothing else is known about.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Facts {
    /// Why no call can be right on this table.
    pub unsuitable: Option<&'static str>,
    /// Whether they assume triggers, because they were read inside a transaction that could not ask.
    pub is_partial: bool,
    pub key: Key,
    pub insert: Reaction,
    pub update: Reaction,
    pub delete: Reaction,
    /// Whether a write of this model must do without RETURNING, although the database has it.
    pub refuses_returning: bool,
    pub padded_keys: PaddedKeys,
    /// Whether a row that can be read may be one that cannot be locked.
    pub has_policies: bool,
    /// The data fields that a unique index other than the key's depends on.
    pub unique_fields: Vec<usize>,
    /// The generated columns, which a write changes without naming them.
    pub generated: Vec<String>,
    /// Whether it has a foreign key to itself.
    pub refers_to_itself: bool,
    /// Whether triggers can see the order in which rows are updated, and that in which they are deleted.
    pub has_update_triggers: bool,
    pub has_delete_triggers: bool,
    /// Whether there may be triggers that the catalog has not shown.
    pub has_unseen_triggers: bool,
    pub restored: Restored,
    /// The data fields whose columns are set `ON UPDATE`, each with the digits of its fraction of a second.
    pub stamps: Vec<(usize, usize)>,
    /// Where a write cannot return its row for free: for each data field, how its column stores it.
    pub storage: Vec<Option<Storage>>,
    /// How many nanoseconds the times that the connection reads and writes as versions are ahead of UTC.
    pub zone: i128,
    /// Whether the server can end a transaction for touching a row that has changed since its snapshot, unless the
    /// statement says otherwise.
    pub enforces_snapshots: bool,
    /// How many seconds the server waits for a lock, where that is a setting of the connection.
    pub lock_wait: u64,
    /// Whether replicas run our statements again, so that a statement's effect must not depend on its server.
    pub replicates_statements: bool,
}

impl Facts {
    /// Whether it is known to have a trigger that may turn out to have undone an update.
    pub fn may_undo_updates(&self) -> bool {
        self.has_update_triggers && !self.has_unseen_triggers && self.update != Reaction::Plain
    }

    /// The same table, after it has done something that these facts do not explain.
    pub fn distrusted(&self) -> Self {
        let anything = Reaction::Anything;
        Self { insert: anything, update: anything, delete: anything, ..self.clone() }
    }
}
