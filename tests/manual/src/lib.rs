//! The manual's examples as doctests. No other crate depends on this one, so an edit to a page rebuilds no other test.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/manual.rs"));

#[cfg(all(doctest, feature = "stores"))]
#[doc = include_str!("../../../docs/named-locks.md")]
struct NamedLocks;
