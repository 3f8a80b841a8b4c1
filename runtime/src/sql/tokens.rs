//! Splits SQL that a database or Diesel has written, far enough to find the names in it.

use std::borrow::Cow;

use crate::model::layout::DataField;

/// How a backend writes names, strings and comments.
pub struct Lexical {
    pub name_quote: char,
    /// Whether names that differ only in case are different, in which case those without quotes are in lower case.
    pub case_sensitive: bool,
    /// Whether `[name]` is a quoted name.
    pub bracketed_names: bool,
    /// Whether `#` starts a comment.
    pub hash_comments: bool,
    /// Whether a backslash escapes the next character in every string.
    pub backslash_escapes: bool,
    /// Writes a string in a form that no setting of the server reads differently.
    pub string: fn(&str) -> String,
}

impl Lexical {
    /// Whether two names mean one column or table.
    pub fn same_name(&self, a: &str, b: &str) -> bool {
        if self.case_sensitive { a == b } else { a.eq_ignore_ascii_case(b) }
    }

    pub fn quote(&self, name: &str) -> String {
        let mark = self.name_quote;
        format!("{mark}{}{mark}", name.replace(mark, &format!("{mark}{mark}")))
    }

    /// Quotes a name, with its schema if it has one.
    pub fn qualify(&self, schema: Option<&str>, name: &str) -> String {
        match schema {
            Some(schema) => format!("{}.{}", self.quote(schema), self.quote(name)),
            None => self.quote(name),
        }
    }
}

impl DataField {
    pub(crate) fn has_column(&self, lexical: &Lexical, name: &str) -> bool {
        self.column.is_some_and(|column| lexical.same_name(column, name))
    }
}

#[cfg(test)]
impl Lexical {
    /// Standard SQL.
    pub const STANDARD: Self = Self {
        name_quote: '"',
        case_sensitive: true,
        bracketed_names: false,
        hash_comments: false,
        backslash_escapes: false,
        string: str::to_owned,
    };
    /// With every extension.
    pub const EXTENDED: Self =
        Self { bracketed_names: true, hash_comments: true, backslash_escapes: true, ..Self::STANDARD };
}

/// A word, a quoted name, a string or a sign. Comments and white space are dropped.
#[derive(Clone, Copy)]
pub(crate) struct Token<'a> {
    /// As it stands in the source, with any quotes.
    pub text: &'a str,
    /// Where it starts in the source.
    start: usize,
}

impl<'a> Token<'a> {
    /// Where it ends in the source.
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// Whether it is this keyword or sign.
    pub fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    /// The word or the quoted name. Strings and signs have none.
    pub fn name(&self) -> Option<Cow<'a, str>> {
        let inside = self.text.get(1..self.text.len() - 1);
        match self.text.chars().next()? {
            quote @ ('"' | '`') => {
                Some(inside?.replace(&format!("{quote}{quote}"), &quote.to_string()).into())
            }
            '[' => inside.map(Cow::from),
            first => is_in_word(first).then(|| self.text.into()),
        }
    }

    /// Whether it could be this name. Case is ignored, since that can only find too many.
    pub fn names(&self, name: &str) -> bool {
        self.name().is_some_and(|own| own.to_lowercase() == name.to_lowercase())
    }
}

fn is_in_word(letter: char) -> bool {
    letter == '_' || letter.is_alphanumeric() || !letter.is_ascii()
}

