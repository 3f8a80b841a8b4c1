//! Another process that takes locks on command: this test binary, run again.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{ChildStdout, Stdio};
use std::time::Duration;

use diesel_lock::Error;
use diesel_lock_supervisor::process;
use diesel_lock_tests::block_on;

use crate::fixture::{Backing, Fixture, PATIENCE, Setup};

const SETUP: &str = "DIESEL_LOCK_TEST_SETUP";
const REPLY: &str = "reply: ";

pub struct Child {
    process: std::process::Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Child {
    pub fn new(setup: &Setup) -> Self {
        let mut command = process::command(std::env::current_exe().unwrap(), "--exact --nocapture");
        command
            .arg("child_process::a_child_holds_and_releases_a_lock_on_command")
            .env(SETUP, setup.to_line());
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

    pub fn pause(&self) {
        process::pause(&self.process);
    }

    pub fn resume(&self) {
        process::resume(&self.process);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// A test binary can only be entered through a test, so every child runs this one, with `SETUP` set.
#[test]
fn a_child_holds_and_releases_a_lock_on_command() {
    if let Ok(line) = std::env::var(SETUP) {
        obey(&Setup::from_line(&line));
    } else {
        let fixture = Fixture::new(Backing::Table, crate::CONNECTIONS[0]);
        let (mut child, locks) = (Child::new(&fixture), fixture.locks());
        assert_eq!(child.ask("hold job 20"), "Ok(())");
        fixture.assert_busy(&locks, "job");
        assert_eq!(child.ask("release"), "Ok(())");
        locks.try_acquire("job").unwrap().release().unwrap();
    }
}

fn obey(setup: &Setup) {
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
