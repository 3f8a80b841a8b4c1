//! Builds our statements. Diesel never caches an UPDATE of its own, but it keeps these prepared.
//!
//! Where databases differ, the words come from the backend's [`Syntax`](syntax::Syntax).

pub(crate) mod admission;
pub(crate) mod assignments;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod bind;
pub(crate) mod condition;
#[allow(missing_docs, reason = "public only for generated code")]
pub(crate) mod embed;
pub(crate) mod inserted;
pub(crate) mod joined_inserts;
pub(crate) mod list;
pub(crate) mod restriction;
pub(crate) mod row;
pub(crate) mod scope;
pub(crate) mod syntax;
pub(crate) mod template;
pub(crate) mod tokens;

use std::any::TypeId;
use std::borrow::Cow;
use std::hash::Hash;
use std::marker::PhantomData;

use diesel::QueryResult;
use diesel::query_builder::{AstPass, Query, QueryFragment, QueryId};

use self::admission::Variation;
use self::scope::RowScope;
use self::syntax::Render;
use self::template::Piece;
use crate::model::Versioned;
use crate::model::layout::{Layout, TableName};
use crate::model::values::Node;
use crate::types::hash;

/// A statement as a flat list, so that the code that builds it is not generic over what it holds.
pub struct Sql<'a, DB> {
    parts: Vec<Part<'a, DB>>,
    cached: bool,
    /// A statement counts as a write unless it was started as a read.
    is_read: bool,
    /// Whether it has the text that a [`Fixed`] id stands for.
    is_usual: bool,
    variation: Option<Variation>,
    /// Whether it demands that the fields which the call's scope reads keep their values.
    has_pins: bool,
    /// A hash that spares building its text, and for a list the number of its values.
    shape: Option<(u64, usize)>,
}

enum Part<'a, DB> {
    Text(Cow<'a, str>),
    Number(usize),
    Name(&'a str),
    Owned(Node<'a, DB>),
    Borrowed(&'a dyn QueryFragment<DB>),
    /// The place of the call's scope, which the session holds and fills in.
    Scope,
}

impl<'a, DB: Render> Sql<'a, DB> {
    pub(crate) fn new() -> Self {
        Self::from_parts(Vec::with_capacity(48))
    }

    fn from_parts(parts: Vec<Part<'a, DB>>) -> Self {
        Self {
            parts,
            cached: true,
            is_read: false,
            is_usual: true,
            variation: None,
            shape: None,
            has_pins: false,
        }
    }

    /// Starts a statement that changes nothing.
    pub(crate) fn read() -> Self {
        Self { is_read: true, ..Self::new() }
    }

    pub(crate) fn from_text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::from_parts(vec![Part::Text(text.into())])
    }

    #[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
    pub(crate) fn from_node(node: Node<'a, DB>) -> Self {
        Self { variation: Some(Variation::Clauses), ..Self::from_parts(vec![Part::Owned(node)]) }
    }

    pub(crate) fn is_read(&self) -> bool {
        self.is_read
    }

    pub(crate) fn is_usual(&self) -> bool {
        self.is_usual && self.variation.is_none()
    }

    /// Rewrites the SQL of our own with which the statement begins.
    pub(crate) fn rewrite_start(&mut self, rewrite: fn(&str) -> String) {
        if let Some(Part::Text(start)) = self.parts.first_mut() {
            *start = rewrite(start).into();
            self.is_usual = false;
            self.shape = self.shape.map(|(shape, values)| (hash((shape, &*start)), values));
        }
    }

    /// Puts the call's scope in its places. `known_as` is the [`Fixed`] id that the statement would have without it.
    pub(crate) fn fill_scope(&mut self, scope: &'a RowScope<DB>, known_as: Option<TypeId>) {
        let places = self.parts.iter_mut().filter(|part| matches!(part, Part::Scope));
        let count = places.map(|place| *place = Part::Borrowed(&*scope.condition)).count();
        if count > 0 || self.has_pins {
            let fixed = known_as.filter(|_| self.is_usual()).map(|id| (hash((id, self.has_pins)), 0));
            self.shape =
                self.shape.or(fixed).map(|(shape, values)| (hash((shape, count, scope.shape)), values));
            self.vary(Variation::Scope);
        }
    }

    /// Adds SQL of our own, and has `fill` add what each `{placeholder}` in it stands for.
    pub(crate) fn template(
        &mut self,
        template: &'static str,
        mut fill: impl for<'s> FnMut(&'s mut Self, &'static str) -> &'s mut Self,
    ) -> &mut Self {
        for piece in template::pieces(template) {
            match piece {
                Piece::Text(text) => self.text(text),
                Piece::Placeholder(placeholder) => fill(self, placeholder),
            };
        }
        self
    }

    /// Fails the statement, because its template has a placeholder that the caller does not know.
    pub(crate) fn unknown_placeholder(&mut self) -> &mut Self {
        self.node(Box::new(template::UNKNOWN_PLACEHOLDER))
    }

    /// Adds SQL of our own. Never pass a value or a name here.
    pub(crate) fn text(&mut self, text: impl Into<Cow<'a, str>>) -> &mut Self {
        self.push(Part::Text(text.into()))
    }

    pub(crate) fn number(&mut self, number: usize) -> &mut Self {
        self.push(Part::Number(number))
    }

    /// Adds a quoted identifier.
    pub(crate) fn name(&mut self, name: &'a str) -> &mut Self {
        self.push(Part::Name(name))
    }

    pub(crate) fn node(&mut self, node: Node<'a, DB>) -> &mut Self {
        self.push(Part::Owned(node))
    }

    pub(crate) fn clause(&mut self, clause: &'a dyn QueryFragment<DB>) -> &mut Self {
        self.push(Part::Borrowed(clause)).vary(Variation::Clauses)
    }

    pub(crate) fn table(&mut self, layout: &Layout) -> &mut Self {
        self.named_table((layout.table)())
    }

    pub(crate) fn named_table(&mut self, table: TableName<'a>) -> &mut Self {
        if let Some(schema) = table.schema {
            self.name(schema).text(".");
        }
        self.name(table.name)
    }

    /// Adds a column together with its table.
    pub(crate) fn column(&mut self, layout: &Layout, name: &'a str) -> &mut Self {
        self.table(layout).text(".").name(name)
    }

    pub(crate) fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        separator: &'static str,
        mut add: impl FnMut(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        for (index, item) in items.into_iter().enumerate() {
            add(if index == 0 || separator.is_empty() { self } else { self.text(separator) }, item);
        }
        self
    }

    /// Keeps a statement that will not come again out of the cache.
    pub(crate) fn once(&mut self) -> &mut Self {
        (self.cached, self.is_usual) = (false, false);
        self
    }

    /// Notes that the text depends on run-time values, so that the statement must be admitted to the cache.
    pub(crate) fn vary(&mut self, variation: Variation) -> &mut Self {
        self.variation = self.variation.max(Some(variation));
        self
    }

    /// As `vary`, for a list with this many values. Statements of the same `shape` have the same text.
    pub(crate) fn vary_as_list(&mut self, shape: impl Hash, values: usize) -> &mut Self {
        self.shape = Some((hash((self.shape, shape)), values));
        self.vary(Variation::List)
    }

    /// Keeps the statement out of Diesel's cache if the budget of this model is used up.
    pub(crate) fn admit(&mut self, backend: &DB, model: TypeId) {
        let Some(variation) = self.variation.filter(|_| self.cached) else { return };
        let by_text = || {
            let text = backend.text_of(&*self).ok().filter(|text| text.len() <= admission::LONGEST_TEXT)?;
            Some((hash(text), 0))
        };
        // That is room for every size of two kinds of list.
        let budget = 4 * backend.syntax().lists.max_values;
        self.cached = self.shape.or_else(by_text).is_some_and(|(hash, values)| {
            admission::admit([TypeId::of::<DB>(), model], variation, hash, values, budget)
        });
    }

    pub(crate) fn identify<Q, ST>(self) -> Statement<'a, DB, Q, ST> {
        Statement(self, PhantomData)
    }

    fn push(&mut self, part: Part<'a, DB>) -> &mut Self {
        self.parts.push(part);
        self
    }
}

impl<DB: Render> QueryFragment<DB> for Sql<'_, DB> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        if !self.cached {
            pass.unsafe_to_cache_prepared();
        }
        for part in &self.parts {
            match part {
                Part::Text(text) => pass.push_sql(text),
                Part::Number(number) => pass.push_sql(itoa::Buffer::new().format(*number)),
                Part::Name(name) => pass.push_identifier(name)?,
                Part::Owned(node) => node.walk_ast(pass.reborrow())?,
                Part::Borrowed(node) => node.walk_ast(pass.reborrow())?,
                Part::Scope => template::UNKNOWN_PLACEHOLDER.walk_ast(pass.reborrow())?,
            }
        }
        Ok(())
    }
}

