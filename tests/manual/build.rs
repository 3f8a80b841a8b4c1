//! Turns the manual into doctests, so that its examples compile and run.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

/// Pages whose examples build on each other. Each becomes one program.
const PROGRAMS: [&str; 7] =
    ["guide", "guarded-writes", "hot-rows", "tables", "scopes", "exactly-once", "testing"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages: Vec<_> =
        fs::read_dir("../../docs")?.map(|entry| entry.map(|entry| entry.path())).collect::<Result<_, _>>()?;
    pages.push("../../README.md".into());
    // Its examples need every store's client, so the library includes it behind a feature.
    pages.retain(|page| !page.ends_with("named-locks.md"));
    pages.sort();
    let mut modules = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let (name, mut text) =
            (page.file_stem().unwrap_or_default().to_string_lossy(), fs::read_to_string(page)?);
        if PROGRAMS.contains(&&*name) {
            let code: String =
                text.split("```rust\n").skip(1).filter_map(|block| block.split("```").next()).collect();
            text = format!("```\nfn main() -> anyhow::Result<()> {{\n{code}Ok(())\n}}\n```");
        }
        writeln!(modules, "#[doc = {text:?}]\nmod {} {{}}", name.to_lowercase().replace('-', "_"))?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("manual.rs"), modules)?)
}
