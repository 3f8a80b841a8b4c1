//! Hears of releases on PostgreSQL, on one connection per [`Table`](super::table::Table) while it has waiters.

#![allow(dead_code, unused_variables, reason = "which pools can listen depends on five features")]

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::named::notifier::Notifier;
use crate::named::store::StoreError;
use crate::named::{Boxed, background};

const LISTEN: &str = "LISTEN diesel_lock";
/// How long the connection is kept after the last waiter, and the pause before another is tried.
const LINGER: Duration = Duration::from_secs(1);

type Listen = Box<dyn Fn(Arc<Listener>) -> Boxed<'static, Result<(), StoreError>> + Send + Sync>;

pub(super) struct Listener {
    listen: Listen,
    notifier: Notifier,
    started: AtomicBool,
    listening: AtomicBool,
}

impl Listener {
    /// Notifications belong to no trait of Diesel's, so only the pools of its own connection types are known.
    pub fn of(pool: &dyn Any, notifier: &Notifier) -> Option<Arc<Self>> {
        let kinds: &[fn(&dyn Any) -> Option<Listen>] = &[
            #[cfg(feature = "named-libpq")]
            blocking::of_r2d2,
            #[cfg(all(feature = "postgres", feature = "deadpool"))]
            asynchronous::of_deadpool,
            #[cfg(all(feature = "postgres", feature = "bb8"))]
            asynchronous::of_bb8,
        ];
        let listen = kinds.iter().find_map(|kind| kind(pool))?;
        Some(Arc::new(Self {
            listen,
            notifier: notifier.clone(),
            started: false.into(),
            listening: false.into(),
        }))
    }

    pub fn is_listening(&self) -> bool {
        self.listening.load(SeqCst)
    }

    pub fn start(self: &Arc<Self>) {
        if self.started.swap(true, SeqCst) {
            return;
        }
        let listener = self.clone();
        background::spawn(async move {
            // After a failure the waiters poll, and their own statements report what is wrong.
            drop((listener.listen)(listener.clone()).await);
            listener.listening.store(false, SeqCst);
            listener.notifier.interrupt();
            background::sleep(LINGER).await;
            listener.started.store(false, SeqCst);
        });
    }

    /// Notes that LISTEN has run, and says whether there has been a waiter lately.
    fn is_needed(&self, last_needed: &mut Instant) -> bool {
        self.listening.store(true, SeqCst);
        if !self.notifier.is_empty() {
            *last_needed = Instant::now();
        }
        last_needed.elapsed() < LINGER
    }
}

#[cfg(feature = "named-libpq")]
mod blocking {
    use diesel::PgConnection;
    use diesel::connection::SimpleConnection;
    use diesel::r2d2::ConnectionManager;

    use super::*;

    type Pool = diesel::r2d2::Pool<ConnectionManager<PgConnection>>;

    /// Diesel cannot block until a notification comes, so the socket is read this often. The server sees nothing.
    const READ_EVERY: Duration = Duration::from_millis(2);

    pub fn of_r2d2(pool: &dyn Any) -> Option<Listen> {
        let pool = pool.downcast_ref::<Pool>()?.clone();
        Some(Box::new(move |listener| {
            let pool = pool.clone();
            Box::pin(async { tokio::task::spawn_blocking(move || listen(&pool, &listener)).await? })
        }))
    }

    /// r2d2 opens no connection outside its pool, so we borrow one, and give it back when the pool runs out.
    fn listen(pool: &Pool, listener: &Listener) -> Result<(), StoreError> {
        let has_spare = || {
            let state = pool.state();
            state.idle_connections > 0 || state.connections < pool.max_size()
        };
        let (mut conn, mut last_needed) = (pool.get_timeout(LINGER)?, Instant::now());
        conn.batch_execute(LISTEN)?;
        while has_spare() && listener.is_needed(&mut last_needed) {
            for notification in conn.notifications_iter() {
                listener.notifier.notify(&notification?.payload);
            }
            std::thread::sleep(READ_EVERY);
        }
        conn.batch_execute("UNLISTEN diesel_lock")?;
        conn.notifications_iter().try_for_each(|notification| notification.map(drop))?;
        Ok(())
    }
}

#[cfg(all(feature = "postgres", any(feature = "deadpool", feature = "bb8")))]
mod asynchronous {
    use diesel_async::pooled_connection::AsyncDieselConnectionManager;
    use diesel_async::{AsyncPgConnection, SimpleAsyncConnection};
    use futures_lite::StreamExt;

    use super::*;

    type Manager = AsyncDieselConnectionManager<AsyncPgConnection>;

    #[cfg(feature = "deadpool")]
    pub fn of_deadpool(pool: &dyn Any) -> Option<Listen> {
        let pool = pool.downcast_ref::<deadpool::managed::Pool<Manager>>()?.clone();
        Some(Box::new(move |listener| {
            let pool = pool.clone();
            Box::pin(async move {
                listen(deadpool::managed::Manager::create(pool.manager()).await?, &listener).await
            })
        }))
    }

    #[cfg(feature = "bb8")]
    pub fn of_bb8(pool: &dyn Any) -> Option<Listen> {
        let pool = pool.downcast_ref::<bb8::Pool<Manager>>()?.clone();
        Some(Box::new(move |listener| {
            let pool = pool.clone();
            Box::pin(async move { listen(pool.dedicated_connection().await?, &listener).await })
        }))
    }

    async fn listen(mut conn: AsyncPgConnection, listener: &Listener) -> Result<(), StoreError> {
        conn.batch_execute(LISTEN).await?;
        let (mut notifications, mut last_needed) =
            (std::pin::pin!(conn.notifications_stream()), Instant::now());
        while listener.is_needed(&mut last_needed) {
            match background::within(LINGER / 2, notifications.next()).await {
                Some(Some(notification)) => listener.notifier.notify(&notification?.payload),
                Some(None) => break,
                None => {}
            }
        }
        Ok(())
    }
}
