//! Makes a transaction or a combined call happen once, however often it is repeated.
//!
//! Make a [`Key`], and pass it to [`Policy::transaction_once`](crate::Policy::transaction_once), to its form for a pool,
//! or to the combiner's `modify_once`. The keys are kept in the table that
//! [`migration::idempotency_table`](crate::migration::idempotency_table) creates.

#[cfg(any(feature = "r2d2", feature = "deadpool", feature = "bb8"))]
mod pooled;
mod prune;
mod transaction;

use std::fmt::Display;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

pub use self::prune::prune;
#[cfg(feature = "async")]
pub use self::prune::prune_async;
use crate::ops::once::{Claim, Receipt};
use crate::types::error::Error;

const MAX_KEY_BYTES: usize = 255;
const MAX_RESULT_BYTES: usize = 4096;

/// An idempotency key, with the request that it was sent with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    name: String,
    request: String,
}

impl Key {
    /// `owner` is whoever chose the key, such as a tenant or a user. The keys of different owners never meet, so nobody
    /// can read another's result. `key` has from 1 to 255 bytes.
    ///
    /// `request` is everything that decides what the call does, the operation included. Only a hash of its JSON is
    /// stored, in which the order of a map's or a struct's fields does not count.
    pub fn new(owner: impl Display, key: &str, request: &impl Serialize) -> Result<Self, Error> {
        if key.is_empty() || key.len() > MAX_KEY_BYTES {
            return Err(Error::Invalid("an idempotency key must have from 1 to 255 bytes"));
        }
        let mut request = serde_json::to_value(request)
            .map_err(|_| Error::Invalid("the request of an idempotency key cannot be written as JSON"))?;
        request.sort_all_objects();
        Ok(Self {
            name: digest(&format!("{}:{key}{owner}", key.len())),
            request: digest(&request.to_string()),
        })
    }

    pub(crate) fn claim(&self) -> Claim {
        Claim::new(&self.name, &self.request)
    }
}

fn digest(text: &str) -> String {
    let digits = Sha256::digest(text).into_iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}

/// The outcome of a call with an idempotency key.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "after a repeat nothing was written"]
pub enum Once<T> {
    /// This call did the work, and this is its result.
    First(T),
    /// An earlier call did the work, and recorded this result. This call stored nothing.
    Repeat(T),
}

impl<T> Once<T> {
    /// The result, whichever call did the work.
    pub fn into_inner(self) -> T {
        let (Self::First(result) | Self::Repeat(result)) = self;
        result
    }

    /// This call's result, or as the error that of the earlier one.
    pub fn into_result(self) -> Result<T, T> {
        match self {
            Self::First(result) => Ok(result),
            Self::Repeat(result) => Err(result),
        }
    }
}

/// A result as it is stored. One that a repeat could not read is refused now, while nothing is committed.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(result: &T) -> Result<String, Error> {
    match serde_json::to_string(result) {
        Ok(json) if json.len() > MAX_RESULT_BYTES => Err(Error::Invalid(
            "the result under an idempotency key may have 4,096 bytes of JSON; return an id, and load the rest by it",
        )),
        Ok(json) if serde_json::from_str::<T>(&json).is_ok() => Ok(json),
        _ => Err(Error::Invalid(
            "the result under an idempotency key cannot be written as JSON and read again",
        )),
    }
}

/// The outcome of a call whose key holds this receipt.
pub(crate) fn decode<T: DeserializeOwned>(claim: &Claim, receipt: &Receipt) -> Result<Once<T>, Error> {
    if receipt.request != claim.request {
        return Err(Error::KeyReused);
    }
    let result = serde_json::from_str(&receipt.result).map_err(|_| {
        Error::Invalid(
            "the work under this idempotency key is done, but its recorded result is of another type",
        )
    })?;
    Ok(if receipt.caller == claim.caller { Once::First(result) } else { Once::Repeat(result) })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn the_stored_form_is_the_documented_one() {
        let key = Key::new(7, "a", &HashMap::from([("b", 1), ("a", 2)])).unwrap();
        assert_eq!(key, Key { name: digest("1:a7"), request: digest(r#"{"a":2,"b":1}"#) });
        assert_eq!(digest("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    }

    #[test]
    fn no_two_owners_share_a_key() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(3), HashMap::new());
        let mut word =
            || (0..random.usize(1..4)).filter_map(|_| random.choice(['1', '2', ':'])).collect::<String>();
        for _ in 0..5_000 {
            let pair = (word(), word());
            assert_eq!(
                *seen.entry(Key::new(&pair.0, &pair.1, &()).unwrap().name).or_insert(pair.clone()),
                pair
            );
        }
    }

    #[test]
    fn what_is_too_long_or_unreadable_is_refused() {
        assert!(Key::new(1, &"k".repeat(255), &()).is_ok() && encode(&"r".repeat(4094)).is_ok());
        assert!(["", &"k".repeat(256)].iter().all(|key| Key::new(1, key, &()).is_err()));
        assert!(encode(&"r".repeat(4095)).is_err() && encode(&f64::NAN).is_err());
    }
}
