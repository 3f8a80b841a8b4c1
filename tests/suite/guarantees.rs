//! The Guarantees page names tests that exist.

use std::fs;
use std::path::Path;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn sources(path: &Path) -> String {
    if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| sources(&entry.unwrap().path())).collect()
    } else {
        fs::read_to_string(path).unwrap_or_default()
    }
}

/// The files are read when the test runs, so that an edit to the page rebuilds nothing.
#[test]
fn each_promise_names_tests_that_exist() {
    let root = Path::new(ROOT);
    let page = fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    let code = sources(&root.join("tests/suite")) + &sources(&root.join("tests/named"));
    let promises: Vec<_> =
        page.split("\n## ").filter(|section| section.starts_with(char::is_numeric)).collect();
    assert!(!promises.is_empty());
    for promise in promises {
        let (_, list) = promise.split_once("\nTests:").unwrap_or_else(|| panic!("no tests in: {promise}"));
        for name in list.split('`').skip(1).step_by(2) {
            assert!(
                code.contains(&format!("fn {name}(")) || root.join(name).is_file(),
                "there is no test `{name}`"
            );
        }
    }
}
