# Starts and stops throwaway database servers on loopback. Sourced by `tests/run`.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/diesel-lock
# PostgreSQL never runs as root, and so could not read root's home.
[ "$(id -u)" != 0 ] || cache=/var/cache/diesel-lock
scratch=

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

# serve NAME COMMAND...: runs a server, and again whenever it is killed, until it is halted.
serve() {
    touch "$scratch/$1.wanted"
    while [ -f "$scratch/$1.wanted" ] && kill -0 $$; do
        "${@:2}" &
        echo $! >"$scratch/$1.pid" && [ -f "$scratch/$1.wanted" ] || kill -KILL $!
        wait $! && break
        sleep 0.1
    done >>"$scratch/$1.log" 2>&1 &
}

crash() {
    kill -KILL "$(<"$scratch/$1.pid")"
}

# halt NAME [SIGNAL]: ends a server for good. Its data is thrown away, so by default it gets no clean shutdown.
halt() {
    local pid signal=KILL
    rm "$scratch/$1.wanted"
    pid=$(cat "$scratch/$1.pid") || return 0
    # PostgreSQL's children follow a QUIT.
    [ ! -f "$scratch/$1/postmaster.pid" ] || signal=QUIT
    kill -"${2:-$signal}" "$pid" 2>/dev/null || true
    while kill -0 "$pid" 2>/dev/null; do sleep 0.05; done
}

halt_all() {
    local file
    for file in "$scratch"/*.wanted; do
        [ ! -f "$file" ] || halt "$(basename "$file" .wanted)"
    done
}

stop_servers() {
    halt_all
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

# Prints the command that runs a program for PostgreSQL, which refuses to be root.
as_postgres() {
    [ "$(id -u)" != 0 ] || echo setpriv --reuid nobody --regid nogroup --clear-groups
    echo env -C / -u LANGUAGE LC_ALL=C "LOCPATH=$scratch/locales"
}

# postgres_directory NAME: makes the data directory, and sets `bin`.
postgres_directory() {
    bin=${POSTGRES_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}
    [ -x "$bin/initdb" ] || missing PostgreSQL "Debian's postgresql"
    mkdir -m 700 "$scratch/$1"
    [ "$(id -u)" != 0 ] || chown nobody "$scratch/$1"
}

# serve_postgres NAME OPTION...: serves an initialised directory and exports NAME_URL.
serve_postgres() {
    local port
    port=$(free_port)
    serve "$1" $(as_postgres) "$bin/postgres" -D "$scratch/$1" -p "$port" -c listen_addresses=127.0.0.1 \
        -c unix_socket_directories= -c max_connections=400 "${@:2}"
    await_server "$1" "$bin/pg_isready" -h 127.0.0.1 -p "$port"
    export "${1^^}_URL=postgres://postgres@127.0.0.1:$port/postgres"
}

# start_postgres [NAME]
start_postgres() {
    local bin name=${1:-postgres}
    postgres_directory "$name"
    [ -f /usr/share/i18n/locales/de_DE ] || missing "The German locale" "Debian's locales"
    # Errors must be recognised in any server language, so the tests need a second one.
    [ -d "$scratch/locales" ] || { mkdir "$scratch/locales" && localedef -i de_DE -f UTF-8 "$scratch/locales/de_DE.UTF-8"; }
    $(as_postgres) "$bin/initdb" -D "$scratch/$name" -U postgres -A trust -E UTF8 --no-sync >"$scratch/$name.log"
    serve_postgres "$name"
}

# serve_innodb NAME SERVER CLIENT OPTION...: serves an initialised directory and exports NAME_URL.
serve_innodb() {
    local port socket=$scratch/$1.sock
    port=$(free_port)
    serve "$1" "$2" --no-defaults --user="$(id -un)" --datadir="$scratch/$1" --bind-address=127.0.0.1 --port="$port" \
        --socket="$socket" --max-connections=400 --character-set-server=utf8mb4 "${@:4}"
    await_server "$1" "$3" --no-defaults -u root -S "$socket" -e 'CREATE DATABASE IF NOT EXISTS diesel_lock'
    export "${1^^}_URL=$(basename "$3")://root@127.0.0.1:$port/diesel_lock"
}

start_mysql() {
    local bin=$cache/mysql/bin
    [ -x "$bin/mysqld" ] || missing MySQL "conda-forge's mysql-server and mysql-client in $cache/mysql"
    "$bin/mysqld" --no-defaults --initialize-insecure --user="$(id -un)" --datadir="$scratch/mysql" >"$scratch/mysql.log" 2>&1
    serve_innodb mysql "$bin/mysqld" "$bin/mysql" --mysqlx=OFF
    export MYSQL_CLIENT=$bin/mysql
}

initialise_mariadb() {
    [ -x /usr/sbin/mariadbd ] || missing MariaDB "Debian's mariadb-server"
    mariadb-install-db --no-defaults --user="$(id -un)" --datadir="$scratch/$1" \
        --auth-root-authentication-method=normal --skip-test-db >"$scratch/$1.log" 2>&1
}

# start_mariadb [OPTION...]
start_mariadb() {
    initialise_mariadb mariadb
    serve_innodb mariadb /usr/sbin/mariadbd mariadb "$@"
}

# Starts each database whose URL the environment does not give.
start_databases() {
    make_scratch
    [ -n "${POSTGRES_URL:-}" ] || start_postgres
    [ -n "${MYSQL_URL:-}" ] || start_mysql
    [ -n "${MARIADB_URL:-}" ] || start_mariadb
}
