//! Makes the `MultiBackend` that Diesel derives for an enum of connections one of our backends.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Fields, Path, Type, Variant};

pub fn derive(input: &DeriveInput) -> syn::Result<TokenStream> {
    let (name, runtime) = (&input.ident, runtime_path(input)?);
    let Data::Enum(data) = &input.data else {
        return Err(Error::new_spanned(
            name,
            "`LockConnection` is for an enum that derives Diesel's `MultiConnection`",
        ));
    };
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let connections = data.variants.iter().map(connection_type).collect::<syn::Result<Vec<_>>>()?;
    let is_async = input.attrs.iter().any(|attribute| attribute.path().is_ident("diesel_async"));
    let connection =
        if is_async { quote!(diesel_async::AsyncConnectionCore) } else { quote!(diesel::Connection) };
    let backends: Vec<_> = (connections.iter())
        .map(|ty| quote_spanned!(ty.span()=> <<#ty as #connection>::Backend as __lock::Backend>))
        .collect();
    Ok(quote! {
        const _: () = {
            use #runtime::__private as __lock;
            type __QueryBuilder = <MultiBackend as diesel::backend::Backend>::QueryBuilder;

            #[automatically_derived]
            impl __lock::Backend for MultiBackend {
                fn dialect(&self) -> &'static dyn __lock::Dialect {
                    match self { #(Self::#variants(__inner) => #backends::dialect(__inner),)* }
                }
                fn query_builder(&self) -> __QueryBuilder {
                    match self { #(Self::#variants(__inner) => __QueryBuilder::#variants(#backends::query_builder(__inner)),)* }
                }
                fn hash_value(__value: Self::RawValue<'_>) -> ::core::primitive::u64 {
                    match __value { #(MultiRawValue::#variants(__inner) => #backends::hash_value(__inner),)* }
                }
            }

            #[automatically_derived]
            impl __lock::Detect<#name> for MultiBackend {
                fn detect(__connection: &#name) -> &'static Self {
                    match __connection {
                        #(#name::#variants(_) => {
                            static __BACKEND: ::std::sync::LazyLock<MultiBackend> =
                                ::std::sync::LazyLock::new(|| MultiBackend::#variants(::core::default::Default::default()));
                            &__BACKEND
                        })*
                    }
                }
            }

            #[automatically_derived]
            impl<__T, __R: __lock::Values<__T, Self> + 'static> __lock::InsertsRows<__T, __R> for MultiBackend {
                fn insert_rows(&self, __rows: ::std::vec::Vec<__R>) -> ::std::vec::Vec<__lock::Clause<'static, Self>> {
                    __lock::join_inserts::<__T, __R, Self>(self, __rows)
                }
            }
        };
    })
}

fn connection_type(variant: &Variant) -> syn::Result<&Type> {
    match &variant.fields {
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 => Ok(&fields.unnamed[0].ty),
        _ => Err(Error::new_spanned(
            variant,
            "each variant must hold one connection, as in `Sqlite(SqliteConnection)`",
        )),
    }
}

fn runtime_path(input: &DeriveInput) -> syn::Result<Path> {
    let mut path = syn::parse_quote!(::diesel_lock);
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("lock")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("crate") {
                return Err(option.error("the only option on a connection is `crate = path`"));
            }
            path = option.value()?.parse()?;
            Ok(())
        })?;
    }
    Ok(path)
}
