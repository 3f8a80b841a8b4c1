//! Creates and drops the triggers.

use super::Plan;
use super::names::BODY_QUOTE;
use crate::dialect::Family;

/// What a trigger reacts to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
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

    pub fn names_ours(trigger: &str) -> bool {
        [Self::Update.prefix(), Self::Insert.prefix(), REKEY].iter().any(|prefix| trigger.starts_with(prefix))
    }
}

/// SQLite's third trigger, which treats a changed key as an insert. The servers' update trigger does that itself.
const REKEY: &str = "diesel_lock_rekey";
/// `diesel print-schema` leaves out tables that start with two underscores.
const USED_KEYS: &str = "__diesel_lock_keys";
/// SQLite's insert trigger sets a version with an UPDATE, and the update trigger lets it go down only from here.
const RESTARTING: i64 = i64::MAX;

impl Plan {
    pub fn create_triggers(&self, events: &[Event]) -> String {
        let create = |&event| {
            let purpose = match event {
                Event::Update => "Every UPDATE advances a version, and none moves one back.",
                Event::Insert => "A copy of a deleted row must not match a later row with its key.",
            };
            let sql = match (self.family, event) {
                (Family::Sqlite, Event::Update) => self.sqlite_update(),
                (Family::Sqlite, Event::Insert) => self.sqlite_insert(),
                _ => self.before_write(event),
            };
            format!("-- {purpose}\n{sql}")
        };
        events.iter().map(create).collect::<Vec<_>>().join("\n")
    }

    pub fn drop_triggers(&self, events: &[Event]) -> String {
        let mut prefixes: Vec<_> = events.iter().map(|event| event.prefix()).collect();
        if self.family == Family::Sqlite && events.contains(&Event::Insert) {
            prefixes.push(REKEY);
        }
        prefixes.into_iter().map(|prefix| self.drop_trigger(&self.object_name(prefix))).collect()
    }

    pub fn drop_trigger(&self, name: &str) -> String {
        match self.family {
            Family::Postgres => {
                format!("DROP TRIGGER IF EXISTS {} ON {};\n", self.quote(name), self.quoted_table())
            }
            _ => format!("DROP TRIGGER IF EXISTS {};\n", self.qualify(name)),
        }
    }

    pub(super) fn replace_triggers(&self, old: &[Event], new: &[Event]) -> String {
        self.without_writers(format!("{}\n{}", self.drop_triggers(old), self.create_triggers(new)))
    }

    /// Keeps others from writing while a trigger is away. Elsewhere the migration's transaction does that.
    pub fn without_writers(&self, sql: String) -> String {
        match self.family {
            Family::InnoDb => format!("LOCK TABLES {} WRITE;\n{sql}UNLOCK TABLES;\n", self.quoted_table()),
            _ => sql,
        }
    }

    /// Drops the triggers and all that they use.
    pub(super) fn remove_triggers(&self) -> String {
        let events = [Event::Update, Event::Insert];
        let name = |prefix| self.qualify(&self.object_name(prefix));
        let rest = match self.family {
            Family::Sqlite => self.drop_used_keys(),
            Family::Postgres => {
                events.map(|it| format!("DROP FUNCTION IF EXISTS {}();\n", name(it.prefix()))).concat()
            }
            Family::InnoDb => String::new(),
        };
        self.drop_triggers(&events) + &rest
    }

    pub fn drop_used_keys(&self) -> String {
        format!("DROP TABLE IF EXISTS {};\n", self.qualify(&self.object_name(USED_KEYS)))
    }

    /// The trigger of a server, which sets the versions before the row is written.
    fn before_write(&self, event: Event) -> String {
        let (name, table) = (self.object_name(event.prefix()), self.quoted_table());
        let (qualified, verb) =
            (self.qualify(&name), if event == Event::Update { "UPDATE" } else { "INSERT" });
        // The row's version comes first: it must see whether the writer advanced a field version.
        let assignments: Vec<_> = (self.versions.iter().enumerate())
            .map(|(slot, version)| {
                let value = match event {
                    Event::Update => self.next_version(slot, "    "),
                    Event::Insert => self.random_version(version.max),
                };
                format!("    NEW.{} = {value}", self.quote(&version.column))
            })
            .collect();
        if self.family == Family::InnoDb {
            // A body of one statement needs no DELIMITER in the command-line clients.
            let body = assignments.join(",\n");
            return format!(
                "CREATE TRIGGER {qualified} BEFORE {verb} ON {table} FOR EACH ROW SET\n{body};\n"
            );
        }
        format!(
            "CREATE OR REPLACE FUNCTION {qualified}() RETURNS trigger LANGUAGE plpgsql AS {BODY_QUOTE}\n\
             BEGIN\n{};\n    RETURN NEW;\nEND\n{BODY_QUOTE};\n\
             CREATE TRIGGER {} BEFORE {verb} ON {table} FOR EACH ROW EXECUTE FUNCTION {qualified}();\n",
            assignments.join(";\n"),
            self.quote(&name),
        )
    }

