//! The derives behind `diesel-lock`. Depend on that crate, which re-exports and documents them.

mod attr;
mod base_query;
mod connection;
mod diesel_attr;
mod expand;
#[cfg(test)]
mod fuzz;
mod model;
mod valid;

///
/// Use it through `diesel_lock::Versioned`.
#[proc_macro_derive(Versioned, attributes(diesel, lock, version, counter, tenant))]
pub fn derive_versioned(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand::derive(&syn::parse_macro_input!(input)).into()
}

///
/// Use it through `diesel_lock::LockConnection`.
#[proc_macro_derive(LockConnection, attributes(lock))]
pub fn derive_lock_connection(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    connection::derive(&syn::parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Collects every mistake in a model, so that they are reported together.
#[derive(Default)]
struct Errors(Vec<syn::Error>);

impl Errors {
    fn at(&mut self, tokens: impl quote::ToTokens, message: impl std::fmt::Display) {
        self.0.push(syn::Error::new_spanned(tokens, message));
    }

    fn keep<T>(&mut self, result: syn::Result<T>) -> Option<T> {
        result.map_err(|error| self.0.push(error)).ok()
    }
}
