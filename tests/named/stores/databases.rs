//! The lock table and transaction locks on the servers.

use diesel::connection::{CacheSize, SimpleConnection};
use diesel::prelude::*;
use diesel::r2d2::{ConnectionManager, CustomizeConnection, Pool, R2D2Connection};
use diesel::sql_types::BigInt;
use diesel_async::pooled_connection::{AsyncDieselConnectionManager, bb8};
use diesel_lock::Error;
use diesel_lock::named::{Table, lock_for_transaction};
use diesel_lock_supervisor::{Database, Server, eventually};
use diesel_lock_tests::block_on;

use super::*;
use crate::fixture::{LEASE, Setup, assert_fails};
use crate::{CONNECTIONS, mariadb_sync, mysql_sync, postgres_async, postgres_sync};

/// Runs on each new connection.
#[derive(Debug)]
struct OnConnect(&'static str);

impl<C: Connection> CustomizeConnection<C, diesel::r2d2::Error> for OnConnect {
    fn on_acquire(&self, conn: &mut C) -> Result<(), diesel::r2d2::Error> {
        // PgBouncer 1.18 cannot follow prepared statements.
        conn.set_prepared_statement_cache_size(CacheSize::Disabled);
        conn.batch_execute(self.0).map_err(diesel::r2d2::Error::QueryError)
    }
}

fn pool<C: R2D2Connection + 'static>(url: &str, size: u32, sql: &'static str) -> Pool<ConnectionManager<C>> {
    let builder = Pool::builder().max_size(size).connection_customizer(Box::new(OnConnect(sql)));
    builder.build(ConnectionManager::new(url)).unwrap()
}

fn number(conn: &mut PgConnection, query: &str) -> i64 {
    diesel::select(diesel::dsl::sql::<BigInt>(&format!("({query})"))).get_result(conn).unwrap()
}

#[test]
fn the_table_takes_one_statement_each_way() {
    // The blocking drivers of MySQL and MariaDB are left out: they have round trips of their own.
    for connections in CONNECTIONS[2..].iter().filter(|each| each.is_async || !each.kind.is_innodb()) {
        let fixture = Fixture::new(Backing::Table, *connections);
        for (fenced, statements) in [(false, 2), (true, if connections.kind.is_innodb() { 4 } else { 3 })] {
            let locks = |url: &str| Setup { url: url.into(), fenced, ..fixture.setup.clone() }.locks();
            assert_eq!(round_trips(&fixture.url, locks), statements, "{}", connections.name);
        }
    }
}

/// With polling, the waiter would make about 20 round trips in each half second.
fn assert_woken(fixture: &Fixture, locks: impl FnOnce(&str) -> Locks) {
    let (relay, guard) = (Relay::new(&fixture.url, Duration::ZERO), fixture.hold(&fixture.locks(), "job"));
    let waiter = locks(&relay.url);
    let waiter = std::thread::spawn(move || waiter.acquire("job", PATIENCE));
    let round_trips_within = |time| {
        let before = relay.round_trips();
        std::thread::sleep(time);
        relay.round_trips() - before
    };
    eventually("the waiter is quiet", || {
        relay.round_trips() > 0 && round_trips_within(Duration::from_millis(500)) == 0
    });
    // Right after one of its rare looks, nothing but a notification can wake it within a second.
    eventually("the waiter looks", || round_trips_within(Duration::from_millis(50)) > 0);
    guard.release().unwrap();
    assert!(round_trips_within(Duration::from_secs(1)) > 0 && waiter.is_finished());
    drop(waiter.join().unwrap().unwrap());
}

#[test]
fn postgres_wakes_the_waiters_of_each_pool() {
    for connections in [postgres_sync::CONNECTIONS, postgres_async::CONNECTIONS] {
        let fixture = Fixture::new(Backing::Table, connections);
        assert_woken(&fixture, |url| Setup { url: url.into(), ..fixture.setup.clone() }.locks());
    }
    assert_woken(&Fixture::new(Backing::Table, postgres_async::CONNECTIONS), |url| {
        let manager = AsyncDieselConnectionManager::<diesel_async::AsyncPgConnection>::new(url);
        Locks::new(block_on(bb8::Pool::builder().build(manager)).unwrap())
    });
}

#[test]
fn listening_does_not_starve_a_pool_of_one() {
    let fixture = Fixture::new(Backing::Table, postgres_sync::CONNECTIONS);
    let locks = Locks::new(pool::<PgConnection>(&fixture.url, 1, "SELECT 1")).lease(Duration::from_secs(2));
    let guard = fixture.hold(&locks, "job");
    assert_fails!(locks.acquire("job", Duration::from_millis(2500)), Error::Busy);
    guard.release().unwrap();
}

