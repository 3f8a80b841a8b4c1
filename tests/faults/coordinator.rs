//! Starts the clients, deals out the faults, and judges the run.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use diesel_lock_supervisor::process;
use diesel_lock_tests::{Kind, Mishap, Relay};

use crate::check::{self, Violation};
use crate::history::{History, Outcome};
use crate::node::Node;
use crate::setups::{Crash, Setup};
use crate::workload::Path;

/// How long a call may take, and the run may make no progress.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const CLIENTS: u64 = 4;
/// The clients before this one are never killed, so that a leak has time to show, and need no relay.
const FIRST_MORTAL: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    KillClient,
    Pause,
    PausePastLease,
    CancelFutures,
    DrainPool,
    KillConnections,
    DropCommitReply,
    DelayCommitReply,
    DropAnyReply,
    ForgetLeases,
    CrashServer,
}

struct Client {
    number: u64,
    process: Child,
    reader: Option<JoinHandle<()>>,
}

impl Client {
    fn start(setup: &Setup, number: u64, url: &str, history: Arc<Mutex<History>>) -> Result<Self> {
        let mut process = process::command(std::env::current_exe()?, "--client")
            .arg(serde_json::to_string(&(setup, number, url))?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = process.stdout.take().context("a pipe")?;
        let reader = std::thread::spawn(move || {
            // A kill can cut the last line short.
            let events =
                BufReader::new(output).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok());
            events.for_each(|event| history.lock().unwrap().add(event, number));
        });
        Ok(Self { number, process, reader: Some(reader) })
    }

    fn ensure_alive(&mut self) -> Result<()> {
        let ended = self.process.try_wait()?;
        ended.map_or(Ok(()), |status| bail!("client {} has ended by itself, with {status}", self.number))
    }

    fn kill(mut self) -> Result<()> {
        self.ensure_alive()
    }

    fn tell(&mut self, order: &str) -> Result<()> {
        self.ensure_alive()?;
        let told = writeln!(self.process.stdin.as_ref().context("a pipe")?, "{order}");
        told.with_context(|| format!("client {} no longer listens", self.number))
    }

    fn pause(&self, duration: Duration) {
        process::pause(&self.process);
        sleep(duration);
        process::resume(&self.process);
    }

    fn kilobytes(&self) -> Result<i64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let field = status.split("RssAnon:").nth(1).and_then(|rest| rest.split_whitespace().next());
        Ok(field.context("a client has died")?.parse()?)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait(), self.reader.take().map(JoinHandle::join)));
    }
}

struct Run<'a> {
    setup: &'a Setup,
    crash: Option<Crash<'a>>,
    random: fastrand::Rng,
    nodes: Vec<Node<'a>>,
    /// One for each node. There is none for a file, or for a URL with several hosts.
    relays: Vec<Relay>,
    clients: Vec<Client>,
    history: Arc<Mutex<History>>,
}

