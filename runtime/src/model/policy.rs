//! The chain that sets up a call.

use std::marker::PhantomData;
use std::time::Duration;

use diesel::backend::Backend;
use diesel::sql_types::BoolOrNullableBool;
use diesel::{AppearsOnTable, JoinTo};

use super::Versioned;
use super::filters::{Filtered, Filters, HasTenant, Joined, NamesTenant, Options, Tables, Tenant};
use super::key::IntoKey;
use super::lock::Lock;
use super::values::Binds;
use crate::types::settings::{Isolation, Settings, Strategy};

/// The settings and the scope of a call, and every call that can be made with them.
///
/// A chain on the model `M` begins with [`Versioned::policy`], [`Versioned::for_tenant`] or
/// [`Versioned::all_tenants`], and one for a transaction with [`Policy::new`]. `S` holds its filters and `T` its tenant.
/// Each call of a model also has a short form in [`ModelDsl`](crate::ModelDsl), which uses the model's own settings.
///
/// ```
/// # use diesel::prelude::*;
/// # use diesel_lock::{Error, prelude::*};
/// # table! { stock { id -> BigInt, shop -> Text, quantity -> Integer, version -> BigInt } }
/// # #[derive(Queryable, Selectable, Versioned)]
/// # #[diesel(table_name = stock)]
/// # struct Stock { id: i64, quantity: i32, version: i64 }
/// fn count(conn: &mut SqliteConnection, shop: &str, id: i64, version: i64) -> Result<Stock, Error> {
///     Stock::policy()
///         .filter(stock::shop.eq(shop))
///         .lock_timeout(std::time::Duration::from_secs(2))
///         .patch(conn, id, version, stock::quantity.eq(7))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a policy does nothing until one of its calls is made"]
pub struct Policy<M = (), S = (), T = ()> {
    pub(crate) settings: Settings,
    filters: S,
    tenant: T,
    model: PhantomData<fn() -> M>,
}

impl Policy {
    /// The default settings, for a transaction.
    pub const fn new() -> Self {
        Self::from_settings(Settings::DEFAULT)
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self::new()
    }
}

impl<M, S: Clone, T: Clone> Clone for Policy<M, S, T> {
    fn clone(&self) -> Self {
        Self { filters: self.filters.clone(), tenant: self.tenant.clone(), ..*self }
    }
}

impl<M, S: Copy, T: Copy> Copy for Policy<M, S, T> {}

impl<M> Policy<M> {
    pub(crate) const fn from_settings(settings: Settings) -> Self {
        Self { settings, filters: (), tenant: (), model: PhantomData }
    }
}

/// # Settings
impl<M, S, T> Policy<M, S, T> {
    /// How often to go again after a stale version, a deadlock or a serialization failure. The default is 100.
    pub const fn retries(mut self, retries: u32) -> Self {
        self.settings.retries = retries;
        self
    }

    /// How long after the start of the call retrying stops, once three retries have been made. The default is 30
    /// seconds. It does not interrupt an attempt; `lock_timeout` bounds the waits inside one.
    pub const fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.deadline = deadline;
        self
    }

    /// The longest pause between two attempts. Pauses are random, and their ceiling doubles from 0.5 ms up to
    /// this. The default is 100 ms.
    pub const fn max_backoff(mut self, max_backoff: Duration) -> Self {
        self.settings.max_backoff = max_backoff;
        self
    }

    /// How long each statement of the call may wait for a lock, those of its closure included. By default the servers
    /// apply their own limit, and on SQLite it is 30 seconds.
    ///
    /// MySQL and MariaDB limit most writes only in whole seconds, so it is rounded up for inserts, for `update_where` and
    /// for the closure's own statements.
    pub const fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.settings.lock_timeout = Some(timeout);
        self
    }

    /// The isolation level of the call's transaction, which must then be the outermost one.
    pub const fn isolation(mut self, level: Isolation) -> Self {
        self.settings.isolation = Some(level);
        self
    }

    /// Lets the call write only while a named lock or an edit lock is held. Otherwise it fails with
    /// [`Error::LockLost`](crate::Error::LockLost). The lock's next holder waits until the call's transaction ends.
    #[cfg(feature = "named")]
    pub fn fenced_by<F: crate::types::fence::Fence>(
        self,
        lock: F,
    ) -> Policy<M, super::filters::Fenced<S, F>, T> {
        self.map(|filters| super::filters::Fenced(filters, lock))
    }

    fn map<Next>(self, next: impl FnOnce(S) -> Next) -> Policy<M, Next, T> {
        Policy {
            settings: self.settings,
            filters: next(self.filters),
            tenant: self.tenant,
            model: PhantomData,
        }
    }
}

