//! Times named locks beside rslock and the etcd and ZooKeeper clients' own locks.
//!
//! Arguments choose sections by name. Within a section the contenders take turns, and each figure is a median.

#[allow(dead_code)]
#[path = "../named/stores/clients.rs"]
mod clients;

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use diesel_async::pooled_connection::{
    AsyncDieselConnectionManager, ManagerConfig, RecyclingMethod, deadpool,
};
use diesel_async::sync_connection_wrapper::SyncConnectionWrapper;
use diesel_async::{AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection, SimpleAsyncConnection};
use diesel_lock::Error;
use diesel_lock::named::{Locks, Table};
use diesel_lock_supervisor::{Server, eventually};
use diesel_lock_tests::{Database, Kind, RUNTIME, block_on};

const LEASE: Duration = Duration::from_secs(30);
const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(400);

/// Runs for one round, and gives how often it did its work.
type Contender = (String, Box<dyn Fn() -> Pin<Box<dyn Future<Output = usize> + Send>>>);

/// A contender that repeats `$step` on a clone of `$state`.
macro_rules! repeating {
    ($label:expr, $state:ident, $step:expr) => {{
        let state = $state.clone();
        let round = move || -> Pin<Box<dyn Future<Output = usize> + Send>> {
            #[allow(unused_mut)]
            let mut $state = state.clone();
            Box::pin(async move {
                let (start, mut count) = (Instant::now(), 0);
                while start.elapsed() < ROUND {
                    $step;
                    count += 1;
                }
                count
            })
        };
        (String::from($label), Box::new(round) as _)
    }};
}

fn compare(title: &str, contenders: Vec<Contender>) {
    let mut rates = vec![Vec::new(); contenders.len()];
    for _ in 0..=ROUNDS {
        for ((_, round), rates) in contenders.iter().zip(&mut rates) {
            let start = Instant::now();
            rates.push(block_on(RUNTIME.spawn(round())).unwrap() as f64 / start.elapsed().as_secs_f64());
        }
    }
    println!("\n{title}, per second: median (least to most)");
    for ((label, _), rates) in contenders.iter().zip(&mut rates) {
        // The first round is the warm-up.
        let rates = &mut rates[1..];
        rates.sort_by(f64::total_cmp);
        println!("  {label:<44} {:>8.0}  ({:.0} to {:.0})", rates[ROUNDS / 2], rates[0], rates[ROUNDS - 1]);
    }
}

fn ours(label: &str, locks: Locks) -> Contender {
    repeating!(label, locks, locks.acquire_async("ours", LEASE).await.unwrap().release_async().await.unwrap())
}

fn rslock_on(addresses: &[String]) -> rslock::LockManager {
    rslock::LockManager::from_clients(
        addresses.iter().map(|address| clients::redis_client(address)).collect(),
    )
}

fn redis_servers(count: usize) -> (Vec<Server>, Vec<String>) {
    let servers: Vec<_> = (0..count).map(|_| Server::redis("").unwrap()).collect();
    let addresses = servers.iter().map(|server| server.address.clone()).collect();
    (servers, addresses)
}

fn on_redis(addresses: &[String]) -> Locks {
    match addresses {
        [only] => Locks::unfenced(clients::redis(only)),
        all => Locks::unfenced(clients::redlock(all)),
    }
}

fn redis() {
    for nodes in [1, 5] {
        let (_servers, addresses) = redis_servers(nodes);
        let (rival, blocking) = (rslock_on(&addresses), on_redis(&addresses));
        let contenders = vec![
            ours("diesel-lock", on_redis(&addresses)),
            repeating!("rslock", rival, rival.unlock(&rival.lock("theirs", LEASE).await.unwrap()).await),
            repeating!("diesel-lock, blocking", blocking, drop(blocking.try_acquire("blocking").unwrap())),
        ];
        compare(&format!("Acquire and release on {nodes} Redis"), contenders);
    }
}

/// Called while the lock is held.
type Note = Box<dyn Fn() + Send + Sync>;

/// Sixteen clients want one lock all the time. Only a change of holder counts.
fn crowd<C: Clone + Send + 'static, F: Future<Output = ()> + Send + 'static>(
    label: String,
    clients: [C; 16],
    turn: fn(C, Note) -> F,
) -> Contender {
    let round = move || -> Pin<Box<dyn Future<Output = usize> + Send>> {
        let (start, tally) = (Instant::now(), Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]));
        let compete = |(index, client): (usize, C)| {
            let tally = tally.clone();
            RUNTIME.spawn(async move {
                while start.elapsed() < ROUND {
                    let tally = tally.clone();
                    let note = move || {
                        let [holder, changes] = &*tally;
                        changes.fetch_add((holder.swap(index, SeqCst) != index).into(), SeqCst);
                    };
                    turn(client.clone(), Box::new(note)).await;
                }
            })
        };
        let tasks: Vec<_> = clients.clone().into_iter().enumerate().map(compete).collect();
        Box::pin(async move {
            for task in tasks {
                task.await.unwrap();
            }
            tally[1].load(SeqCst)
        })
    };
    (label, Box::new(round))
}

