# Starts and stops throwaway database servers on loopback. Sourced by `tests/run`.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/diesel-lock
scratch=
pids=()

missing() {
    echo "tests/run: $1 is missing. Install $2, or run: tests/run --install" >&2
    exit 1
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the given Debian packages that are absent.
install_debian() {
    local package absent=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || absent+=("$package")
    done
    [ ${#absent[@]} = 0 ] && return
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${absent[@]}"
}

# install_conda DIRECTORY PROGRAM PACKAGE...
install_conda() {
    [ -x "$cache/$1/bin/$2" ] && return
    command -v micromamba >/dev/null || {
        echo "tests/run: micromamba is needed to install ${*:3} from conda-forge" >&2
        exit 1
    }
    micromamba create -y -q -p "$cache/$1" -c conda-forge "${@:3}"
}

install_databases() {
    install_debian postgresql mariadb-server libpq-dev libmariadb-dev libmariadb-dev-compat pkg-config locales sqlite3
    install_conda mysql mysqld mysql-server mysql-client
}

free_port() {
    local port
    # Below the ephemeral range, so that no client socket takes the port meanwhile.
    while port=$((10000 + RANDOM % 20000)); (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do :; done
    echo "$port"
}

make_scratch() {
    [ -n "$scratch" ] && return
    scratch=$(mktemp -d)
    chmod 755 "$scratch"
    trap stop_servers EXIT
    trap 'exit 130' INT TERM
}

stop_servers() {
    # The data is thrown away, so nothing needs a clean shutdown. PostgreSQL's children follow a QUIT.
    [ -f "$scratch/postgres/postmaster.pid" ] && kill -QUIT "$(head -n 1 "$scratch/postgres/postmaster.pid")" && sleep 0.5
    [ ${#pids[@]} = 0 ] || { kill -KILL "${pids[@]}" && wait "${pids[@]}"; } 2>/dev/null || true
    rm -rf "$scratch"
}

# await_server NAME COMMAND...: waits up to a minute for the command to succeed.
await_server() {
    for _ in $(seq 300); do
        "${@:2}" >/dev/null 2>&1 && return
        sleep 0.2
    done
    echo "tests/run: $1 did not start:" >&2
    tail -n 30 "$scratch/$1.log" >&2
    exit 1
}

start_postgres() {
    local bin port data=$scratch/postgres owner=()
    bin=${POSTGRES_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}
    [ -x "$bin/initdb" ] || missing PostgreSQL "Debian's postgresql"
    [ -f /usr/share/i18n/locales/de_DE ] || missing "The German locale" "Debian's locales"
    port=$(free_port)
    mkdir "$data" "$scratch/locales"
    # Errors must be recognised in any server language, so the tests need a second one.
    localedef -i de_DE -f UTF-8 "$scratch/locales/de_DE.UTF-8"
    if [ "$(id -u)" = 0 ]; then
        chown nobody "$data"
        owner=(setpriv --reuid nobody --regid nogroup --clear-groups)
    fi
    owner+=(env -C / -u LANGUAGE LC_ALL=C "LOCPATH=$scratch/locales")
    "${owner[@]}" "$bin/initdb" -D "$data" -U postgres -A trust -E UTF8 --no-sync >"$scratch/postgres.log"
    "${owner[@]}" "$bin/postgres" -D "$data" -p "$port" -c listen_addresses=127.0.0.1 \
        -c unix_socket_directories= -c max_connections=400 >>"$scratch/postgres.log" 2>&1 &
    pids+=($!)
    await_server postgres "$bin/pg_isready" -h 127.0.0.1 -p "$port"
    export POSTGRES_URL=postgres://postgres@127.0.0.1:$port/postgres
}

# serve_innodb NAME SERVER CLIENT OPTION...: serves an initialised directory and exports NAME_URL.
serve_innodb() {
    local port socket=$scratch/$1.sock
    port=$(free_port)
    "$2" --no-defaults --user="$(id -un)" --datadir="$scratch/$1" --bind-address=127.0.0.1 --port="$port" \
        --socket="$socket" --max-connections=400 --character-set-server=utf8mb4 "${@:4}" >>"$scratch/$1.log" 2>&1 &
    pids+=($!)
    await_server "$1" "$3" --no-defaults -u root -S "$socket" -e 'CREATE DATABASE IF NOT EXISTS diesel_lock'
    export "${1^^}_URL=mysql://root@127.0.0.1:$port/diesel_lock"
}

start_mysql() {
    local bin=$cache/mysql/bin
    [ -x "$bin/mysqld" ] || missing MySQL "conda-forge's mysql-server and mysql-client in $cache/mysql"
    "$bin/mysqld" --no-defaults --initialize-insecure --user="$(id -un)" --datadir="$scratch/mysql" >"$scratch/mysql.log" 2>&1
    serve_innodb mysql "$bin/mysqld" "$bin/mysql" --mysqlx=OFF
    export MYSQL_CLIENT=$bin/mysql
}

start_mariadb() {
    [ -x /usr/sbin/mariadbd ] || missing MariaDB "Debian's mariadb-server"
    mariadb-install-db --no-defaults --user="$(id -un)" --datadir="$scratch/mariadb" \
        --auth-root-authentication-method=normal --skip-test-db >"$scratch/mariadb.log" 2>&1
    serve_innodb mariadb /usr/sbin/mariadbd mariadb
    MARIADB_URL=mariadb${MARIADB_URL#mysql}
}

# Starts each database whose URL the environment does not give.
start_databases() {
    make_scratch
    [ -n "${POSTGRES_URL:-}" ] || start_postgres
    [ -n "${MYSQL_URL:-}" ] || start_mysql
    [ -n "${MARIADB_URL:-}" ] || start_mariadb
}
