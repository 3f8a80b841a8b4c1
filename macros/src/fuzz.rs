//! Feeds the derive seeded, arbitrary structs and attributes. It must answer each with tokens that parse.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const NAMES: &[&str] = &["id", "version", "r#type", "r#version", "a", "B", "É", "_x", "ß", "İ", "Self_"];
const TYPES: &[&str] = &[
    "i64",
    "Option<i64>",
    "(Option<T>)",
    "Counter<i32>",
    "&'a str",
    "[u8; N]",
    "Map<A, B>",
    "<T as U>::V",
    "fn()",
    "()",
];
const KEYS: &[&str] = &[
    "optimistic",
    "pessimistic",
    "adaptive",
    "compare",
    "retries",
    "deadline_ms",
    "fold_triggers",
    "max_backoff_ms",
    "lock_timeout_ms",
    "crate",
    "of",
    "table_name",
    "primary_key",
    "column_name",
    "serialize_as",
    "deserialize_as",
    "treat_none_as_null",
    "embed",
    "skip_update",
    "skip_insertion",
    "select_expression",
    "base_query",
    "a::b",
    "1",
    "",
];
const VALUES: &[&str] = &[
    "0",
    "-1",
    "5s",
    "1.5",
    "99999999999999999999",
    "true",
    "\"\"",
    "\"_\"",
    "\"self\"",
    "\"r#\"",
    "\"r#r#a\"",
    "\"9a\"",
    "\"a b\"",
    "\"²\"",
    "\"type\"",
    "'a'",
    "a::b",
    "::a",
    "a<b>",
    "self",
    "crate",
    "a + 1",
    "",
    "=",
];

fn pick(random: &mut Rng, lists: &[&[&'static str]]) -> &'static str {
    let list = lists[random.usize(..lists.len())];
    list[random.usize(..list.len())]
}

fn some(random: &mut Rng, most: usize, separator: &str, mut one: impl FnMut(&mut Rng) -> String) -> String {
    (0..random.usize(..=most)).map(|_| one(random)).collect::<Vec<_>>().join(separator)
}

fn attribute(random: &mut Rng) -> String {
    let option = |random: &mut Rng| match (pick(random, &[KEYS]), random.u8(..3)) {
        (key, 0) => key.to_owned(),
        (key, 1) => format!("{key} = {}", pick(random, &[VALUES, NAMES, TYPES])),
        (key, _) => {
            format!("{key}({})", some(random, 3, ",", |random| pick(random, &[NAMES, NAMES, VALUES]).into()))
        }
    };
    let name =
        pick(random, &[&["diesel"], &["diesel"], &["lock", "version", "counter", "table_name", "doc"]]);
    match random.u8(..6) {
        0 => format!("#[{name}]"),
        1 => format!("#[{name} = \"x\"]"),
        _ => format!("#[{name}({})]", some(random, 2, ",", option)),
    }
}

fn item(random: &mut Rng) -> String {
    let named = random.u8(..5) > 0;
    let fields = some(random, 3, ",", |random| {
        let name = if named { format!("{}:", pick(random, &[NAMES])) } else { String::new() };
        format!("{} {name} {}", some(random, 1, " ", attribute), pick(random, &[TYPES]))
    });
    let generics = pick(random, &[&["", "", "<T>", "<'a, T: U = i8, const N: usize = 1>"]]);
    let head = format!("{} struct {}{generics}", some(random, 2, " ", attribute), pick(random, &[NAMES]));
    match random.u8(..12) {
        _ if !named => format!("{head}({fields});"),
        0 => format!("{head};"),
        1 => format!("{} {{ A }}", head.replace("struct", "enum")),
        _ => format!("{head} {{ id: i64, version: i64, {fields} }}"),
    }
}

#[test]
fn the_derive_never_panics() {
    let (mut random, mut accepted, mut refused) = (Rng::with_seed(7), 0, 0);
    for _ in 0..4_000 {
        let source = item(&mut random);
        let Ok(input) = syn::parse_str(&source) else { continue };
        let output = catch_unwind(AssertUnwindSafe(|| crate::expand::derive(&input).to_string()));
        let output = output.unwrap_or_else(|_| panic!("the derive panicked on `{source}`"));
        assert!(syn::parse_file(&output).is_ok(), "the output for `{source}` does not parse:\n{output}");
        *if output.contains("compile_error") { &mut refused } else { &mut accepted } += 1;
    }
    assert!(accepted > 300 && refused > 300, "{accepted} accepted, {refused} refused");
}