/// ShedLock 1876: an expiry was read in the session's time zone.
#[test]
fn sessions_in_different_zones_and_modes_agree() {
    fn check<C: R2D2Connection + diesel_lock::LockConnection + 'static>(
        fixture: Fixture,
        sessions: [&'static str; 2],
    ) {
        let [east, west] = sessions.map(|sql| Locks::new(pool::<C>(&fixture.url, 1, sql)));
        for (holder, rival) in [(&east, &west), (&west, &east)] {
            let guard = holder.try_acquire("job").unwrap();
            fixture.assert_busy(rival, "job");
            guard.release().unwrap();
        }
    }
    let fixture = |connections| Fixture::new(Backing::Table, connections);
    let serializable = "SET TIME ZONE 'Pacific/Kiritimati'; SET default_transaction_isolation = serializable";
    check::<PgConnection>(
        fixture(postgres_sync::CONNECTIONS),
        [serializable, "SET TIME ZONE 'America/Adak'"],
    );
    let west = "SET time_zone = '-12:00', sql_mode = 'ANSI'";
    check::<MysqlConnection>(fixture(mysql_sync::CONNECTIONS), ["SET time_zone = '+13:00'", west]);
    let east = "SET time_zone = '+13:00', sql_mode = 'SIMULTANEOUS_ASSIGNMENT'";
    check::<diesel::MariadbConnection>(fixture(mariadb_sync::CONNECTIONS), [east, west]);
}

/// DistributedLock 147: a wait timed out just as the lock was granted, and the lock leaked.
#[test]
fn an_advisory_wait_that_times_out_holds_nothing() {
    let fixture = Fixture::new(Backing::Table, postgres_sync::CONNECTIONS);
    let contend = |url: &str| {
        let (mut conn, mut refused) = (PgConnection::establish(url).unwrap(), 0);
        for _ in 0..150 {
            let attempt = conn.transaction(|conn| {
                let taken = lock_for_transaction(conn, "contended", Duration::from_millis(1));
                let held =
                    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
                assert_eq!(number(conn, held), i64::from(taken.is_ok()));
                conn.batch_execute("SELECT pg_sleep(0.0005)")?;
                taken
            });
            refused += usize::from(
                attempt.inspect_err(|error| assert!(matches!(error, Error::Busy), "{error:?}")).is_err(),
            );
        }
        refused
    };
    let url = &fixture.url;
    let refused = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| contend(url))).map(|each| each.join().unwrap())
    });
    assert!(refused.iter().sum::<usize>() > 0);
}

#[test]
fn the_advisory_key_is_the_documented_one() {
    let fixture = Fixture::new(Backing::Table, postgres_sync::CONNECTIONS);
    let key = "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()";
    let held = PgConnection::establish(&fixture.url)
        .unwrap()
        .transaction(|conn| lock_for_transaction(conn, "abc", PATIENCE).map(|()| number(conn, key)));
    assert_eq!(held.unwrap().cast_unsigned(), 0xba78_16bf_8f01_cfea);
}

/// A server that no other test uses.
fn postgres() -> (Server, Setup) {
    let server = Server::postgres().unwrap();
    let (url, connections) = (Database::Postgres.url(&server), postgres_sync::CONNECTIONS);
    let setup = Setup {
        backing: Backing::Table,
        connections,
        url,
        addresses: vec![],
        lease: LEASE * 5,
        fenced: true,
    };
    migrate(&setup);
    (server, setup)
}

fn migrate(setup: &Setup) {
    PgConnection::establish(&setup.url).unwrap().batch_execute(&(setup.connections.tables)()).unwrap();
}

/// pglock 18: the database restarted, and two clients then held the lock.
#[test]
fn postgres_restarts_with_and_without_its_data() {
    let (mut server, setup) = postgres();
    let ours = setup.locks();
    let guard = ours.acquire("job", PATIENCE).unwrap();
    server.stop();
    assert_fails!(ours.try_acquire("other"), Error::Store(_));
    server.start().unwrap();
    eventually("the old pool works again", || ours.try_acquire("other").is_ok());
    assert_fails!(setup.locks().try_acquire("job"), Error::Busy);
    setup.add(&guard).unwrap();

    server.stop();
    server.start_empty().unwrap();
    migrate(&setup);
    assert_fails!(setup.add(&guard), Error::LockLost);
    let second = setup.locks().acquire("job", PATIENCE).unwrap();
    assert_fails!(setup.add(&guard), Error::LockLost);
    setup.add(&second).unwrap();
}

/// authentik 23876: behind PgBouncer, the unlock went to another backend.
#[test]
fn both_kinds_of_lock_work_behind_pgbouncer() {
    let (server, _) = postgres();
    let bouncer = server.pgbouncer().unwrap();
    let pool = pool::<PgConnection>(&Database::Postgres.url(&bouncer), 4, "SELECT 1");
    let locks = Locks::with_store(pool.clone(), Table::new(pool.clone()).polling());
    let lock = |conn: &mut PgConnection| lock_for_transaction(conn, "job", Duration::from_millis(10));
    for _ in 0..5 {
        let guard = locks.try_acquire("job").unwrap();
        assert_fails!(locks.acquire("job", Duration::from_millis(10)), Error::Busy);
        let rival = guard.transaction(&mut *pool.get().unwrap(), |conn| {
            lock(conn).map(|()| PgConnection::transaction(&mut pool.get().unwrap(), lock))
        });
        assert_fails!(rival.unwrap(), Error::Busy);
        guard.release().unwrap();
    }
    assert_eq!(
        number(&mut pool.get().unwrap(), "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"),
        0
    );
}
