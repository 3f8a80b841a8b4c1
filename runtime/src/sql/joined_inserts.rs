//! Joins INSERTs of one row each into lists, for the backends on which Diesel has no list that suits every row type.

use diesel::QueryResult;
use diesel::query_builder::{AstPass, QueryFragment};

use super::syntax::Render;
use crate::model::values::{Clause, Values};

/// With 128 columns this stays under the limit on bound values.
const MOST_ROWS: usize = 64;

#[doc(hidden)]
pub fn join_inserts<T, R: Values<T, DB> + 'static, DB: Render>(
    backend: &DB,
    rows: Vec<R>,
) -> Vec<Clause<'static, DB>> {
    join(backend, rows.into_iter().map(R::insert).collect()).into_iter().map(|(_, list)| list).collect()
}

/// Neighbours that have the same columns share a statement, which is given with its number of rows. Those are powers of
/// two, so that few statements are prepared.
pub(crate) fn join<'a, DB: Render>(
    backend: &DB,
    inserts: Vec<Clause<'a, DB>>,
) -> Vec<(usize, Clause<'a, DB>)> {
    let texts: Vec<_> = inserts.iter().map(|insert| backend.text_of(&**insert).unwrap_or_default()).collect();
    let parts: Vec<_> = texts.iter().map(|text| split(text)).collect();
    let (mut inserts, mut lists) = (inserts.into_iter(), Vec::new());
    for mut alike in parts.chunk_by(|a, b| a.zip(*b).is_some_and(|(a, b)| a.0 == b.0)) {
        while let Some(rows) = alike.split_off(..1 << alike.len().clamp(1, MOST_ROWS).ilog2()) {
            let mut bound = 0;
            let values = rows.iter().map(|row| renumbered(row.unwrap_or_default().1, &mut bound));
            lists.push((rows.len(), Box::new(List(values.zip(inserts.by_ref()).collect())) as Clause<DB>));
        }
    }
    lists
}

/// The start of an INSERT and what stands in its `VALUES (..)`, if that is only bound values and defaults, and the
/// statement can stand in a comment.
fn split(insert: &str) -> Option<(&str, &str)> {
    let (start, values) = insert.rsplit_once(" VALUES ")?;
    let values = values.strip_prefix('(')?.strip_suffix(')')?;
    let is_plain = |value: &str| {
        ["?", "DEFAULT"].contains(&value)
            || value.strip_prefix('$').is_some_and(|number| number.parse::<usize>().is_ok())
    };
    (values.split(", ").all(is_plain) && !insert.contains("*/") && !insert.contains("/*"))
        .then_some((start, values))
}

/// A row's values, with placeholders that follow those which are `bound` already.
fn renumbered(values: &str, bound: &mut usize) -> String {
    let renumber = |value: &str| {
        *bound += usize::from(value.starts_with('$'));
        if value.starts_with('$') { format!("${bound}") } else { value.into() }
    };
    format!("({})", values.split(", ").map(renumber).collect::<Vec<_>>().join(", "))
}

/// Each INSERT, after the placeholders for its values.
struct List<'a, DB>(Vec<(String, Clause<'a, DB>)>);

impl<DB: Render> QueryFragment<DB> for List<'_, DB> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let Some(((_, first), rest)) = self.0.split_first() else { return Ok(()) };
        first.walk_ast(pass.reborrow())?;
        for (values, insert) in rest {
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
        assert_eq!(split("INSERT INTO `t` (`a VALUES b`, `c`) VALUES (?, ?)").unwrap().1, "?, ?");
        let (_, values) = split("INSERT INTO t (a, b, c) VALUES ($1, DEFAULT, $2)").unwrap();
        assert_eq!(renumbered(values, &mut 4), "($5, DEFAULT, $6)");
        for rest in ["DEFAULT VALUES", "(`a`) VALUES (? || 'x')", "(`*/`) VALUES (?)"] {
            assert_eq!(split(&format!("INSERT INTO `t` {rest}")), None);
        }
    }
}
