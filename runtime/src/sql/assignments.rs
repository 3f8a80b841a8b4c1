//! Finds out which columns a Diesel changeset writes. Its type does not tell, so we read its SQL.

use diesel::QueryResult;
use diesel::query_builder::QueryFragment;

use super::Clause;
use super::tokens::{items, tokens};
use crate::Error;
use crate::dialect::{Backend, Family};
use crate::model::layout::Layout;

/// The assignments of an UPDATE, checked against the model.
pub(crate) struct Assignments<'a, DB> {
    pub clause: Clause<'a, DB>,
    pub columns: Vec<String>,
    /// The versions that guard those columns.
    pub slots: u64,
}

impl<'a, DB: Backend> Assignments<'a, DB> {
    /// Refuses a changeset that writes a key, a version or a counter.
    pub fn check(layout: &Layout, clause: Clause<'a, DB>) -> Result<Self, Error> {
        let columns = columns(&*clause)?;
        let mut slots = 0;
        for column in &columns {
            if let Some(counter) = layout.counters.iter().find(|name| name.eq_ignore_ascii_case(column)) {
                return Err(layout.protected(counter));
            }
            slots |= slot_of(layout, column)?;
        }
        Ok(Self { clause, columns, slots })
    }
}

/// The bit of the version that guards a column. Columns outside the model count as the row's.
pub(crate) fn slot_of(layout: &Layout, column: &str) -> Result<u64, Error> {
    let mut fixed = layout.keys.iter().map(|key| key.name).chain(layout.versions.iter().map(|it| it.name));
    if let Some(name) = fixed.find(|name| name.eq_ignore_ascii_case(column)) {
        return Err(layout.protected(name));
    }
    Ok(1 << layout
        .data
        .iter()
        .find(|field| field.column.eq_ignore_ascii_case(column))
        .map_or(0, |field| field.slot))
}

pub(crate) fn columns<DB: Backend>(changeset: &dyn QueryFragment<DB>) -> QueryResult<Vec<String>> {
    Ok(targets(&super::text_of(changeset)?, DB::DIALECT.family))
}

/// The name before the `=` of each assignment in a comma-separated list.
fn targets(sql: &str, family: Family) -> Vec<String> {
    let all = tokens(sql, family);
    items(&all).into_iter().map(|item| item[0].name().unwrap_or(item[0].text.into()).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_values_start_no_assignment() {
        let sql = r#""a" = f($1, "version"), "b""c"[1] = ARRAY[1, 2], "d" = 'x'', y\', e = 1"#;
        assert_eq!(targets(sql, Family::Postgres), ["a", "b\"c", "d", "e"]);
        assert_eq!(targets(r"`a` = 'x\', b = 1', `c``d` = ?", Family::InnoDb), ["a", "c`d"]);
        assert!(targets("", Family::InnoDb).is_empty());
    }
}
