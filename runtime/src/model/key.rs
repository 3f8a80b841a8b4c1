//! The ways to name a row.

use diesel::backend::Backend;

use super::Versioned;
use super::values::{Clause, Filter};

/// A value that names the key `K`: the key, a reference to it, or `&str` in place of `String`. In a pair, each part
/// can take any of these forms.
#[diagnostic::on_unimplemented(
    message = "the model's key is `{K}`, and `{Self}` does not convert to it",
    note = "pass the key itself or a reference to it; the parts of a key of three or more columns must be owned"
)]
pub trait IntoKey<K>: Send {
    /// The owned key.
    fn into_key(self) -> K;
}

impl<K: Send> IntoKey<K> for K {
    fn into_key(self) -> K {
        self
    }
}

macro_rules! into_key {
    ($([$($generics:tt)*] $from:ty => $key:ty: |$value:pat_param| $convert:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> IntoKey<$key> for $from {
            fn into_key(self) -> $key {
                let $value = self;
                $convert
            }
        }
    )*};
}

into_key! {
    [K: Clone + Sync] &K => K: |key| key.clone();
    [] &str => String: |key| key.into();
    [A: Clone + Sync, B: Clone + Sync] (&A, &B) => (A, B): |(a, b)| (a.clone(), b.clone());
    [A: Clone + Sync, B: Send] (&A, B) => (A, B): |(a, b)| (a.clone(), b);
    [A: Send, B: Clone + Sync] (A, &B) => (A, B): |(a, b)| (a, b.clone());
    [A: Clone + Sync] (&A, &str) => (A, String): |(a, b)| (a.clone(), b.into());
    [B: Clone + Sync] (&str, &B) => (String, B): |(a, b)| (a.into(), b.clone());
    [A: Send] (A, &str) => (A, String): |(a, b)| (a, b.into());
    [B: Send] (&str, B) => (String, B): |(a, b)| (a.into(), b);
    [] (&str, &str) => (String, String): |(a, b)| (a.into(), b.into());
}

pub(crate) fn id<M: Versioned>(key: impl IntoKey<M::Key>) -> M::Id {
    M::id_from(key.into_key())
}

/// Chooses the row for `modify` and its kin by a filter, in place of a key.
///
/// Exactly one row must match. Outside a transaction its key is found first and the filter is checked again
/// under the lock, so that InnoDB does not lock every row that it scans.
pub fn matching<F>(filter: F) -> Matching<F> {
    Matching(filter)
}

/// The result of [`matching`].
#[derive(Debug, Clone, Copy)]
pub struct Matching<F>(F);

/// The row that `modify` and its kin work on: a key, or [`matching`] a filter. The compiler infers `Marker`.
pub trait Target<M: Versioned, DB: Backend, Marker>: Send {
    #[doc(hidden)]
    fn locate<'a>(self) -> Locate<'a, M::Id, DB>
    where
        Self: 'a;
}

pub enum Locate<'a, Id, DB> {
    Key(Id),
    Filter(Clause<'a, DB>),
}

pub struct ByKey;
pub struct ByFilter;

impl<M: Versioned, DB: Backend, K: IntoKey<M::Key>> Target<M, DB, ByKey> for K {
    fn locate<'a>(self) -> Locate<'a, M::Id, DB>
    where
        Self: 'a,
    {
        Locate::Key(id::<M>(self))
    }
}

impl<M: Versioned, DB: Backend, F: Filter<M, DB>> Target<M, DB, ByFilter> for Matching<F> {
    fn locate<'a>(self) -> Locate<'a, M::Id, DB>
    where
        Self: 'a,
    {
        Locate::Filter(Box::new(self.0))
    }
}
