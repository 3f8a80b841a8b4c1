//! What a chain has collected: its filters and joins, its tenant and its fence.

use diesel::backend::Backend;
use diesel::helper_types::InnerJoinQuerySource;
use diesel::query_builder::{AstPass, QueryFragment};
use diesel::{QueryResult, QuerySource};

use super::values::{Binds, Clause};
#[cfg(feature = "named")]
use crate::types::fence::Fence;
use crate::types::settings::Settings;

/// A chain without its types, so that the code of a call is compiled once for all of them.
pub struct Options<'a, DB> {
    pub(crate) settings: Settings,
    pub(crate) conditions: Conditions<'a, DB>,
    #[cfg(feature = "named")]
    pub(crate) fences: Vec<Box<dyn Fence + 'a>>,
}

impl<DB> From<Settings> for Options<'_, DB> {
    fn from(settings: Settings) -> Self {
        Self {
            settings,
            conditions: Conditions {
                own: Vec::new(),
                tables: Vec::new(),
                joined: Vec::new(),
                is_only_tenant: false,
                has_scope_join: false,
                join_end: "",
            },
            #[cfg(feature = "named")]
            fences: Vec::new(),
        }
    }
}

#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
impl<DB> Options<'_, DB> {
    pub(crate) fn is_fenced(&self) -> bool {
        #[cfg(feature = "named")]
        return !self.fences.is_empty();
        #[cfg(not(feature = "named"))]
        false
    }
}

/// The condition that a row is within a call's scope.
///
/// Joins become an `EXISTS`, which gives each row once and keeps the row's lock off the other tables.
pub(crate) struct Conditions<'a, DB> {
    own: Vec<Clause<'a, DB>>,
    tables: Vec<Clause<'a, DB>>,
    /// The conditions from the first join on.
    joined: Vec<Clause<'a, DB>>,
    pub is_only_tenant: bool,
    /// Whether a join limits the call's scope, and does not only choose rows to lock.
    pub has_scope_join: bool,
    /// What ends the subquery.
    pub join_end: &'static str,
}

impl<'a, DB> Conditions<'a, DB> {
    fn push(&mut self, condition: Clause<'a, DB>) {
        if self.tables.is_empty() { &mut self.own } else { &mut self.joined }.push(condition);
    }

    pub fn add_tenant<M: Binds<DB>>(&mut self, tenant: Option<M::Tenant>)
    where
        DB: Backend,
    {
        self.is_only_tenant = tenant.is_some() && self.is_empty();
        self.own.extend(tenant.map(M::tenant_condition));
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.joined.is_empty()
    }
}

impl<DB: Backend> QueryFragment<DB> for Conditions<'_, DB> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        let mut list = |clauses: &'b [Clause<DB>], [start, separator, end]: [&str; 3]| {
            for (index, clause) in clauses.iter().enumerate() {
                pass.push_sql(if index == 0 { start } else { separator });
                clause.walk_ast(pass.reborrow())?;
            }
            pass.push_sql(if clauses.is_empty() { "" } else { end });
            QueryResult::Ok(())
        };
        list(&self.own, ["(", ") AND (", if self.tables.is_empty() { ")" } else { ") AND " }])?;
        list(&self.tables, ["EXISTS (SELECT 1 FROM ", ", ", ""])?;
        list(&self.joined, [" WHERE (", ") AND (", ")"])?;
        if !self.tables.is_empty() {
            pass.push_sql(self.join_end);
            pass.push_sql(")");
        }
        Ok(())
    }
}

/// The filters, joins and fences of a [`Policy`](super::policy::Policy), which can all be used on the backend `DB`.
pub trait Filters<DB: Backend>: Send {
    #[doc(hidden)]
    fn add_to<'a>(self, options: &mut Options<'a, DB>)
    where
        Self: 'a;
}

