# The tests and the benchmark of named locks. Sourced by `tests/run`, after `tests/servers.sh`.
#
# The databases are shared. Each test starts its own lock servers, because it may stop or restart them.

install_stores() {
    install_debian redis-server memcached etcd-server zookeeper pgbouncer protobuf-compiler libprotobuf-dev procps
}

need_stores() {
    local program
    for program in redis-server:redis-server memcached:memcached etcd:etcd-server java:zookeeper \
        /usr/sbin/pgbouncer:pgbouncer protoc:protobuf-compiler; do
        command -v "${program%:*}" >/dev/null || missing "${program%:*}" "Debian's ${program#*:}"
    done
    [ -f /usr/share/java/zookeeper.jar ] || missing ZooKeeper "Debian's zookeeper"
}

# run_named test|bench ARGUMENT...
run_named() {
    local command=(cargo "$1" --workspace --features diesel-lock-tests/stores "--$1" named)
    need_stores
    "${command[@]}" --no-run
    start_databases
    # Most tests spend their time waiting for a lease, so more of them run at once than there are cores.
    RUST_TEST_THREADS=${RUST_TEST_THREADS:-6} "${command[@]}" -- "${@:2}"
    [ "$*" != test ] || cargo test --workspace --features diesel-lock-tests/stores --doc NamedLocks
}
