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
use crate::ops::once::{Claim, Receipt};
use crate::session::closure_error::TransactionError;
use crate::session::frame::Scope;
use crate::session::statement::Statement;
use crate::session::{Session, retried};
use crate::types::error::Error;

/// # Exactly once
impl<S> Policy<(), S> {
    /// As [`transaction`](Self::transaction), where only one call with this key can ever commit. Any other stores
    /// nothing, and gets the result that the first has recorded.
    ///
    /// The closure also runs for a repeat, and is then undone. A call that fails leaves the key unused. The same key with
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
    let (mut failed, mut earlier);
    let result = retried!(
        session,
        {
            (failed, earlier) = (None, None);
            Scope::Closure { writing: true }
        },
        async {
            let result = body::call(work, session, &mut (), &mut failed).await?;
            earlier = claim.store(session, &encode(&result)?).await.map_err(|error| match error {
                Error::Database(source) if session.dialect().was_rolled_back(&source) => Error::RolledBack,
                error => error,
            })?;
            if earlier.is_none() { Ok(result) } else { Err(Error::refusal()) }
        }
    );
    let (error, earlier) = match (result, earlier) {
        (Ok(result), _) => return Try::Settled(Ok(Once::First(result))),
        (Err(Error::OutcomeUnknown(source)), _) => return Try::InDoubt(source),
        (Err(error), Some(earlier)) => (error, Ok(Some(earlier))),
        // The cause may be the first call's own work: it has taken the last unit, or inserted the same order.
        (Err(error), None) => (error, Box::pin(find(session, claim)).await),
    };
    match earlier {
        Ok(Some(earlier)) => Try::Settled(decode(claim, &earlier).map_err(E::from)),
        Ok(None) => Try::Settled(Err(body::conclude(error, failed))),
        // A refusal would tell the caller that the work was not done, which we do not know.
        Err(unasked) if error.is_refusal() => Try::Unasked(unasked.into()),
        Err(_) => Try::Unasked(body::conclude(error, failed)),
    }
}

/// Gives what a key holds. Only an insert waits for a commit that is still on its way, so it tries one and undoes it.
async fn find<D: Driver>(session: &mut Session<'_, D>, claim: &Claim) -> Result<Option<Receipt>, Error> {
    #[cfg(feature = "named")]
    session.fences.clear();
    let mut found;
    let result = retried!(
        session,
        {
            found = None;
            Scope::Atomic
        },
        async {
            let earlier = claim.store(session, "").await?;
            let cluster = session.dialect().named_locks().is_cluster.filter(|_| earlier.is_none());
            if let Some(query) = cluster
                && Statement::new(query, "").run(session).await?.rows.iter().any(|&(_, count)| count > 0)
            {
                // An insert on another node collides with ours only if ours is committed.
                let delete = Statement::new("DELETE FROM diesel_lock_keys WHERE name = {name}", &claim.name);
                return delete.run(session).await.map(drop);
            }
            found = Some(earlier);
            Err(Error::refusal())
        }
    );
    found.map_or(result.map(|()| None), Ok)
}
