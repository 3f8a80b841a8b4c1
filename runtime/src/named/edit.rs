//! Locks that outlive a request.
//!
//! The fence's row holds the token and the end of the lock. The owner has no room there, and so is in the name of a row
//! of `diesel_lock_leases` that holds the same token.

use std::time::{Duration, SystemTime};

use super::database::timed::{self, advise_migration, millis, row_name};
use super::name;
use crate::driver::Driver;
use crate::driver::blocking::LockConnection;
use crate::model::Versioned;
use crate::model::filters::{Filters, NamesTenant};
use crate::model::key::{self, IntoKey};
use crate::model::policy::Policy;
use crate::model::probe::Shown;
use crate::model::values::Record;
use crate::ops::read::{self, Which};
use crate::session::frame::Scope;
use crate::session::statement::{self, Statement};
use crate::session::{Session, retried};
use crate::types::error::Error;
use crate::types::fence::{Check, Fence, Proof};
use crate::types::settings::Settings;

const MAX_OWNER_BYTES: usize = 200;

const ADD_OWNER: &str = "INSERT INTO diesel_lock_leases (name, holder, expires_at) VALUES ({name}, {id}, {until}){unless_present}";
const SET_OWNER: &str =
    "UPDATE diesel_lock_leases SET holder = {id}, expires_at = {until} WHERE name = {name}";
const RENEW: &str = "UPDATE diesel_lock_fences SET stamped_at = {now} + {number} \
    WHERE name = {name} AND token = {id} AND stamped_at > {now}";
const RELEASE: &str = "UPDATE diesel_lock_fences SET stamped_at = 0 WHERE name = {name} AND token = {id} AND stamped_at > {now}";
/// The names of a lock's owners lie between its own name with a slash and with the next character, which is a zero.
const HOLDER: &str = "SELECT COALESCE(lease.name, ''), CAST(fence.stamped_at AS CHAR(20)) \
    FROM diesel_lock_fences AS fence LEFT JOIN diesel_lock_leases AS lease \
    ON lease.name > {first} AND lease.name < {last} AND lease.holder = fence.token \
    WHERE fence.name = {name} AND fence.stamped_at > {now}";

/// A lock that one owner holds for a fixed time, such as a document that an editor has checked out.
///
/// This value is only the lock's name. Nothing renews it in the background, and any process that has its token can renew
/// it, release it or [save under it](Self::with_token). It does not keep out a write that is made without a token. It
/// needs the tables of [`lock_tables`](crate::migration::lock_tables), and never touches the row that it is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EditLock {
    name: String,
}

/// Who holds an edit lock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holder {
    /// The owner, as it was given.
    pub owner: String,
    /// When the lock ends unless it is renewed, by the database's clock.
    pub until: SystemTime,
}

