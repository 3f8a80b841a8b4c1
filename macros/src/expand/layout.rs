//! The constant that describes a model: names, roles and settings.

use proc_macro2::TokenStream;
use quote::quote;
use syn::ext::IdentExt;

use super::{column, version_kind};
use crate::model::{Field, Model};

pub fn layout(model: &Model) -> TokenStream {
    let table = model.table();
    let name = |field: &Field| {
        let column = column(model, field);
        quote!(<#column as __lock::Column>::NAME)
    };
    let keys = model.keys().into_iter().map(|key| {
        let (name, generated) = (name(key), key.diesel.skip_insertion);
        quote!(__lock::KeyColumn { name: #name, generated: #generated })
    });
    let versions = model.versions();
    let version_columns = versions.iter().map(|version| {
        let (name, kind, inserted) = (name(version), version_kind(version), !version.diesel.skip_insertion);
        quote! {
            __lock::VersionColumn {
                name: #name,
                advance: #kind::ADVANCE,
                is_time: #kind::IS_TIME,
                holds: |__number| #kind::from_number(__number).is_some(),
                inserted: #inserted,
            }
        }
    });
    let data = model.data().into_iter().map(|field| {
        let label = field.name();
        let slot =
            versions.iter().position(|version| version.group().iter().any(|name| name.unraw() == label));
        let slot = slot.unwrap_or(0);
        let column = match field.column().map(|_| name(field)) {
            Some(name) => quote!(::core::option::Option::Some(#name)),
            None => quote!(::core::option::Option::None),
        };
        let (ty, diesel) = (&field.syntax.ty, &field.diesel);
        let converted = diesel.serialize_as.is_some() || diesel.deserialize_as.is_some();
        quote! {
            __lock::DataField {
                field: #label,
                column: #column,
                slot: #slot,
                type_name: ::core::any::type_name::<#ty>,
                converted: #converted,
            }
        }
    });
    let counters = model.counters().into_iter().map(name);
    let tenant = match model.tenants().next().map(name) {
        Some(name) => quote!(::core::option::Option::Some(#name)),
        None => quote!(::core::option::Option::None),
    };
    // An embedded struct may hide a `skip_update` field of its own.
    let computed = model.fields.iter().any(|Field { diesel, .. }| {
        diesel.skip_update.is_some() || diesel.select_expression.is_some() || diesel.embed.is_some()
    });
    let has_base_query = model.hides_rows();
    let fold_triggers = model.options.fold_triggers.iter().flatten();
    let settings = settings(model);
    quote! {
        __lock::Layout {
            table: || __lock::TableName::of(&#table::table),
            keys: &[#(#keys),*],
            versions: &[#(#version_columns),*],
            data: &[#(#data),*],
            counters: &[#(#counters),*],
            tenant: #tenant,
            computed: #computed,
            has_base_query: #has_base_query,
            fold_triggers: &[#(#fold_triggers),*],
            settings: #settings,
        }
    }
}

fn settings(model: &Model) -> TokenStream {
    let options = &model.options;
    let millis = |millis: u32| {
        let millis = u64::from(millis);
        quote!(::core::time::Duration::from_millis(#millis))
    };
    let strategy = options.strategy.iter().map(|strategy| match strategy.to_string().as_str() {
        "optimistic" => quote!(Optimistic),
        "pessimistic" => quote!(Pessimistic),
        _ => quote!(Adaptive),
    });
    let retries = options.retries.iter();
    let deadline = options.deadline_ms.into_iter().map(millis);
    let max_backoff = options.max_backoff_ms.into_iter().map(millis);
    let lock_timeout = options.lock_timeout_ms.into_iter().map(millis);
    quote! {
        __lock::Settings {
            #(strategy: __lock::Strategy::#strategy,)*
            #(retries: #retries,)*
            #(deadline: #deadline,)*
            #(max_backoff: #max_backoff,)*
            #(lock_timeout: ::core::option::Option::Some(#lock_timeout),)*
            ..__lock::Settings::DEFAULT
        }
    }
}
