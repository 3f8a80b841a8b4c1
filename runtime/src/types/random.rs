//! Random numbers that a user's `fastrand::seed` cannot make repeat.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

/// A new generator, which has nothing in common with fastrand's shared one.
pub(crate) fn generator() -> fastrand::Rng {
    thread_local!(static SEED: Cell<u64> = Cell::new(RandomState::new().hash_one(())));
    let mut source = fastrand::Rng::with_seed(SEED.get());
    let generator = source.fork();
    SEED.set(source.get_seed());
    generator
}
