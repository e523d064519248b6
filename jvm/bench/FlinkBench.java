import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.Table;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.types.utils.DataTypeUtils;

/**
 * Times Flink CDC's connector and ours in one Flink, on the server of the PG* variables. Its arguments are the number
 * of rows and of rounds, and then `backlog` to leave the snapshots out. docs/performance.md has the method.
 */
public final class FlinkBench {
    private static final List<String> CONNECTORS = List.of("postgres-cdc", "gauss-cdc");
    /** An update is two rows of the changelog. */
    private static final int ROWS_IN_TRANSACTION = 60 + 2 * 30 + 10;

    private static final LongAdder COUNT = new LongAdder();
    private static final AtomicLong FIRST_ROW = new AtomicLong();
    private static final Map<String, List<Timing>> TIMINGS = new LinkedHashMap<>();

    /** In seconds, up to the last row. The CPU time is the whole JVM's, from the submission. */
    private record Timing(double fromSubmission, double fromFirstRow, double cpu) {}

    private FlinkBench() {}

    public static void main(String[] arguments) throws Exception {
        int rows = arguments.length > 0 ? Integer.parseInt(arguments[0]) : 1_000_000;
        int rounds = arguments.length > 1 ? Integer.parseInt(arguments[1]) : 3;
        psql("-v", "rows=" + rows, "-f", "benches/peers/sql/load.sql");
        psql("-c", "CREATE PUBLICATION dbz_publication FOR TABLE orders");
        if (!List.of(arguments).contains("backlog")) {
            timeSnapshots(rows, rounds);
        }
        timeBacklogs(rows, rounds);
        report();
        System.exit(0);
    }

    private static void timeSnapshots(int rows, int rounds) throws Exception {
        for (int round = 0; round <= rounds; round++) {
            for (int parallelism : round == 0 ? List.of(2) : List.of(1, 2, 4)) {
                for (String connector : CONNECTORS) {
                    String slot = "snapshot_" + round + parallelism + connector.charAt(0);
                    Timing timing = run(connector, "initial", slot, parallelism, rows);
                    record(round, "Snapshot, parallelism " + parallelism + " | " + connector, timing);
                }
            }
        }
    }

    private static void timeBacklogs(int rows, int rounds) throws Exception {
        int transactions = rows / 200;
        for (int round = 0; round <= rounds; round++) {
            for (String connector : CONNECTORS) {
                psql("-c", "SELECT pg_create_logical_replication_slot('" + slot(round, connector) + "', 'pgoutput')");
            }
        }
        // psql fills in no variable within a DO block.
        String backlog = Files.readString(Path.of("benches/peers/sql/backlog.sql"));
        psql("-c", backlog.replace(":rows", "" + rows).replace(":transactions", "" + transactions));
        for (int round = 0; round <= rounds; round++) {
            for (String connector : CONNECTORS) {
                long changes = (long) transactions * ROWS_IN_TRANSACTION;
                record(
                        round,
                        "Backlog | " + connector,
                        run(connector, "committed-offset", slot(round, connector), 1, changes));
            }
        }
    }

    private static String slot(int round, String connector) {
        return "backlog_" + round + connector.charAt(0);
    }

    private static Timing run(String connector, String mode, String slot, int parallelism, long expected)
            throws Exception {
        Configuration configuration = Configuration.fromMap(Map.of(
                "execution.checkpointing.interval", "3s",
                "pipeline.object-reuse", "true",
                "restart-strategy.type", "none",
                "rest.bind-address", "127.0.0.1"));
        StreamExecutionEnvironment env = StreamExecutionEnvironment.createLocalEnvironment(parallelism, configuration);
        StreamTableEnvironment tables = StreamTableEnvironment.create(env);
        tables.executeSql("""
                CREATE TABLE orders (
                  id BIGINT PRIMARY KEY NOT ENFORCED, customer_id INT, status STRING, total DECIMAL(12, 2),
                  weight DOUBLE, paid BOOLEAN, placed_at TIMESTAMP(6), shipped_at TIMESTAMP_LTZ(6), note STRING
                ) WITH (
                  'connector' = '%s', 'hostname' = '127.0.0.1', 'port' = '%s', 'username' = 'postgres',
                  'password' = '%s', 'database-name' = 'postgres', 'schema-name' = 'public', 'table-name' = 'orders',
                  'slot.name' = '%s', 'decoding.plugin.name' = 'pgoutput', 'scan.startup.mode' = '%s',
                  'scan.incremental.snapshot.enabled' = 'true', 'debezium.publication.name' = 'dbz_publication'
                )""".formatted(connector, System.getenv("PGPORT"), System.getenv("PGPASSWORD"), slot, mode));
        Table orders = tables.from("orders");
        Schema unconverted = Schema.newBuilder()
                .fromRowDataType(DataTypeUtils.toInternalDataType(
                        orders.getResolvedSchema().toPhysicalRowDataType()))
                .build();
        tables.toChangelogStream(orders, unconverted).filter(row -> count());

        COUNT.reset();
        FIRST_ROW.set(0);
        long cpuBefore = cpuTime();
        long submitted = System.nanoTime();
        JobClient job = env.executeAsync();
        var result = job.getJobExecutionResult();
        while (COUNT.sum() < expected) {
            if (result.isDone()) {
                throw new IllegalStateException(connector + " ended early: " + result.get());
            }
            Thread.sleep(5);
        }
        long ended = System.nanoTime();
        long cpu = cpuTime() - cpuBefore;
        job.cancel().get();
        result.exceptionally(cancelled -> null).get();
        if (COUNT.sum() != expected) {
            throw new IllegalStateException(connector + " gave " + COUNT + " rows of " + expected);
        }
        return new Timing((ended - submitted) / 1e9, (ended - FIRST_ROW.get()) / 1e9, cpu / 1e9);
    }

    private static long cpuTime() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private static boolean count() {
        if (FIRST_ROW.get() == 0) {
            FIRST_ROW.compareAndSet(0, System.nanoTime());
        }
        COUNT.increment();
        return false;
    }

    /** Round 0 warms the JVM up, and is not counted. */
    private static void record(int round, String name, Timing timing) {
        System.err.println("round " + round + ": " + name + " " + timing);
        if (round > 0) {
            TIMINGS.computeIfAbsent(name, any -> new ArrayList<>()).add(timing);
        }
    }

    private static void report() {
        System.out.println("| Work | Connector | From submission, s | From the first row, s | Speed | JVM's CPU, s |");
        System.out.println("|---|---|--:|--:|--:|--:|");
        double peer = 0;
        for (Map.Entry<String, List<Timing>> work : TIMINGS.entrySet()) {
            List<Timing> timings = work.getValue();
            timings.sort(Comparator.comparingDouble(Timing::fromFirstRow));
            Timing median = timings.get(timings.size() / 2);
            peer = work.getKey().endsWith(CONNECTORS.get(0)) ? median.fromFirstRow : peer;
            System.out.printf(
                    "| %s | %.2f | %.2f | %.1f | %.2f |%n",
                    work.getKey(), median.fromSubmission, median.fromFirstRow, peer / median.fromFirstRow, median.cpu);
        }
    }

    private static void psql(String... arguments) throws Exception {
        List<String> command = new ArrayList<>(List.of("psql", "-Xq", "-o", "/dev/null", "-v", "ON_ERROR_STOP=1"));
        command.addAll(List.of(arguments));
        if (new ProcessBuilder(command).inheritIO().start().waitFor() != 0) {
            throw new IllegalStateException("psql failed");
        }
    }
}
