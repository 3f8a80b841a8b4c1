//! Reads the parts of `#[diesel(..)]` that matter to us. Diesel's derives report mistakes in it.

use proc_macro2::TokenTree;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Ident, LitBool, LitStr, Path, Result, Token, Type};

use crate::Errors;

/// The keys of a struct and of a field do not clash, so one type holds either.
#[derive(Default)]
pub struct Diesel {
    pub table_names: Vec<Path>,
    pub primary_key: Option<Vec<Ident>>,
    pub column_name: Option<Ident>,
    pub serialize_as: Option<Type>,
    pub deserialize_as: Option<Type>,
    pub treat_none_as_null: Option<bool>,
    pub embed: Option<Ident>,
    pub skip_update: Option<Ident>,
    pub skip_insertion: bool,
    pub select_expression: Option<Ident>,
    pub base_query: Option<Expr>,
}

impl Diesel {
    pub fn parse(attrs: &[Attribute], errors: &mut Errors) -> Self {
        let mut diesel = Self::default();
        for attr in attrs {
            let modern = match attr.path().get_ident().map(Ident::to_string).as_deref() {
                Some("diesel") => {
                    errors.keep(attr.parse_args_with(|input: ParseStream| diesel.add_all(input)));
                    continue;
                }
                Some("table_name") => "table_name = users",
                Some("column_name") => "column_name = name",
                Some("primary_key") => "primary_key(id)",
                Some("changeset_options") => "treat_none_as_null = true",
                _ => continue,
            };
            // Ignoring an old spelling could choose another table or key than Diesel does.
            errors.at(attr, format!("this spelling is outdated; write it as `#[diesel({modern})]`"));
        }
        diesel
    }

    fn add_all(&mut self, input: ParseStream) -> Result<()> {
        while !input.is_empty() {
            self.add(input.call(Ident::parse_any)?, input)?;
            while !input.is_empty() && input.parse::<Option<Token![,]>>()?.is_none() {
                input.parse::<TokenTree>()?;
            }
        }
        Ok(())
    }

    fn add(&mut self, key: Ident, input: ParseStream) -> Result<()> {
        match key.to_string().as_str() {
            "table_name" => self.table_names.push(value(input)?),
            "primary_key" => {
                let columns;
                syn::parenthesized!(columns in input);
                let columns = Punctuated::<Ident, Token![,]>::parse_terminated(&columns)?;
                if columns.is_empty() {
                    return Err(syn::Error::new_spanned(key, "name at least one column: `primary_key(id)`"));
                }
                self.primary_key = Some(columns.into_iter().collect());
            }
            "column_name" => self.column_name = Some(value::<ColumnName>(input)?.0),
            "serialize_as" => self.serialize_as = Some(value(input)?),
            "deserialize_as" => self.deserialize_as = Some(value(input)?),
            "treat_none_as_null" => self.treat_none_as_null = Some(value::<LitBool>(input)?.value),
            "embed" => self.embed = Some(key),
            "skip_update" => self.skip_update = Some(key),
            "skip_insertion" => self.skip_insertion = true,
            "base_query" => self.base_query = Some(value(input)?),
            // These values can hold bare commas, so they are parsed even where we drop them.
            "select_expression" => {
                value::<Expr>(input)?;
                self.select_expression = Some(key);
            }
            "sql_type" | "select_expression_type" | "base_query_type" => {
                value::<Type>(input)?;
            }
            _ => {}
        }
        Ok(())
    }
}

fn value<T: Parse>(input: ParseStream) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}

/// A column given as an identifier or as a string.
struct ColumnName(Ident);

impl Parse for ColumnName {
    fn parse(input: ParseStream) -> Result<Self> {
        if !input.peek(LitStr) {
            return input.parse().map(Self);
        }
        let name: LitStr = input.parse()?;
        let text = name.value();
        let raw = LitStr::new(&format!("r#{}", text.trim_start_matches("r#")), name.span());
        let invalid = "give the column's name as `table!` spells it in Rust";
        // The compiler's lexer aborts on these instead of returning an error.
        let reserved =
            matches!(text.trim_start_matches("r#"), "" | "_" | "self" | "Self" | "super" | "crate");
        let plain = text.trim_start_matches("r#").chars().all(|c| c == '_' || c.is_alphanumeric());
        let column = (plain && !reserved).then(|| raw.parse().ok()).flatten();
        column.map(Self).ok_or_else(|| syn::Error::new_spanned(name, invalid))
    }
}
