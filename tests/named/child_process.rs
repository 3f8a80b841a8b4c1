//! Another process that takes locks on command: this test binary, run again.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use diesel_lock::Error;
use diesel_lock_tests::block_on;

use crate::fixture::{PATIENCE, Setup};

const SETUP: &str = "DIESEL_LOCK_TEST_SETUP";
const REPLY: &str = "reply: ";

pub struct Child {
    process: std::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn new(setup: &Setup) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "child::obey", "--ignored", "--nocapture"]).env(SETUP, setup.to_line());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut child = Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process };
        assert_eq!(child.reply(), "ready");
        child
    }

    pub fn tell(&mut self, command: &str) {
        writeln!(self.process.stdin.as_ref().unwrap(), "{command}").unwrap();
    }

    pub fn reply(&mut self) -> String {
        self.output
            .find_map(|line| Some(line.unwrap().split_once(REPLY)?.1.into()))
            .expect("the child replies")
    }

    pub fn ask(&mut self, command: &str) -> String {
        self.tell(command);
        self.reply()
    }

    pub fn signal(&self, name: &str) {
        crate::servers::signal(&self.process, name);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
#[ignore = "not a test: other tests run it as their child process"]
fn obey() {
    let Ok(setup) = std::env::var(SETUP).map(|line| Setup::from_line(&line)) else { return };
    let (locks, mut guards) = (setup.locks(), Vec::new());
    println!("{REPLY}ready");
    for command in std::io::stdin().lines().map(Result::unwrap) {
        let result = match command.split(' ').collect::<Vec<_>>()[..] {
            ["hold", name, seconds] => {
                let timeout = Duration::from_secs(seconds.parse().unwrap());
                setup.acquire(&locks, name, timeout).map(|guard| guards.push(guard))
            }
            ["hold-many", count] => (0..count.parse().unwrap()).try_for_each(|index: u32| {
                setup.acquire(&locks, &format!("many-{index}"), PATIENCE).map(|guard| guards.push(guard))
            }),
            ["check"] if guards.iter().any(|guard| guard.is_lost()) => Err(Error::LockLost),
            ["check"] => Ok(()),
            ["add"] => setup.add(&guards[0]),
            ["release"] => guards.remove(0).release(),
            ["count", path, times] => (0..times.parse().unwrap()).try_for_each(|time: u32| {
                let timeout = Duration::from_secs(60);
                if time.is_multiple_of(2) {
                    locks.run("counter", timeout, |_| increment(path))
                } else {
                    block_on(locks.run_async("counter", timeout, async |_| increment(path)))
                }
            }),
            ["resources"] => {
                let count = |path| std::fs::read_dir(path).unwrap().count();
                println!("{REPLY}{}", count("/proc/self/task") + count("/proc/self/fd"));
                continue;
            }
            _ => panic!("not a command: {command}"),
        };
        println!("{REPLY}{result:?}");
    }
}

/// Loses increments unless something keeps other processes out.
fn increment(path: &str) -> Result<(), Error> {
    let count: u32 = std::fs::read_to_string(path).unwrap().parse().unwrap();
    std::thread::sleep(Duration::from_millis(1));
    std::fs::write(path, (count + 1).to_string()).unwrap();
    Ok(())
}
