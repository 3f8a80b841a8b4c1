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

/// Makes an `async fn` a blocking test.
#[proc_macro_attribute]
pub fn blocking_test(_: TokenStream, item: TokenStream) -> TokenStream {
    parse("#[test]").into_iter().chain(blocking(TokenStream::new(), item)).collect()
}

/// Makes an `async fn` a test on the shared runtime.
#[proc_macro_attribute]
pub fn asynchronous_test(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut tokens: Vec<_> = item.into_iter().filter(|token| token.to_string() != "async").collect();
    let future = parse("async").into_iter().chain(tokens.pop()).collect();
    let call = parse("::diesel_lock_tests::block_on").into_iter().chain([Group::new(
        Delimiter::Parenthesis,
        future,
    )
    .into()]);
    let body = Group::new(Delimiter::Brace, call.collect());
    parse("#[test]").into_iter().chain(tokens).chain([body.into()]).collect()
}

fn parse(code: &str) -> TokenStream {
    code.parse().expect("the code is valid")
}
