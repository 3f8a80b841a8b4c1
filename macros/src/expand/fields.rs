//! The functions that compare, exchange and show a model's fields by index. They ask nothing of a field's type:
//! the runtime's `Probe` uses the traits that it happens to have.

use proc_macro2::TokenStream;
use quote::quote;

use super::{part, stored_type};
use crate::model::{Model, is_spelled};

pub fn functions(model: &Model) -> TokenStream {
    let data = model.data();
    let (indexes, members): (Vec<_>, Vec<_>) = data.iter().map(|field| &field.member).enumerate().unzip();
    let types: Vec<_> = data.iter().map(|field| &field.syntax.ty).collect();
    let shows =
        types.iter().map(|ty| if is_spelled(ty, "Option") { quote!(show_optional) } else { quote!(show) });
    let keys = model.keys();
    let key_arms = keys.iter().enumerate().map(|(index, key)| {
        let (ty, part) = (stored_type(key), part(quote!((*__id)), index, keys.len()));
        quote!(#index => __lock::Probe::<#ty>::show(&#part),)
    });
    quote! {
        fn show_key(__id: &Self::Id, __index: ::core::primitive::usize) -> __lock::Shown<'_> {
            #[allow(unused_imports)]
            use __lock::ProbeDefaults as _;
            match __index { #(#key_arms)* _ => __lock::Shown::Unknown }
        }
        fn field_equals(
            __a: &Self,
            __b: &Self,
            __field: ::core::primitive::usize,
        ) -> ::core::option::Option<::core::primitive::bool> {
            #[allow(unused_imports)]
            use __lock::ProbeDefaults as _;
            match __field {
                #(#indexes => __lock::Probe::<#types>::equals(&__a.#members, &__b.#members),)*
                _ => ::core::option::Option::None,
            }
        }
        fn swap_field(__a: &mut Self, __b: &mut Self, __field: ::core::primitive::usize) {
            match __field { #(#indexes => ::core::mem::swap(&mut __a.#members, &mut __b.#members),)* _ => {} }
        }
        fn show_field(__row: &Self, __field: ::core::primitive::usize) -> __lock::Shown<'_> {
            #[allow(unused_imports)]
            use __lock::ProbeDefaults as _;
            match __field {
                #(#indexes => __lock::Probe::<#types>::#shows(&__row.#members),)*
                _ => __lock::Shown::Unknown,
            }
        }
    }
}
