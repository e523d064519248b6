# shellcheck shell=bash
# Throwaway servers, which stop when the script ends.

as_server_user() {
    if ((EUID == 0)); then (cd / && setpriv --reuid 65534 --regid 65534 --clear-groups "$@"); else "$@"; fi
}

# start_postgres [SETTING=VALUE]...: sets POSTGRES_URL, and the PG* variables for `sql`.
start_postgres() {
    need_postgres
    make_scratch
    local folder=$SCRATCH bin=$GAUSS_CDC_TEST_PG_BIN
    export PGHOST=127.0.0.1 PGUSER=postgres PGDATABASE=postgres PGPORT PGPASSWORD
    PGPASSWORD=$(od -An -N12 -tx1 /dev/urandom | tr -d ' \n')
    echo "$PGPASSWORD" >"$folder/password"
    ((EUID != 0)) || chown -R 65534:65534 "$folder"
    as_server_user "$bin/initdb" -D "$folder/data" -U postgres --auth=md5 --pwfile="$folder/password" \
        -E UTF8 --locale=C --no-sync >/dev/null
    printf '%s\n' "listen_addresses='127.0.0.1'" "unix_socket_directories=''" wal_level=logical fsync=off "$@" \
        >>"$folder/data/postgresql.conf"
    on_exit as_server_user "$bin/pg_ctl" -D "$folder/data" -s stop -m immediate
    for _ in 1 2 3 4 5; do
        PGPORT=$((10000 + RANDOM % 14000))
        # shellcheck disable=SC2034
        POSTGRES_URL=postgres://postgres@127.0.0.1:$PGPORT/postgres
        as_server_user "$bin/pg_ctl" -D "$folder/data" -s -w -l "$folder/log" -o "-p $PGPORT" start && return 0
    done
    die "PostgreSQL did not start: $(tail "$folder/log")"
}

sql() { "$GAUSS_CDC_TEST_PG_BIN/psql" -X -q -v ON_ERROR_STOP=1 "$@"; }

# Where a Docker engine runs, starts the compose file's servers for the tests, except those that the
# environment names already.
start_containers() {
    { docker info && docker compose version; } >/dev/null 2>&1 || return 0
    local compose=(docker compose -f "$PWD/docker/compose.yaml") login=tester:Tester%402468@127.0.0.1 services=()
    if [[ -z ${GAUSS_CDC_TEST_OPENGAUSS_URL:-} ]]; then
        services+=(opengauss)
        export GAUSS_CDC_TEST_OPENGAUSS_URL=opengauss://$login:25432/postgres GAUSS_CDC_TEST_OPENGAUSS_RESTART
        GAUSS_CDC_TEST_OPENGAUSS_RESTART="$(printf '%q ' "${compose[@]}") restart opengauss"
    fi
    if [[ -z ${GAUSS_CDC_TEST_POSTGRES_URL:-} ]]; then
        services+=(postgres)
        export GAUSS_CDC_TEST_POSTGRES_URL=postgres://$login:25431/postgres
    fi
    ((${#services[@]})) || return 0
    say "Starting ${services[*]} in Docker"
    on_exit "${compose[@]}" down --volumes
    "${compose[@]}" up --detach --wait "${services[@]}"
}
