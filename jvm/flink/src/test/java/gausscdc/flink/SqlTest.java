package gausscdc.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import gausscdc.Await;
import gausscdc.Database;
import java.nio.file.Path;
import java.time.Instant;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.StateRecoveryOptions;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.types.Row;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The connector as a user of Flink SQL meets it. */
class SqlTest {
    private static final BlockingQueue<Row> OUTPUT = new LinkedBlockingQueue<>();

    private final Configuration configuration = Cluster.configuration();
    private Database database;
    private Map<String, String> options;
    private JobClient job;

    private void prepare(Database.Server server, String columns) {
        database = new Database(server);
        database.createTable("t", columns);
        options = Cluster.options(database, "t");
    }

    @AfterEach
    void end() throws Exception {
        if (job != null) {
            Cluster.cancel(job);
        }
        if (database != null) {
            database.close();
        }
    }

    @ParameterizedTest
    @EnumSource
    void valuesAreTheSameInSnapshotAndStream(Database.Server server) throws Exception {
        prepare(server, """
                id int2 PRIMARY KEY, flag bool, big int8, "real" float4, wide float8, price numeric(6, 2), huge numeric,
                "Text" text, bytes bytea, due date, cutoff time, placed timestamp, coarse timestamp, seen timestamptz,
                grid int[], words text[], tag uuid, forever timestamp, undeclared text""");
        database.execute("""
                INSERT INTO t VALUES (-1, true, 9223372036854775807, 0.1, -1e-300, -0.5, 12345678901234567890.1234567,
                '数据😀', '\\x00ff', '1969-12-31', '23:59:58.25', '1969-12-31 23:59:59.999999',
                '1969-12-31 23:59:59.999999', '2024-03-09 08:05:00.000001+08', '{{1,NULL},{3,4}}', '{"a,b",NULL}',
                '00000000-0000-0000-0000-00000000000a', 'infinity', 'x');
                INSERT INTO t (id) VALUES (2)""");
        run("""
                id SMALLINT, `Text` STRING, flag BOOLEAN, big BIGINT, `real` FLOAT, wide DOUBLE, price DECIMAL(6, 2),
                huge DECIMAL(38, 6), `bytes` BYTES, due DATE, cutoff TIME(3), placed TIMESTAMP(6), coarse TIMESTAMP(0),
                seen TIMESTAMP_LTZ(6), grid ARRAY<ARRAY<INT>>, words ARRAY<STRING>, tag STRING, forever STRING""", "SELECT * FROM t");
        String full = "[-1, 数据😀, true, 9223372036854775807, 0.1, -1.0E-300, -0.50, 12345678901234567890.123457,"
                + " [0, -1], 1969-12-31, 23:59:58.250, 1969-12-31T23:59:59.999999, 1969-12-31T23:59:59,"
                + " 2024-03-09T00:05:00.000001Z, [[1, null], [3, 4]], [a,b, null],"
                + " 00000000-0000-0000-0000-00000000000a, infinity]";
        String empty = "[2" + ", null".repeat(17) + "]";
        assertThat(next(2)).containsExactlyInAnyOrder("+I" + full, "+I" + empty);
        database.execute("UPDATE t SET undeclared = 'y' WHERE id = -1; DELETE FROM t WHERE id = 2");
        assertThat(next(3)).containsExactly("-U" + full, "+U" + full, "-D" + empty);
    }

    @ParameterizedTest
    @EnumSource
    void metadataComesWithoutCheckpointsToo(Database.Server server) throws Exception {
        prepare(server, "id int PRIMARY KEY");
        database.execute("INSERT INTO t VALUES (1)");
        configuration.removeConfig(CheckpointingOptions.CHECKPOINTING_INTERVAL);
        options.put("scan.read-changelog-as-append-only.enabled", "true");
        run("""
                kind STRING METADATA FROM 'row_kind' VIRTUAL, id INT, op_ts TIMESTAMP_LTZ(3) METADATA VIRTUAL,
                table_name STRING METADATA VIRTUAL, schema_name STRING METADATA VIRTUAL,
                database_name STRING METADATA VIRTUAL""", "SELECT kind, id, database_name, schema_name, table_name, YEAR(op_ts) FROM t");
        String row = "+I[%s, %d, " + database.name + ", public, t, %d]";
        assertThat(next(1)).containsExactly(row.formatted("+I", 1, 1970));
        database.execute("UPDATE t SET id = 2");
        int year = Instant.now().atZone(ZoneOffset.UTC).getYear();
        assertThat(next(2)).containsExactly(row.formatted("-D", 1, year), row.formatted("+I", 2, year));
    }

