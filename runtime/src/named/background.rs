//! The one thread that keeps all named locks of a process alive.
//!
//! It runs a Tokio runtime of its own, so blocking callers need none, and a lease outlasts a caller's runtime that
//! is busy or shutting down.

use std::sync::LazyLock;
use std::time::Duration;

use futures_lite::future;
use tokio::runtime::{Builder, Runtime};

use super::Boxed;
use super::store::StoreError;
use crate::types::error::Error;

static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let runtime =
        Builder::new_multi_thread().worker_threads(1).thread_name("diesel-lock").enable_all().build()?;
    runtime.spawn(super::timer::run());
    Ok(runtime)
});

/// Each acquisition calls this first, so the other functions need not report that the runtime failed to start.
pub(super) fn runtime() -> Result<&'static Runtime, Error> {
    RUNTIME
        .as_ref()
        .map_err(|error| Error::Store(format!("the renewing thread did not start: {error}").into()))
}

pub(super) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = &*RUNTIME {
        runtime.spawn(task);
    }
}

/// Unlike Tokio's own `block_on`, this may be called from inside another runtime.
pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    let _context = RUNTIME.as_ref().map(Runtime::enter);
    // Inside a Tokio task, an exhausted budget would never be refilled.
    future::block_on(tokio::task::coop::unconstrained(work))
}

pub(super) fn sleep(duration: Duration) -> tokio::time::Sleep {
    let _context = RUNTIME.as_ref().map(Runtime::enter);
    tokio::time::sleep(duration)
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let expiry = async {
        sleep(limit).await;
        None
    };
    future::or(async { Some(work.await) }, expiry).await
}

/// Makes a request that goes on in the background if the caller is cancelled. Otherwise the release that follows
/// could overtake it.
pub(super) async fn request<T: 'static>(
    limit: Duration,
    request: impl Future<Output = Result<T, StoreError>> + Send + 'static,
) -> Result<T, StoreError> {
    struct Unfinished<T: 'static>(Option<Boxed<'static, Option<T>>>);

    impl<T> Drop for Unfinished<T> {
        fn drop(&mut self) {
            // A request that has panicked must not be polled again.
            if let Some(rest) = self.0.take().filter(|_| !std::thread::panicking()) {
                spawn(async { drop(rest.await) });
            }
        }
    }

    let mut unfinished = Unfinished(None);
    let reply = unfinished.0.insert(Box::pin(within(limit, Box::pin(request)))).await;
    unfinished.0 = None;
    reply.unwrap_or_else(|| Err(silence(limit)))
}

pub(super) fn silence(limit: Duration) -> StoreError {
    std::io::Error::new(std::io::ErrorKind::TimedOut, format!("no answer came within {limit:?}")).into()
}

/// Lends threads to a store whose client blocks: only a few, however many calls there are and however they hang.
pub(super) struct Threads(std::sync::Arc<tokio::sync::Semaphore>);

impl Threads {
    pub fn new() -> Self {
        Self(tokio::sync::Semaphore::new(8).into())
    }

    pub async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let permit = self.0.clone().acquire_owned().await;
        let call = runtime()?.spawn_blocking(move || {
            let _permit = permit;
            call()
        });
        call.await.map_err(|panic| Error::Store(panic.into()))
    }
}
