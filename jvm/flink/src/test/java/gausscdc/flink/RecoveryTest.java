package gausscdc.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import gausscdc.Await;
import gausscdc.Database;
import gausscdc.Writers;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.Callable;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.StateRecoveryOptions;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.highavailability.nonha.embedded.HaLeadershipControl;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.VarCharType;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Faults at chosen places, under writers. The replica must replay strictly, and end equal to the tables. */
class RecoveryTest {
    private static final int ROWS = 6000;
    private static final RowType COLUMNS =
            RowType.of(new LogicalType[] {new IntType(), VarCharType.STRING_TYPE}, new String[] {"id", "v"});

    @TempDir
    Path savepoints;

    private final Configuration configuration = Cluster.configuration();
    private Database database;
    private Map<String, String> options;
    private JobClient job;

    private void prepare(Database.Server server, String tables) {
        database = new Database(server);
        options = Cluster.options(database, tables);
        options.put("scan.incremental.snapshot.chunk.size", "300");
        options.put("scan.snapshot.fetch.size", "4");
        options.put("scan.lsn-commit.checkpoints-num-delay", "0");
        Replica.reset();
        Valve.shut();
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
    void aKeyedSnapshotResumesWithinItsChunks(Database.Server server) throws Exception {
        prepare(server, "t");
        Writers.fill(database, "t", "PRIMARY KEY", ROWS);
        try (Writers writers = new Writers(database, List.of("t"), ROWS)) {
            start(3);
            passAndCheckpoint(400);
            Await.that("every subtask reads").until(() -> Valve.SUBTASKS.size() == 3);
            Valve.failTask();
            passAndCheckpoint(400);
            loseJobManager();
            passAndCheckpoint(400);
            restartFromSavepoint(2);
            assertThat(Replica.rows().size()).as("kept, and not all").isBetween(1200, ROWS - 500);
            passAndCheckpoint(400);
            restartFromSavepoint(4);
            Valve.openWide();
            Await.that("the stream starts").until(database::isStreaming);
        }
        awaitEqual("t");
    }

    @ParameterizedTest
    @EnumSource
    void aKeylessTableIsInNoCheckpointUntilItIsWhole(Database.Server server) throws Exception {
        prepare(server, "t");
        Writers.fill(database, "t", "", ROWS);
        database.execute("INSERT INTO t SELECT * FROM t WHERE id < 100");
        try (Writers writers = new Writers(database, List.of("t"), ROWS)) {
            start(3);
            Valve.pass(500);
            int starts = Replica.starts();
            assertThatThrownBy(this::savepoint).hasStackTraceContaining("a table that cannot resume");
            Valve.pass(100);
            assertThat(Replica.starts())
                    .as("aborted checkpoints cause no restart")
                    .isEqualTo(starts);
            Valve.failTask();
            Valve.pass(500);
            loseJobManager();
            Valve.openWide();
            Await.that("the stream starts").until(database::isStreaming);
            restartFromSavepoint(2);
        }
        awaitEqual("t");
    }

    @ParameterizedTest
    @EnumSource
    void theStreamResumesWithinATransaction(Database.Server server) throws Exception {
        prepare(server, "keyed|keyless");
        Writers.fill(database, "keyed", "PRIMARY KEY", 100);
        Writers.fill(database, "keyless", "", 100);
        options.remove("scan.snapshot.fetch.size");
        Valve.openWide();
        start(2);
        Await.that("the stream starts").until(database::isStreaming);
        awaitEqual("keyed", "keyless");

        // Wide rows make short batches, which pass the valve soon.
        Valve.shut();
        database.execute("ALTER TABLE keyless ADD COLUMN undeclared text");
        database.execute("INSERT INTO keyless SELECT n, 'x', repeat('x', 50000) FROM generate_series(1000, 1999) n");
        passAndCheckpoint(50);
        Valve.failTask();
        passAndCheckpoint(50);
        loseJobManager();
        passAndCheckpoint(50);
        restartFromSavepoint(3);
        assertThat(Replica.rows().size()).as("part of the transaction").isBetween(350, 1199);
        Valve.openWide();
        database.execute("UPDATE keyed SET id = -id WHERE id < 50; DELETE FROM keyless WHERE id > 1990");
        awaitEqual("keyed", "keyless");
    }

    @ParameterizedTest
    @EnumSource
    void tablesThatJoinAreReadOnce(Database.Server server) throws Exception {
        prepare(server, "t.*");
        Writers.fill(database, "t1", "PRIMARY KEY", 10);
        Valve.openWide();
        start(2);
        awaitEqual("t1");
        Await.that("the stream starts").until(database::isStreaming);
        Valve.shut();
        Writers.fill(database, "t2", "PRIMARY KEY", 2000);
        Writers.fill(database, "t3", "", 2000);
        try (Writers writers = new Writers(database, List.of("t1", "t2", "t3"), 2000)) {
            Valve.pass(1000);
            Valve.failTask();
            Valve.pass(2000);
            Valve.failTask();
            Valve.openWide();
        }
        awaitEqual("t1", "t2", "t3");
        database.execute("ALTER TABLE t1 RENAME TO t4");
        assertThatThrownBy(job.getJobExecutionResult()::get).hasStackTraceContaining("t4 was renamed");
    }

    @ParameterizedTest
    @EnumSource
    void onlyACompleteCheckpointMovesTheSlot(Database.Server server) throws Exception {
        prepare(server, "t");
        Writers.fill(database, "t", "PRIMARY KEY", 10);
        checkpointOnlyOnDemand();
        Valve.openWide();
        start(1);
        awaitEqual("t");
        Await.that("the stream starts").until(database::isStreaming);
        String early = savepoint();
        long before = database.walEnd();
        database.execute("UPDATE t SET v = 'second'");
        awaitEqual("t");
        savepoint();
        Cluster.cancel(job);
        assertThat(database.confirmed()).isLessThanOrEqualTo(before);

        configuration.set(StateRecoveryOptions.SAVEPOINT_PATH, early);
        start(1);
        checkpointUntil("the slot moves", () -> database.confirmed() > before);
        awaitEqual("t");
        Cluster.cancel(job);

        start(1);
        assertThatThrownBy(job.getJobExecutionResult()::get)
                .hasStackTraceContaining("ahead of the checkpoint")
                .hasStackTraceContaining("start it without its saved state");
    }

    @ParameterizedTest
    @EnumSource
    void aSinkThatNeverRollsBackConvergesIfChangesAreReplayed(Database.Server server) throws Exception {
        prepare(server, "t|keyless");
        Writers.fill(database, "t", "PRIMARY KEY", 2000);
        Writers.fill(database, "keyless", "", 0);
        options.put("scan.incremental.snapshot.backfill.skip", "true");
        checkpointOnlyOnDemand();
        start(2);
        checkpointUntil("rows come", () -> !Valve.WRITTEN.isEmpty());
        Valve.pass(500);
        database.execute("DELETE FROM t WHERE id % 4 = 0; UPDATE t SET id = -id WHERE id % 6 = 0");
        Valve.failTask();
        Valve.openWide();
        Set<String> rows = Set.copyOf(database.query("SELECT id, v FROM t"));
        checkpointUntil("the sink equals the table", () -> rows.equals(Set.copyOf(Valve.WRITTEN.values())));
    }

    @ParameterizedTest
    @EnumSource
    void latestMeansOnePlaceThroughAnEarlyFailure(Database.Server server) throws Exception {
        prepare(server, "t");
        Writers.fill(database, "t", "PRIMARY KEY", 0);
        options.put("scan.startup.mode", "latest-offset");
        checkpointOnlyOnDemand();
        start(1);
        checkpointUntil("the stream starts", database::isStreaming);
        database.execute("INSERT INTO t SELECT n, 'x' FROM generate_series(1, 3000) n");
        Valve.failTask();
        Valve.openWide();
        awaitEqual("t");
    }

    private void checkpointOnlyOnDemand() {
        configuration.set(CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofDays(10_000));
        configuration.set(CheckpointingOptions.MIN_PAUSE_BETWEEN_CHECKPOINTS, Duration.ZERO);
    }

    private void checkpointUntil(String what, Callable<Boolean> condition) {
        Await.that(what).ignoreExceptions().until(() -> {
            if (condition.call()) {
                return true;
            }
            Cluster.SHARED.triggerCheckpoint(job.getJobID()).get();
            return false;
        });
    }

    private void start(int parallelism) throws Exception {
        int starts = Replica.starts();
        StreamExecutionEnvironment env = Cluster.environment(configuration, parallelism);
        GaussCdcSource source = GaussCdcSource.of(options, COLUMNS, List.of(), env.getConfiguration());
        env.fromSource(source, WatermarkStrategy.noWatermarks(), "source")
                .uid("source")
                .map(new Valve())
                .global()
                .map(new Replica())
                .uid("replica")
                .setParallelism(1);
        job = env.executeAsync();
        Await.that("the job starts")
                .until(() ->
                        Replica.starts() > starts || job.getJobStatus().get().isGloballyTerminalState());
    }

    /** The second checkpoint to complete has begun after those rows. */
    private static void passAndCheckpoint(int rows) {
        Valve.pass(rows);
        int checkpoints = Replica.checkpoints();
        Await.that("checkpoints complete").until(() -> Replica.checkpoints() >= checkpoints + 2);
    }

    private String savepoint() throws Exception {
        return job.triggerSavepoint(savepoints.toUri().toString(), SavepointFormatType.CANONICAL)
                .get();
    }

    private void restartFromSavepoint(int parallelism) throws Exception {
        String savepoint = Await.success(
                "a savepoint",
                () -> job.stopWithSavepoint(false, savepoints.toUri().toString(), SavepointFormatType.CANONICAL)
                        .get());
        configuration.set(StateRecoveryOptions.SAVEPOINT_PATH, savepoint);
        start(parallelism);
    }

    private void loseJobManager() throws Exception {
        int starts = Replica.starts();
        HaLeadershipControl leaders = Cluster.SHARED.getHaLeadershipControl().orElseThrow();
        leaders.revokeJobMasterLeadership(job.getJobID()).get();
        leaders.grantJobMasterLeadership(job.getJobID()).get();
        Await.that("the new leader restores the job").until(() -> Replica.starts() > starts);
    }

    private void awaitEqual(String... tables) {
        List<String> rows = database.query("SELECT id, v FROM " + String.join(" UNION ALL SELECT id, v FROM ", tables));
        rows.sort(null);
        Await.that("the replica equals the tables")
                .failFast(() -> assertThat(Replica.violations()).isEmpty())
                .until(() -> Replica.rows().equals(rows));
        assertThat(Replica.violations()).isEmpty();
    }
}
