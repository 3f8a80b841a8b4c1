//! The life of one server, whatever its kind.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::process;

const PATIENCE: Duration = Duration::from_secs(90);

/// A command in a server's directory. In its arguments, `$DIR` and `$PORT` stand for those of the server.
#[derive(Clone, Default)]
pub(crate) struct Step {
    program: PathBuf,
    arguments: Vec<String>,
}

impl Step {
    pub fn new(program: impl Into<PathBuf>, line: &str) -> Self {
        Self { program: program.into(), arguments: line.split_whitespace().map(Into::into).collect() }
    }

    pub fn arg(mut self, argument: &str) -> Self {
        self.arguments.push(argument.into());
        self
    }
}

/// How to run one kind of server.
#[derive(Default)]
pub(crate) struct Recipe {
    /// The names and contents of files for its directory, in which `$PORT` is replaced.
    pub files: Vec<(&'static str, String)>,
    /// These fill the directory before the first start.
    pub prepare: Vec<Step>,
    pub serve: Step,
    /// Gives an argument for `serve` that must be worked out again before each start.
    pub recover: Option<fn(&Server) -> Result<String>>,
    /// Succeeds once the server works. Without it, an open port is enough.
    pub probe: Option<Step>,
    /// The server is ended with QUIT and not with KILL, so that it ends its own children.
    pub quits: bool,
}

/// A server on loopback with a temporary directory.
///
/// It ends when it is dropped, or when the thread that started it ends, even by a kill.
pub struct Server {
    /// Its host and port, which a restart keeps.
    pub address: String,
    pub(crate) port: u32,
    pub(crate) recipe: Recipe,
    pub(crate) directory: tempfile::TempDir,
    process: Option<Child>,
}

/// Below the ephemeral range, so that no client socket takes the port during a restart.
pub(crate) fn free_port() -> u32 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    // Processes that run side by side begin far apart.
    let first = std::process::id() % 20_000 * 997;
    let ports = std::iter::repeat_with(|| 10_000 + (first + TAKEN.fetch_add(1, SeqCst)) % 20_000);
    let free = ports.take(20_000).find(|port| TcpListener::bind(format!("127.0.0.1:{port}")).is_ok());
    free.expect("a port is free")
}

impl Recipe {
    /// Fills a new directory, without starting the server.
    pub fn prepare(self) -> Result<Server> {
        let (port, directory) = (free_port(), tempfile::tempdir()?);
        let server =
            Server { address: format!("127.0.0.1:{port}"), port, recipe: self, directory, process: None };
        server.fill_directory()?;
        Ok(server)
    }

    pub fn start(self) -> Result<Server> {
        let mut server = self.prepare()?;
        server.start()?;
        Ok(server)
    }
}

impl Server {
    /// Starts the server with the data that it has, and waits until it works.
    pub fn start(&mut self) -> Result<()> {
        let mut serve = self.recipe.serve.clone();
        serve.arguments.extend(self.recipe.recover.map(|recover| recover(self)).transpose()?);
        let log = File::create(self.path().join("log"))?;
        self.process = Some(self.command(&serve).stdout(log.try_clone()?).stderr(log).spawn()?);
        let start = Instant::now();
        while !self.works() {
            ensure!(self.running().is_some() && start.elapsed() < PATIENCE, self.failure_to_start());
            std::thread::sleep(Duration::from_millis(if self.recipe.probe.is_some() { 100 } else { 10 }));
        }
        Ok(())
    }

    /// Starts a stopped server as one that has lost its data.
    pub fn start_empty(&mut self) -> Result<()> {
        self.directory = tempfile::tempdir()?;
        self.fill_directory()?;
        self.start()
    }

    /// Ends the server at once, without a clean shutdown.
    pub fn stop(&mut self) {
        self.end(if self.recipe.quits { Signal::QUIT } else { Signal::KILL });
    }

    /// Kills the server, and starts it again with its data.
    pub fn crash(&mut self) -> Result<()> {
        self.end(Signal::KILL);
        let start = Instant::now();
        // PostgreSQL refuses to start until the children of the killed process have noticed and ended.
        while let Err(error) = self.start() {
            ensure!(start.elapsed() < PATIENCE, error);
        }
        Ok(())
    }

    /// Makes the server silent, with its connections open, until it is resumed.
    pub fn pause(&self) {
        process::pause(self.process.as_ref().expect("the server runs"));
    }

    /// Lets a paused server go on.
    pub fn resume(&self) {
        process::resume(self.process.as_ref().expect("the server runs"));
    }

    pub(crate) fn end(&mut self, signal: Signal) {
        if let Some(process) = self.running() {
            process::signal(process, signal);
            drop(process.wait());
        }
    }

    /// Runs a step to its end, and returns all that it printed.
    pub(crate) fn run(&self, step: &Step) -> Result<String> {
        let output = self.command(step).output()?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(output.status.success(), "{} failed:\n{printed}", step.program.display());
        Ok(printed)
    }

    fn path(&self) -> &Path {
        self.directory.path()
    }

    fn running(&mut self) -> Option<&mut Child> {
        let process = self.process.as_mut()?;
        matches!(process.try_wait(), Ok(None)).then_some(process)
    }

    fn works(&self) -> bool {
        TcpStream::connect(&self.address).is_ok()
            && self.recipe.probe.as_ref().is_none_or(|probe| self.run(probe).is_ok())
    }

    fn failure_to_start(&self) -> String {
        let log = fs::read_to_string(self.path().join("log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(30)..].join("\n");
        format!("{} did not start:\n{tail}", self.recipe.serve.program.display())
    }

    fn fill_directory(&self) -> Result<()> {
        if process::is_root() {
            let nobody = Some(65_534);
            std::os::unix::fs::chown(self.path(), nobody, nobody)?;
        }
        for (name, content) in &self.recipe.files {
            fs::write(self.path().join(name), self.expand(content))?;
            fs::set_permissions(self.path().join(name), PermissionsExt::from_mode(0o755))?;
        }
        self.recipe.prepare.iter().try_for_each(|step| self.run(step).map(drop))
    }

    fn expand(&self, text: &str) -> String {
        text.replace("$PORT", &self.port.to_string()).replace("$DIR", &self.path().to_string_lossy())
    }

    fn command(&self, step: &Step) -> Command {
        let mut command = Command::new("setpriv");
        // Some servers refuse to run as root.
        if process::is_root() {
            command.args(["--reuid", "65534", "--regid", "65534", "--clear-groups"]);
        }
        command.args(["--pdeathsig", if self.recipe.quits { "QUIT" } else { "KILL" }]).arg(&step.program);
        command.args(step.arguments.iter().map(|argument| self.expand(argument)));
        // A server looks in its own directory for the scripts and locales that its recipe puts there.
        let path = format!("{}:{}", self.path().display(), std::env::var("PATH").unwrap_or_default());
        command.env("PATH", path).env("LOCPATH", self.path()).env("TMPDIR", self.path());
        command.env("LC_ALL", "C").env_remove("LANGUAGE").current_dir(self.path()).stdin(Stdio::null());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop();
    }
}
