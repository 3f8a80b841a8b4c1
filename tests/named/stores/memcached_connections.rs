//! Memcached's connections. A reply does not name its request, so one that comes late could pass for the next.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{scope, spawn};

use diesel_lock::Error;
use diesel_lock::named::Memcached;
use diesel_lock_supervisor::{Server, eventually};

use super::clients::{memcached, memcached_client};
use super::*;
use crate::fixture::{LONG_LEASE, assert_fails};

/// A relay that keeps a reply back until its client has given up on it: it has asked again, or hung up.
struct Laggard {
    address: String,
    /// The replies that pass before the late one. It is negative when none is to be late.
    passing: Arc<AtomicIsize>,
    /// How many late replies their clients have given up on.
    given_up: Arc<AtomicIsize>,
}

impl Laggard {
    fn new(server: &Server) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Self { address, passing: Arc::new((-1).into()), given_up: Arc::default() };
        let (server, passing, given_up) =
            (server.address.clone(), relay.passing.clone(), relay.given_up.clone());
        spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&server) else { return };
                let (asking, asked) = mpsc::channel();
                pump(&client, &server, move |_| _ = asking.send(()));
                let (passing, given_up) = (passing.clone(), given_up.clone());
                pump(&server, &client, move |reply| {
                    asked.try_iter().count();
                    // A pool's check, or the store's question for the URLs, may come at any time.
                    let is_version = reply.starts_with(b"VERSION") || reply.starts_with(b"\x81\x0b");
                    if !is_version && passing.fetch_sub(1, SeqCst) == 0 {
                        _ = asked.recv();
                        given_up.fetch_add(1, SeqCst);
                    }
                });
            }
        });
        relay
    }

    fn delay_after(&self, replies: isize) {
        self.passing.store(replies, SeqCst);
    }

    fn has_delayed(&self) -> bool {
        self.passing.load(SeqCst) < 0
    }
}

fn pump(from: &TcpStream, to: &TcpStream, mut before_each: impl FnMut(&[u8]) + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).unwrap();
    spawn(move || {
        let mut buffer = [0; 1024];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            before_each(&buffer[..count]);
            drop(to.write_all(&buffer[..count]));
        }
        drop(to.shutdown(Shutdown::Both));
    });
}

fn locks(store: Memcached) -> Locks {
    Locks::unfenced(store).lease(LONG_LEASE)
}

fn forget_all(server: &Server) {
    memcached_client(&server.address, "", false).flush().unwrap();
}

/// Runs a test on a server of its own for each protocol, with and without a pool that checks its connections.
fn with_each_client(test: impl Fn(&Server, &Laggard, memcache::Client) + Sync) {
    scope(|scope| {
        for (protocol, checks) in [("binary", false), ("binary", true), ("ascii", false), ("ascii", true)] {
            let test = &test;
            let run = move || {
                let server = Server::memcached().unwrap();
                let relay = Laggard::new(&server);
                let options = format!("timeout=1&protocol={protocol}");
                test(&server, &relay, memcached_client(&relay.address, &options, checks));
            };
            let name = format!("{protocol}, checks: {checks}");
            std::thread::Builder::new().name(name).spawn_scoped(scope, run).unwrap();
        }
    });
}

#[test]
fn memcached_grants_and_releases_nothing_on_a_late_reply() {
    with_each_client(|server, relay, client| {
        let (ours, theirs) = (locks(Memcached::new(client)), locks(memcached(&server.address, "", false)));
        // This covers each request of an acquire and a release in both protocols.
        for passed in 0..5 {
            let (held, forgotten) = (format!("held-{passed}"), format!("forgotten-{passed}"));
            let outdated = ours.acquire(&forgotten, PATIENCE).unwrap();
            forget_all(server);
            let guards = [&held, &forgotten].map(|name| theirs.acquire(name, PATIENCE).unwrap());

            relay.delay_after(passed);
            while !relay.has_delayed() {
                let released =
                    ours.acquire(&format!("free-{}", fastrand::u64(..)), PATIENCE).unwrap().release();
                assert!(matches!(released, Ok(()) | Err(Error::Store(_))), "{released:?}");
            }
            for _ in 0..3 {
                assert_fails!(ours.try_acquire(&held), Error::Busy);
            }
            assert_fails!(outdated.release(), Error::LockLost);
            guards.into_iter().for_each(|guard| guard.release().unwrap());
            ours.acquire(&held, PATIENCE).unwrap().release().unwrap();
        }
    });
}

