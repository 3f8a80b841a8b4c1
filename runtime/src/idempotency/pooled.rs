//! Settles an unknown outcome by repeating the transaction on another connection.

use std::marker::PhantomData;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::transaction::{NAME, Try, try_once};
use super::{Key, Once};
use crate::driver::Driver;
#[cfg(any(feature = "deadpool", feature = "bb8"))]
use crate::driver::asynchronous::{Async, AsyncLockConnection};
use crate::driver::pool::Pool;
use crate::model::filters::Filters;
use crate::model::policy::Policy;
use crate::ops::body::Body;
#[cfg(any(feature = "deadpool", feature = "bb8"))]
use crate::ops::body::asynchronous::SendFn;
use crate::ops::body::pooled::PooledWork;
use crate::ops::once::Claim;
use crate::session::Session;
use crate::session::closure_error::TransactionError;
use crate::session::retry::backoff;
use crate::types::error::Error;
use crate::types::observe;

/// The longest pause between two tries while the database is away.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

impl<S: Clone> Policy<(), S> {
    /// As [`transaction_once`](Self::transaction_once), on a connection from the pool. If the reply to the commit is
    /// lost, it goes on with other connections until the database has said whether the work is stored.
    ///
    /// It fails with [`Error::OutcomeUnknown`] only if that takes longer than the [`deadline`](Self::deadline).
    #[cfg(feature = "r2d2")]
    pub fn transaction_once_pooled<Manager, C, R, E: From<Error> + TransactionError<Kind>, Kind>(
        self,
        pool: &diesel::r2d2::Pool<Manager>,
        key: &Key,
        work: impl Fn(&mut C) -> Result<R, E>,
    ) -> Result<Once<R>, E>
    where
        Manager: diesel::r2d2::ManageConnection<Connection = C>,
        C: crate::driver::blocking::LockConnection + 'static,
        S: Filters<C::Backend>,
        R: Serialize + DeserializeOwned,
    {
        let call = std::pin::pin!(settle(self, pool, key.claim(), PooledWork::<_, Kind>(work, PhantomData)));
        futures_lite::future::block_on(observe::call(NAME, "", call))
    }

    /// The async twin of `transaction_once_pooled`, for a pool of deadpool or bb8.
    #[cfg(any(feature = "deadpool", feature = "bb8"))]
    pub fn transaction_once_pooled_async<P, H, C, F, R, E, Kind>(
        self,
        pool: &P,
        key: &Key,
        work: F,
    ) -> impl Future<Output = Result<Once<R>, E>> + Send
    where
        P: Pool<Driver = Async<H>>,
        H: std::ops::DerefMut<Target = C> + Send,
        C: AsyncLockConnection + 'static,
        S: Filters<P::Backend>,
        for<'r> F: AsyncFnOnce(&'r mut C) -> Result<R, E> + SendFn<&'r mut C, Result<R, E>> + Clone + Send,
        R: Serialize + DeserializeOwned + Send,
        E: From<Error> + TransactionError<Kind> + Send,
    {
        observe::call(NAME, "", settle(self, pool, key.claim(), PooledWork::<_, Kind>(work, PhantomData)))
    }
}

async fn settle<S, P: Pool, B, R, E>(
    policy: Policy<(), S>,
    pool: &P,
    claim: Claim,
    mut work: B,
) -> Result<Once<R>, E>
where
    S: Filters<P::Backend> + Clone,
    B: Body<P::Driver, (), R, E>,
    R: Serialize + DeserializeOwned,
    E: From<Error>,
{
    let (deadline, mut tries, mut doubt) = (policy.settings.deadline, 0, None);
    // A call that has waited long for its locks still gets the whole time to settle.
    let mut since: Option<Instant> = None;
    let time_left = |since: Option<Instant>| since.map(|since| deadline.saturating_sub(since.elapsed()));
    loop {
        let outcome = match pool.checkout(time_left(since)).get().await {
            Ok(driver) => {
                let mut session = Session::new(driver, "", policy.clone().into_transaction_options());
                let outcome = try_once(&mut session, &claim, &mut work).await;
                if !matches!(outcome, Try::Settled(_)) && !session.dialect().is_embedded() {
                    // It may be dead, or lead to a server that is a standby by now.
                    session.discard_connection();
                }
                session.finish();
                outcome
            }
            Err(error) => Try::Unasked(error.into()),
        };
        let source = match (outcome, doubt.take()) {
            (Try::Settled(result), _) => return result,
            (Try::Unasked(error), None) => return Err(error),
            (Try::InDoubt(source), _) | (Try::Unasked(_), Some(source)) => source,
        };
        if tries > 0 && time_left(since).is_some_and(|left| left.is_zero()) {
            return Err(Error::OutcomeUnknown(source).into());
        }
        (doubt, since, tries) = (Some(source), since.or(Some(Instant::now())), tries + 1);
        P::Driver::sleep(backoff(tries, LONGEST_PAUSE), None).get().await;
    }
}
