#!/usr/bin/env bash
# Packages both crates, and runs the README's first example from outside the checkout: against the packages, and
# against a Git URL.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}/packaging
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT

rm -f "$CARGO_TARGET_DIR"/package/*.crate
# The example below builds both packages. Cargo's own check would reuse an earlier build of the macros at this version.
cargo package -q --allow-dirty --no-verify -p diesel-lock-macros -p diesel-lock
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do tar -xzmf "$crate" -C "$outside"; done
packages=("$outside"/diesel-lock-[0-9]* "$outside"/diesel-lock-macros-*)
for package in "${packages[@]}"; do ls "$package"/{LICENSE-MIT,LICENSE-APACHE,README.md} >/dev/null; done

# A repository of the files as they are now, committed or not.
git=(git --git-dir "$outside/repository" -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false)
git init -q --bare "$outside/repository"
"${git[@]}" --work-tree "$root" add -A
"${git[@]}" --work-tree "$root" commit -qm 'The checkout'

first_block() {
    awk -v fence="\`\`\`$1" '$0 == fence { inside = 1; next } inside && /^```/ { exit } inside' "$root/README.md"
}

# try SOURCE [TOML]: runs the example with diesel-lock from that source.
try() {
    mkdir -p "$outside/shop/src"
    cd "$outside/shop"
    first_block rust >src/main.rs
    printf '[package]\nname = "shop"\nedition = "2024"\n%s\n%s\n' \
        "$(first_block toml | sed "s|path = \"[^\"]*\"|$1|")" "${2:-}" >Cargo.toml
    cp "$root/Cargo.lock" .
    cargo run -q
    echo "The README's example runs with $1"
}

try 'version = "0.1"' "[patch.crates-io]
diesel-lock = { path = '${packages[0]}' }
diesel-lock-macros = { path = '${packages[1]}' }"
try "git = \"file://$outside/repository\""
