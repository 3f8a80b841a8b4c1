//! Joins INSERTs of one row each into lists, for the backends on which Diesel has no list that suits every row type.

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::syntax::Render;
use crate::model::values::{Clause, Values};

/// With 128 columns this stays under the limit on bound values.
const MOST_ROWS: usize = 64;

/// Neighbours that have the same SQL share a statement. Lengths are powers of two, so that few are prepared.
#[doc(hidden)]
pub fn join_inserts<T, R: Values<T, DB> + 'static, DB: Render>(
    backend: &DB,
    rows: Vec<R>,
) -> Vec<Clause<'static, DB>> {
    let inserts: Vec<_> = rows.into_iter().map(R::insert).collect();
    let texts: Vec<_> = inserts.iter().map(|insert| backend.text_of(&**insert).unwrap_or_default()).collect();
    let (mut inserts, mut lists) = (inserts.into_iter(), Vec::<Clause<'static, DB>>::new());
    for alike in texts.chunk_by(|a, b| a == b) {
        let (values, mut left) = (placeholders(&alike[0]), alike.len());
        while left > 0 {
            let count = if values.is_some() { 1 << left.min(MOST_ROWS).ilog2() } else { 1 };
            let mut inserts = inserts.by_ref().take(count);
            let first = inserts.next();
            let rest = inserts
                .zip(1..)
                .map(|(insert, position)| (renumbered(values.unwrap_or_default(), position), insert));
            lists.extend(first.map(|first| Box::new(List { first, rest: rest.collect() }) as Clause<DB>));
            left -= count;
        }
    }
    lists
}

/// The `(?, ?)` or `($1, $2)` at the end of an INSERT that has only bound values and can stand in a comment.
fn placeholders(insert: &str) -> Option<&str> {
    let (_, values) = insert.rsplit_once(" VALUES ")?;
    let is_bound = |value: &str| {
        value == "?" || value.strip_prefix('$').is_some_and(|number| number.parse::<usize>().is_ok())
    };
    let are_bound = values.strip_prefix('(')?.strip_suffix(')')?.split(", ").all(is_bound);
    (are_bound && !insert.contains("*/") && !insert.contains("/*")).then_some(values)
}

/// The placeholders of the row at `position`, given those of the first row.
fn renumbered(first: &str, position: usize) -> String {
    let count = first.matches('$').count();
    let numbered: Vec<_> = (1..=count).map(|number| format!("${}", position * count + number)).collect();
    if count == 0 { first.into() } else { format!("({})", numbered.join(", ")) }
}

struct List<DB> {
    first: Clause<'static, DB>,
    /// Each further INSERT, after the placeholders for its values.
    rest: Vec<(String, Clause<'static, DB>)>,
}

impl<DB: Render> QueryFragment<DB> for List<DB> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        self.first.walk_ast(pass.reborrow())?;
        for (values, insert) in &self.rest {
            // Diesel gives a statement's values only together with its SQL, which the comment hides.
            [", ", values, " /* "].iter().for_each(|text| pass.push_sql(text));
            insert.walk_ast(pass.reborrow())?;
            pass.push_sql(" */");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_rows_are_joined() {
        assert_eq!(placeholders("INSERT INTO `t` (`a VALUES b`, `c`) VALUES (?, ?)"), Some("(?, ?)"));
        assert_eq!(
            placeholders("INSERT INTO t (a, b) VALUES ($1, $2)").map(|first| renumbered(first, 2)).unwrap(),
            "($5, $6)"
        );
        for rest in
            ["(a, b) VALUES ($1, DEFAULT)", "DEFAULT VALUES", "(`a`) VALUES (? || 'x')", "(`*/`) VALUES (?)"]
        {
            assert_eq!(placeholders(&format!("INSERT INTO `t` {rest}")), None);
        }
    }
}
