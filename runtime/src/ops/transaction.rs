//! Runs any closure in a transaction, and again after a conflict.

use super::body::{self, Body};
use crate::driver::Driver;
use crate::session::frame::Scope;
use crate::session::{Session, retried};
use crate::types::error::Error;

pub(crate) async fn run<B: Body<D, (), T, E>, D: Driver, T, E: From<Error>>(
    session: &mut Session<'_, D>,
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
        body::call(&mut body, session, &mut (), &mut failed)
    );
    result.map_err(|error| body::conclude(error, failed))
}
