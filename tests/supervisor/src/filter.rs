//! The arguments of a test binary, which by itself succeeds when they choose no test.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::cargo::Executable;
use crate::process::Run;

const OPTIONS_WITH_A_VALUE: [&str; 7] =
    ["--skip", "--test-threads", "--format", "--color", "--logfile", "--shuffle-seed", "-Z"];

/// Divides arguments into the filters and the options.
pub fn split<'a>(arguments: &[&'a str]) -> (Vec<&'a str>, Vec<&'a str>) {
    let mut follows_option = false;
    arguments.iter().partition(|argument| {
        let is_value = std::mem::replace(&mut follows_option, OPTIONS_WITH_A_VALUE.contains(argument));
        !is_value && !argument.starts_with('-')
    })
}

impl Executable {
    /// The command that runs these tests, or an error if one of the filters would run none.
    pub fn tests(&self, arguments: &[&str]) -> Result<Command> {
        let (filters, mut options) = split(arguments);
        let skips_ignored =
            !options.iter().any(|option| ["--ignored", "--include-ignored", "--list"].contains(option));
        options.retain(|option| *option != "--list");
        for filter in filters {
            let count = |more: &[&str]| {
                let list = self.command().args(["--list", filter]).args(&options).args(more).read()?;
                anyhow::Ok(list.lines().filter(|line| line.ends_with(": test")).count())
            };
            let matches = count(&[])?;
            ensure!(matches > 0, "no test matches `{filter}`");
            ensure!(
                !skips_ignored || count(&["--ignored"])? < matches,
                "only ignored tests match `{filter}`"
            );
        }
        let mut command = self.command();
        command.args(arguments);
        Ok(command)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(arguments: &[&str]) -> Option<String> {
        let this = Executable { path: std::env::current_exe().unwrap(), package: ".".into() };
        this.tests(arguments).err().map(|error| error.to_string())
    }

    #[test]
    fn each_filter_must_match_a_test() {
        assert_eq!(refusal(&["each_filter", "--test-threads", "1"]), None);
        assert_eq!(refusal(&["each_filter", "typo"]).unwrap(), "no test matches `typo`");
        for narrowed in [
            &["each_filter", "--exact"][..],
            &["each_filter", "--ignored"],
            &["each_filter", "--skip", "must"],
        ] {
            assert_eq!(refusal(narrowed).unwrap(), "no test matches `each_filter`");
        }
    }
}
