# shellcheck shell=bash
# The benchmarks that run beside real peers. docs/performance.md has the method.

ARROW_PEERS=('connectorx==0.4.*' 'adbc-driver-postgresql==1.13.*' 'pyarrow==27.*')

# Later drivers hide the tables from this release.
SEATUNNEL_ARTIFACTS=(org.apache.seatunnel:{seatunnel-starter,connector-cdc-postgres,connector-console}:2.3.4
    org.postgresql:postgresql:42.7.4)
BENCH_SETTINGS=(max_replication_slots=64 max_wal_senders=16 shared_buffers=1GB max_wal_size=8GB
    max_locks_per_transaction=256 autovacuum=off)

bench() {
    need_rust
    have python3 || apt_install python3 || die "install Python 3.11 or later"
    [[ -x /usr/bin/time ]] || apt_install time || die "install GNU time"
    if [[ -z ${GAUSS_CDC_BIN:-} ]]; then
        cargo build --locked --release --no-default-features --features cli,parquet
        GAUSS_CDC_BIN=$(realpath "${CARGO_TARGET_DIR:-target}/release/gauss-cdc")
    fi
    make_scratch
    export GAUSS_CDC_JAVA_CLASSES=$SCRATCH GAUSS_CDC_BIN POSTGRES_URL
    if [[ " $* " == *" main "* || ! " $* " =~ \ [a-z]+\  ]]; then
        install_peer debezium || die "could not install Debezium"
        javac -cp "$GAUSS_CDC_CACHE/debezium/*" -d "$GAUSS_CDC_JAVA_CLASSES" tests/live/debezium/RunDebezium.java
    fi
    if [[ " $* " == *" seatunnel "* ]]; then
        TRANSITIVE=no install_artifacts seatunnel "${SEATUNNEL_ARTIFACTS[@]}" || die "could not install SeaTunnel"
    fi
    if [[ " $* " == *" arrow "* && -z ${GAUSS_CDC_BENCH_PYTHON:-} ]]; then
        install_environment python-peers "${ARROW_PEERS[@]}" || die "could not install ${ARROW_PEERS[*]}"
        export GAUSS_CDC_BENCH_PYTHON=$GAUSS_CDC_CACHE/python-peers/bin/python PYTHONPATH=$SCRATCH/site
        "$GAUSS_CDC_BENCH_PYTHON" -m pip install -q --target "$PYTHONPATH" ./python
    fi
    if [[ " $* " == *" distant "* && -z ${GAUSS_CDC_BENCH_ISOLATED:-} ]]; then
        ((EUID == 0)) || die "the distant suite needs root, for a network namespace"
        have ip || apt_install iproute2 || die "install iproute2"
        GAUSS_CDC_BENCH_ISOLATED=1 unshare --net sh -c 'ip link set lo up && exec ./dev bench "$@"' - "$@"
        return
    fi
    if [[ " $* " == *" jdbc "* ]]; then
        # Or a subscription may wait seconds for its worker.
        start_postgres "${BENCH_SETTINGS[@]}" wal_retrieve_retry_interval=10ms
        export TARGET_URL=postgres://postgres:$PGPASSWORD@127.0.0.1:$PGPORT/postgres
    fi
    start_postgres "${BENCH_SETTINGS[@]}" ${GAUSS_CDC_BENCH_ISOLATED:+"listen_addresses='*'"}
    say "$(sql -Atc 'SELECT version()'), $(nproc) cores"
    python3 -B benches/peers/main.py "$@"
}