    @ParameterizedTest
    @EnumSource
    void anUpsertHasItsUnchangedToastValue(Database.Server server) throws Exception {
        prepare(server, "id int PRIMARY KEY, n int NOT NULL, body text");
        database.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT; ALTER TABLE t ALTER body SET STORAGE EXTERNAL");
        database.execute("INSERT INTO t VALUES (1, 1, repeat('x', 9000))");
        options.put("changelog-mode", "upsert");
        run("id INT PRIMARY KEY NOT ENFORCED, n INT NOT NULL, body STRING", "SELECT n, CHAR_LENGTH(body) FROM t");
        assertThat(next(1)).containsExactly("+I[1, 9000]");
        database.execute("UPDATE t SET n = 2");
        assertThat(next(2)).containsExactly("-U[1, 9000]", "+U[2, 9000]");
        database.execute("DELETE FROM t");
        assertThat(next(1)).containsExactly("-D[2, 9000]");
    }

    @ParameterizedTest
    @EnumSource
    void harmlessDdlPassesAndATruncateStopsTheJob(Database.Server server) throws Exception {
        prepare(server, "id int PRIMARY KEY");
        options.put("scan.startup.mode", "latest-offset");
        database.execute("INSERT INTO t VALUES (0)");
        run("id INT", "SELECT * FROM t");
        Await.that("the stream starts").until(database::isStreaming);
        int id = 0;
        for (String ddl : List.of("ALTER TABLE t ADD v text", "CREATE INDEX i ON t (v)", "VACUUM FULL t")) {
            database.execute(ddl);
            database.execute("INSERT INTO t VALUES (" + ++id + ")");
            assertThat(next(1)).containsExactly("+I[" + id + "]");
        }
        database.execute("TRUNCATE t");
        assertFailure("a changelog cannot");
    }

    @ParameterizedTest
    @EnumSource
    void aMendedDeclarationGetsThroughItsBacklog(Database.Server server, @TempDir Path folder) throws Exception {
        prepare(server, "id int PRIMARY KEY, before text");
        database.execute("INSERT INTO t VALUES (1, 'a')");
        run("id INT, `before` STRING", "SELECT * FROM t");
        assertThat(next(1)).containsExactly("+I[1, a]");
        Await.that("the stream starts").until(database::isStreaming);
        String savepoint = job.stopWithSavepoint(false, folder.toUri().toString(), SavepointFormatType.CANONICAL)
                .get();
        database.execute("UPDATE t SET before = 'b'");
        database.execute("ALTER TABLE t RENAME before TO after; ALTER TABLE t ADD n int DEFAULT 7, ADD note text");
        database.execute("INSERT INTO t VALUES (2, 'c', 8, 'x')");

        configuration.set(StateRecoveryOptions.SAVEPOINT_PATH, savepoint);
        run("id INT, `before` STRING", "SELECT * FROM t");
        assertFailure("has only id, after, n, note");
        run("id INT, `after` STRING, n INT, note STRING", "SELECT * FROM t");
        assertThat(next(3)).containsExactly("-U[1, a, 7, null]", "+U[1, b, 7, null]", "+I[2, c, 8, x]");
        database.execute("ALTER TABLE t DROP note");
        assertFailure("has only id, after, n.");
    }

    @ParameterizedTest
    @EnumSource
    void ddlThatChangesRowsStopsTheJob(Database.Server server) throws Exception {
        prepare(server, "id int PRIMARY KEY, n int");
        database.execute("INSERT INTO t VALUES (1, 1)");
        run("id INT, n BIGINT", "SELECT * FROM t");
        assertThat(next(1)).containsExactly("+I[1, 1]");
        Await.that("the stream starts").until(database::isStreaming);
        database.execute("ALTER TABLE t ALTER n TYPE bigint USING n * 100");
        assertFailure("start it without its saved state");
    }

    @ParameterizedTest
    @EnumSource
    void aSnapshotAloneIsABatchJobAndNeedsNoSlot(Database.Server server) throws Exception {
        prepare(server, "id int PRIMARY KEY");
        database.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT");
        database.execute("INSERT INTO t SELECT generate_series(1, 1000); ANALYZE t");
        configuration.removeConfig(CheckpointingOptions.CHECKPOINTING_INTERVAL);
        configuration.set(ExecutionOptions.RUNTIME_MODE, RuntimeExecutionMode.BATCH);
        options.putAll(Map.of("scan.startup.mode", "snapshot", "scan.incremental.snapshot.chunk.size", "100"));
        run("id INT", "SELECT COUNT(*), SUM(id) FROM t");
        job.getJobExecutionResult().get();
        assertThat(next(1)).containsExactly("+I[1000, 500500]");
        assertThat(database.query("SELECT 1 FROM pg_replication_slots WHERE database = current_database()"))
                .isEmpty();
    }