impl Run<'_> {
    fn start_client(&self, number: u64) -> Result<Client> {
        let place = (number % CLIENTS) as usize;
        let node = place % self.nodes.len();
        let url = self
            .relays
            .get(node)
            .filter(|_| place >= FIRST_MORTAL)
            .map_or(self.nodes[node].url, |it| &it.url);
        Client::start(self.setup, number, url, self.history.clone())
    }

    /// The faults that this setup can have, in the order in which they come. The slow ones are rarer.
    fn deal(&mut self) -> Vec<Fault> {
        use Fault::*;
        let mut deck = vec![KillClient, Pause, DrainPool, ForgetLeases];
        deck.extend((!self.setup.bouncer).then_some(CancelFutures));
        deck.extend((self.setup.kind() != Kind::Sqlite).then_some(KillConnections));
        deck.extend(
            [DropCommitReply, DelayCommitReply, DropAnyReply].iter().filter(|_| !self.relays.is_empty()),
        );
        let slow = [PausePastLease].into_iter().chain(self.crash.as_ref().map(|_| CrashServer));
        let mut faults: Vec<_> = slow.flat_map(|fault| vec![fault; self.setup.faults.div_ceil(50)]).collect();
        faults.extend(deck.iter().cycle().take(self.setup.faults.saturating_sub(faults.len())));
        self.random.shuffle(&mut faults);
        faults
    }

    fn inject(&mut self, fault: Fault) -> Result<()> {
        let (anyone, mortal) =
            (self.random.usize(..self.clients.len()), self.random.usize(FIRST_MORTAL..self.clients.len()));
        let (node, moment) = (mortal % self.nodes.len(), Duration::from_millis(self.random.u64(20..200)));
        match fault {
            Fault::KillClient => {
                let successor = self.start_client(self.clients[mortal].number + CLIENTS)?;
                std::mem::replace(&mut self.clients[mortal], successor).kill()?;
            }
            Fault::Pause => self.clients[anyone].pause(moment),
            Fault::PausePastLease => self.clients[anyone].pause(Duration::from_secs(1) + moment),
            // The odd ones are async.
            Fault::CancelFutures => self.clients[anyone | 1].tell("cancel")?,
            Fault::DrainPool => self.clients[anyone].tell("drain")?,
            Fault::KillConnections => self.nodes[anyone % self.nodes.len()].kill_connections()?,
            Fault::DropCommitReply => self.relays[node].spoil_commit(Mishap::Dropped),
            Fault::DelayCommitReply => self.relays[node].spoil_commit(Mishap::Late(moment)),
            Fault::DropAnyReply => self.relays[node].cut_after(self.random.usize(..20)),
            Fault::ForgetLeases => self.nodes[node].forget_leases()?,
            Fault::CrashServer => self.crash.as_mut().context("a server to crash")?()?,
        }
        Ok(())
    }

    fn wait_until(&self, what: &str, done: impl Fn(&History) -> bool) -> Result<()> {
        let start = Instant::now();
        while !done(&self.history.lock().unwrap()) {
            let hanging = self.open_since(&self.history.lock().unwrap(), Instant::now() - PATIENCE);
            ensure!(hanging.is_empty(), "these clients' calls hang: {hanging:?}");
            ensure!(start.elapsed() < PATIENCE, "waited in vain for {what}: {:#?}", self.troubles());
            sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    /// The client and the path of each call that has been open since before `moment`, and was not killed.
    fn open_since(&self, history: &History, moment: Instant) -> Vec<(u64, Path)> {
        let is_alive = |number| self.clients.iter().any(|client| client.number == number);
        let open = history.open.iter().filter(|(_, (client, began))| is_alive(*client) && *began < moment);
        open.map(|(id, (client, _))| (*client, history.calls[id].call.path)).collect()
    }

    /// Kilobytes of the largest client that is never killed, connections, and prepared statements on each.
    fn usage(&self) -> Result<[i64; 3]> {
        let [connections, prepared] = self.nodes[0].usage()?;
        let reported = std::mem::take(&mut self.history.lock().unwrap().prepared);
        let memory =
            self.clients[..FIRST_MORTAL].iter().map(Client::kilobytes).collect::<Result<Vec<_>>>()?;
        Ok([memory.into_iter().max().unwrap_or(0), connections, prepared.max(reported)])
    }

    /// How often each outcome other than `Ok` came.
    fn troubles(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for record in self.history.lock().unwrap().calls.values() {
            if !matches!(record.outcome, Outcome::Saved(_)) {
                *counts.entry(format!("{:?}", record.outcome).replace(char::is_numeric, "")).or_default() +=
                    1;
            }
        }
        counts
    }

    fn judge(&self) -> Result<()> {
        let troubles = self.troubles();
        let mut history = self.history.lock().unwrap();
        for node in &self.nodes {
            let stored = node.snapshot()?;
            let mut found = check::check(&history, &stored);
            if self.setup.unguarded {
                println!("  caught: {:?}", found.keys());
                let expected = [Violation::Unbalanced, Violation::SharedVersion];
                ensure!(
                    expected.iter().all(|it| found.contains_key(it)),
                    "the unguarded writer went unnoticed"
                );
                return Ok(());
            }
            found.values_mut().for_each(|cases| cases.truncate(5));
            ensure!(found.is_empty(), "the history does not match {}: {found:#?}\n{troubles:#?}", node.url);
            check::assert_it_notices_lies(&mut history, &stored);
        }
        // No fault explains these.
        let odd =
            |trouble: &&String| ["Invalid", "prepared statement"].iter().any(|word| trouble.contains(word));
        ensure!(!troubles.keys().any(|trouble| odd(&trouble)), "unexpected errors: {troubles:#?}");
        Ok(())
    }
}

pub fn run<'a>(setup: &'a Setup, crash: Option<Crash<'a>>) -> Result<()> {
    let (kind, start) = (setup.kind(), Instant::now());
    let relayed = setup.urls.iter().filter(|url| kind != Kind::Sqlite && !url.contains(','));
    let mut run = Run {
        setup,
        crash,
        random: fastrand::Rng::with_seed(setup.seed),
        nodes: setup.urls.iter().map(|url| Node { kind, url }).collect(),
        relays: relayed.map(|url| Relay::new(url, Duration::ZERO)).collect(),
        clients: Vec::new(),
        history: Arc::default(),
    };
    println!("{}, seed {}", setup.name, setup.seed);
    run.nodes[0].create_tables()?;
    // Every node has the rows before a client asks for one.
    run.nodes.iter().try_for_each(|node| node.snapshot().map(drop))?;
    run.clients = (0..CLIENTS).map(|number| run.start_client(number)).collect::<Result<_>>()?;

    // Faults are paced by progress, so that each meets calls in flight, and the clients must recover from each.
    let (faults, mut usage) = (run.deal(), Vec::new());
    for fault in faults.iter().copied().map(Some).chain([None]) {
        let goal = run.history.lock().unwrap().writes + setup.writes.div_ceil(faults.len() + 1);
        run.wait_until("more writes", |history| history.writes >= goal)?;
        usage.push(run.usage()?);
        fault.map_or(Ok(()), |fault| run.inject(fault))?;
    }
    run.wait_until("commits to spoil", |_| run.relays.iter().all(Relay::has_spoilt_all))?;
    let calm = Instant::now();
    run.wait_until("calls to end", |history| run.open_since(history, calm).is_empty())?;
    run.history.lock().unwrap().working.clear();
    for (client, path) in
        run.clients.iter().flat_map(|client| Path::GUARDED.map(|path| (client.number, path)))
    {
        let what = format!("client {client} to get through on {path:?} after the last fault");
        run.wait_until(&what, |history| history.working.contains(&(client, path)))?;
    }
    run.clients.drain(..).try_for_each(Client::kill)?;

    let count = |word| {
        run.troubles().iter().filter(|(it, _)| it.starts_with(word)).map(|(_, count)| count).sum::<usize>()
    };
    let [failed, unknown, settled] = ["Failed", "Unknown", "Settled"].map(count);
    let (writes, rows) = run.history.lock().map(|history| (history.writes, history.rows)).unwrap();
    println!(
        "  {writes} acknowledged writes of {rows} rows and {} faults in {:.0?}; {failed} calls failed, {unknown} stayed \
         unknown and {settled} were settled as stored",
        faults.len(),
        start.elapsed()
    );
    if std::env::var_os("FAULTS_VERBOSE").is_some() {
        println!("{:#?}", run.troubles());
    }
    run.judge()?;
    stays_flat(&usage)
}

/// The peak of the run's second half may not be much above that of its first.
fn stays_flat(usage: &[[i64; 3]]) -> Result<()> {
    let (first, second) = usage.split_at(usage.len() / 2);
    let gauges = [("kB in a client", 2_048), ("connections", 8), ("statements prepared on each", 16)];
    for (index, (gauge, slack)) in gauges.into_iter().enumerate() {
        let [before, after] = [first, second].map(|half| half.iter().map(|it| it[index]).max().unwrap_or(0));
        println!("  {gauge}: at most {before} in the first half and {after} in the second");
        // A short run is still filling its pools and caches.
        ensure!(usage.len() < 100 || after <= before + before / 4 + slack, "the {gauge} grew");
    }
    Ok(())
}
