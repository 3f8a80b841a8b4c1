//! Child processes that do not outlive their parent.

use std::ffi::OsStr;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// A command with the words of `line` as its arguments.
///
/// It shares this process's temporary directory, and ends when the thread that spawned it does.
pub fn command(program: impl AsRef<OsStr>, line: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "TERM"]).arg(program).args(line.split_whitespace());
    command.env("TMPDIR", tempfile::env::temp_dir());
    command
}

/// Runs a command to its end, and makes a failure an error.
pub trait Run {
    /// Shows what the command prints.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output, and shows the rest.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let words: Vec<_> = self.get_args().skip(2).map(OsStr::to_string_lossy).collect();
        let line = words.join(" ");
        let output = self.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
        let output = output.context("cannot run setpriv, which is part of util-linux")?;
        let printed = String::from_utf8_lossy(&output.stdout).into_owned();
        ensure!(output.status.success(), "`{line}` ended with {}", output.status);
        Ok(printed)
    }
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn signal(process: &Child, signal: Signal) {
    kill_process(Pid::from_child(process), signal).expect("a child that was not waited for takes signals");
}

/// Stops a process until it is resumed.
///
/// The signal reaches only one thread at first, and the others go on until that one has had the processor. So this
/// waits for all of them.
pub fn pause(process: &Child) {
    signal(process, Signal::STOP);
    eventually("every thread has stopped", || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", process.id())).expect("a live process");
        threads.all(|thread| {
            // A thread that has just ended cannot be read, and is not listed the next time.
            let status = thread.and_then(|thread| std::fs::read_to_string(thread.path().join("status")));
            status.is_ok_and(|status| status.contains("\nState:\tT"))
        })
    });
}

/// Lets a paused process go on.
pub fn resume(process: &Child) {
    signal(process, Signal::CONT);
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