    @Test
    void aDeclarationThatDoesNotFitFailsTheJobForGood() throws Exception {
        prepare(Database.Server.POSTGRES, "id int PRIMARY KEY, n numeric, v text");
        database.execute("INSERT INTO t VALUES (1, 100000, NULL)");
        Map<String, String> failures = Map.of(
                "ID INT", "has only id, n, v",
                "v INT", "cannot be read as INT. Declare it as STRING",
                "n SMALLINT", "holds 100000, which does not fit SMALLINT",
                "n DECIMAL(5, 1)", "holds 100000, which does not fit DECIMAL(5, 1)",
                "v STRING NOT NULL", "is declared NOT NULL");
        for (Map.Entry<String, String> failure : failures.entrySet()) {
            run(failure.getKey(), "SELECT * FROM t");
            assertFailure(failure.getValue());
        }
        options.put("changelog-mode", "upsert");
        assertThatThrownBy(() -> run("id INT", "SELECT * FROM t")).hasStackTraceContaining("primary key");
        run("n INT PRIMARY KEY NOT ENFORCED", "SELECT * FROM t");
        assertFailure("the declared key (n)");
        options.put("scan.read-changelog-as-append-only.enabled", "true");
        assertThatThrownBy(() -> run("id INT PRIMARY KEY NOT ENFORCED, n INT NOT NULL", "SELECT * FROM t"))
                .hasStackTraceContaining("n cannot be NOT NULL");
        options.remove("scan.read-changelog-as-append-only.enabled");
        options.put("scan.incremental.snapshot.backfill.skip", "true");
        assertThatThrownBy(() -> run("id INT PRIMARY KEY NOT ENFORCED", "SELECT * FROM t"))
                .hasStackTraceContaining("needs changelog-mode = all");
        options.putAll(Map.of("changelog-mode", "all", "connection.pool.size", "5"));
        database.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT");
        run("id INT", "SELECT * FROM t");
        assertFailure("set changelog-mode = upsert");
        options.put("password", "wrong");
        run("id INT PRIMARY KEY NOT ENFORCED", "SELECT * FROM t");
        assertFailure("password");
        options.put("debezium.snapshot.mode", "never");
        assertThatThrownBy(() -> run("id INT", "SELECT * FROM t")).hasStackTraceContaining("Use scan.startup.mode");
        options.put("scan.startup.mod", "initial");
        assertThatThrownBy(() -> run("id INT", "SELECT * FROM t")).hasStackTraceContaining("Unsupported options");
    }

    private void run(String columns, String query) throws Exception {
        OUTPUT.clear();
        StreamExecutionEnvironment env = Cluster.environment(configuration, 2);
        boolean isBatch = configuration.get(ExecutionOptions.RUNTIME_MODE) == RuntimeExecutionMode.BATCH;
        EnvironmentSettings settings =
                isBatch ? EnvironmentSettings.inBatchMode() : EnvironmentSettings.inStreamingMode();
        StreamTableEnvironment tables = StreamTableEnvironment.create(env, settings);
        tables.getConfig().setLocalTimeZone(ZoneOffset.UTC);
        String with = options.entrySet().stream()
                .map(option -> "'%s' = '%s'".formatted(option.getKey(), option.getValue()))
                .collect(Collectors.joining(", "));
        tables.executeSql("CREATE TABLE t (%s) WITH (%s)".formatted(columns, with));
        tables.toChangelogStream(tables.sqlQuery(query)).map(row -> OUTPUT.add(row));
        job = env.executeAsync();
    }

    private List<String> next(int count) {
        Await.that(count + " rows")
                .failFast(() -> {
                    if (job.getJobStatus().get().isGloballyTerminalState()) {
                        job.getJobExecutionResult().get();
                    }
                })
                .until(() -> OUTPUT.size() >= count);
        List<Row> rows = new ArrayList<>();
        OUTPUT.drainTo(rows, count);
        return rows.stream().map(Row::toString).toList();
    }

    private void assertFailure(String message) {
        Await.that("the job ends").until(() -> job.getJobStatus().get().isGloballyTerminalState());
        assertThatThrownBy(job.getJobExecutionResult()::get).hasStackTraceContaining(message);
    }
}