pub(crate) fn tokens<'a>(sql: &'a str, lexical: &Lexical) -> Vec<Token<'a>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while let Some(first) = sql[start..].chars().next() {
        let rest = &sql[start..];
        let through =
            |from: usize, end: &str| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let after_e = tokens.last().is_some_and(|last: &Token| last.is("e") && last.start + 1 == start);
        let (length, kept) = match first {
            '-' if rest.starts_with("--") => (through(2, "\n"), false),
            '#' if lexical.hash_comments => (through(1, "\n"), false),
            '/' if rest.starts_with("/*") => (through(2, "*/"), false),
            '[' if lexical.bracketed_names => (through(1, "]"), true),
            '\'' => (quoted_length(rest, lexical.backslash_escapes || after_e), true),
            '"' | '`' => (quoted_length(rest, false), true),
            _ if is_in_word(first) => {
                (rest.find(|next| !is_in_word(next) && next != '$').unwrap_or(rest.len()), true)
            }
            _ => (1, !first.is_whitespace()),
        };
        tokens.extend(kept.then(|| Token { text: &rest[..length], start }));
        start += length;
    }
    tokens
}

/// The length of the quoted text at the start of `sql`, in which a doubled quote stands for itself.
fn quoted_length(sql: &str, backslash_escapes: bool) -> usize {
    let (bytes, mut at) = (sql.as_bytes(), 1);
    while let Some(&byte) = bytes.get(at) {
        match byte == bytes[0] {
            true if bytes.get(at + 1) != Some(&byte) => return at + 1,
            true => at += 2,
            false => at += if backslash_escapes && byte == b'\\' { 2 } else { 1 },
        }
    }
    sql.len()
}

/// What stands inside the first pair of parentheses, and what follows it.
pub(crate) fn group<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<(&'t [Token<'a>], &'t [Token<'a>])> {
    let rest = &tokens[tokens.iter().position(|token| token.is("("))? + 1..];
    let mut depth = 0;
    let end = rest.iter().position(|token| {
        depth += nesting(token);
        depth < 0
    })?;
    Some((&rest[..end], &rest[end + 1..]))
}

/// The items of a list with commas between them.
pub(crate) fn items<'t, 'a>(list: &'t [Token<'a>]) -> Vec<&'t [Token<'a>]> {
    split(list, |token| token.is(","))
}

/// Splits at the separators that stand outside all parentheses, and drops empty parts.
pub(crate) fn split<'t, 'a>(
    list: &'t [Token<'a>],
    is_separator: impl Fn(&Token) -> bool,
) -> Vec<&'t [Token<'a>]> {
    let mut depth = 0;
    let parts = list.split(|token| {
        depth += nesting(token);
        depth == 0 && is_separator(token)
    });
    parts.filter(|item| !item.is_empty()).collect()
}

fn nesting(token: &Token) -> i32 {
    i32::from(token.is_any(&["(", "["])) - i32::from(token.is_any(&[")", "]"]))
}

/// The text of `sql` from the first of its `tokens` to the last.
pub(crate) fn source<'a>(sql: &'a str, tokens: &[Token]) -> &'a str {
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &sql[first.start..last.end()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_comments_hide_their_commas_and_parentheses() {
        let sql = r"t (`a``,b` INT CHECK (f(a, 'é\')') > 0), /* , */ c -- )
            ) x";
        let all = tokens(sql, &Lexical::EXTENDED);
        let (list, rest) = group(&all).unwrap();
        let parts: Vec<_> = items(list).into_iter().map(|item| source(sql, item)).collect();
        assert_eq!(parts, [r"`a``,b` INT CHECK (f(a, 'é\')') > 0)", "c"]);
        assert!(list[0].names("A`,b") && rest[0].is("X"));
    }

    #[test]
    fn any_text_is_split_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(3);
        let alphabet: Vec<_> = "'\"`[]()\\,-/*#$ \neé🔒".chars().collect();
        for _ in 0..20_000 {
            let sql: String =
                (0..random.usize(..9)).map(|_| alphabet[random.usize(..alphabet.len())]).collect();
            for lexical in [Lexical::STANDARD, Lexical::EXTENDED] {
                let all = tokens(&sql, &lexical);
                assert!(
                    all.iter().all(|token| token.name().is_none_or(|name| name.len() <= token.text.len()))
                );
                assert!(
                    items(group(&all).map_or(&all, |(list, _)| list))
                        .iter()
                        .all(|item| sql.contains(source(&sql, item)))
                );
            }
        }
    }
}
