//! Finds out from a trigger's source how far its effects reach.

use crate::backend::catalog::Trigger;
use crate::sql::tokens::{Lexical, Token, tokens};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// It reads only its row. It may change or refuse that row, and insert into these tables, each with its schema.
    Row(Vec<(Option<String>, String)>),
    /// It may read or write anything.
    Anywhere,
}

/// The words by which a trigger reads a table, or does more than insert.
const STATEMENTS: &[&str] = &[
    "alter", "call", "copy", "create", "delete", "drop", "execute", "fetch", "merge", "perform", "select",
    "table", "truncate", "update",
];

/// What may stand before a parenthesis without being a function that could read a table.
const HARMLESS: &[&str] = &[
    "abs",
    "and",
    "array",
    "between",
    "case",
    "cast",
    "ceil",
    "char",
    "char_length",
    "clock_timestamp",
    "coalesce",
    "concat",
    "concat_ws",
    "current_timestamp",
    "current_user",
    "datetime",
    "decimal",
    "else",
    "elseif",
    "elsif",
    "floor",
    "format",
    "from",
    "gen_random_uuid",
    "greatest",
    "if",
    "ifnull",
    "iif",
    "in",
    "json_build_object",
    "json_object",
    "jsonb_build_object",
    "least",
    "left",
    "length",
    "lower",
    "md5",
    "not",
    "now",
    "nullif",
    "numeric",
    "or",
    "raise",
    "regexp_replace",
    "replace",
    "right",
    "round",
    "row",
    "row_to_json",
    "strftime",
    "substr",
    "substring",
    "then",
    "to_json",
    "to_jsonb",
    "to_tsvector",
    "trim",
    "upper",
    "user",
    "utc_timestamp",
    "uuid",
    "value",
    "values",
    "varchar",
    "when",
];

pub(crate) fn of(trigger: &Trigger, lexical: &Lexical) -> Reach {
    if trigger.plain {
        of_source(&trigger.body[trigger.statements_start..], lexical)
    } else {
        Reach::Anywhere
    }
}

fn of_source(source: &str, lexical: &Lexical) -> Reach {
    let all = tokens(source, lexical);
    let (mut rest, mut tables, mut previous) = (&all[..], Vec::new(), "");
    let name = |token: &Token| match token.name().unwrap_or_default() {
        name if lexical.case_sensitive && name == token.text => name.to_lowercase(),
        name => name.into(),
    };
    loop {
        let calls =
            |word: &Token, next: &Token| next.is("(") && word.name().is_some() && !word.is_any(HARMLESS);
        rest = match rest {
            [] => return Reach::Row(tables),
            [into, schema, dot, table, after @ ..] if into.is("into") && dot.is(".") => {
                tables.push((Some(name(schema)), name(table)));
                after
            }
            [into, table, after @ ..] if into.is("into") => {
                tables.push((None, name(table)));
                after
            }
            // An INSERT or a REPLACE may leave out INTO.
            [word, after @ ..] if word.is("replace") && !after.first().is_some_and(|next| next.is("(")) => {
                return Reach::Anywhere;
            }
            [word, after @ ..] if word.is("insert") && !after.iter().take(3).any(|next| next.is("into")) => {
                return Reach::Anywhere;
            }
            [word, ..] if word.is_any(STATEMENTS) => return Reach::Anywhere,
            // PL/pgSQL can read a table in an assignment.
            [word, ..] if word.is("from") && !previous.eq_ignore_ascii_case("distinct") => {
                return Reach::Anywhere;
            }
            [word, next, ..] if calls(word, next) || (previous == "." && next.is("(")) => {
                return Reach::Anywhere;
            }
            [word, after @ ..] => {
                previous = word.text;
                after
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trigger_that_reads_no_table_stays_with_its_row() {
        let log = |schema: Option<&str>| Reach::Row(vec![(schema.map(String::from), "log".into())]);
        for (source, expected) in [
            ("BEGIN NEW.slug := lower(NEW.name); RAISE 'no update'; END", Reach::Row(Vec::new())),
            ("IF NEW IS DISTINCT FROM OLD THEN INSERT INTO Log (a) VALUES (now()); END IF", log(None)),
            ("INSERT INTO audit.log VALUES (NEW.id)", log(Some("audit"))),
            ("INSERT INTO log VALUES ((SELECT 1))", Reach::Anywhere),
            ("INSERT INTO log VALUES (1) ON CONFLICT DO UPDATE SET n = 1", Reach::Anywhere),
            ("INSERT log VALUES (1)", Reach::Anywhere),
            ("NEW.total := sum(n) FROM lines", Reach::Anywhere),
            ("NEW.n := n FROM lines", Reach::Anywhere),
            ("NEW.total := total_of(NEW.id)", Reach::Anywhere),
            ("NEW.total := mine.round(NEW.id)", Reach::Anywhere),
        ] {
            assert_eq!(of_source(source, &Lexical::STANDARD), expected, "{source}");
        }
    }
}
