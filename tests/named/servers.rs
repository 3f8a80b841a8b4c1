//! Lock servers on loopback that a test can stop, kill and restart.

use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub struct Server {
    pub address: String,
    /// Runs in the data directory, at each start.
    script: String,
    directory: tempfile::TempDir,
    process: Option<Child>,
}

/// Waits for something that another process is about to do.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < Duration::from_secs(25), "this never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Sends a signal, and waits for a STOP to take effect.
///
/// `kill` only queues a STOP for one thread, and the others go on serving until that one has had the processor.
/// A CONT wakes all of them before `kill` returns.
pub fn signal(process: &Child, name: &str) {
    let kill = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", process.id())).status();
    assert!(kill.unwrap().success());
    if name == "STOP" {
        eventually("every thread has stopped", || is_stopped(process));
    }
}

fn is_stopped(process: &Child) -> bool {
    std::fs::read_dir(format!("/proc/{}/task", process.id())).unwrap().all(|thread| {
        // A thread that has just ended cannot be read, and is not listed the next time.
        let status = thread.and_then(|thread| std::fs::read_to_string(thread.path().join("status")));
        status.is_ok_and(|status| status.contains("\nState:\tT"))
    })
}

/// Below the ephemeral range, so that no client socket takes the port during a restart.
fn free_port() -> u32 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let ports = std::iter::repeat_with(|| {
        10_000 + (std::process::id() % 20 * 1000 + TAKEN.fetch_add(1, SeqCst)) % 20_000
    });
    ports.take(20_000).find(|port| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok()).unwrap()
}

impl Server {
    /// Starts a shell script that ends by becoming the server, without waiting for it. `PORT` is replaced.
    fn launch(port: u32, script: &str) -> Self {
        let (address, script) = (format!("127.0.0.1:{port}"), script.replace("PORT", &port.to_string()));
        let mut server = Self { address, script, directory: tempfile::tempdir().unwrap(), process: None };
        server.spawn();
        server
    }

    pub fn new(script: &str) -> Self {
        let mut server = Self::launch(free_port(), script);
        server.await_port();
        server
    }

    pub fn redis(options: &str) -> Self {
        Self::new(&format!("exec redis-server --bind 127.0.0.1 --port PORT --save '' {options}"))
    }

    pub fn memcached() -> Self {
        Self::new("exec memcached -l 127.0.0.1 -p PORT -U 0 -t 1")
    }

    pub fn zookeeper() -> Self {
        Self::new(
            "printf '%s\\n' dataDir=./data clientPortAddress=127.0.0.1 clientPort=PORT tickTime=200 \
             maxSessionTimeout=120000 admin.enableServer=false 4lw.commands.whitelist=wchp >zoo.cfg
             exec java -XX:+UseSerialGC -XX:-UsePerfData -Xmx512m -cp /usr/share/java/zookeeper.jar \
             org.apache.zookeeper.server.ZooKeeperServerMain ./zoo.cfg",
        )
    }

    pub fn etcd_cluster() -> Vec<Self> {
        let peers = [free_port(), free_port(), free_port()];
        let cluster = peers.map(|peer| format!("m{peer}=http://127.0.0.1:{peer}")).join(",");
        let mut members = peers.map(|peer| {
            let (peers, clients) = (format!("http://127.0.0.1:{peer}"), "http://127.0.0.1:PORT");
            let script = format!(
                "exec etcd --name m{peer} --data-dir data --initial-cluster {cluster} --listen-peer-urls {peers} \
                 --initial-advertise-peer-urls {peers} --listen-client-urls {clients} --advertise-client-urls {clients}"
            );
            Self::launch(free_port(), &script)
        });
        members.iter_mut().for_each(Self::await_port);
        members.into()
    }

    fn spawn(&mut self) {
        let directory = self.directory.path();
        std::fs::set_permissions(directory, PermissionsExt::from_mode(0o777)).unwrap();
        let log = std::fs::File::create(directory.join("log")).unwrap();
        let mut command = Command::new("setpriv");
        // Some servers refuse to run as root.
        if std::os::unix::fs::MetadataExt::uid(&directory.metadata().unwrap()) == 0 {
            command.args(["--reuid", "nobody", "--regid", "nogroup", "--clear-groups"]);
        }
        // The server ends with this thread, even if the tests are killed.
        command.args(["--pdeathsig", "KILL", "sh", "-c", &self.script]).current_dir(directory);
        self.process =
            Some(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    fn await_port(&mut self) {
        eventually(&self.script, || {
            let log = self.directory.path().join("log");
            let ended = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(!ended, "`{}` ended:\n{}", self.script, std::fs::read_to_string(log).unwrap());
            TcpStream::connect(&self.address).is_ok()
        });
    }

    pub fn signal(&self, name: &str) {
        signal(self.process.as_ref().unwrap(), name);
    }

    /// Sends a signal that ends the server, and waits for that.
    pub fn end(&mut self, name: &str) {
        if let Some(mut process) = self.process.take()
            && process.try_wait().unwrap().is_none()
        {
            signal(&process, name);
            process.wait().unwrap();
        }
    }

    pub fn start(&mut self, keep_data: bool) {
        if !keep_data {
            self.directory = tempfile::tempdir().unwrap();
        }
        self.spawn();
        self.await_port();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end("KILL");
    }
}
