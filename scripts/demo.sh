# shellcheck shell=bash
# A snapshot, live changes, and a restart, on a throwaway PostgreSQL.

# wait_for_lines PID FILE COUNT
wait_for_lines() {
    until (($(wc -l <"$2") >= $3)); do
        kill -0 "$1" 2>/dev/null || die "gauss-cdc ended early"
        sleep 0.1
    done
}

end_job() { kill "$1" 2>/dev/null && wait "$1"; }

demo() {
    if [[ -z ${GAUSS_CDC_BIN:-} ]]; then
        need_rust
        say "Building gauss-cdc"
        cargo build --locked --no-default-features --features cli
        GAUSS_CDC_BIN=${CARGO_TARGET_DIR:-target}/debug/gauss-cdc
    fi
    say "Starting a throwaway PostgreSQL with sql/demo.sql"
    start_postgres
    sql -f sql/demo.sql

    make_scratch
    local output=$SCRATCH/output lines job statement
    local run=(run --url "$POSTGRES_URL" --table shop.orders --format ogg_json --state "$SCRATCH/state")
    say "gauss-cdc ${run[*]}"
    : >"$output"
    "$GAUSS_CDC_BIN" "${run[@]}" > >(tee "$output") &
    job=$!
    on_exit end_job "$job"
    lines=$(sql -At -c 'SELECT count(*) FROM shop.orders')
    wait_for_lines "$job" "$output" "$lines"

    for statement in \
        "INSERT INTO shop.orders VALUES (4, 'Dana', 'new', 18.00, now())" \
        "UPDATE shop.orders SET status = 'shipped' WHERE id = 2" \
        "DELETE FROM shop.orders WHERE id = 1"; do
        say "$statement"
        sql -c "$statement"
        wait_for_lines "$job" "$output" $((++lines))
    done

    statement="UPDATE shop.orders SET status = 'paid' WHERE id = 4"
    say "Stopping gauss-cdc. While it is down: $statement"
    kill "$job"
    wait "$job"
    sql -c "$statement"
    say "Started again, it goes on where it stopped"
    "$GAUSS_CDC_BIN" "${run[@]}" --until-caught-up
}
