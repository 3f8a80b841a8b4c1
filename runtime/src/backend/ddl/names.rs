//! Quotes the user's names, and makes those of our triggers. Databases keep the latter, so they never change.

use super::plan::Plan;

/// With the longest prefix and a hash, this much of a table's name fits 63 bytes, which is the lowest limit of any
/// backend.
const STEM: usize = 34;

impl Plan {
    pub fn same_name(&self, a: &str, b: &str) -> bool {
        self.dialect.syntax().lexical.same_name(a, b)
    }

    pub fn quote(&self, name: &str) -> String {
        self.dialect.syntax().lexical.quote(name)
    }

    pub fn quote_all(&self, names: &[String]) -> String {
        names.iter().map(|name| self.quote(name)).collect::<Vec<_>>().join(", ")
    }

    /// Quotes the name of something in the table's schema.
    pub fn qualify(&self, name: &str) -> String {
        self.dialect.syntax().lexical.qualify(self.schema.as_deref(), name)
    }

    pub fn quoted_table(&self) -> String {
        self.qualify(&self.table)
    }

    pub fn object_name(&self, prefix: &str) -> String {
        Self::name_for(prefix, &self.table)
    }

    /// `prefix_subject`. A subject that is long, or not all lower-case ASCII, is cut down and gets its hash.
    pub fn name_for(prefix: &str, subject: &str) -> String {
        let plain =
            |letter: char| if letter.is_ascii_alphanumeric() { letter.to_ascii_lowercase() } else { '_' };
        let stem: String = subject.chars().take(STEM).map(plain).collect();
        if stem == subject {
            return format!("{prefix}_{stem}");
        }
        // 32-bit FNV-1a, because the standard library's hashers may change between releases.
        let hash = subject
            .bytes()
            .fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
        format!("{prefix}_{stem}_{hash:08x}")
    }

    /// The first name that the database cannot have, and the reason.
    pub fn unusable_name(&self) -> Option<(&String, &'static str)> {
        let tables = self.schema.iter().map(|schema| (schema, false)).chain([(&self.table, true)]);
        tables.chain(self.columns().map(|column| (column, false))).find_map(|(name, is_table)| {
            let reason = match name {
                _ if name.is_empty() => "it is empty",
                _ if name.contains(char::is_control) => "it holds a control character",
                _ => self.dialect.refuses_name(name, is_table)?,
            };
            Some((name, reason))
        })
    }
}
