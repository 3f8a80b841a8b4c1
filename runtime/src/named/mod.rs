//! Locks by name, across processes, for work that has no row to lock.
//!
//! [`Locks`] hands out a [`Guard`], whose lease is renewed in the background. No lease can stop a paused holder
//! from writing late, so writes go through [`Guard::transaction`], which the database refuses once a later holder
//! has begun. A [`Store`] decides who holds a name; the default is a [`Table`] in the same database.
//!
//! If the work fits into one transaction, [`lock_for_transaction`] needs no lease at all. An [`EditLock`] outlives
//! a request, and [`claim_period`] lets a job run at most once in each period.

mod acquire;
mod background;
mod database;
mod edit;
mod guard;
mod lease;
mod locks;
mod name;
mod notifier;
mod store;
mod stores;
mod timer;

pub use self::database::prune::prune;
pub use self::database::scoped::lock_for_transaction;
pub use self::database::table::Table;
pub use self::database::timed::claim_period;
#[cfg(feature = "async")]
pub use self::database::{prune::prune_async, scoped::lock_for_transaction_async, timed::claim_period_async};
pub use self::edit::{EditLock, Holder};
pub use self::guard::Guard;
pub use self::locks::Locks;
pub use self::name::MAX_NAME_BYTES;
pub use self::store::{Answer, Claim, Store, StoreError};
#[cfg(feature = "etcd")]
pub use self::stores::etcd::Etcd;
#[cfg(feature = "memcached")]
pub use self::stores::memcached::Memcached;
#[cfg(feature = "redis")]
pub use self::stores::redis::{Redis, redlock::Redlock};
#[cfg(feature = "zookeeper")]
pub use self::stores::zookeeper::ZooKeeper;

type Boxed<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// No panic can leave the data behind these mutexes half changed.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
