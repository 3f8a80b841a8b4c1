//! The stores outside the database, each behind the feature of its name.

#[cfg(feature = "etcd")]
pub(super) mod etcd;
#[cfg(feature = "memcached")]
pub(super) mod memcached;
#[cfg(feature = "redis")]
pub(super) mod redis;
#[cfg(feature = "zookeeper")]
pub(super) mod zookeeper;
