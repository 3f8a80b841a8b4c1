//! Turns a valid model into facts for the runtime. Nothing here can fail.
//!
//! Every generated binding starts with `__`: where a table's `dsl::*` is imported, a plain name could be a
//! column, and so a pattern.

mod binds;
mod fields;
mod layout;

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{DeriveInput, Index, Type};

use crate::model::{Field, Model};
use crate::{Errors, valid};

pub fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let model = Model::parse(input, &mut errors);
    valid::check(&model, &mut errors);
    let impls = if errors.0.is_empty() { impls(&model) } else { stubs(&model) };
    let errors = errors.0.iter().map(syn::Error::to_compile_error);
    let runtime = model.options.runtime.as_ref().map_or_else(|| quote!(::diesel_lock), |path| quote!(#path));
    quote! {
        #(#errors)*
        const _: () = {
            use #runtime::__private as __lock;
            #impls
        };
    }
}

fn impls(model: &Model) -> TokenStream {
    let versioned = versioned(model);
    let binds = binds::binds(model);
    let diff = diff(model);
    let (has_version, compares) = (model.row_version().is_some(), model.options.compare.is_some());
    let has_version = has_version.then(|| {
        let (marker, not_copy) = (implement(model, quote!(HasVersion), &[], quote!()), not_copy(model));
        quote!(#marker #not_copy)
    });
    let checked =
        (has_version.is_some() || compares).then(|| implement(model, quote!(Checked), &[], quote!()));
    let has_tenant = model.tenants().next().map(|_| implement(model, quote!(HasTenant), &[], quote!()));
    let new_row = binds::new_row(model);
    quote!(#versioned #binds #new_row #diff #has_version #checked #has_tenant)
}

/// Impls that stand beside an error, so that each use of the model does not add another.
fn stubs(model: &Model) -> TokenStream {
    let keys = model.keys();
    let key = if keys.is_empty() {
        quote!(::core::primitive::i64)
    } else {
        tuple(keys.iter().map(|key| &key.syntax.ty))
    };
    let body = quote! {
        type Table = ();
        type Key = #key;
        type Tenant = ();
        type Id = ();
        const LAYOUT: &'static __lock::Layout = &__lock::Layout::INVALID;
        fn id_of(_: &Self) {}
        fn id_from(_: Self::Key) {}
    };
    let versioned = implement(model, quote!(Versioned), &[], body);
    let markers = [quote!(HasVersion), quote!(Checked)].map(|marker| implement(model, marker, &[], quote!()));
    let binds = binds::implement_for_backends(model, &[], quote!());
    quote!(#versioned #(#markers)* #binds)
}

fn versioned(model: &Model) -> TokenStream {
    let table = model.table();
    let keys = model.keys();
    let key = tuple(keys.iter().map(|key| &key.syntax.ty));
    let id = tuple(keys.iter().map(|key| stored_type(key)));
    let id_of = tuple(keys.iter().map(|key| stored(key, cloned(key))));
    let id_from = tuple(
        keys.iter().enumerate().map(|(index, key)| stored(key, part(quote!(__key), index, keys.len()))),
    );
    let layout = layout::layout(model);
    let field_fns = fields::functions(model);

    let versions = model.versions();
    let (slots, members): (Vec<_>, Vec<_>) =
        versions.iter().map(|version| &version.member).enumerate().unzip();
    let kinds: Vec<_> = versions.iter().map(|version| version_kind(version)).collect();
    let version_fns = (!versions.is_empty()).then(|| {
        quote! {
            fn version_of(__row: &Self, __slot: ::core::primitive::usize) -> ::core::primitive::i128 {
                match __slot { #(#slots => #kinds::to_number(&__row.#members),)* _ => 0 }
            }
            fn set_version(__row: &mut Self, __slot: ::core::primitive::usize, __number: ::core::primitive::i128) {
                match __slot { #(#slots => __lock::store(&mut __row.#members, #kinds::from_number(__number)),)* _ => {} }
            }
        }
    });
    let counters: Vec<_> = model.counters().iter().map(|counter| &counter.member).collect();
    let counter_fn = (!counters.is_empty()).then(|| {
        quote! {
            fn counter_stamp(__row: &Self, __index: ::core::primitive::usize) -> ::core::primitive::u64 {
                [#(__lock::stamp(&__row.#counters)),*][__index]
            }
        }
    });
    let compare = model.options.compare.as_ref().map(|compare| {
        quote_spanned! {compare.span()=>
            const COMPARE: ::core::option::Option<__lock::Compare<Self>> = __lock::Compare::SOME;
        }
    });

    let tenant = model.tenants().next().map(|field| (&field.syntax.ty, &field.member));
    let tenant_type = tenant.map_or(quote!(()), |(ty, _)| quote!(#ty));
    let tenant_fn = tenant.map(|(_, member)| {
        quote! {
            fn tenant_of(__row: &Self) -> ::core::option::Option<&Self::Tenant> {
                ::core::option::Option::Some(&__row.#member)
            }
        }
    });

    let mut bounds = Vec::new();
    if is_generic(model) {
        bounds.push(quote!(#tenant_type: __lock::Id));
        let key_types = keys.iter().map(|key| &key.syntax.ty);
        let version_types = versions.iter().map(|version| &version.syntax.ty);
        bounds.push(quote!(#id: __lock::Id #(, #key_types: ::core::clone::Clone)* #(, #version_types: __lock::Version)*));
        bounds.extend(compare.is_some().then(|| quote!(Self: __lock::Diff)));
    }
    let body = quote! {
        type Table = #table::table;
        type Key = #key;
        type Tenant = #tenant_type;
        type Id = #id;
        const LAYOUT: &'static __lock::Layout = &#layout;
        #compare
        fn id_of(__row: &Self) -> Self::Id { #id_of }
        fn id_from(__key: Self::Key) -> Self::Id { #id_from }
        #version_fns
        #counter_fn
        #tenant_fn
        #field_fns
    };
    implement(model, quote!(Versioned), &bounds, body)
}

fn diff(model: &Model) -> TokenStream {
    let data = model.data();
    let mut types: Vec<_> = data.iter().map(|field| &field.syntax.ty).map(|ty| quote!(#ty)).collect();
    types.sort_by_cached_key(TokenStream::to_string);
    types.dedup_by_key(|ty| ty.to_string());
    // The binder defers each bound to the call that needs it, so fields may lack `PartialEq`.
    let bounds: Vec<_> = types.iter().map(|ty| quote!(for<'__later> #ty: ::core::cmp::PartialEq)).collect();
    let (indexes, members): (Vec<_>, Vec<_>) = data.iter().map(|field| &field.member).enumerate().unzip();
    let body = quote! {
        fn differs(__a: &Self, __b: &Self, __field: ::core::primitive::usize) -> ::core::primitive::bool {
            match __field { #(#indexes => __a.#members != __b.#members,)* _ => false }
        }
    };
    implement(model, quote!(Diff), &bounds, body)
}

fn not_copy(model: &Model) -> TokenStream {
    let name = &model.input.ident;
    if is_generic(model) {
        // A constant cannot ask about every instance of a generic type, but coherence can.
        let (generics, arguments, bounds) = model.input.generics.split_for_impl();
        return quote_spanned! {name.span()=>
            #[allow(dead_code)]
            trait RemoveCopyOrARolledBackVersionCanBeSavedAgain {}
            impl<__T: ::core::marker::Copy> RemoveCopyOrARolledBackVersionCanBeSavedAgain for __T {}
            impl #generics RemoveCopyOrARolledBackVersionCanBeSavedAgain for #name #arguments #bounds {}
        };
    }
    quote_spanned! {name.span()=>
        #[allow(unused_imports)]
        use __lock::ProbeDefaults as _;
        ::core::assert!(
            !__lock::Probe::<#name>::IS_COPY,
            "a versioned model must not be `Copy`: a copy saved in a transaction that rolls back would keep a \
             version that another writer can commit, and then overwrite that write. Remove `Copy`"
        );
    }
}

fn implement(model: &Model, name: TokenStream, bounds: &[TokenStream], body: TokenStream) -> TokenStream {
    let ident = &model.input.ident;
    let (generics, arguments, own_bounds) = model.input.generics.split_for_impl();
    let own_bounds = own_bounds.iter().flat_map(|clause| &clause.predicates);
    quote! {
        #[automatically_derived]
        impl #generics __lock::#name for #ident #arguments where Self: 'static, #(#own_bounds,)* #(#bounds,)* { #body }
    }
}

fn is_generic(model: &Model) -> bool {
    !model.input.generics.params.is_empty()
}

/// One item alone, or several as a tuple.
fn tuple<T: quote::ToTokens>(items: impl Iterator<Item = T>) -> TokenStream {
    match &items.collect::<Vec<_>>()[..] {
        [only] => quote!(#only),
        items => quote!((#(#items),*)),
    }
}

/// The inverse of [`tuple`].
fn part(whole: TokenStream, index: usize, parts: usize) -> TokenStream {
    let index = Index::from(index);
    if parts == 1 { whole } else { quote!(#whole.#index) }
}

fn stored_type<'a>(field: &'a Field) -> &'a Type {
    field.diesel.serialize_as.as_ref().unwrap_or(&field.syntax.ty)
}

/// A clone of the field of `__row`, blamed on its type if there is none.
fn cloned(field: &Field) -> TokenStream {
    let (row, member) = (quote!(__row), &field.member);
    quote_spanned!(field.syntax.ty.span()=> ::core::clone::Clone::clone(&#row.#member))
}

/// Converts an owned value of the field to its [`stored_type`].
fn stored(field: &Field, value: TokenStream) -> TokenStream {
    match &field.diesel.serialize_as {
        Some(ty) => quote_spanned!(ty.span()=> ::core::convert::Into::<#ty>::into(#value)),
        None => value,
    }
}

/// Every use has this one form and span, so that an unsuitable type is reported once, on that type.
fn version_kind(version: &Field) -> TokenStream {
    let ty = &version.syntax.ty;
    quote!(<#ty as __lock::Version>)
}

fn column(model: &Model, field: &Field) -> TokenStream {
    let (table, column) = (model.table(), field.column());
    quote_spanned!(column.map_or_else(Span::call_site, Spanned::span)=> #table::#column)
}
