//! The rows to which a call's filters and tenant limit it, and whether a write could move one out of them.

use super::syntax::Render;
use crate::model::filters::Conditions;
use crate::model::layout::{DataField, FieldType, Layout};
use crate::model::values::Clause;
use crate::types::hash;

pub(crate) struct RowScope<'a, DB> {
    pub condition: Clause<'a, DB>,
    /// The condition's SQL, in lower case.
    text: String,
    /// A hash of that SQL as it is.
    pub shape: u64,
    /// The data fields that the condition reads, and that SQL can compare. A save that leaves them as they are keeps its
    /// row in the scope, so its WHERE clause demands that.
    pub pinned: Vec<usize>,
    /// Whether only reading a row again shows that a write has kept it in the scope.
    pub needs_check: bool,
    /// Whether the condition names a tenant and nothing else.
    pub is_only_tenant: bool,
}

impl<'a, DB: Render> RowScope<'a, DB> {
    pub fn new(backend: &DB, layout: &Layout, mut conditions: Conditions<'a, DB>) -> Self {
        if conditions.has_scope_join {
            conditions.join_end = backend.syntax().latest_partner;
        }
        // A condition that has no SQL fails every statement that it is part of.
        let mut text = backend.text_of(&conditions).unwrap_or_default();
        let shape = hash(&text);
        text.make_ascii_lowercase();
        let (is_only_tenant, condition) = (conditions.is_only_tenant, Box::new(conditions));
        let mut scope =
            Self { condition, text, shape, pinned: Vec::new(), needs_check: false, is_only_tenant };
        scope.needs_check = layout.versions.iter().any(|version| scope.reads(version.name));
        for (index, field) in layout.data.iter().enumerate() {
            match scope.reads_field(field) {
                true if has_equality(layout, field) => scope.pinned.push(index),
                true => scope.needs_check = true,
                false => {}
            }
        }
        scope
    }
}

impl<DB> RowScope<'_, DB> {
    /// Whether the condition may read a column of this name. A wrong "yes" costs only speed.
    pub fn reads(&self, column: &str) -> bool {
        let (text, name) = (self.text.as_bytes(), column.as_bytes());
        let is_edge =
            |byte: Option<&u8>| byte.is_none_or(|&byte| byte != b'_' && !byte.is_ascii_alphanumeric());
        let stands_at = |(at, word): (usize, &[u8])| {
            word.eq_ignore_ascii_case(name)
                && is_edge(text[..at].last())
                && is_edge(text.get(at + name.len()))
        };
        // Quotes in a name are doubled in SQL.
        column.contains(['"', '`']) || text.windows(name.len().max(1)).enumerate().any(stands_at)
    }

    /// The columns of an embedded struct are not known here.
    pub fn reads_field(&self, field: &DataField) -> bool {
        field.column.is_none_or(|column| self.reads(column))
    }

    /// Through a subquery, the write of one row can move another out of the scope.
    pub fn has_subquery(&self) -> bool {
        self.reads("select")
    }
}

/// Some SQL types, such as `json`, have no `=`.
fn has_equality(layout: &Layout, field: &DataField) -> bool {
    field.column.is_some()
        && (field.column == layout.tenant
            || field.field_type() != FieldType::Other
            || (!field.converted
                && ["uuid::Uuid", "chrono::", "time::", "jiff::"]
                    .iter()
                    .any(|it| field.inner_type().starts_with(it))))
}