/// Declares calls of an edit lock together with their async twins.
macro_rules! calls_of_lock {
    ($($(#[$doc:meta])* fn $name:ident / $twin:ident ($($param:ident: $type:ty),*) -> $output:ty { $($run:tt)* })*) => {$(
        $(#[$doc])*
        pub fn $name<C: LockConnection>(&self, conn: &mut C, $($param: $type),*) -> Result<$output, Error> {
            let lock = &self.name;
            calls_of_lock!(@run blocking, $name, conn, lock, $($run)*).map_err(advise_migration)
        }

        #[doc = concat!("The async twin of [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        #[cfg(feature = "async")]
        pub fn $twin<C: crate::driver::asynchronous::AsyncLockConnection>(
            &self,
            conn: &mut C,
            $($param: $type),*
        ) -> impl Future<Output = Result<$output, Error>> + Send {
            let lock = &self.name;
            let call = calls_of_lock!(@run asynchronous, $name, conn, lock, $($run)*);
            async { call.await.map_err(advise_migration) }
        }
    )*};
    (@run $flavor:ident, $name:ident, $conn:ident, $lock:ident, $op:path $(, $arg:ident = $value:expr)*) => {
        run!($flavor, concat!("edit_lock_", stringify!($name)), "", $conn, Settings::DEFAULT, $op, lock = $lock $(, $arg = $value)*)
    };
}

impl EditLock {
    /// The edit lock of this name, which has from 1 to 255 bytes. These names are apart from those of
    /// [`Locks`](super::Locks). [`Policy::edit_lock`] gives the lock of a row.
    pub fn named(name: &str) -> Result<Self, Error> {
        Ok(Self { name: row_name("edit", &name::key(name)?) })
    }

    calls_of_lock! {
        /// Takes the lock for `duration`, and gives its token. If anyone holds it, even the same owner, this fails with
        /// [`Error::Busy`]. The owner is for others to see, and has from 1 to 200 bytes.
        fn take / take_async (owner: &str, duration: Duration) -> String {
            take, owner = owner, duration = duration, takes_over = false
        }

        /// As `take`, whoever holds the lock. It waits for a save under the old token, which is refused from then on.
        fn take_over / take_over_async (owner: &str, duration: Duration) -> String {
            take, owner = owner, duration = duration, takes_over = true
        }

        /// Makes the lock end `duration` from now. It fails with [`Error::LockLost`] if the token no longer holds it.
        fn renew / renew_async (token: &str, duration: Duration) -> () {
            change, sql = RENEW, token = token, number = millis(duration)
        }

        /// Ends the lock. It fails with [`Error::LockLost`] if the token no longer holds it.
        fn release / release_async (token: &str) -> () { change, sql = RELEASE, token = token, number = Ok(0) }

        /// Says who holds the lock and until when, without its token.
        fn holder / holder_async () -> Option<Holder> { holder }
    }

    /// The lock together with a token, for [`Policy::fenced_by`].
    pub fn with_token(&self, token: &str) -> impl Fence + Clone + use<> {
        Token { lock: self.name.clone(), token: token.into() }
    }
}

#[derive(Clone)]
struct Token {
    lock: String,
    token: String,
}

impl Fence for Token {
    fn proof(&self) -> Result<Proof<'_>, Error> {
        Ok(Proof { name: &self.lock, token: checked(&self.token)?, check: Check::Timed })
    }
}

/// A token comes from a client, and a server may refuse some text with an error of its own.
fn checked(token: &str) -> Result<&str, Error> {
    (token.len() == 32 && token.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some(token)
        .ok_or(Error::LockLost)
}

/// # Edit locks
impl<M: Versioned, S, T> Policy<M, S, T> {
    methods! { M,
        /// Gives the [`EditLock`] of a row, without taking it. It reads the row, so that a lock outside the scope is
        /// [`NotFound`](Error::NotFound) too. Each part of the key must be `Display`.
        pub fn edit_lock / edit_lock_async [] (self, conn: &mut C, key: impl IntoKey<M::Key>) -> EditLock
        where [S: Filters<C::Backend>, T: NamesTenant<M::Tenant>] {
            conn, self.into_options(), of_row::<M, _>, id = key::id::<M>(key)
        }
    }
}

async fn of_row<M: Record<D::Backend>, D: Driver>(
    session: &mut Session<'_, D>,
    id: M::Id,
) -> Result<EditLock, Error> {
    session.recall::<M>().await?;
    // Under a collation several keys name one row, so the stored one counts.
    let id = M::id_of(&read::only(retried!(
        session,
        Scope::Bare,
        read::fresh::<M, D>(session, Which::Key(&id))
    )?)?);
    if session.may_meet_twins() {
        return Err(Error::Invalid(
            "no unique index covers the key, so the rows of two tenants could share this lock; put the tenant into \
             `primary_key(..)`, or into the name for `EditLock::named`",
        ));
    }
    let table = (M::LAYOUT.table)();
    let mut parts = vec![name::encode(table.schema.unwrap_or_default()), name::encode(table.name)];
    for index in 0..M::LAYOUT.keys.len() {
        let Shown::Value(part) = M::show_key(&id, index) else {
            return Err(Error::Invalid(
                "the edit lock of a row needs a key that is `Display`; use `EditLock::named`",
            ));
        };
        parts.push(name::encode(&part.to_string()));
    }
    Ok(EditLock { name: row_name("edit", &parts.join("/")) })
}

async fn take<D: Driver>(
    session: &mut Session<'_, D>,
    lock: &str,
    owner: &str,
    duration: Duration,
    takes_over: bool,
) -> Result<String, Error> {
    if owner.is_empty() || owner.len() > MAX_OWNER_BYTES {
        return Err(Error::Invalid("the owner of an edit lock must have from 1 to 200 bytes"));
    }
    let (duration, token, lease) =
        (millis(duration)?, name::random_id(), format!("{lock}/{}", name::encode(owner)));
    retried!(session, Scope::Atomic, async {
        let now = statement::now(session).await?;
        let (ended, until) = (if takes_over { i64::MAX } else { now }, now + duration);
        if !timed::claim(session, lock, &token, [ended, until]).await? {
            return Err(Error::Busy);
        }
        let [add, set] = [ADD_OWNER, SET_OWNER]
            .map(|sql| Statement::new(sql, &lease).text("id", &token).number("until", until));
        // The second insert is for a row that has been pruned meanwhile.
        let _ =
            add.insert(session).await? || set.run(session).await?.count > 0 || add.insert(session).await?;
        Ok(())
    })?;
    Ok(token)
}

async fn change<D: Driver>(
    session: &mut Session<'_, D>,
    lock: &str,
    sql: &'static str,
    token: &str,
    number: Result<i64, Error>,
) -> Result<(), Error> {
    let update = Statement::new(sql, lock).number("number", number?).text("id", checked(token)?);
    // Beginning a transaction refuses a connection on which the update would not be committed.
    let count = retried!(session, Scope::Reread, update.run(session))?.count;
    if count > 0 { Ok(()) } else { Err(Error::LockLost) }
}

async fn holder<D: Driver>(session: &mut Session<'_, D>, lock: &str) -> Result<Option<Holder>, Error> {
    let first = format!("{lock}/");
    let query = Statement::new(HOLDER, lock).text("first", &first).text("last", &format!("{lock}0"));
    let Some([lease, until, _]) = retried!(session, Scope::Bare, query.strings(session))?.pop() else {
        return Ok(None);
    };
    Ok(Some(Holder {
        owner: name::decode(lease.strip_prefix(&first).unwrap_or_default()),
        until: SystemTime::UNIX_EPOCH + Duration::from_millis(statement::number(&until)?.unsigned_abs()),
    }))
}
