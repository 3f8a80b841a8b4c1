//! The SQL of named locks.
//!
//! In these templates `{name}`, `{id}` and `{number}` are bound, and `{now}` is the server's clock. Each SELECT gives a
//! string and an integer.

pub struct NamedLockSql {
    /// The types of a lock's name and of a holder's id, both of which must heed case, and what ends a CREATE TABLE.
    pub name_type: &'static str,
    pub id_type: &'static str,
    pub table_options: &'static str,
    /// The type of the result under an idempotency key, which holds 4,096 bytes of any UTF-8.
    pub result_type: &'static str,
    /// Milliseconds since 1970. It must not depend on the session's time zone, or stand still during a transaction.
    pub now: &'static str,
    /// Takes a lease of `{number}` milliseconds if it is free or ours.
    pub take: &'static str,
    /// The count of rows which shows that `take` has worked.
    pub taken_count: usize,
    /// The holder of a live lease, and how many milliseconds are left of it.
    pub holder: &'static str,
    pub release: &'static str,
    /// The statements that write a fence's token. They must fail rather than queue behind an old holder's transaction:
    /// a stamp that landed after its claim was given up would shut out the rightful holder.
    pub stamp: &'static [&'static str],
    /// Reads a fence's token, and keeps it from changing until the transaction ends.
    pub read_fence: &'static str,
    /// Gives a number above zero on a cluster whose locks stay on their node.
    pub is_cluster: Option<&'static str>,
    pub transaction_lock: TransactionLock,
}

/// How `lock_for_transaction` holds a name.
pub enum TransactionLock {
    /// A lock on a `{number}`. The first statement gives 1 if it got the lock at once, and the second waits for it.
    Advisory { try_lock: &'static str, lock: &'static str },
    /// The lock on the row that this statement writes.
    Row(&'static str),
    /// The write lock of the whole database, which this statement takes.
    Database(&'static str),
}

pub(super) const STANDARD_TAKE: &str = "INSERT INTO diesel_lock_leases AS lease (name, holder, expires_at) \
    VALUES ({name}, {id}, {now} + {number}) \
    ON CONFLICT (name) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at \
    WHERE lease.expires_at <= {now} OR lease.holder = excluded.holder";
pub(super) const STANDARD_HOLDER: &str =
    "SELECT holder, expires_at - {now} FROM diesel_lock_leases WHERE name = {name} AND expires_at > {now}";
pub(super) const STANDARD_RELEASE: &str =
    "UPDATE diesel_lock_leases SET expires_at = 0 WHERE name = {name} AND holder = {id}";
