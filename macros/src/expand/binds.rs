//! The impl that turns a model's fields into bound values, for any backend that can take them.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;

use super::{cloned, column, is_generic, part, stored, stored_type, version_kind};
use crate::model::{Field, Model, is_spelled};

/// Collects what the backend must support while the expressions are built.
struct Binder<'m> {
    model: &'m Model<'m>,
    bounds: Vec<TokenStream>,
}

pub fn binds(model: &Model) -> TokenStream {
    let mut binder = Binder { model, bounds: Vec::new() };
    let keys = model.keys();
    let key_arms: Vec<_> = (keys.iter().enumerate())
        .map(|(index, key)| {
            let (ty, value) = (stored_type(key), part(quote!((*__id)), index, keys.len()));
            let node = binder.bind(key, quote!(&'__row #ty), quote!(&#value));
            quote!(#index => #node,)
        })
        .collect();
    let data_arms: Vec<_> = (model.data().into_iter().enumerate())
        .map(|(index, field)| {
            let node = binder.data(field);
            quote!(#index => #node,)
        })
        .collect();
    let version_arms: Vec<_> = (model.versions().into_iter().enumerate())
        .map(|(slot, version)| {
            let (ty, kind) = (stored_type(version), version_kind(version));
            let node = binder.bind(version, quote!(#ty), stored(version, quote!(__version)));
            quote!(#slot => #kind::from_number(__number).map_or_else(__lock::absent, |__version| #node),)
        })
        .collect();
    let base_query = model.base_query().map(|query| binder.base_query(&query));
    let tenant = model.tenants().next().map(|field| binder.tenant(field));
    let body = quote! {
        #base_query
        #tenant
        fn key_value(__id: &Self::Id, __index: ::core::primitive::usize) -> __lock::Node<'_, __DB> {
            match __index { #(#key_arms)* _ => __lock::absent() }
        }
        fn data_value<'__value>(__row: &'__value Self, __index: ::core::primitive::usize, __backend: &__DB) -> __lock::Node<'__value, __DB> {
            match __index { #(#data_arms)* _ => __lock::absent() }
        }
        fn version_value(__slot: ::core::primitive::usize, __number: ::core::primitive::i128) -> __lock::Node<'static, __DB> {
            match __slot { #(#version_arms)* _ => __lock::absent() }
        }
    };
    if is_generic(model) {
        let (id, versions) = (super::tuple(keys.iter().map(|key| stored_type(key))), model.versions());
        let tenant = super::tuple(model.tenants().map(|field| &field.syntax.ty));
        let versions = versions.iter().map(|version| &version.syntax.ty);
        binder.bounds.push(
            quote!(Self: __lock::Versioned<Id = #id, Tenant = #tenant> #(, #versions: __lock::Version)*),
        );
    }
    implement_for_backends(model, &binder.bounds, body)
}

impl Binder<'_> {
    fn base_query(&mut self, query: &syn::Expr) -> TokenStream {
        let table = self.model.table();
        let body = if self.model.hides_rows() {
            // The type of an expression has no name, but Diesel's derive has worked it out.
            let ty = quote!(<<Self as __lock::HasQuery<__DB>>::BaseQuery as __lock::Unordered>::Query);
            self.bounds.push(quote!(#ty: __lock::BaseQuery<#table::table, __DB>));
            let query = quote_spanned!(query.span()=> __lock::filters_only::<#table::table, _>(#query));
            quote!(<#ty as __lock::BaseQuery<#table::table, __DB>>::where_clause(#query))
        } else {
            quote!(let _: #table::table = #query; __lock::absent())
        };
        quote!(fn base_query() -> __lock::Node<'static, __DB> { #body })
    }

    fn tenant(&mut self, field: &Field) -> TokenStream {
        let (column, ty, value) =
            (column(self.model, field), stored_type(field), stored(field, quote!(__tenant)));
        self.bounds.push(quote!(#ty: __lock::Equals<#column, __DB>));
        quote! {
            fn tenant_condition(__tenant: Self::Tenant) -> __lock::Clause<'static, __DB> {
                __lock::Equals::<#column, __DB>::condition(#value)
            }
        }
    }

    fn data(&mut self, field: &Field) -> TokenStream {
        let (member, ty) = (&field.member, &field.syntax.ty);
        if field.diesel.embed.is_some() {
            return self.embed(field);
        }
        let Some(target) = &field.diesel.serialize_as else {
            return self.bind(field, quote!(&'__row #ty), quote!(&__row.#member));
        };
        let value = cloned(field);
        // Unless `None` is NULL to it, Diesel applies `serialize_as` to what is inside an `Option`.
        let whole = field.diesel.treat_none_as_null.or(self.model.diesel.treat_none_as_null) == Some(true);
        if is_spelled(ty, "Option") && !is_spelled(target, "Option") && !whole {
            let inner = stored(field, quote!(__inner));
            return self.bind(
                field,
                quote!(::core::option::Option<#target>),
                quote!(#value.map(|__inner| #inner)),
            );
        }
        if is_generic(self.model) {
            self.bounds.push(quote!(#ty: ::core::clone::Clone + ::core::convert::Into<#target>));
        }
        self.bind(field, quote!(#target), stored(field, value))
    }

    fn embed(&mut self, field: &Field) -> TokenStream {
        let (member, ty, table) = (&field.member, &field.syntax.ty, self.model.table());
        // Diesel omits the borrowed changeset of a struct that uses `serialize_as`.
        let borrowed = if is_generic(self.model) {
            quote!(true)
        } else {
            quote!({
                #[allow(unused_imports)]
                use __lock::ProbeDefaults as _;
                __lock::Probe::<&#ty>::IS_CHANGESET
            })
        };
        let embed = quote!(__lock::Embed<#table::table, __DB, #borrowed>);
        self.bounds.push(quote!(#ty: #embed));
        quote!(<#ty as #embed>::assignments(&__row.#member, __backend))
    }

    fn bind(&mut self, field: &Field, ty: TokenStream, value: TokenStream) -> TokenStream {
        let column = column(self.model, field);
        self.bounds.push(quote!(for<'__row> #ty: __lock::Bind<#column, __DB>));
        // `fits` needs no backend, so a field of the wrong type is reported here and not at each use.
        let span = field.syntax.ty.span();
        let value = if is_generic(self.model) {
            value
        } else {
            quote_spanned!(span=> __lock::fits::<#column, _>(#value))
        };
        quote!(__lock::Bind::<#column, __DB>::bind(#value))
    }
}

/// The impl that adds the first versions to the values of an insert. Its bounds are checked only by such a call.
pub fn new_row(model: &Model) -> TokenStream {
    let (name, table) = (&model.input.ident, model.table());
    let (mut bounds, mut types, mut values) = (Vec::new(), Vec::new(), Vec::new());
    for (slot, version) in
        model.versions().into_iter().enumerate().filter(|(_, it)| !it.diesel.skip_insertion)
    {
        let (column, field_type, ty) = (column(model, version), &version.syntax.ty, stored_type(version));
        let value = stored(version, quote!(__lock::version_in::<#field_type>(__versions, #slot)?));
        let parameter = quote::format_ident!("__Version{slot}");
        bounds.push(quote!(for<'__later> #field_type: __lock::Version));
        bounds.push(
            quote!(for<'__later> #ty: __lock::Assign<#column, Assignment = #parameter>, #parameter: 'static),
        );
        values.push(quote!(__lock::Assign::<#column>::assign(#value)));
        types.push(parameter);
    }
    let mut generics = model.input.generics.clone();
    generics.params.extend(types.iter().map(|ty| -> syn::GenericParam { syn::parse_quote!(#ty) }));
    generics.params.extend([syn::parse_quote!(__V), syn::parse_quote!(__DB)] as [syn::GenericParam; 2]);
    let (generics, ..) = generics.split_for_impl();
    let (_, arguments, own_bounds) = model.input.generics.split_for_impl();
    let own_bounds = own_bounds.iter().flat_map(|clause| &clause.predicates);
    // Pairs in pairs stay within Diesel's limit on the length of a tuple.
    let ty = types.iter().fold(quote!(__V), |rest, ty| quote!((#rest, #ty)));
    let value = values.iter().fold(quote!(__values), |rest, value| quote!((#rest, #value)));
    quote! {
        #[automatically_derived]
        impl #generics __lock::NewRow<__V, __DB> for #name #arguments
        where #(#own_bounds,)* #(#bounds,)* #ty: __lock::Values<#table::table, __DB>
        {
            fn insert<'__a>(__values: __V, __versions: &__lock::Tag) -> ::core::option::Option<__lock::Clause<'__a, __DB>>
            where __V: '__a
            {
                ::core::option::Option::Some(__lock::Values::<#table::table, __DB>::insert(#value))
            }
        }
    }
}

pub fn implement_for_backends(model: &Model, bounds: &[TokenStream], body: TokenStream) -> TokenStream {
    let name = &model.input.ident;
    let mut generics = model.input.generics.clone();
    generics.params.push(syn::parse_quote!(__DB: __lock::Backend));
    let (generics, ..) = generics.split_for_impl();
    let (_, arguments, own_bounds) = model.input.generics.split_for_impl();
    let own_bounds = own_bounds.iter().flat_map(|clause| &clause.predicates);
    quote! {
        #[automatically_derived]
        impl #generics __lock::Binds<__DB> for #name #arguments where Self: 'static, #(#own_bounds,)* #(#bounds,)* { #body }
    }
}