/// Filters that begin on the table `T`.
pub trait Tables<T> {
    /// That table with those that have been joined to it, whose columns a further filter can use.
    type Source;
}

impl<DB: Backend> Filters<DB> for () {
    fn add_to<'a>(self, _: &mut Options<'a, DB>)
    where
        Self: 'a,
    {
    }
}

impl<T> Tables<T> for () {
    type Source = T;
}

/// The filters `S` and one more.
#[derive(Debug, Clone, Copy)]
pub struct Filtered<S, F>(pub(super) S, pub(super) F);

impl<S: Filters<DB>, F: QueryFragment<DB> + Send, DB: Backend> Filters<DB> for Filtered<S, F> {
    fn add_to<'a>(self, options: &mut Options<'a, DB>)
    where
        Self: 'a,
    {
        self.0.add_to(options);
        options.conditions.push(Box::new(self.1));
    }
}

impl<S: Tables<T>, F, T> Tables<T> for Filtered<S, F> {
    type Source = S::Source;
}

/// The filters `S` and a join.
#[derive(Debug, Clone, Copy)]
pub struct Joined<S, Other, On> {
    pub(super) earlier: S,
    pub(super) table: Other,
    pub(super) on: On,
    pub(super) is_scope: bool,
}

impl<S: Filters<DB>, Other, On, DB: Backend> Filters<DB> for Joined<S, Other, On>
where
    Other: QuerySource<FromClause: QueryFragment<DB> + Send> + Send,
    On: QueryFragment<DB> + Send,
{
    fn add_to<'a>(self, options: &mut Options<'a, DB>)
    where
        Self: 'a,
    {
        self.earlier.add_to(options);
        options.conditions.tables.push(Box::new(self.table.from_clause()));
        options.conditions.push(Box::new(self.on));
        options.conditions.has_scope_join |= self.is_scope;
    }
}

impl<S: Tables<T, Source: QuerySource>, Other: QuerySource, On, T> Tables<T> for Joined<S, Other, On> {
    type Source = InnerJoinQuerySource<S::Source, Other, On>;
}

/// The filters `S` and a fence.
#[cfg(feature = "named")]
#[derive(Debug, Clone, Copy)]
pub struct Fenced<S, F>(pub(super) S, pub(super) F);

#[cfg(feature = "named")]
impl<S: Filters<DB>, F: Fence, DB: Backend> Filters<DB> for Fenced<S, F> {
    fn add_to<'a>(self, options: &mut Options<'a, DB>)
    where
        Self: 'a,
    {
        self.0.add_to(options);
        options.fences.push(Box::new(self.1));
    }
}

#[cfg(feature = "named")]
impl<S: Tables<T>, F, T> Tables<T> for Fenced<S, F> {
    type Source = S::Source;
}

/// One tenant, or all of them on purpose.
#[derive(Debug, Clone, Copy)]
pub struct Tenant<V>(pub(super) Option<V>);

/// What a call must say about tenants, for a model whose `#[tenant]` field has the type `V`. Without one that is `()`.
#[diagnostic::on_unimplemented(
    message = "this model has a `#[tenant]`, and the call names none",
    label = "this would reach the rows of every tenant",
    note = "begin the call with `for_tenant(..)`, or with `all_tenants()` if you mean that",
    note = "a combiner takes either through `with(..)`"
)]
pub trait NamesTenant<V>: Send {
    #[doc(hidden)]
    fn into_tenant(self) -> Option<V>;
}

#[diagnostic::do_not_recommend]
impl NamesTenant<()> for () {
    fn into_tenant(self) -> Option<()> {
        None
    }
}

impl<V: Send> NamesTenant<V> for Tenant<V> {
    fn into_tenant(self) -> Option<V> {
        self.0
    }
}

/// A model with a `#[tenant]` field.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no tenant",
    note = "mark the field that holds it with `#[tenant]`, or limit the call with `policy().filter(..)`"
)]
pub trait HasTenant {}
