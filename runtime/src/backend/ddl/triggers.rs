//! Creates and drops our triggers.

use super::plan::Plan;

/// What a trigger reacts to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Update,
    Insert,
}

impl Event {
    /// The start of the trigger's name.
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Update => "diesel_lock_update",
            Self::Insert => "diesel_lock_insert",
        }
    }

    pub fn verb(self) -> &'static str {
        match self {
            Self::Update => "UPDATE",
            Self::Insert => "INSERT",
        }
    }

    pub fn names_ours(trigger: &str) -> bool {
        [Self::Update.prefix(), Self::Insert.prefix(), REKEY].iter().any(|prefix| trigger.starts_with(prefix))
    }
}

/// The start of the name of a third trigger, which treats a changed key as an insert where triggers rewrite rows.
pub(in crate::backend) const REKEY: &str = "diesel_lock_rekey";

impl Plan {
    pub fn create_triggers(&self, events: &[Event]) -> String {
        let create = |&event| {
            let purpose = match event {
                Event::Update => "Every UPDATE advances a version, and none moves one back.",
                Event::Insert => "A copy of a deleted row must not match a later row with its key.",
            };
            format!("-- {purpose}\n{}", self.dialect.create_trigger(self, event))
        };
        events.iter().map(create).collect::<Vec<_>>().join("\n")
    }

    pub fn drop_triggers(&self, events: &[Event]) -> String {
        let mut prefixes: Vec<_> = events.iter().map(|event| event.prefix()).collect();
        if self.dialect.catalog().triggers_rewrite_rows && events.contains(&Event::Insert) {
            prefixes.push(REKEY);
        }
        prefixes.into_iter().map(|prefix| self.drop_trigger(&self.object_name(prefix))).collect()
    }

    pub fn drop_trigger(&self, name: &str) -> String {
        self.dialect.drop_trigger(self, name)
    }

    pub fn replace_triggers(&self, old: &[Event], new: &[Event]) -> String {
        self.dialect
            .without_writers(self, format!("{}\n{}", self.drop_triggers(old), self.create_triggers(new)))
    }

    /// Drops the triggers and all that they use.
    pub fn remove_triggers(&self) -> String {
        self.drop_triggers(&[Event::Update, Event::Insert]) + &self.dialect.drop_trigger_support(self)
    }

    /// The assignments of a trigger that sets the versions before the row is written.
    pub fn version_assignments(&self, event: Event) -> Vec<String> {
        // The row's version comes first: it must see whether the writer advanced a field version.
        (self.versions.iter().enumerate())
            .map(|(slot, version)| {
                let value = match event {
                    Event::Update => self.next_version(slot, "    "),
                    Event::Insert => self.random_version(version.max),
                };
                format!("    NEW.{} = {value}", self.quote(&version.column))
            })
            .collect()
    }
}
