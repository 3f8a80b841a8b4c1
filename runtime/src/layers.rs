//! Holds the modules to their layers, and keeps the names of databases inside `backend/`.

use std::fs;
use std::path::{Path, PathBuf};

/// Each uses only those before it.
const LAYERS: [&str; 14] = [
    "types",
    "model",
    "sql",
    "backend",
    "driver",
    "session",
    "ops",
    "api",
    "migration",
    "schema",
    "testing",
    "idempotency",
    "combiner",
    "named",
];

/// The files of a module, or the one file that it is.
fn files(module: &Path) -> Vec<PathBuf> {
    match fs::read_dir(module) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) if module.extension().is_none() => vec![module.with_extension("rs")],
        Err(_) => vec![module.into()],
    }
}

/// Each line of a layer that is no comment, with the name of its file.
fn code(layer: &str) -> Vec<(String, String)> {
    let lines = |file: PathBuf| {
        let (name, text) =
            (file.file_name().unwrap().display().to_string(), fs::read_to_string(file).unwrap());
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
        code.map(|line| (name.clone(), line.to_owned())).collect::<Vec<_>>()
    };
    files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer))
        .into_iter()
        .flat_map(lines)
        .collect()
}

#[test]
fn modules_use_only_earlier_layers_and_by_their_real_paths() {
    for (index, layer) in LAYERS.into_iter().enumerate() {
        for (file, line) in code(layer) {
            for path in line.split("crate::").skip(1) {
                let is_allowed = LAYERS[..=index].iter().any(|earlier| path.starts_with(earlier));
                assert!(is_allowed, "{file} in `{layer}` may not say: {line}");
            }
        }
    }
}

#[test]
fn only_the_backend_layer_has_a_type_or_a_feature_of_one_database() {
    const NAMES: [&str; 9] =
        ["Sqlite", "Postgres", "Pg", "InnoDb", "Mysql", "Mariadb", "sqlite", "postgres", "innodb"];
    for (file, line) in LAYERS.into_iter().filter(|&layer| layer != "backend").flat_map(code) {
        // A message to the user may name a feature, and LISTEN belongs to no trait of Diesel's.
        if file == "postgres_listener.rs" || line.trim_start().starts_with("note = ") {
            continue;
        }
        let mut words = line.split(|sign: char| !sign.is_alphanumeric() && sign != '_');
        assert!(!words.any(|word| NAMES.contains(&word)), "{file} names a database: {line}");
    }
}