fn hand_over() {
    let (_servers, addresses) = redis_servers(1);
    let mut contenders = vec![crowd(
        "diesel-lock".into(),
        [(); 16].map(|()| on_redis(&addresses)),
        |locks, note| async move {
            let guard = locks.acquire_async("ours", LEASE).await.unwrap();
            note();
            guard.release_async().await.unwrap();
        },
    )];
    // It pauses for a random whole number of milliseconds below its delay. With one try per call it never pauses.
    for (tries, delay) in [(1, 1), (1000, 1), (1000, 2), (1000, 5), (1000, 20), (3, 200)] {
        let mut managers = [(); 16].map(|()| rslock_on(&addresses));
        managers.iter_mut().for_each(|manager| manager.set_retry(tries, Duration::from_millis(delay)));
        contenders.push(crowd(
            format!("rslock, {tries} tries, delay {delay} ms"),
            managers,
            |manager, note| async move {
                let lock = manager.acquire_no_guard("theirs", LEASE).await.unwrap();
                note();
                manager.unlock(&lock).await;
            },
        ));
    }
    compare("Hand-overs among 16 clients of one Redis", contenders);
}

fn memcached() {
    let server = Server::memcached().unwrap();
    let locks = Locks::unfenced(clients::memcached(&server.address, "", false));
    compare("Acquire and release on Memcached", vec![ours("diesel-lock", locks)]);
}

fn etcd_members() -> (Vec<Server>, Vec<String>) {
    let members = Server::etcd_cluster().unwrap();
    let addresses: Vec<_> = members.iter().map(|member| member.address.clone()).collect();
    let mut client = clients::etcd_client(&addresses);
    eventually("etcd has a leader", || block_on(client.get("ready", None)).is_ok());
    (members, addresses)
}

fn etcd() {
    let (_members, addresses) = etcd_members();
    let mut client = clients::etcd_client(&addresses);
    let lease = block_on(client.lease_grant(600, None)).unwrap().id();
    let theirs = repeating!("etcd-client's lock, one lease for all", client, {
        let held =
            client.lock("theirs", Some(etcd_client::LockOptions::new().with_lease(lease))).await.unwrap();
        client.unlock(held.key()).await.unwrap()
    });
    compare(
        "Acquire and release on 3 etcd",
        vec![ours("diesel-lock", Locks::unfenced(clients::etcd(&addresses))), theirs],
    );
}

fn zookeeper() {
    use zookeeper_client::{Acls, Client, CreateMode, LockPrefix};
    let server = Server::zookeeper().unwrap();
    let client = block_on(Client::connect(&server.address)).unwrap();
    block_on(client.mkdir("/theirs", &CreateMode::Persistent.with_acls(Acls::anyone_all()))).unwrap();
    let prefix = || LockPrefix::new_curator("/theirs", "lock-").unwrap();
    let contenders = vec![
        ours("diesel-lock", Locks::unfenced(clients::zookeeper(&server.address))),
        repeating!("zookeeper-client's lock", client, {
            let lock =
                std::mem::ManuallyDrop::new(client.lock(prefix(), &[], Acls::anyone_all()).await.unwrap());
            client.delete(lock.lock_path(), None).await.unwrap()
        }),
        repeating!("zookeeper-client's lock, release not awaited", client, {
            drop(client.lock(prefix(), &[], Acls::anyone_all()).await.unwrap())
        }),
    ];
    compare("Acquire and release on 1 ZooKeeper", contenders);
}

/// Calls the macro `$each` with a database and a pool of each kind.
macro_rules! on_each_database {
    ($each:ident) => {
        on_each_database!($each, Sqlite, SyncConnectionWrapper<diesel::SqliteConnection>);
        on_each_database!($each, Postgres, AsyncPgConnection);
        on_each_database!($each, Mysql, AsyncMysqlConnection);
        on_each_database!($each, Mariadb, AsyncMariadbConnection);
    };
    ($each:ident, $kind:ident, $conn:ty) => {{
        let tables = diesel_lock::migration::lock_tables(Kind::$kind.database()).up
            + "CREATE TABLE tally (n BIGINT); INSERT INTO tally VALUES (0)";
        let (database, mut config) = (Database::new(Kind::$kind, &tables), ManagerConfig::default());
        config.recycling_method = RecyclingMethod::Fast;
        let manager = AsyncDieselConnectionManager::<$conn>::new_with_config(&database.url, config);
        let pool = deadpool::Pool::builder(manager).max_size(4).build().unwrap();
        $each!(Kind::$kind.name(), pool, $conn);
    }};
}

