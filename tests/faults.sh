# The fault suite and its topologies. Sourced by `tests/run`, after `tests/servers.sh`.
#
# It kills servers, so it always starts its own. SEED repeats a run's choices, though not its timing.

setups=(sqlite postgres mysql mariadb pgbouncer standby galera newest)
# Left alone, MySQL's async driver would leave TCP for the server's socket, past any relay.
over_tcp='?prefer_socket=false'

install_clusters() {
    install_debian pgbouncer galera-4
    install_conda postgres postgres postgresql
}

# shake NAME ARGUMENT...: one run of the fault suite.
shake() {
    "${cargo[@]}" --test faults -- "$@" --seed "$seed" --writes "$writes" --faults "$faults"
}

# Runs tests of the suite, which is only ever a debug build.
suite() {
    cargo test -q --workspace --features "$features" --test suite -- "$@"
}

setup_sqlite() {
    shake SQLite "$scratch/sqlite.db"
}

setup_postgres() {
    start_postgres
    shake PostgreSQL "$POSTGRES_URL" --crash "crash postgres"
    writes=1000 faults=0 shake "PostgreSQL with an unguarded writer" "$POSTGRES_URL" --unguarded
}

setup_mysql() {
    start_mysql
    shake MySQL "$MYSQL_URL$over_tcp" --crash "crash mysql"
}

setup_mariadb() {
    start_mariadb --innodb-rollback-on-timeout
    suite mariadb_sync::rollbacks:: mariadb_async::rollbacks::
    shake MariaDB "$MARIADB_URL$over_tcp" --crash "crash mariadb"
}

# Fewer connections to the server than from the clients, and another one for each transaction.
setup_pgbouncer() {
    [ -x /usr/sbin/pgbouncer ] || missing PgBouncer "Debian's pgbouncer"
    start_postgres pooled
    local port server_port=${POOLED_URL##*:}
    port=$(free_port)
    printf '%s\n' '[databases]' "postgres = user=postgres host=127.0.0.1 port=${server_port%/*}" '[pgbouncer]' \
        pool_mode=transaction default_pool_size=10 server_round_robin=1 server_login_retry=0.2 auth_type=any \
        listen_addr=127.0.0.1 "listen_port=$port" unix_socket_dir= >"$scratch/pgbouncer.ini"
    serve pgbouncer $(as_postgres) /usr/sbin/pgbouncer "$scratch/pgbouncer.ini"
    shake PgBouncer "postgres://postgres@127.0.0.1:$port/postgres" --bouncer --crash "crash pooled"
}

fail_over() {
    # There is one standby, so later crashes hit the new primary.
    [ -f "$scratch/primary.wanted" ] || { crash standby; return; }
    halt primary
    psql -qAt "$STANDBY_URL" -c 'ALTER SYSTEM RESET synchronous_standby_names' -c 'SELECT pg_promote()' | grep -qx t
}

setup_standby() {
    local bin hosts
    start_postgres primary
    postgres_directory standby
    $(as_postgres) "$bin/pg_basebackup" -d "$PRIMARY_URL" -D "$scratch/standby" -R -c fast --no-sync
    serve_postgres standby
    POSTGRES_URL=$PRIMARY_URL suite --ignored standby:: --test-threads 1

    psql -q "$PRIMARY_URL" -c "ALTER SYSTEM SET synchronous_standby_names = '*'" -c 'SELECT pg_reload_conf()' >/dev/null
    hosts=${PRIMARY_URL%/*},${STANDBY_URL#*@}
    shake "PostgreSQL with a failover" "$hosts?target_session_attrs=read-write" --crash fail_over
    [ ! -f "$scratch/primary.wanted" ]
}

# A node that was killed must find out where it stopped before it can join again.
recovered_mariadbd() {
    local position
    position=$(/usr/sbin/mariadbd "$@" --wsrep-recover 2>&1 | sed -n 's/.*Recovered position: *//p')
    exec /usr/sbin/mariadbd "$@" --wsrep-start-position="$position"
}

# start_node NAME SERVER: joins the nodes in `peers`, or begins a cluster.
start_node() {
    local address library=/usr/lib/galera/libgalera_smm.so
    [ -f $library ] || missing Galera "Debian's galera-4"
    address=127.0.0.1:$(free_port)
    PATH=$PWD/tests/faults:$PATH serve_innodb "$1" "$2" mariadb --binlog-format=ROW --innodb-autoinc-lock-mode=2 \
        --wsrep-on --wsrep-provider=$library --wsrep-cluster-address="gcomm://$peers" --wsrep-sst-method=local \
        --wsrep-node-address="$address" --wsrep-provider-options="gmcast.listen_addr=tcp://$address;pc.recovery=false"
    peers+=${peers:+,}$address
}

setup_galera() {
    local peers=
    initialise_mariadb node1
    start_node node1 /usr/sbin/mariadbd
    halt node1 TERM
    cp -a "$scratch/node1" "$scratch/node2"
    cp -a "$scratch/node1" "$scratch/node3"
    peers=
    start_node node1 /usr/sbin/mariadbd
    start_node node2 /usr/sbin/mariadbd
    start_node node3 recovered_mariadbd
    MARIADB_URL=$NODE1_URL suite --ignored galera:: --test-threads 1
    shake "MariaDB Galera" {"$NODE1_URL","$NODE2_URL","$NODE3_URL"}"$over_tcp" --crash "crash node3"
}

setup_newest() {
    local POSTGRES_BIN=$cache/postgres/bin
    [ -x "$POSTGRES_BIN/postgres" ] || missing "The newest PostgreSQL" "conda-forge's postgresql in $cache/postgres"
    start_postgres newest
    POSTGRES_URL=$NEWEST_URL suite postgres
    shake "$("$POSTGRES_BIN/postgres" --version)" "$NEWEST_URL" --crash "crash newest"
}

# run_faults [long] [SETUP...]
run_faults() {
    local setup seed=${SEED:-7} writes=1000 faults=12 cargo=(cargo test -q --workspace --features "$features")
    if [ "${1:-}" = long ]; then
        shift
        writes=${WRITES:-125000} faults=${FAULTS:-125}
        cargo=(cargo test -q --release -p diesel-lock-tests --features servers)
    fi
    "${cargo[@]}" --test faults --no-run
    make_scratch
    export scratch
    export -f crash halt fail_over
    [ $# != 0 ] || set -- "${setups[@]}"
    for setup; do
        [[ " ${setups[*]} " = *" $setup "* ]] || { echo "tests/run: the setups are ${setups[*]}" >&2 && exit 1; }
        "setup_$setup"
        halt_all
    done
}
