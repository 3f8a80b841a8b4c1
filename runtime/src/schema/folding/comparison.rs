//! Evaluates the commonest CHECKs, which only compare numbers, without a round trip.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::model::probe::Shown;
use crate::sql::tokens::{Token, group, split};

/// Numbers are compared as integers with this many decimal places.
const PLACES: usize = 12;

/// One of the conditions that a CHECK joins with AND, such as `stock >= 0`.
pub(crate) struct Comparison {
    sides: [Side; 2],
    allows: &'static [Ordering],
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    /// A data field, by its index.
    Field(usize),
    Number(i128),
}

impl Comparison {
    /// Gives `None` unless the whole CHECK consists of comparisons. `field` finds the number field of a column.
    pub fn parse(check: &[Token], field: &impl Fn(&Token) -> Option<usize>) -> Option<Vec<Self>> {
        let check = without_parentheses(check);
        let new =
            |left, allows, right| Some(Self { sides: [side(left, field)?, side(right, field)?], allows });
        let terms = split(check, |token| token.is("AND"));
        if let ([_, high], [value, low]) =
            (&terms[..], &split(terms.first()?, |token| token.is("BETWEEN"))[..])
        {
            return Some(vec![new(value, &[Greater, Equal], low)?, new(value, &[Less, Equal], high)?]);
        } else if terms.len() > 1 {
            return terms
                .into_iter()
                .map(|term| Self::parse(term, field))
                .collect::<Option<Vec<_>>>()
                .map(|all| all.into_iter().flatten().collect());
        }
        let [left, right] = split(check, |token| token.is_any(&["<", ">", "=", "!"]))[..] else {
            return None;
        };
        let signs: String =
            check.get(left.len()..check.len() - right.len())?.iter().map(|sign| sign.text).collect();
        let allows: &[_] = match signs.as_str() {
            "<" => &[Less],
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            "<>" | "!=" => &[Less, Greater],
            _ => return None,
        };
        Some(vec![new(left, allows, right)?])
    }

    pub fn reads(&self, field: usize) -> bool {
        self.sides.contains(&Side::Field(field))
    }

    /// Whether the database is sure to accept a row whose fields have these values.
    pub fn accepts<'a>(&self, value: impl Fn(usize) -> Shown<'a>) -> bool {
        let mut numbers = [None; 2];
        for (number, side) in numbers.iter_mut().zip(self.sides) {
            *number = match side {
                Side::Number(number) => Some(number),
                Side::Field(field) => match value(field) {
                    Shown::Null => return true,
                    Shown::Value(value) => scaled(&value.to_string()),
                    Shown::Unknown => None,
                },
            };
        }
        numbers[0].zip(numbers[1]).is_some_and(|(left, right)| self.allows.contains(&left.cmp(&right)))
    }
}

fn without_parentheses<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    match group(tokens) {
        Some((inside, [])) if tokens[0].is("(") => without_parentheses(inside),
        _ => tokens,
    }
}

fn side(tokens: &[Token], field: &impl Fn(&Token) -> Option<usize>) -> Option<Side> {
    let is_digits = |token: &Token| token.text.bytes().all(|byte| byte.is_ascii_digit());
    let number = match without_parentheses(tokens) {
        // A server may print the casts that it has added, and quote negative numbers.
        [value @ .., a, b, to] if a.is(":") && b.is(":") && to.is("numeric") => return side(value, field),
        [quoted, a, b, to]
            if a.is(":")
                && b.is(":")
                && to.is_any(&["integer", "bigint"])
                && quoted.text.starts_with('\'') =>
        {
            scaled(quoted.text.trim_matches('\''))
        }
        [minus, value @ ..] if minus.is("-") => match side(value, field)? {
            Side::Number(number) => number.checked_neg(),
            Side::Field(_) => None,
        },
        [whole] if is_digits(whole) => scaled(whole.text),
        [whole, dot, places] if dot.is(".") && is_digits(whole) && is_digits(places) => {
            scaled(&format!("{}.{}", whole.text, places.text))
        }
        [column] => return field(column).map(Side::Field),
        _ => None,
    };
    number.map(Side::Number)
}

fn scaled(text: &str) -> Option<i128> {
    let (whole, places) = text.split_once('.').unwrap_or((text, ""));
    let digits: i128 =
        if places.is_empty() { whole.parse() } else { [whole, places].concat().parse() }.ok()?;
    digits.checked_mul(10_i128.pow(PLACES.checked_sub(places.len())?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sql::tokens::{Lexical, tokens};

    fn parse(check: &str) -> Option<Vec<Comparison>> {
        Comparison::parse(&tokens(check, &Lexical::STANDARD), &|column| {
            ["a", "b"].iter().position(|name| column.names(name))
        })
    }

    #[test]
    fn comparisons_are_read_as_each_database_prints_them() {
        for (check, accepted, refused) in [
            ("((a >= 0))", "0", "-0.01"),
            ("(a > '-1000'::integer)", "-999", "-1000"),
            ("(`a` > -(1000))", "-999", "-1000"),
            ("((a >= (0)::numeric) AND (a < 9.5))", "9.49", "9.50"),
            ("`a` between -1 and 5", "-1", "6"),
            ("a <= b AND 3 != a", "7", "3"),
            ("b >= a", "7", "7.000000000001"),
            ("a <> 1", "2", "0.0000000000001"),
        ] {
            let accepts = |a: &str| {
                parse(check)
                    .unwrap()
                    .iter()
                    .all(|it| it.accepts(|field| Shown::Value(if field == 0 { &a } else { &7 })))
            };
            assert!(accepts(accepted) && !accepts(refused), "{check}");
        }
    }

    #[test]
    fn anything_else_is_left_to_the_database() {
        for check in [
            "",
            "a",
            "a >= 0 OR b >= 0",
            "a - b >= 0",
            "NOT a < 0",
            "a NOT BETWEEN 1 AND 2",
            "a >= c",
            "a << 2",
            "a <=> 2",
            "(a >= 0 AND b) <= 1",
            "a >= (0.5)::integer",
            "-a < 0",
            "a > 1e3",
            "abs(a) > 0",
            "a > '5'",
            "0 < a < 5",
        ] {
            assert!(parse(check).is_none(), "{check}");
        }
    }
}
