//! Tells a connection's instrumentation about our transactions.
//!
//! Only Diesel can make its events, unless its feature for third-party backends is on. So we have its transaction
//! manager begin, commit or roll back on a connection that does nothing but share the real one's instrumentation.

use std::marker::PhantomData;

use diesel::connection::{
    AnsiTransactionManager, CacheSize, Connection, Instrumentation, SimpleConnection, TransactionDepthChange,
    TransactionManager, TransactionManagerStatus,
};
use diesel::internal::derives::multiconnection::ConnectionSealed;
use diesel::{ConnectionError, ConnectionResult, QueryResult};

use crate::backend::Backend;

#[derive(Clone, Copy)]
pub(crate) enum TransactionEvent {
    Begin,
    Commit,
    Rollback,
}

/// Sends the event for a transaction or a savepoint that lies inside `depth` others.
pub(crate) fn send<DB: Backend>(
    instrumentation: &mut dyn Instrumentation,
    event: TransactionEvent,
    depth: u32,
) {
    let conn = &mut Silent::<DB> {
        manager: AnsiTransactionManager::default(),
        instrumentation,
        backend: PhantomData,
    };
    let open = depth + u32::from(!matches!(event, TransactionEvent::Begin));
    set_depth(AnsiTransactionManager::transaction_manager_status_mut(conn), open);
    // Nothing fails on this connection.
    drop(match event {
        TransactionEvent::Begin => AnsiTransactionManager::begin_transaction(conn),
        TransactionEvent::Commit => AnsiTransactionManager::commit_transaction(conn),
        TransactionEvent::Rollback => AnsiTransactionManager::rollback_transaction(conn),
    });
}

/// Diesel's record of a test's transaction, which only `begin_test_transaction` can make.
#[cfg(feature = "testing")]
pub(crate) fn test_transaction<DB: Backend>() -> QueryResult<TransactionManagerStatus> {
    let instrumentation = &mut None::<Box<dyn Instrumentation>>;
    let conn = &mut Silent::<DB> {
        manager: AnsiTransactionManager::default(),
        instrumentation,
        backend: PhantomData,
    };
    conn.begin_test_transaction()?;
    Ok(std::mem::take(AnsiTransactionManager::transaction_manager_status_mut(conn)))
}

/// Tells Diesel how many transactions and savepoints are open, unless it takes the connection for broken.
pub(crate) fn set_depth(status: &mut TransactionManagerStatus, depth: u32) {
    let TransactionManagerStatus::Valid(status) = status else { return };
    let current = status.transaction_depth().map_or(0, u32::from);
    let step = if current < depth {
        TransactionDepthChange::IncreaseDepth
    } else {
        TransactionDepthChange::DecreaseDepth
    };
    // A step fails only below zero.
    (0..current.abs_diff(depth)).for_each(|_| drop(status.change_transaction_depth(step)));
}

struct Silent<'a, DB> {
    manager: AnsiTransactionManager,
    instrumentation: &'a mut dyn Instrumentation,
    backend: PhantomData<DB>,
}

impl<DB> ConnectionSealed for Silent<'_, DB> {}

impl<DB> SimpleConnection for Silent<'_, DB> {
    fn batch_execute(&mut self, _: &str) -> QueryResult<()> {
        Ok(())
    }
}

impl<DB: Backend> Connection for Silent<'_, DB> {
    type Backend = DB;
    type TransactionManager = AnsiTransactionManager;

    fn establish(url: &str) -> ConnectionResult<Self> {
        Err(ConnectionError::InvalidConnectionUrl(url.into()))
    }

    fn execute_returning_count<T>(&mut self, _: &T) -> QueryResult<usize> {
        Ok(0)
    }

    fn transaction_state(&mut self) -> &mut AnsiTransactionManager {
        &mut self.manager
    }

    fn instrumentation(&mut self) -> &mut dyn Instrumentation {
        self.instrumentation
    }

    fn set_instrumentation(&mut self, _: impl Instrumentation) {}

    fn set_prepared_statement_cache_size(&mut self, _: CacheSize) {}
}
