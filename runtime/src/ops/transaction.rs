//! Runs any closure in a transaction, and again after a conflict.

use super::body::{self, Body};
use crate::driver::Driver;
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::types::error::Error;

/// What each attempt of a transaction checks before its closure runs.
pub(crate) trait Precondition {
    async fn check<D: Driver>(&self, _session: &mut Session<D>) -> Result<(), Error> {
        Ok(())
    }
}

impl Precondition for () {}

pub(crate) async fn run<B: Body<D, (), T, E>, D: Driver, T, E: From<Error>>(
    session: &mut Session<D>,
    precondition: &impl Precondition,
    mut body: B,
) -> Result<T, E> {
    session.retry.rereads = true;
    let mut failed;
    let result = retried!(
        session,
        {
            failed = None;
            Scope::Closure { writing: true }
        },
        async {
            precondition.check(session).await?;
            body::call(&mut body, session, &mut (), &mut failed).await
        }
    );
    result.map_err(|error| body::conclude(error, failed))
}
