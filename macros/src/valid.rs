//! The rules that a model must follow, one function each.

use syn::ext::IdentExt;

use crate::Errors;
use crate::model::{Field, Model, is_spelled};

/// The runtime keeps a set of versions in the bits of a `u64`.
const MAX_VERSIONS: usize = 64;

pub fn check(model: &Model, errors: &mut Errors) {
    one_table(model, errors);
    base_query_only_filters(model, errors);
    fields_name_their_columns(model, errors);
    // Without columns the remaining rules would repeat that mistake in other words.
    if !errors.0.is_empty() {
        return;
    }
    key_has_fields(model, errors);
    one_row_version(model, errors);
    for version in model.versions() {
        version_is_not_null(model, version, errors);
        is_a_plain_column(model, version, "version", errors);
    }
    for counter in model.counters() {
        is_a_plain_column(model, counter, "counter", errors);
    }
    one_plain_tenant(model, errors);
    counters_have_their_type(model, errors);
    groups_hold_saved_fields(model, errors);
}

fn one_table(model: &Model, errors: &mut Errors) {
    if let Some(second) = model.diesel.table_names.get(1) {
        errors.at(second, "a versioned model belongs to one table; remove this `table_name`");
    }
}

fn base_query_only_filters(model: &Model, errors: &mut Errors) {
    if let Some(method) = model.base_query().as_ref().and_then(crate::base_query::unsupported) {
        errors.at(
            method,
            format!(
                "a write cannot be limited to a `base_query` with `{method}`; use only `filter` and `order`. For \
                 a condition on another table, filter by `exists(..)` or `eq_any(..)`"
            ),
        );
    }
}

fn fields_name_their_columns(model: &Model, errors: &mut Errors) {
    for field in model.fields.iter().filter(|field| field.column().is_none() && field.diesel.embed.is_none())
    {
        errors.at(&field.syntax.ty, "a field without a name needs `#[diesel(column_name = ..)]`");
    }
}

fn key_has_fields(model: &Model, errors: &mut Errors) {
    for column in model.key_columns().iter().filter(|column| model.field_of(column).is_none()) {
        errors.at(
            if model.diesel.primary_key.is_some() { column } else { &model.input.ident },
            format!(
                "no field holds the key column `{column}`; add one, or name the key with \
                 `#[diesel(primary_key(..))]`"
            ),
        );
    }
}

fn one_row_version(model: &Model, errors: &mut Errors) {
    for (_, attr) in model.marked_versions().skip(1).filter_map(|field| field.mark.as_ref()) {
        errors.at(
            attr,
            "a row has one version; remove this `#[version]`, or give it fields of its own with \
             `#[version(of(a, b))]`",
        );
    }
    let versions = model.versions();
    match (model.row_version(), &model.options.compare) {
        (Some(_), Some(compare)) => {
            errors
                .at(compare, "`compare` is for tables without a version, and this model has one; remove it");
        }
        (None, compare) if !versions.is_empty() || (compare.is_none() && !model.options.is_pessimistic()) => {
            errors.at(
                &model.input.ident,
                "this model has no version; add the field `version: i64` or mark another with `#[version]`. \
                 If the table cannot get that column, use `#[lock(pessimistic)]` or `#[lock(compare)]`",
            );
        }
        _ => {}
    }
    if let Some(excess) = versions.get(MAX_VERSIONS) {
        errors.at(&excess.member, format!("a model has at most {MAX_VERSIONS} versions; join some groups"));
    }
}

fn version_is_not_null(model: &Model, version: &Field, errors: &mut Errors) {
    let (Some(column), true) = (version.column(), is_spelled(&version.syntax.ty, "Option")) else { return };
    let table =
        model.table().segments.last().map(|segment| segment.ident.unraw().to_string()).unwrap_or_default();
    let column = column.unraw();
    errors.at(
        &version.syntax.ty,
        format!(
            "a version cannot be NULL, which equals nothing. Remove the `Option` and run this migration:\n\
             UPDATE {table} SET {column} = 1 WHERE {column} IS NULL;\n\
             ALTER TABLE {table} ALTER COLUMN {column} SET NOT NULL; -- PostgreSQL\n\
             ALTER TABLE {table} MODIFY {column} BIGINT NOT NULL DEFAULT 1; -- MySQL, MariaDB\n\
             On SQLite, drop the column and add it again as BIGINT NOT NULL DEFAULT 1"
        ),
    );
}

fn is_a_plain_column(model: &Model, field: &Field, role: &str, errors: &mut Errors) {
    if model.is_key(field) {
        errors.at(
            &field.member,
            format!("a {role} changes and a key must not; give the {role} a column of its own"),
        );
    }
    for key in [&field.diesel.embed, &field.diesel.select_expression].into_iter().flatten() {
        errors.at(key, format!("a {role} must be a plain column; remove `{key}`"));
    }
}

fn one_plain_tenant(model: &Model, errors: &mut Errors) {
    for (_, attr) in model.tenants().skip(1).filter_map(|field| field.mark.as_ref()) {
        errors
            .at(attr, "a row has one tenant; remove this `#[tenant]`, and limit calls further with `filter`");
    }
    for field in model.tenants() {
        if is_spelled(&field.syntax.ty, "Option") {
            errors.at(&field.syntax.ty, "a tenant cannot be NULL, which equals nothing; remove the `Option`");
        }
        for key in [&field.diesel.embed, &field.diesel.select_expression].into_iter().flatten() {
            errors.at(key, format!("a tenant must be a plain column; remove `{key}`"));
        }
    }
}

fn counters_have_their_type(model: &Model, errors: &mut Errors) {
    for field in model.counters().into_iter().filter(|field| !is_spelled(&field.syntax.ty, "Counter")) {
        errors.at(
            &field.syntax.ty,
            "a save never writes a counter, so an edit would be lost; make the field read-only with \
             `diesel_lock::Counter<..>`",
        );
    }
}

fn groups_hold_saved_fields(model: &Model, errors: &mut Errors) {
    let data = model.data();
    let mut grouped = Vec::new();
    for name in model.fields.iter().flat_map(Field::group) {
        if !data.iter().any(|field| name.unraw() == field.name() && field.column().is_some()) {
            errors.at(
                name,
                "name a field of this struct that is no key, version, counter, `embed` or `skip_update` field",
            );
        } else if grouped.contains(&name.unraw()) {
            errors.at(name, "this field already has a version; name it once");
        }
        grouped.push(name.unraw());
    }
}