    /// SQLite cannot change a row on its way, so its triggers write it again.
    fn sqlite_trigger(&self, prefix: &str, verb: &str, condition: &str, statements: &[String]) -> String {
        let (name, table) = (self.qualify(&self.object_name(prefix)), self.quote(&self.table));
        let body: String = statements.iter().map(|statement| format!("    {statement};\n")).collect();
        format!("CREATE TRIGGER {name} AFTER {verb} ON {table} FOR EACH ROW{condition}\nBEGIN\n{body}END;\n")
    }

    fn sqlite_rewrite(&self, assignments: impl IntoIterator<Item = String>) -> String {
        let assignments: Vec<_> = assignments.into_iter().collect();
        let key: Vec<_> = self.key.iter().map(|name| format!("{0} IS NEW.{0}", self.quote(name))).collect();
        format!(
            "UPDATE {} SET {} WHERE {}",
            self.quote(&self.table),
            assignments.join(", "),
            key.join(" AND ")
        )
    }

    fn sqlite_update(&self) -> String {
        let columns: Vec<_> = self.versions.iter().map(|version| self.quote(&version.column)).collect();
        let advanced: Vec<_> = columns.iter().map(|column| format!("NEW.{column} > OLD.{column}")).collect();
        let condition = format!(
            "\nWHEN ({}) IS NOT 1 AND OLD.{} IS NOT {RESTARTING}",
            advanced.join(" AND "),
            columns[0]
        );
        // Only a version that is too low is written, which also ends the recursion where that is turned on.
        let raise = |(slot, column)| {
            let next = self.next_version(slot, "    ");
            format!(
                "{} AND ({column} >= {next}) IS NOT 1",
                self.sqlite_rewrite([format!("{column} = {next}")])
            )
        };
        let statements: Vec<_> = columns.iter().enumerate().map(raise).collect();
        self.sqlite_trigger(Event::Update.prefix(), "UPDATE", &condition, &statements)
    }

    /// RETURNING misses what a trigger writes, so a row under a new key must keep its version. To know which keys
    /// are new we list those in use: a list of deleted ones would miss the rows that REPLACE removes.
    fn sqlite_insert(&self) -> String {
        let used = self.object_name(USED_KEYS);
        let (list, listed) = (self.quote(&used), self.qualify(&used));
        let places: Vec<_> = (1..=self.key.len()).map(|place| format!("key_{place}")).collect();
        let new_key: Vec<_> = self.key.iter().map(|name| format!("NEW.{}", self.quote(name))).collect();
        // The first test ignores case and can use the index; the second has the key's own collation.
        let tests =
            places.iter().zip(&new_key).map(|(place, new)| format!("{place} IS +{new} AND {new} IS {place}"));
        let was_used =
            format!("EXISTS (SELECT 1 FROM {list} WHERE {})", tests.collect::<Vec<_>>().join(" AND "));
        let note = format!("INSERT INTO {list} SELECT {} WHERE NOT {was_used}", new_key.join(", "));
        let restart = |value: &dyn Fn(&str, String) -> String| {
            let assignments = self.versions.iter().map(|version| {
                let column = self.quote(&version.column);
                format!("{column} = {}", value(&column, self.random_version(version.max)))
            });
            format!("{}\n        AND {was_used}", self.sqlite_rewrite(assignments))
        };
        let on_insert = [restart(&|_, _| RESTARTING.to_string()), restart(&|_, random| random), note.clone()];
        let on_rekey = [restart(&|column, random| format!("max({column}, {random})")), note];
        let definitions: Vec<_> = places.iter().map(|place| format!("{place} COLLATE NOCASE")).collect();
        [
            format!("CREATE TABLE IF NOT EXISTS {listed} ({});\n", definitions.join(", ")),
            format!(
                "INSERT INTO {listed} SELECT {} FROM {} EXCEPT SELECT * FROM {listed};\n",
                self.quote_all(&self.key),
                self.quoted_table()
            ),
            format!(
                "CREATE INDEX IF NOT EXISTS {} ON {list} ({});\n",
                self.qualify(&self.object_name("__diesel_lock_index")),
                places.join(", ")
            ),
            self.sqlite_trigger(Event::Insert.prefix(), "INSERT", "", &on_insert),
            self.sqlite_trigger(REKEY, "UPDATE", &format!("\nWHEN {}", self.key_changed()), &on_rekey),
        ]
        .concat()
    }
}
