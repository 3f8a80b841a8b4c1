//! Finds out which columns a Diesel changeset writes. Its type does not tell, so we read its SQL.

use diesel::QueryResult;
use diesel::query_builder::QueryFragment;

use super::Clause;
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
    Ok(targets(&super::text_of(changeset)?, DB::DIALECT.family == Family::InnoDb))
}

/// The name before the `=` of each assignment in a comma-separated list.
fn targets(sql: &str, backslash_escapes: bool) -> Vec<String> {
    let mut targets = Vec::new();
    let (mut depth, mut expects_name) = (0_usize, true);
    let mut rest = sql.chars().peekable();
    while let Some(next) = rest.next() {
        let mut word = String::new();
        match next {
            '\'' | '"' | '`' => {
                while let Some(letter) = rest.next() {
                    if letter == next && rest.next_if_eq(&next).is_none() {
                        break;
                    } else if letter == '\\' && next != '`' && backslash_escapes {
                        rest.next();
                    }
                    word.push(letter);
                }
            }
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            ',' if depth == 0 => expects_name = true,
            letter if expects_name && !letter.is_whitespace() => {
                word.push(letter);
                word.extend(std::iter::from_fn(|| {
                    rest.next_if(|&next| next == '_' || next.is_alphanumeric())
                }));
            }
            _ => {}
        }
        if expects_name && !word.is_empty() {
            targets.push(word);
            expects_name = false;
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::targets;

    #[test]
    fn commas_inside_values_start_no_assignment() {
        let sql = r#""a" = f($1, "version"), "b""c"[1] = ARRAY[1, 2], "d" = 'x'', y\', e = 1"#;
        assert_eq!(targets(sql, false), ["a", "b\"c", "d", "e"]);
        assert_eq!(targets(r"`a` = 'x\', b = 1', `c``d` = ?", true), ["a", "c`d"]);
        assert!(targets("", true).is_empty());
    }
}