#[test]
fn memcached_renews_after_a_late_reply_but_only_its_own_lock() {
    with_each_client(|server, relay, client| {
        // A guard counts on six of these seconds, and renews after two.
        let lease = Duration::from_secs(8);
        let guard = Locks::unfenced(Memcached::new(client)).lease(lease).acquire("job", PATIENCE).unwrap();
        relay.delay_after(1);
        assert!(!guard.wait_until_lost(lease));
        assert!(relay.has_delayed());
        forget_all(server);
        let theirs = locks(memcached(&server.address, "", false)).try_acquire("job").unwrap();
        assert!(guard.wait_until_lost(lease / 2), "the next renewal did not notice");
        theirs.release().unwrap();
    });
}

#[test]
fn memcached_may_share_a_client_that_is_out_of_step() {
    with_each_client(|server, relay, client| {
        let _held = locks(memcached(&server.address, "", false)).acquire("job", PATIENCE).unwrap();
        relay.delay_after(0);
        assert!(client.set("cached", "page", 0).is_err());
        let ours = locks(Memcached::new(client));
        assert_fails!(ours.acquire("job", Duration::from_secs(1)), Error::Busy);
    });
}

/// `memcache::connect` takes the URL's timeout off its connection again.
#[test]
fn memcached_keeps_the_timeout_of_the_url_and_has_one_without() {
    let server = Server::memcached().unwrap();
    let relay = Laggard::new(&server);
    let connect = |query| {
        let url = format!("memcache://{}{query}", relay.address);
        let locks = locks(Memcached::new(memcache::connect(url).unwrap()));
        locks.acquire("ready", PATIENCE).unwrap().release().unwrap();
        locks
    };
    let limited = connect("?timeout=1");
    relay.delay_after(0);
    let Err(Error::Store(source)) = limited.try_acquire("first") else { panic!("the reply was not late") };
    assert!(source.is::<memcache::MemcacheError>(), "the read did not time out: {source}");
    limited.acquire("first", PATIENCE).unwrap().release().unwrap();

    // Without a timeout, each late reply would keep one of the store's eight threads for good.
    let unlimited = connect("");
    let before = relay.given_up.load(SeqCst);
    relay.delay_after(0);
    assert_fails!(unlimited.try_acquire("second"), Error::Store(_));
    eventually("the read times out", || relay.given_up.load(SeqCst) > before);
}

/// Its own connections must lead where the client's do, or it would not see the locks of an older process.
#[test]
fn memcached_places_keys_as_the_client_does() {
    let servers = [Server::memcached().unwrap(), Server::memcached().unwrap(), Server::memcached().unwrap()];
    let urls: Vec<_> = servers.iter().map(|server| format!("memcache://{}", server.address)).collect();
    let key = "diesel-lock:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    for hash in [|_: &str| 3, |_: &str| 4, |key: &str| key.len() as u64 + 1] {
        let mut client = memcache::connect(urls.clone()).unwrap();
        client.hash_function = hash;
        let _guard = locks(Memcached::new(client.clone())).try_acquire("abc").unwrap();
        assert_eq!(client.get::<String>(key).unwrap().map(|id| id.len()), Some(32));
    }
    let nowhere = locks(Memcached::new(memcache::Client::with_pools(Vec::new()).unwrap()));
    let Err(Error::Store(source)) = nowhere.try_acquire("abc") else { panic!("a lock without a server") };
    assert!(source.to_string().contains("no server"), "{source}");
}

/// A pool that does not check its connections never replaces them.
#[test]
fn memcached_outlives_a_restart_before_its_first_call_and_after() {
    let mut server = Server::memcached().unwrap();
    let relay = Relay::new(&server.address, Duration::ZERO);
    let ours = locks(memcached(&relay.url, "", false));
    eventually("the store has asked for the URLs", || relay.round_trips() > 0);
    for _ in 0..2 {
        server.stop();
        server.start_empty().unwrap();
        ours.try_acquire("job").unwrap().release().unwrap();
        // This leaves several idle connections for the next restart.
        scope(|scope| {
            for name in ["a", "b", "c", "d", "e", "f"] {
                let ours = &ours;
                scope.spawn(move || (0..20).for_each(|_| ours.try_acquire(name).unwrap().release().unwrap()));
            }
        });
    }
}
