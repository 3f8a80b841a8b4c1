#!/usr/bin/env bash
# Times what the derive adds to a debug build of 50 models with 10 columns, beside what AsChangeset adds.
set -euo pipefail
cd "$(dirname "$0")/.."
project=target/build-time
mkdir -p $project/src
cp Cargo.lock $project
cat >$project/Cargo.toml <<'TOML'
[package]
name = "fifty-models"
edition = "2024"

[workspace]

[dependencies]
diesel = { version = "2.4", features = ["postgres_backend"] }
diesel-lock = { path = "../../runtime", features = ["postgres"] }
TOML

# models DERIVE EDIT: the source. An incremental build follows an edit to one function.
models() {
    echo '#![allow(unused_imports)] use diesel::prelude::*; use diesel_lock::prelude::*;'
    for n in $(seq 50); do
        echo "table! { model${n}s { id -> BigInt, a -> Text, b -> Text, c -> Nullable<Text>, d -> Integer, e -> Integer,"
        echo "    f -> Bool, g -> Double, h -> Nullable<BigInt>, version -> BigInt } }"
        echo "#[derive(Queryable, Selectable, Identifiable, $1)]"
        echo "pub struct Model$n { pub id: i64, pub a: String, pub b: String, pub c: Option<String>, pub d: i32,"
        echo "    pub e: i32, pub f: bool, pub g: f64, pub h: Option<i64>, pub version: i64 }"
    done
    echo "pub fn edited() -> u32 { $2 }"
}

# build DERIVE EDIT: prints the processor time of one build, in milliseconds.
build() {
    models "$1" "$2" >$project/src/lib.rs
    local TIMEFORMAT='%3U %3S'
    { time cargo build -q --manifest-path $project/Cargo.toml; } 2>&1 | awk '{ print int(($1 + $2) * 1000) }'
}

build "" 0 >/dev/null
printf '%-12s %9s %15s\n' derive 'clean ms' 'incremental ms'
for derive in "" AsChangeset Versioned; do
    clean=() incremental=()
    for edit in 1 2 3; do
        rm -rf $project/target/debug/incremental
        clean+=("$(build "$derive" $edit)")
        incremental+=("$(build "$derive" 1$edit)")
    done
    least() { printf '%s\n' "$@" | sort -n | head -n 1; }
    printf '%-12s %9s %15s\n' "${derive:-neither}" "$(least "${clean[@]}")" "$(least "${incremental[@]}")"
done