/// # Scope
impl<M: Versioned, S, T> Policy<M, S, T> {
    /// Overrides the strategy of `modify` and its kin. A pessimistic model without a version locks whatever this says.
    pub const fn strategy(mut self, strategy: Strategy) -> Self {
        self.settings.strategy = strategy;
        self
    }

    /// Limits the call to the rows that meet a Diesel condition, and the earlier ones of the chain.
    ///
    /// Any other row is [`NotFound`](crate::Error::NotFound). A write that would leave its row outside the scope fails
    /// with [`OutOfScope`](crate::Error::OutOfScope).
    pub fn filter<F>(self, filter: F) -> Policy<M, Filtered<S, F>, T>
    where
        S: Tables<M::Table>,
        F: AppearsOnTable<S::Source, SqlType: BoolOrNullableBool>,
    {
        self.map(|filters| Filtered(filters, filter))
    }

    /// Limits the call to the rows that have a partner in another table, whose columns later filters can use. It takes
    /// what Diesel's `inner_join` takes. Each row of the model counts once.
    ///
    /// MySQL and MariaDB see the latest partner only under a shared lock, so there it gets one.
    pub fn inner_join<Other>(self, other: Other) -> Policy<M, Join<M, S, Other>, T>
    where
        M::Table: JoinTo<Other>,
        Join<M, S, Other>: Tables<M::Table>,
        <M::Table as JoinTo<Other>>::OnClause:
            AppearsOnTable<<Join<M, S, Other> as Tables<M::Table>>::Source>,
    {
        self.join(other, true)
    }

    pub(super) fn join<Other>(self, other: Other, is_scope: bool) -> Policy<M, Join<M, S, Other>, T>
    where
        M::Table: JoinTo<Other>,
    {
        let (table, on) = M::Table::join_target(other);
        self.map(|earlier| Joined { earlier, table, on, is_scope })
    }

    /// Goes on to a locking read with options: shared, without waiting, or for many rows.
    pub fn lock(self) -> Lock<M, S, T> {
        Lock::new(self)
    }
}

pub(super) type Join<M, S, Other> = Joined<
    S,
    <<M as Versioned>::Table as JoinTo<Other>>::FromClause,
    <<M as Versioned>::Table as JoinTo<Other>>::OnClause,
>;

impl<M: Versioned + HasTenant, S> Policy<M, S> {
    /// Limits the call to the rows of one tenant, as a filter on the `#[tenant]` field would.
    pub fn for_tenant(self, tenant: impl IntoKey<M::Tenant>) -> Policy<M, S, Tenant<M::Tenant>> {
        self.with_tenant(Some(tenant.into_key()))
    }

    /// Lets the call reach the rows of every tenant, and move a row from one to another.
    pub fn all_tenants(self) -> Policy<M, S, Tenant<M::Tenant>> {
        self.with_tenant(None)
    }

    fn with_tenant(self, tenant: Option<M::Tenant>) -> Policy<M, S, Tenant<M::Tenant>> {
        Policy { settings: self.settings, filters: self.filters, tenant: Tenant(tenant), model: PhantomData }
    }
}

impl<S> Policy<(), S> {
    pub(crate) fn into_transaction_options<'a, DB: Backend>(self) -> Options<'a, DB>
    where
        S: Filters<DB> + 'a,
    {
        let mut options = self.settings.into();
        self.filters.add_to(&mut options);
        options
    }
}

impl<M: Versioned, S, T: NamesTenant<M::Tenant>> Policy<M, S, T> {
    pub(crate) fn into_options<'a, DB: Backend>(self) -> Options<'a, DB>
    where
        M: Binds<DB>,
        S: Filters<DB> + 'a,
    {
        let (mut options, tenant) = self.into_parts();
        options.conditions.add_tenant::<M>(tenant);
        options
    }

    /// The options do not have the tenant's condition yet.
    pub(crate) fn into_parts<'a, DB: Backend>(self) -> (Options<'a, DB>, Option<M::Tenant>)
    where
        S: Filters<DB> + 'a,
    {
        let mut options = Options::from(self.settings);
        self.filters.add_to(&mut options);
        (options, self.tenant.into_tenant())
    }
}
