//! Quotes the user's names, and makes those of our triggers. Databases keep the latter, so they never change.

use super::{MigrationError, Plan};
use crate::dialect::Family;

/// The quote around the body of a PostgreSQL function.
pub(super) const BODY_QUOTE: &str = "$diesel_lock$";

/// With the longest prefix and a hash, this much of a table's name fits PostgreSQL's 63 bytes.
const STEM: usize = 34;

impl Family {
    /// Whether two names mean one column.
    pub(crate) fn same_name(self, a: &str, b: &str) -> bool {
        if self == Self::Postgres { a == b } else { a.eq_ignore_ascii_case(b) }
    }
}

impl Plan {
    pub fn quote(&self, name: &str) -> String {
        let mark = if self.family == Family::InnoDb { "`" } else { "\"" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    pub fn quote_all(&self, names: &[String]) -> String {
        names.iter().map(|name| self.quote(name)).collect::<Vec<_>>().join(", ")
    }

    /// Quotes the name of something in the table's schema.
    pub fn qualify(&self, name: &str) -> String {
        match &self.schema {
            Some(schema) => format!("{}.{}", self.quote(schema), self.quote(name)),
            None => self.quote(name),
        }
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

    pub(super) fn validate_names(&self) -> Result<(), MigrationError> {
        let refuse = |name: &String, reason| Err(MigrationError::Name { name: name.clone(), reason });
        if self.family == Family::Sqlite
            && ["new", "old"].iter().any(|row| self.table.eq_ignore_ascii_case(row))
        {
            return refuse(&self.table, "inside an SQLite trigger it would hide the row that is written");
        }
        for name in self.schema.iter().chain([&self.table]).chain(self.columns()) {
            let reason = match self.family {
                _ if name.is_empty() => "it is empty",
                _ if name.contains(char::is_control) => "it holds a control character",
                Family::Postgres if name.len() > 63 => "PostgreSQL would cut it to 63 bytes",
                Family::Postgres if name.contains(BODY_QUOTE) => {
                    "it holds the quote around the trigger's body"
                }
                Family::InnoDb if name.chars().count() > 64 => "it is longer than 64 characters",
                Family::InnoDb if name.ends_with(' ') => "it ends with a space",
                Family::InnoDb if name.contains(|letter| letter > '\u{ffff}') => {
                    "it holds a character above U+FFFF"
                }
                _ => continue,
            };
            return refuse(name, reason);
        }
        Ok(())
    }
}
