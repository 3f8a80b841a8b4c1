# The tests of adoption that need the Diesel CLI, Chromium or large tables. Sourced by `tests/run`.

diesel_cli=2.3.14

install_adoption_tools() {
    install_debian chromium chromium-driver fonts-dejavu-core libsqlite3-dev
    [ -x "$cache/diesel/bin/diesel" ] ||
        CARGO_PROFILE_DEV_DEBUG=false cargo install diesel_cli --version $diesel_cli --locked --debug --root "$cache/diesel"
}

# Counts the instructions of two calls with and without the features `tracing` and `metrics`.
count_observation_cost() {
    command -v valgrind >/dev/null || missing Valgrind "Debian's valgrind"
    local features program call
    make_scratch
    for features in sqlite sqlite,tracing,metrics; do
        program=$(cargo bench -p diesel-lock --features $features --bench observe_cost --no-run 2>&1 |
            tee /dev/stderr | sed -n 's/.*Executable.*(\(.*\))/\1/p')
        for call in update_optimistic modify; do
            valgrind --tool=callgrind --callgrind-out-file="$scratch/counts" "$program" $call 2>/dev/null
            echo "$call with $features: $(($(sed -n 's/^summary: //p' "$scratch/counts") / 10000)) instructions"
        done
    done
}

run_adoption() {
    if [ "${1:-}" = cost ]; then
        count_observation_cost
        return
    fi
    local target=${CARGO_TARGET_DIR:-$PWD/target}
    PATH=$target/debug:$cache/diesel/bin:$PATH
    command -v diesel >/dev/null || missing "The Diesel CLI" "diesel_cli from crates.io"
    command -v chromedriver >/dev/null || missing Chromium "Debian's chromium and chromium-driver"
    # These are the features of a plain `cargo test` and of `tests/run`, so what they have built is used again.
    cargo test --workspace --test command --example catalogue --no-run
    cargo test --workspace --features "$features" --test suite --no-run
    start_databases
    cargo test --workspace --features "$features" --test suite -- --ignored adoption::tools
    cargo test --workspace --example catalogue -- --ignored
}