fn fencing() {
    let (_servers, addresses) = redis_servers(1);
    macro_rules! time {
        ($name:expr, $pool:ident, $conn:ty) => {
            let add = async |conn: &mut $conn| {
                Ok::<_, Error>(conn.batch_execute("UPDATE tally SET n = n + 1").await?)
            };
            let held = (Arc::new(Locks::new($pool.clone()).try_acquire("held").unwrap()), $pool.clone());
            let contenders = vec![
                ours("lock table, unfenced", Locks::unfenced(Table::new($pool.clone()))),
                ours("lock table", Locks::new($pool.clone())),
                ours("Redis, fenced", Locks::with_store($pool.clone(), clients::redis(&addresses[0]))),
                repeating!("one UPDATE in a transaction", $pool, {
                    diesel_lock::transaction_async(&mut *$pool.get().await.unwrap(), add).await.unwrap()
                }),
                repeating!("one UPDATE in a fenced transaction", held, {
                    held.0.transaction_async(&mut *held.1.get().await.unwrap(), add).await.unwrap()
                }),
            ];
            compare(&format!("Fencing on {}", $name), contenders);
        };
    }
    on_each_database!(time);
}

/// Holds 10,000 locks for a whole lease, so that each needs its renewals.
fn hold(store: &str, locks: impl FnOnce() -> Locks) {
    if !is_chosen(&format!("held-{store}")) {
        return;
    }
    let count = |path| std::fs::read_dir(path).unwrap().count();
    let resources = || [count("/proc/self/task"), count("/proc/self/fd")];
    let (before, locks, start) = (resources(), locks(), Instant::now());
    let guards: Vec<_> = (0..10_000).map(|index| locks.acquire(&index.to_string(), LEASE).unwrap()).collect();
    let taken = start.elapsed();
    std::thread::sleep(LEASE);
    let ([threads, files], lost) = (resources(), guards.iter().filter(|guard| guard.is_lost()).count());
    let (threads, files) = (threads.saturating_sub(before[0]), files.saturating_sub(before[1]));
    println!(
        "10,000 on {store}: taken in {taken:.1?}, {lost} lost, {threads} more threads, {files} more open files"
    );
}

fn held() {
    for (store, nodes) in [("redis", 1), ("redlock", 5)] {
        let (_servers, addresses) = redis_servers(nodes);
        hold(store, || on_redis(&addresses));
    }
    let server = Server::memcached().unwrap();
    hold("memcached", || Locks::unfenced(clients::memcached(&server.address, "", false)));
    if is_chosen("held-zookeeper") {
        let server = Server::zookeeper().unwrap();
        hold("zookeeper", || Locks::unfenced(clients::zookeeper(&server.address)));
    }
    if is_chosen("held-etcd") {
        let (_members, addresses) = etcd_members();
        hold("etcd", || Locks::unfenced(clients::etcd(&addresses)));
    }
    macro_rules! table {
        ($name:expr, $pool:ident, $conn:ty) => {
            hold(&$name, || Locks::new($pool))
        };
    }
    on_each_database!(table);
}

/// `held` chooses each of `held-redis`, `held-etcd` and so on, and each of those chooses its part of `held`.
fn is_chosen(section: &str) -> bool {
    UNMATCHED.lock().unwrap().retain(|name| !section.starts_with(name));
    let chosen = filters();
    chosen.is_empty() || chosen.iter().any(|name| section.starts_with(name) || name.starts_with(section))
}

fn filters() -> Vec<String> {
    std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect()
}

/// The filters that have not chosen a section yet.
static UNMATCHED: LazyLock<Mutex<Vec<String>>> = LazyLock::new(|| Mutex::new(filters()));

fn main() -> anyhow::Result<()> {
    let sections: [(&str, fn()); 7] = [
        ("redis", redis),
        ("hand-over", hand_over),
        ("memcached", memcached),
        ("etcd", etcd),
        ("zookeeper", zookeeper),
        ("fencing", fencing),
        ("held", held),
    ];
    sections.into_iter().filter(|(name, _)| is_chosen(name)).for_each(|(_, section)| section());
    let unmatched = UNMATCHED.lock().unwrap();
    anyhow::ensure!(unmatched.is_empty(), "no section matches {unmatched:?}");
    Ok(())
}
