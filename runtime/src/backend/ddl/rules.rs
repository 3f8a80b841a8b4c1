//! The expressions that decide a version inside a trigger.

use super::plan::{Plan, VersionPlan};
use super::triggers::Event;

impl Plan {
    /// The version in `slot` after an UPDATE, as a CASE whose lines are indented by `indent`.
    pub fn next_version(&self, slot: usize, indent: &str) -> String {
        let version = &self.versions[slot];
        let (column, mut rules) = (self.quote(&version.column), Vec::new());
        if version.existing {
            rules.push(format!("WHEN OLD.{column} IS NULL THEN COALESCE(NEW.{column}, 1)"));
        }
        // Where triggers rewrite rows, a changed key has a trigger of its own.
        let rewrites = self.dialect.catalog().triggers_rewrite_rows;
        if !rewrites {
            // Under its new key the row may meet copies of a deleted one.
            let random = self.random_version(version.max);
            let key = self.key_changed();
            rules.push(format!("WHEN {key} THEN GREATEST(NEW.{column}, OLD.{column} + 1, {random})"));
        }
        let has_exempt = !self.exempt().is_empty();
        rules.extend(self.rules(slot, has_exempt));
        // An UPDATE that changed no known column may have changed one that was added later. But where triggers rewrite
        // rows, the one that maintains a column runs just such an UPDATE after each change of a counter.
        let maintains = rewrites && has_exempt && !self.skipped.is_empty();
        rules.push(format!("ELSE OLD.{column} + {}", u8::from(slot == 0 && !maintains)));
        let lines: String = rules.iter().map(|rule| format!("{indent}    {rule}\n")).collect();
        format!("CASE\n{lines}{indent}END")
    }

    /// A version that its writer advanced is kept. Otherwise the first column that changed decides.
    fn rules(&self, slot: usize, compares: bool) -> Vec<String> {
        let column = self.quote(&self.versions[slot].column);
        let rule =
            |name: &String, step: u8| format!("WHEN {} THEN OLD.{column} + {step}", self.changed(name));
        let mut rules = vec![format!("WHEN NEW.{column} > OLD.{column} THEN NEW.{column}")];
        if compares {
            rules.extend(self.versions[slot].guards.iter().map(|name| rule(name, 1)));
            rules.extend(self.exempt().into_iter().filter(|_| slot == 0).map(|name| rule(name, 0)));
        }
        rules
    }

    /// Whether an installed update trigger has every rule that this plan needs.
    pub fn is_followed_by(&self, trigger: &str) -> bool {
        let trigger = trigger.to_lowercase();
        let has = |rule: &String| trigger.contains(&rule.to_lowercase());
        let exempts = has(&format!("THEN OLD.{} + 0", self.quote(&self.versions[0].column)));
        let compares = exempts || !self.exempt().is_empty();
        (0..self.versions.len()).all(|slot| self.rules(slot, compares).iter().all(has))
    }

    /// Whether an installed trigger was made for every column of the key. An insert trigger that runs before the
    /// write needs none.
    pub fn has_key_in(&self, trigger: &str, event: Event) -> bool {
        let trigger = trigger.to_lowercase();
        let has = |text: String| trigger.contains(&text.to_lowercase());
        self.key.iter().all(|name| match event {
            _ if self.dialect.catalog().triggers_rewrite_rows => {
                has(format!("{0} IS NEW.{0}", self.quote(name)))
            }
            Event::Insert => true,
            Event::Update => {
                ["OR", "THEN GREATEST"].iter().any(|next| has(format!("{} {next}", self.changed(name))))
            }
        })
    }

    /// Whether an installed insert trigger gives every version a first value that fits it.
    pub fn is_started_by(&self, trigger: &str) -> bool {
        let trigger = trigger.to_lowercase();
        let starts = |version: &VersionPlan, max: i128| {
            let start = format!("{} = {}", self.quote(&version.column), self.random_version(max));
            trigger.contains(&start.to_lowercase())
        };
        self.versions.iter().all(|version| {
            let narrower = [i16::MAX.into(), i32::MAX.into()].into_iter().filter(|&max| max < version.max);
            narrower.chain([version.max]).any(|max| starts(version, max))
        })
    }

    fn changed(&self, column: &str) -> String {
        let [new, old] = ["NEW", "OLD"].map(|row| format!("{row}.{}", self.quote(column)));
        self.dialect.differs(&new, &old)
    }

    pub fn key_changed(&self) -> String {
        self.key.iter().map(|column| self.changed(column)).collect::<Vec<_>>().join(" OR ")
    }

    /// A first version, which leaves at least half the range below 2^53 to count in.
    pub fn random_version(&self, max: i128) -> String {
        self.dialect.random((max / 2).clamp(1, 1 << 52))
    }
}
