//! Finds out which columns a Diesel changeset writes. Its type does not tell, so we read its SQL.

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::syntax::Render;
use super::tokens::{Lexical, items, tokens};
use crate::model::layout::Layout;
use crate::model::values::Clause;
use crate::types::error::Error;
use crate::types::slots::Slots;

/// The assignments of an UPDATE, checked against the model.
pub(crate) struct Assignments<'a, DB> {
    pub clause: Clause<'a, DB>,
    pub columns: Vec<String>,
    /// The versions that guard those columns.
    pub slots: Slots,
    /// Whether it is one assignment whose value no column would round.
    pub is_exact: bool,
}

impl<'a, DB: Render> Assignments<'a, DB> {
    /// Refuses a changeset that writes a key, a version or a counter.
    pub fn check(backend: &DB, layout: &Layout, clause: Clause<'a, DB>) -> Result<Self, Error> {
        let columns = columns(backend, &*clause)?;
        let slots = columns.iter().map(|column| {
            match layout.counters.iter().find(|name| name.eq_ignore_ascii_case(column)) {
                Some(counter) => Err(layout.protected(counter)),
                None => slot_of(layout, column),
            }
        });
        Ok(Self { slots: slots.collect::<Result<_, _>>()?, clause, columns, is_exact: false })
    }

    /// Adds the caller's further changes, if there are any.
    pub fn and(self, backend: &DB, layout: &Layout, more: Option<Clause<'a, DB>>) -> Result<Self, Error> {
        let more = more.map(|more| Self::check(backend, layout, more)).transpose()?;
        let Some(more) = more.filter(|more| !more.columns.is_empty()) else { return Ok(self) };
        if more.columns.iter().any(|name| self.columns.iter().any(|own| own.eq_ignore_ascii_case(name))) {
            return Err(Error::Invalid(
                "the further changes set the column that the call itself changes; leave it out",
            ));
        }
        Ok(Self {
            // In some databases an assignment sees those before it, and the caller's may read our column.
            clause: Box::new(Both(more.clause, self.clause)),
            columns: [more.columns, self.columns].concat(),
            slots: self.slots.union(more.slots),
            is_exact: false,
        })
    }
}

struct Both<'a, DB>(Clause<'a, DB>, Clause<'a, DB>);

impl<DB: Render> QueryFragment<DB> for Both<'_, DB> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        self.0.walk_ast(pass.reborrow())?;
        pass.push_sql(", ");
        self.1.walk_ast(pass)
    }
}

/// The slot of the version that guards a column. The row's own version guards the columns outside the model.
pub(crate) fn slot_of(layout: &Layout, column: &str) -> Result<usize, Error> {
    let mut fixed = layout.keys.iter().map(|key| key.name).chain(layout.versions.iter().map(|it| it.name));
    if let Some(name) = fixed.find(|name| name.eq_ignore_ascii_case(column)) {
        return Err(layout.protected(name));
    }
    let field =
        layout.data.iter().find(|field| field.column.is_some_and(|own| own.eq_ignore_ascii_case(column)));
    Ok(field.map_or(0, |field| field.slot))
}

pub(crate) fn columns<DB: Render>(
    backend: &DB,
    changeset: &dyn QueryFragment<DB>,
) -> QueryResult<Vec<String>> {
    Ok(targets(&backend.text_of(changeset)?, &backend.syntax().lexical))
}

/// The name before the `=` of each assignment in a comma-separated list.
fn targets(sql: &str, lexical: &Lexical) -> Vec<String> {
    let all = tokens(sql, lexical);
    items(&all).into_iter().map(|item| item[0].name().unwrap_or(item[0].text.into()).into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_inside_values_start_no_assignment() {
        let sql = r#""a" = f($1, "version"), "b""c"[1] = ARRAY[1, 2], "d" = 'x'', y\', e = 1"#;
        assert_eq!(targets(sql, &Lexical::STANDARD), ["a", "b\"c", "d", "e"]);
        assert_eq!(targets(r"`a` = 'x\', b = 1', `c``d` = ?", &Lexical::EXTENDED), ["a", "c`d"]);
        assert!(targets("", &Lexical::EXTENDED).is_empty());
    }
}
