//! A struct as the derive understands it: its table, and what each field is for.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::{Attribute, Data, DeriveInput, Expr, Ident, Member, Path, Type};

use crate::Errors;
use crate::attr::{Mark, Options};
use crate::diesel_attr::Diesel;

pub struct Model<'a> {
    pub input: &'a DeriveInput,
    pub options: Options,
    pub diesel: Diesel,
    pub fields: Vec<Field<'a>>,
}

pub struct Field<'a> {
    pub syntax: &'a syn::Field,
    pub member: Member,
    pub diesel: Diesel,
    pub mark: Option<(Mark, &'a Attribute)>,
}

impl<'a> Model<'a> {
    pub fn parse(input: &'a DeriveInput, errors: &mut Errors) -> Self {
        let options = Options::parse(&input.attrs, errors);
        let diesel = Diesel::parse(&input.attrs, errors);
        let mut fields = Vec::new();
        let not_a_struct =
            "a row is a struct with one field for each column; derive `Versioned` on that struct";
        match &input.data {
            Data::Struct(data) => {
                for (syntax, member) in data.fields.iter().zip(data.fields.members()) {
                    let diesel = Diesel::parse(&syntax.attrs, errors);
                    fields.push(Field { syntax, member, diesel, mark: Mark::parse(&syntax.attrs, errors) });
                }
            }
            Data::Enum(data) => errors.at(data.enum_token, not_a_struct),
            Data::Union(data) => errors.at(data.union_token, not_a_struct),
        }
        Self { input, options, diesel, fields }
    }

    /// The module that `table!` made. The default name follows Diesel's rule, oddities included.
    pub fn table(&self) -> Path {
        if let Some(table) = self.diesel.table_names.first() {
            return table.clone();
        }
        let mut name = String::new();
        for (index, letter) in self.input.ident.unraw().to_string().chars().enumerate() {
            if index > 0 && letter.is_uppercase() {
                name.push('_');
            }
            name.extend(letter.to_lowercase());
        }
        Ident::new_raw(&(name + "s"), self.input.ident.span()).into()
    }

    /// The `base_query` without its order.
    pub fn base_query(&self) -> Option<Expr> {
        self.diesel.base_query.as_ref().map(crate::base_query::unordered)
    }

    /// Whether the `base_query` is more than the table itself.
    pub fn hides_rows(&self) -> bool {
        self.base_query().is_some_and(|query| !matches!(query, Expr::Path(_)))
    }

    pub fn key_columns(&self) -> Vec<Ident> {
        self.diesel.primary_key.clone().unwrap_or_else(|| vec![Ident::new("id", Span::call_site())])
    }

    pub fn field_of(&self, column: &Ident) -> Option<&Field<'a>> {
        self.fields.iter().find(|field| field.column().is_some_and(|name| name.unraw() == column.unraw()))
    }

    pub fn keys(&self) -> Vec<&Field<'a>> {
        self.key_columns().iter().filter_map(|column| self.field_of(column)).collect()
    }

    pub fn is_key(&self, field: &Field) -> bool {
        self.keys().iter().any(|key| key.member == field.member)
    }

    pub fn marked_versions(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| matches!(field.mark, Some((Mark::Version, _))))
    }

    pub fn row_version(&self) -> Option<&Field<'a>> {
        let named = |field: &&Field| field.mark.is_none() && field.name() == "version";
        self.marked_versions().next().or_else(|| self.fields.iter().find(named))
    }

    /// The row's version, then the field versions in the order of the struct.
    pub fn versions(&self) -> Vec<&Field<'a>> {
        self.row_version()
            .into_iter()
            .chain(self.fields.iter().filter(|field| !field.group().is_empty()))
            .collect()
    }

    pub fn counters(&self) -> Vec<&Field<'a>> {
        self.fields.iter().filter(|field| field.is_counter()).collect()
    }

    /// A valid model has at most one.
    pub fn tenants(&self) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(|field| matches!(field.mark, Some((Mark::Tenant, _))))
    }

    /// The fields that a whole-row save writes from the struct.
    pub fn data(&self) -> Vec<&Field<'a>> {
        let special: Vec<_> = [self.keys(), self.versions(), self.counters()].concat();
        let written = |field: &&Field| {
            field.diesel.skip_update.is_none() && special.iter().all(|other| other.member != field.member)
        };
        self.fields.iter().filter(written).collect()
    }
}

impl Field<'_> {
    pub fn name(&self) -> String {
        match &self.member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(index) => index.index.to_string(),
        }
    }

    pub fn column(&self) -> Option<&Ident> {
        let column = self.diesel.column_name.as_ref().or(self.syntax.ident.as_ref());
        column.filter(|_| self.diesel.embed.is_none())
    }

    pub fn is_counter(&self) -> bool {
        matches!(self.mark, Some((Mark::Counter, _)))
    }

    /// The fields whose version this field is.
    pub fn group(&self) -> &[Ident] {
        match &self.mark {
            Some((Mark::VersionOf(fields), _)) => fields,
            _ => &[],
        }
    }
}

/// Whether a type is written as `name<..>`. Diesel recognises `Option` in the same way.
pub fn is_spelled(ty: &Type, name: &str) -> bool {
    match ty {
        Type::Group(group) => is_spelled(&group.elem, name),
        Type::Paren(paren) => is_spelled(&paren.elem, name),
        Type::Path(path) => path.path.segments.last().is_some_and(|segment| segment.ident == name),
        _ => false,
    }
}
