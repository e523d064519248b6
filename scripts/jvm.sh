# shellcheck shell=bash
# The connectors in jvm/: their jars, their tests, and a demo and a benchmark on a stock Flink.

FLINK_VERSION=${GAUSS_CDC_FLINK_VERSION:-2.3.0}
# Flink CDC 3.5 runs only on Flink 1.
FLINK_CDC_ARTIFACT=org.apache.flink:flink-sql-connector-postgres-cdc:3.5.0
FLINK_CDC_FLINK_VERSION=1.20.3

# build_native dev|release: puts the native library where Maven packs it.
build_native() {
    need_rust
    have javac || apt_install default-jdk-headless || die "install a JDK, 17 or later"
    have mvn || apt_install maven || die "install Maven"
    say "Building the native library"
    cargo build --locked --package gauss-cdc-jni --profile "$1"
    mkdir -p jvm/target/native
    strip -o jvm/target/native/libgauss_cdc_jni.so "${CARGO_TARGET_DIR:-target}/${1/dev/debug}/libgauss_cdc_jni.so"
}

maven() { (cd jvm && mvn --batch-mode --no-transfer-progress "$@"); }

# build_jar ENGINE dev|release: sets JAR.
build_jar() {
    build_native "$2"
    say "Building the jar"
    maven --quiet --projects "$1" --also-make -DskipTests package
    JAR=jvm/$1/target/gauss-cdc-$1.jar
}

# need_flink_jar dev|release: sets JAR.
need_flink_jar() { if [[ -n ${GAUSS_CDC_FLINK_JAR:-} ]]; then JAR=$GAUSS_CDC_FLINK_JAR; else build_jar flink "$1"; fi; }

package() {
    [[ $1 == flink || $1 == seatunnel ]] || die "package takes flink or seatunnel"
    build_jar "$1" release
    install -D -m 644 "$JAR" "dist/gauss-cdc-$1.jar"
    say "Built dist/gauss-cdc-$1.jar"
}

# test_jvm [MAVEN_ARGUMENT]...
test_jvm() {
    build_native dev
    cargo test --quiet --locked --package gauss-cdc-jni
    start_containers
    if [[ -z ${GAUSS_CDC_TEST_POSTGRES_URL:-} ]]; then
        start_postgres
        export GAUSS_CDC_TEST_POSTGRES_URL=postgres://postgres:$PGPASSWORD@127.0.0.1:$PGPORT/postgres
    fi
    maven -Plint -Dsurefire.failIfNoSpecifiedTests=false "$@" test
}

# need_flink VERSION: sets FLINK_STOCK to a Flink as it is released. PyPI has its jars and its scripts in two packages.
need_flink() {
    FLINK_STOCK=$GAUSS_CDC_CACHE/flink-$1
    [[ ! -d $FLINK_STOCK ]] || return 0
    python3 -m pip --version >/dev/null 2>&1 || apt_install python3-pip || die "install pip"
    say "Fetching Flink $1"
    make_scratch
    python3 -m pip install -q --no-deps --no-compile --target "$SCRATCH" "apache-flink-libraries==$1" "apache-flink==$1"
    mkdir -p "$GAUSS_CDC_CACHE" && mv "$SCRATCH/pyflink" "$FLINK_STOCK"
}

# start_flink JAR: sets FLINK to a copy of Flink with the jar in lib/, and starts a JobManager and a TaskManager.
start_flink() {
    need_flink "$FLINK_VERSION"
    make_scratch
    FLINK=$SCRATCH
    cp -r "$FLINK_STOCK"/{bin,conf} "$FLINK"
    cp -rs "$FLINK_STOCK"/{lib,opt} "$FLINK"
    # The SQL client needs the gateway, which PyPI leaves out.
    local gateway=flink-sql-gateway-$FLINK_VERSION
    install_artifacts "$gateway" "org.apache.flink:flink-sql-gateway:$FLINK_VERSION" || die "could not install $gateway"
    cp "$GAUSS_CDC_CACHE/$gateway/$gateway.jar" "$FLINK/opt"
    mkdir "$FLINK"/{log,plugins}
    cp "$1" "$FLINK/lib"
    local port=$((24000 + RANDOM % 8000)) process
    sed -i -E "s/^( +port:) 6123/\1 $port/; s/(numberOfTaskSlots:) 1/\1 2/" "$FLINK/conf/config.yaml"
    cat >>"$FLINK/conf/config.yaml" <<END

rest.bind-address: localhost
rest.port: $((port + 1))
env.pid.dir: $FLINK
env.java.default-opts.all: -XX:TieredStopAtLevel=1
END
    for process in jobmanager taskmanager; do
        "$FLINK/bin/$process.sh" start-foreground >"$FLINK/log/$process.out" 2>&1 &
        on_exit end_job $!
    done
}

demo_flink() {
    need_flink_jar dev
    say "Starting a throwaway PostgreSQL with sql/demo.sql, and Flink $FLINK_VERSION with the jar in lib/"
    start_postgres
    sql -f sql/demo.sql
    start_flink "$JAR"

    local output=$FLINK/output client rows=3 statement
    sed "s/'5432'/'$PGPORT'/; s/'secret'/'$PGPASSWORD'/" examples/flink-tables.sql >"$FLINK/tables.sql"
    say "The table of examples/flink-tables.sql, and a query on it"
    echo "SELECT status, COUNT(*) AS orders, SUM(total) AS total FROM orders GROUP BY status;" >"$FLINK/query.sql"
    : >"$output"
    HOME=$FLINK "$FLINK/bin/sql-client.sh" --init "$FLINK/tables.sql" --file "$FLINK/query.sql" \
        > >(tee >(grep --line-buffered '^| [-+][IUD] |' >"$output")) &
    client=$!
    # Asked to stop, the client prints a stack trace.
    on_exit kill -KILL "$client"
    disown "$client"
    wait_for_lines "$client" "$output" "$rows"

    # Each with the lines that it adds to the query's changelog.
    for statement in \
        "2 INSERT INTO shop.orders VALUES (4, 'Dana', 'new', 18.00, now())" \
        "3 UPDATE shop.orders SET status = 'shipped' WHERE id = 2" \
        "2 DELETE FROM shop.orders WHERE id = 1"; do
        say "${statement#* }"
        sql -c "${statement#* }"
        wait_for_lines "$client" "$output" $((rows += ${statement%% *}))
    done
    tail -n 1 "$output" | grep -Eq '\+U \| +new \| +1 \| +18.00 ' || die "the query's last row is wrong"
}

bench_flink() {
    need_flink_jar release
    need_flink "$FLINK_CDC_FLINK_VERSION"
    install_artifacts flink-cdc "$FLINK_CDC_ARTIFACT" || die "could not install Flink CDC"
    start_postgres "${BENCH_SETTINGS[@]}"
    say "$(sql -Atc 'SELECT version()'), $(nproc) cores"
    local peer=("$GAUSS_CDC_CACHE"/flink-cdc/flink-sql-connector-postgres-cdc-*.jar)
    make_scratch
    local classes="$SCRATCH:$FLINK_STOCK/lib/*:${peer[0]}:$JAR"
    javac -proc:none -cp "$classes" -d "$SCRATCH" jvm/bench/FlinkBench.java
    PATH=$GAUSS_CDC_TEST_PG_BIN:$PATH java -Xmx4g --add-opens=java.base/java.{util,lang,time}=ALL-UNNAMED \
        -cp "$classes" FlinkBench "$@"
}