/// A statement that Diesel's cache knows as `Q` and whose rows have the SQL type `ST`.
pub struct Statement<'a, DB, Q, ST>(Sql<'a, DB>, PhantomData<fn() -> (Q, ST)>);

#[cfg(feature = "async")]
impl<'a, DB, Q, ST> Statement<'a, DB, Q, ST> {
    pub(crate) fn into_sql(self) -> Sql<'a, DB> {
        self.0
    }
}

impl<DB: Render, Q, ST> QueryFragment<DB> for Statement<'_, DB, Q, ST> {
    fn walk_ast<'b>(&'b self, pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        self.0.walk_ast(pass)
    }
}

impl<DB, Q: QueryId, ST> QueryId for Statement<'_, DB, Q, ST> {
    type QueryId = Q::QueryId;
    const HAS_STATIC_QUERY_ID: bool = Q::HAS_STATIC_QUERY_ID;
}

impl<DB, Q, ST> Query for Statement<'_, DB, Q, ST> {
    type SqlType = ST;
}

/// Cached under its text, which is built on every call.
pub(crate) struct ByText;

impl QueryId for ByText {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

/// Cached under this type, which is faster. The statement's text must depend on nothing but `M` and `KIND`, unless
/// the statement knows that it is not the usual one.
pub(crate) struct Fixed<M, const KIND: char>(PhantomData<M>);

impl<M: Versioned, const KIND: char> QueryId for Fixed<M, KIND> {
    type QueryId = Self;
    const HAS_STATIC_QUERY_ID: bool = true;
}

/// The save of a whole row that checks every version.
pub(crate) type Save<M> = Fixed<M, 's'>;
/// The same with RETURNING.
pub(crate) type SaveAndReturn<M> = Fixed<M, 'r'>;
/// The read of one row by key, without a locking clause.
pub(crate) type Find<M> = Fixed<M, 'f'>;
/// The same with a guard.
pub(crate) type GuardedFind<M> = Fixed<M, 'g'>;
