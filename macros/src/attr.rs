//! Parses `#[lock]`, `#[version]`, `#[counter]` and `#[tenant]`.

use syn::meta::ParseNestedMeta;
use syn::punctuated::Punctuated;
use syn::{Attribute, Error, Ident, LitInt, LitStr, Meta, Path, Result, Token};

use crate::Errors;

/// The options of `#[lock(..)]`. Flags keep their token, so that an error can point at it.
#[derive(Default)]
pub struct Options {
    pub strategy: Option<Ident>,
    pub compare: Option<Path>,
    pub retries: Option<u32>,
    pub deadline_ms: Option<u32>,
    pub max_backoff_ms: Option<u32>,
    pub lock_timeout_ms: Option<u32>,
    pub fold_triggers: Option<Vec<LitStr>>,
    pub runtime: Option<Path>,
}

impl Options {
    pub fn parse(attrs: &[Attribute], errors: &mut Errors) -> Self {
        let mut options = Self::default();
        for attr in attrs {
            if attr.path().is_ident("lock") {
                match attr.meta {
                    Meta::List(_) => drop(errors.keep(attr.parse_nested_meta(|meta| options.add(&meta)))),
                    _ => errors.at(attr, "options go in parentheses: `#[lock(pessimistic)]`"),
                }
            } else if ["version", "counter", "tenant"].iter().any(|name| attr.path().is_ident(name)) {
                errors.at(attr, "this attribute goes on a field, not on the struct");
            }
        }
        options
    }

    pub fn is_pessimistic(&self) -> bool {
        self.strategy.as_ref().is_some_and(|strategy| strategy == "pessimistic")
    }

    fn add(&mut self, meta: &ParseNestedMeta) -> Result<()> {
        let key = meta.path.require_ident()?;
        match key.to_string().as_str() {
            "optimistic" | "pessimistic" | "adaptive" => match &self.strategy {
                Some(first) => Err(Error::new_spanned(
                    key,
                    format!("the model already has the strategy `{first}`; keep one of the two"),
                )),
                None => once(&mut self.strategy, flag(meta, key)?.clone(), key),
            },
            "compare" => once(&mut self.compare, flag(meta, key)?.clone().into(), key),
            "retries" => once(&mut self.retries, number(meta, key)?, key),
            "deadline_ms" => once(&mut self.deadline_ms, number(meta, key)?, key),
            "max_backoff_ms" => once(&mut self.max_backoff_ms, number(meta, key)?, key),
            "lock_timeout_ms" => once(&mut self.lock_timeout_ms, number(meta, key)?, key),
            "fold_triggers" => once(&mut self.fold_triggers, names(meta, key)?, key),
            "crate" => once(&mut self.runtime, meta.value()?.call(Path::parse_mod_style)?, key),
            _ => Err(Error::new_spanned(
                key,
                format!(
                    "unknown option `{key}`; use `optimistic`, `pessimistic`, `adaptive`, `compare`, \
                     `retries = 5`, `deadline_ms = 5000`, `max_backoff_ms = 100`, `lock_timeout_ms = 250`, \
                     `fold_triggers(\"name\")` or `crate = path`"
                ),
            )),
        }
    }
}

fn once<T>(slot: &mut Option<T>, value: T, key: &Ident) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::new_spanned(key, format!("`{key}` is given twice; remove one"))),
    }
}

fn flag<'k>(meta: &ParseNestedMeta, key: &'k Ident) -> Result<&'k Ident> {
    if meta.input.is_empty() || meta.input.peek(Token![,]) {
        return Ok(key);
    }
    Err(Error::new_spanned(key, format!("`{key}` takes no value: write `#[lock({key})]`")))
}

fn number(meta: &ParseNestedMeta, key: &Ident) -> Result<u32> {
    let message = format!("`{key}` takes a whole number up to {}: write `{key} = 5`", u32::MAX);
    let value = meta.value().map_err(|_| Error::new_spanned(key, &message))?;
    let invalid = Error::new(value.span(), message);
    // A suffix is refused because `5s` would silently mean five milliseconds.
    let literal = value.parse::<LitInt>().ok().filter(|literal| literal.suffix().is_empty());
    literal.and_then(|literal| literal.base10_parse().ok()).ok_or(invalid)
}

fn names(meta: &ParseNestedMeta, key: &Ident) -> Result<Vec<LitStr>> {
    let parse = || {
        let list;
        syn::parenthesized!(list in meta.input);
        Punctuated::<LitStr, Token![,]>::parse_terminated(&list)
    };
    let names = parse().ok().filter(|names| !names.is_empty());
    let usage = format!("`{key}` takes a list of names in quotes: write `{key}(\"first\", \"second\")`");
    names.map(Vec::from_iter).ok_or_else(|| Error::new_spanned(key, usage))
}

/// What one of our attributes says that a field is.
pub enum Mark {
    Version,
    /// The version of the named fields.
    VersionOf(Vec<Ident>),
    Counter,
    Tenant,
}

impl Mark {
    pub fn parse<'a>(attrs: &'a [Attribute], errors: &mut Errors) -> Option<(Self, &'a Attribute)> {
        let mut found = None;
        for attr in attrs {
            let mark = if attr.path().is_ident("version") {
                version(attr)
            } else if attr.path().is_ident("counter") {
                let bare = attr.meta.require_path_only().map(|_| Self::Counter);
                bare.map_err(|_| Error::new_spanned(attr, "a counter has no options: write `#[counter]`"))
            } else if attr.path().is_ident("tenant") {
                let bare = attr.meta.require_path_only().map(|_| Self::Tenant);
                bare.map_err(|_| Error::new_spanned(attr, "a tenant has no options: write `#[tenant]`"))
            } else if attr.path().is_ident("lock") {
                Err(Error::new_spanned(attr, "`#[lock]` goes on the struct, not on a field"))
            } else {
                continue;
            };
            if let Some(mark) = errors.keep(mark)
                && found.replace((mark, attr)).is_some()
            {
                errors.at(attr, "a field is one version, one counter or the tenant; remove this attribute");
            }
        }
        found
    }
}

fn version(attr: &Attribute) -> Result<Mark> {
    if let Meta::Path(_) = attr.meta {
        return Ok(Mark::Version);
    }
    let usage = "write `#[version]` for the row's version, or `#[version(of(a, b))]` for that of some fields";
    let list = attr.parse_args::<syn::MetaList>().ok().filter(|list| list.path.is_ident("of"));
    list.and_then(|list| list.parse_args_with(Punctuated::<Ident, Token![,]>::parse_terminated).ok())
        .filter(|fields| !fields.is_empty())
        .map(|fields| Mark::VersionOf(fields.into_iter().collect()))
        .ok_or_else(|| Error::new_spanned(attr, usage))
}
