//! The idempotency keys of a round.
//!
//! A call with a key holds its row's lock, as any earlier call with the same request did until its commit. So the key is
//! either visible by now, or not stored.

use std::collections::HashMap;

use crate::combiner::job::Job;
use crate::driver::Driver;
use crate::model::Versioned;
use crate::ops::once::{self, Claim, Receipt};
use crate::session::Session;
use crate::types::error::Error;

/// Several keys share one read before the closures and one insert after them. A lone key needs no read, because its
/// insert comes before its call's other writes and shows whether it is taken.
#[derive(Default)]
pub(super) struct Keys {
    /// The keys that are stored or will be, if they were all read first.
    known: Option<HashMap<String, Receipt>>,
    new: Vec<(String, Receipt)>,
}

impl Keys {
    pub async fn read<M: Versioned, D: Driver>(
        session: &mut Session<'_, D>,
        jobs: &mut [Job<M, D::Backend>],
    ) -> Result<Self, Error> {
        let names: Vec<_> = jobs.iter().filter_map(|job| Some(job.claim.as_ref()?.name.clone())).collect();
        if names.len() < 2 {
            return Ok(Self::default());
        }
        Ok(Self { known: Some(once::look_up(session, &names).await?.into_iter().collect()), new: Vec::new() })
    }

    /// What is known of a key before its closure runs.
    pub fn earlier(&self, claim: &Claim) -> Option<Receipt> {
        self.known.as_ref()?.get(&claim.name).cloned()
    }

    /// Stores a key with its `result`, or only looks for it if the call has none. Gives what it holds if it is taken.
    pub async fn settle<D: Driver>(
        &mut self,
        session: &mut Session<'_, D>,
        claim: &Claim,
        result: Option<&str>,
    ) -> Result<Option<Receipt>, Error> {
        match (&mut self.known, result) {
            (None, Some(result)) => claim.store(session, result).await,
            (None, None) => Ok(once::look_up(session, std::slice::from_ref(&claim.name))
                .await?
                .pop()
                .map(|(_, stored)| stored)),
            (Some(known), Some(result)) => {
                known.insert(claim.name.clone(), claim.receipt(result.into()));
                self.new.push((claim.name.clone(), claim.receipt(result.into())));
                Ok(None)
            }
            (Some(_), None) => Ok(None),
        }
    }

    pub async fn write<D: Driver>(&mut self, session: &mut Session<'_, D>) -> Result<(), Error> {
        // In one order, two combiners cannot deadlock on them.
        self.new.sort_by(|a, b| a.0.cmp(&b.0));
        once::store_all(session, &self.new).await
    }
}
