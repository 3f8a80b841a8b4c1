//! Lets a test or a benchmark be written once, as async code, and run on blocking connections too.

use proc_macro::{Delimiter, Group, Ident, TokenStream, TokenTree};

/// Removes `async`, `.await` and the suffix `_async` from an item.
#[proc_macro_attribute]
pub fn blocking(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut output: Vec<TokenTree> = Vec::new();
    for token in item {
        match token {
            TokenTree::Ident(word) => match word.to_string().as_str() {
                "async" => {}
                "await" => drop(output.pop()),
                "AsyncFn" | "AsyncFnMut" | "AsyncFnOnce" => {
                    output.push(Ident::new(&word.to_string()["Async".len()..], word.span()).into());
                }
                name => output.push(
                    name.strip_suffix("_async")
                        .map_or(word.clone(), |name| Ident::new(name, word.span()))
                        .into(),
                ),
            },
            TokenTree::Group(group) => {
                let mut inner = Group::new(group.delimiter(), blocking(TokenStream::new(), group.stream()));
                inner.set_span(group.span());
                output.push(inner.into());
            }
            other => output.push(other),
        }
    }
    output.into_iter().collect()
}

/// Leaves an item as it is.
#[proc_macro_attribute]
pub fn asynchronous(_: TokenStream, item: TokenStream) -> TokenStream {
    item
}

/// Declares the `#[scenario]` attribute of each connection module.
macro_rules! scenarios {
    ($($database:literal: $blocking:ident, $asynchronous:ident;)*) => {$(
        /// Makes an `async fn` a blocking test, where it applies.
        #[proc_macro_attribute]
        pub fn $blocking(scope: TokenStream, item: TokenStream) -> TokenStream {
            test_on($database, scope, blocking(TokenStream::new(), item))
        }

        /// Makes an `async fn` a test on the shared runtime, where it applies.
        #[proc_macro_attribute]
        pub fn $asynchronous(scope: TokenStream, item: TokenStream) -> TokenStream {
            test_on($database, scope, on_the_runtime(item))
        }
    )*};
}

scenarios! {
    "sqlite": sqlite_sync, sqlite_async;
    "postgres": postgres_sync, postgres_async;
    "mysql": mysql_sync, mysql_async;
    "mariadb": mariadb_sync, mariadb_async;
    "mariadb": mysql_on_mariadb_sync, mysql_on_mariadb_async;
}

/// Where a test does not apply it stays as a plain function. That is checked but not compiled to code, and keeps its
/// helpers from being reported as unused.
fn test_on(database: &str, scope: TokenStream, function: TokenStream) -> TokenStream {
    let attribute = if applies(database, scope) { "#[test]" } else { "#[allow(dead_code)]" };
    parse(attribute).into_iter().chain(function).collect()
}

/// Reads a scope, which is empty, or such as `only(mysql, mariadb)` or `except(sqlite)`.
fn applies(database: &str, scope: TokenStream) -> bool {
    const DATABASES: [&str; 4] = ["sqlite", "postgres", "mysql", "mariadb"];
    let scope = scope.to_string();
    let words: Vec<_> = scope.split(['(', ',', ')']).map(str::trim).filter(|word| !word.is_empty()).collect();
    match words[..] {
        [] => true,
        [rule @ ("only" | "except"), ref names @ ..]
            if !names.is_empty() && names.iter().all(|name| DATABASES.contains(name)) =>
        {
            names.contains(&database) == (rule == "only")
        }
        _ => panic!("expected `only(..)` or `except(..)` with some of {DATABASES:?}"),
    }
}

/// Turns an `async fn` into a function that waits for the same body.
fn on_the_runtime(item: TokenStream) -> TokenStream {
    let mut tokens: Vec<_> = item.into_iter().filter(|token| token.to_string() != "async").collect();
    let future = Group::new(Delimiter::Parenthesis, parse("async").into_iter().chain(tokens.pop()).collect());
    let call = parse("::diesel_lock_tests::block_on").into_iter().chain([future.into()]);
    tokens.into_iter().chain([Group::new(Delimiter::Brace, call.collect()).into()]).collect()
}

fn parse(code: &str) -> TokenStream {
    code.parse().expect("the code is valid")
}
