# shellcheck shell=bash
# The test suites, and the checks of the published package.

test_some() {
    need_build_tools
    need_postgres
    start_containers
    cargo test --locked --no-fail-fast -- "$@"
}

test_all() {
    need_build_tools
    need_postgres
    start_containers
    install_peers
    say "Every test, on PostgreSQL $(postgres_version)"
    GAUSS_CDC_TEST_ALL=1 cargo test --locked --no-fail-fast
    local version
    for version in 10 18; do test_postgres_version "$version"; done
    check_package
    test_python --quiet
}

test_postgres_version() {
    local bin=/usr/lib/postgresql/$1/bin
    [[ $1 != "$(postgres_version)" ]] || return 0
    if [[ ! -x $bin/initdb ]]; then
        bin=$SERVER_CACHE/postgresql-$1/bin
        have micromamba || [[ -d $bin ]] || { say "Skipping PostgreSQL $1: it needs micromamba" && return 0; }
        conda_install "${bin%/bin}" "postgresql=$1"
    fi
    say "The live tests on PostgreSQL $1"
    # These are slow, and about what lies beyond the server.
    local others=(--skip={kafka::,flink::,debezium::,to_mysql,jdbc::shards::,memory::})
    GAUSS_CDC_TEST_PG_BIN=$bin GAUSS_CDC_TEST_POSTGRES_URL='' cargo test --locked --test live -- "${others[@]}" postgres::
}

# Builds the wheel, and tests it from a folder outside the checkout.
test_python() {
    need_rust
    install_peer python || die "could not install ${PYTHON_PACKAGES[*]}"
    local python=$GAUSS_CDC_CACHE/python/bin/python tests=$PWD/python/tests
    start_postgres
    say "The Python package"
    make_scratch
    MATURIN_PEP517_ARGS='--profile dev' "$python" -m pip wheel -q --wheel-dir "$SCRATCH" ./python
    "$python" -m pip install -q --no-index --target "$SCRATCH/site" "$SCRATCH"/gauss_cdc-*.whl
    (cd "$SCRATCH" && PYTHONPATH=site POSTGRES_URL=$POSTGRES_URL "$python" -Bm pytest -p no:cacheprovider "$tests" "$@")
}

soak() {
    need_build_tools
    need_postgres
    start_containers
    GAUSS_CDC_TEST_SOAK=1 cargo test --locked --test live -- --test-threads 1 "${1:-faults::soak}"
}

simulate() {
    need_build_tools
    GAUSS_CDC_TEST_SCHEDULES=${1:-100000} cargo test --locked --release --no-default-features --lib \
        coordinator::simulation -- --nocapture
}

# check_installed LABEL CARGO_INSTALL_ARGUMENT...: installs the binary, and runs it somewhere else.
check_installed() {
    local label=$1 rows
    say "cargo install from $label"
    make_scratch
    cargo install --quiet --locked --debug --root "$SCRATCH" "${@:2}"
    local job=(--url "$POSTGRES_URL" --table shop.orders)
    rows=$(cd "$SCRATCH" && bin/gauss-cdc run "${job[@]}" --until-caught-up | grep -c '"kind":"+I"')
    [[ $rows == 3 ]] || die "installed from $label, gauss-cdc printed $rows rows of 3"
    (cd "$SCRATCH" && bin/gauss-cdc drop "${job[@]}")
}

check_package() {
    # One target folder for every build, so that the dependencies are compiled once.
    CARGO_TARGET_DIR=$(realpath -m "${CARGO_TARGET_DIR:-target}")
    local -x CARGO_TARGET_DIR=$CARGO_TARGET_DIR
    local version package
    start_postgres
    sql -f sql/demo.sql

    cargo package --quiet --locked --no-verify --allow-dirty
    version=$(cargo pkgid | sed 's/.*[#@]//')
    make_scratch
    tar -xzf "$CARGO_TARGET_DIR/package/gauss-cdc-$version.crate" -C "$SCRATCH"
    package=$SCRATCH/gauss-cdc-$version
    check_installed "the packaged crate" --path "$package"
    check_installed "a git URL" --git "file://$PWD" gauss-cdc

    say "A separate crate on the library, with default features off"
    make_scratch
    cargo init --quiet --vcs none --name embedder "$SCRATCH"
    cp Cargo.lock "$SCRATCH"
    echo "gauss-cdc = { path = \"$package\", default-features = false }" >>"$SCRATCH/Cargo.toml"
    echo 'fn main() { assert!(gauss_cdc::Error::transient("outage").is_retryable()); }' >"$SCRATCH/src/main.rs"
    cargo run --quiet --manifest-path "$SCRATCH/Cargo.toml"
}
