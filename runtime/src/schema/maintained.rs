//! Finds the columns that a trigger sets, by reading its source.

use crate::sql::tokens::{Lexical, tokens};

/// Whether a trigger's body gives `column` a value that does not come from the one being written.
///
/// That leaves out a trigger such as `NEW.email = lower(NEW.email)`, whose column the model must go on writing.
pub(super) fn sets(body: &str, table: &str, column: &str, lexical: &Lexical) -> bool {
    let (body, table, column) = (body.to_lowercase(), table.to_lowercase(), column.to_lowercase());
    let words: Vec<_> =
        tokens(&body, lexical).iter().map(|token| token.name().unwrap_or(token.text.into())).collect();
    let words: Vec<&str> = words.iter().map(AsRef::as_ref).collect();
    words.split(|&word| word == ";").any(|statement| {
        // A trigger that cannot assign to NEW updates its own table.
        let rewrites = statement.windows(3).any(|words| words == ["update", &table, "set"]);
        (0..statement.len()).any(|at| {
            let value = match &statement[at..] {
                ["begin" | "then" | "else" | "set" | ",", "new", ".", name, "=" | ":", value @ ..]
                    if *name == column =>
                {
                    value
                }
                ["new", ".", name, "=" | ":", value @ ..] if at == 0 && *name == column => value,
                ["set" | ",", name, "=", value @ ..] if rewrites && *name == column => value,
                _ => return false,
            };
            let value = value.split(|&word| word == "where").next().unwrap_or_default();
            !(0..value.len()).any(|at| value[at] == column && !value[..at].ends_with(&["old", "."]))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_assignment_that_ignores_the_written_value_counts() {
        for (body, expected) in [
            ("BEGIN NEW.at := now(); RETURN NEW; END", true),
            ("BEGIN x := 1; -- it's time\n new.\"at\" = now(); END", true),
            ("IF NEW.at IS NOT DISTINCT FROM OLD.at THEN NEW.at := now(); END IF;", true),
            ("SET NEW.other = 1, NEW.`at` = OLD.at + 1", true),
            ("BEGIN UPDATE [T] SET at = CURRENT_TIMESTAMP WHERE id = NEW.id AND at IS NEW.at; END", true),
            ("BEGIN UPDATE parent SET at = CURRENT_TIMESTAMP; END", false),
            ("BEGIN UPDATE t SET at = trim(at); END", false),
            ("BEGIN IF NEW.at = OLD.at THEN RAISE 'then new.at = 1'; END IF; END", false),
            ("BEGIN NEW.at := lower(NEW.at); /* ; NEW.at := 1 */ END", false),
            ("BEGIN NEW.attempts := 1; é \"", false),
        ] {
            assert_eq!(sets(body, "t", "at", &Lexical::EXTENDED), expected, "{body}");
        }
    }
}
