//! A transaction that carries an idempotency key.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Key, Once, decode, encode};
use crate::driver::Driver;
use crate::driver::blocking::LockConnection;
use crate::model::filters::Filters;
use crate::model::policy::Policy;
#[cfg(feature = "async")]
use crate::ops::body::asynchronous::SendFn;
use crate::ops::body::{self, Body, Work};
use crate::ops::once::Claim;
use crate::session::closure_error::TransactionError;
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::types::error::Error;

/// # Exactly once
impl<S> Policy<(), S> {
    /// As [`transaction`](Self::transaction), where only one call with this key can ever commit. Any other stores
    /// nothing, and gets the result that the first has recorded.
    ///
    /// The closure does not run for a repeat. A call that fails leaves the key unused. The same key with
    /// another request fails with [`Error::KeyReused`]. After [`Error::OutcomeUnknown`], repeat the call on a new
    /// connection, or let `transaction_once_pooled` do so.
    pub fn transaction_once<C: LockConnection, R, E: From<Error> + TransactionError<Kind>, Kind>(
        self,
        conn: &mut C,
        key: &Key,
        work: impl Fn(&mut C) -> Result<R, E>,
    ) -> Result<Once<R>, E>
    where
        S: Filters<C::Backend>,
        R: Serialize + DeserializeOwned,
    {
        let (options, work) = (self.into_transaction_options(), Work::<_, Kind, false>::new(work));
        run!(blocking, NAME, "", conn, options, run, claim = key.claim(), work = work)
    }

    /// The async twin of [`transaction_once`](Self::transaction_once).
    #[cfg(feature = "async")]
    pub fn transaction_once_async<C: crate::driver::asynchronous::AsyncLockConnection, F, R, E, Kind>(
        self,
        conn: &mut C,
        key: &Key,
        work: F,
    ) -> impl Future<Output = Result<Once<R>, E>> + Send
    where
        S: Filters<C::Backend>,
        for<'r> F: AsyncFnOnce(&'r mut C) -> Result<R, E> + SendFn<&'r mut C, Result<R, E>> + Clone + Send,
        R: Serialize + DeserializeOwned + Send,
        E: From<Error> + TransactionError<Kind> + Send,
    {
        let work = Work::<_, Kind, false>::new(work);
        run!(
            asynchronous,
            NAME,
            "",
            conn,
            self.into_transaction_options(),
            run,
            claim = key.claim(),
            work = work
        )
    }
}

pub(super) const NAME: &str = "transaction_once";

pub(super) enum Try<R, E> {
    /// The database has said whether the key is stored.
    Settled(Result<Once<R>, E>),
    /// It could not be asked. This try has stored nothing.
    Unasked(E),
    /// This try's commit was not answered.
    InDoubt(diesel::result::Error),
}

async fn run<B: Body<D, (), R, E>, D: Driver, R: Serialize + DeserializeOwned, E: From<Error>>(
    session: &mut Session<'_, D>,
    claim: Claim,
    mut work: B,
) -> Result<Once<R>, E> {
    match try_once(session, &claim, &mut work).await {
        Try::Settled(result) => result,
        Try::Unasked(error) => Err(error),
        Try::InDoubt(source) => Err(Error::OutcomeUnknown(source).into()),
    }
}

pub(super) async fn try_once<
    B: Body<D, (), R, E>,
    D: Driver,
    R: Serialize + DeserializeOwned,
    E: From<Error>,
>(
    session: &mut Session<'_, D>,
    claim: &Claim,
    work: &mut B,
) -> Try<R, E> {
    session.retry.rereads = true;
    // A repeat gets its result even if the lock has ended since the first call.
    #[cfg(feature = "named")]
    {
        session.checks_fences_late = true;
    }
    // The second is what the key held, once the database has said.
    let (mut failed, mut earlier);
    let result = retried!(
        session,
        {
            (failed, earlier) = (None, None);
            Scope::Closure { writing: true }
        },
        async {
            if earlier.insert(claim.store(session, "").await?).is_some() {
                return Err(Error::refusal());
            }
            #[cfg(feature = "named")]
            session.check_fences().await?;
            let result = body::call(work, session, &mut (), &mut failed).await?;
            session.before_commit = Some(claim.record(&session.syntax().lexical, &encode(&result)?));
            Ok(result)
        }
    );
    match (result, earlier) {
        (Ok(result), _) => Try::Settled(Ok(Once::First(result))),
        (Err(Error::OutcomeUnknown(source)), _) => Try::InDoubt(source),
        (Err(_), Some(Some(earlier))) => Try::Settled(decode(claim, &earlier).map_err(E::from)),
        (Err(error), Some(None)) => Try::Settled(Err(body::conclude(error, failed))),
        (Err(error), None) => Try::Unasked(error.into()),
    }
}
