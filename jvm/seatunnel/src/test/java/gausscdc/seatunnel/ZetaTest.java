package gausscdc.seatunnel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import com.hazelcast.client.config.ClientConfig;
import com.hazelcast.config.Config;
import com.hazelcast.core.HazelcastInstance;
import gausscdc.Await;
import gausscdc.Database;
import gausscdc.Writers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.seatunnel.common.config.Common;
import org.apache.seatunnel.common.config.DeployMode;
import org.apache.seatunnel.engine.client.SeaTunnelClient;
import org.apache.seatunnel.engine.client.job.ClientJobProxy;
import org.apache.seatunnel.engine.common.config.ConfigProvider;
import org.apache.seatunnel.engine.common.config.JobConfig;
import org.apache.seatunnel.engine.common.config.SeaTunnelConfig;
import org.apache.seatunnel.engine.core.job.JobStatus;
import org.apache.seatunnel.engine.server.SeaTunnelServerStarter;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Job files on a real Zeta node, in this JVM. */
class ZetaTest {
    private static final int ROWS = 20_000;
    private static final String STREAMING = "job.mode = STREAMING, job.retry.times = 20, parallelism = ";
    /** Keeps a job in its snapshot for minutes. */
    private static final String SLOWLY = ", read_limit.rows_per_second = 40";

    @TempDir
    static Path folder;

    private static SeaTunnelConfig config;
    private static HazelcastInstance node;
    private static SeaTunnelClient client;

    private Database database;
    private ClientJobProxy job;

    @BeforeAll
    static void startZeta() {
        Common.setDeployMode(DeployMode.CLIENT);
        Common.setSeaTunnelHome(folder.toString());
        config = ConfigProvider.locateAndGetSeaTunnelConfigFromString("""
                seatunnel:
                  engine:
                    slot-service:
                      dynamic-slot: true
                    checkpoint:
                      timeout: 180000
                      storage:
                        type: localfile
                        plugin-config:
                          namespace: %s/checkpoints/
                """.formatted(folder));
        // Alone on loopback, and looking for nobody.
        Config member = new Config().setClusterName("test");
        member.setProperty("hazelcast.phone.home.enabled", "false");
        member.setProperty("hazelcast.socket.bind.any", "false");
        member.getNetworkConfig().setPort(0).getInterfaces().setEnabled(true).addInterface("127.0.0.1");
        member.getNetworkConfig().getJoin().getAutoDetectionConfig().setEnabled(false);
        member.getNetworkConfig().getJoin().getMulticastConfig().setEnabled(false);
        config.setHazelcastConfig(member);
        node = SeaTunnelServerStarter.createHazelcastInstance(config);
        ClientConfig address = new ClientConfig().setClusterName("test");
        address.getNetworkConfig().getAutoDetectionConfig().setEnabled(false);
        address.getNetworkConfig()
                .addAddress("127.0.0.1:"
                        + node.getCluster().getLocalMember().getAddress().getPort());
        client = new SeaTunnelClient(address);
    }

    @AfterAll
    static void stopZeta() {
        client.close();
        node.shutdown();
    }

    @AfterEach
    void end() throws Exception {
        ReplicaSink.MUST_FAIL.set(null);
        if (job != null && !job.getJobStatus().isEndState()) {
            job.cancelJob();
            job.waitForJobCompleteV2();
        }
        ReplicaSink.clear();
        ReplicaSink.VIOLATIONS.clear();
        if (database != null) {
            database.close();
        }
    }

    @ParameterizedTest
    @EnumSource
    void theChangelogIsExactThroughFailuresAndSavepoints(Database.Server server) throws Exception {
        database = new Database(server);
        Writers.fill(database, "keyed", "PRIMARY KEY", ROWS);
        Writers.fill(database, "keyless", "", 5000);
        String source = """
                table-names = ["%1$s.public.keyed", "%1$s.public.keyless"]
                snapshot.split.size = 200
                snapshot.fetch.size = 8
                exactly_once = true
                debezium { publication.name = "chosen" }
                """.formatted(database.name);
        try (Writers writers = new Writers(database, List.of("keyed", "keyless"), ROWS)) {
            submit(STREAMING + 2 + SLOWLY, source);
            passAndCheckpoint(100);
            ReplicaSink.MUST_FAIL.set("keyed");
            awaitFailure();
            passAndCheckpoint(100);
            savepoint();
            restore(STREAMING + 3 + SLOWLY, source);
            passAndCheckpoint(100);
            assertThat(ReplicaSink.rows().size()).as("kept, and not all").isBetween(300, ROWS - 500);
            savepoint();
            ReplicaSink.MUST_FAIL.set("keyless");
            restore(STREAMING + 2, source);
            awaitFailure();
            Await.that("the stream starts").until(database::isStreaming);
            passAndCheckpoint(10);
            ReplicaSink.MUST_FAIL.set("keyed");
            awaitFailure();
            passAndCheckpoint(10);
            savepoint();
            restore(STREAMING + 1, source);
        }
        database.execute("INSERT INTO keyed VALUES (-1, 'last')");
        List<String> rows = database.query("SELECT * FROM keyed UNION ALL SELECT * FROM keyless");
        rows.sort(null);
        Await.that("the replica equals the tables")
                .failFast(() -> assertThat(ReplicaSink.VIOLATIONS).isEmpty())
                .until(() -> ReplicaSink.rows().equals(rows));
        assertThat(database.query("SELECT pubname FROM pg_publication")).containsExactly("chosen");
        long end = database.walEnd();
        database.execute("INSERT INTO keyed VALUES (-2, 'later')");
        Await.that("the slot is confirmed").until(() -> database.confirmed() > end);
    }

    @ParameterizedTest
    @EnumSource
    void aSnapshotAloneIsABatchJob(Database.Server server) throws Exception {
        database = new Database(server);
        database.createTable("t", """
                id int2 PRIMARY KEY, flag bool, big int8, part float4, price numeric, note text, bytes bytea, due date,
                cutoff time, placed timestamp, seen timestamptz, items int[], days date[]""");
        database.execute("""
                INSERT INTO t VALUES (1, true, -9, 0.1, 0.50, '数据', '\\x00ff', '1969-12-31', '08:05:00.000001',
                '1969-12-31 23:59:59.999999', '2024-03-09 00:00:00+00', '{1,NULL}', '{2024-03-09}');
                INSERT INTO t (id) VALUES (2), (3)""");
        submit("job.mode = BATCH, parallelism = 2", """
                table-pattern = ".*[.]t"
                startup.mode = "snapshot-only"
                server-time-zone = "Asia/Shanghai"
                where_condition = "id < 3"
                """);
        assertThat(job.waitForJobCompleteV2().getStatus()).isEqualTo(JobStatus.FINISHED);
        assertThat(ReplicaSink.rows())
                .containsExactly(
                        "1|true|-9|0.1|0.50|数据|[0, -1]|1969-12-31|08:05:00.000001|1969-12-31T23:59:59.999999"
                                + "|2024-03-09T08:00|[1, null]|[2024-03-09]",
                        "2" + "|null".repeat(12));
    }

    @Test
    void aBadJobIsRefusedWhenItIsSubmitted() {
        database = new Database(Database.Server.POSTGRES);
        database.createTable("t", "id int PRIMARY KEY");
        String table = "table-names = [\"public.t\"]\n";
        assertThatThrownBy(() -> submit("job.mode = BATCH", table)).hasStackTraceContaining("job.mode = STREAMING");
        assertThatThrownBy(() -> submit(STREAMING + 1, table + "format = compatible_debezium_json"))
                .hasStackTraceContaining("only the `format` DEFAULT");
        assertThatThrownBy(() -> submit(STREAMING + 1, "table-names = [\"public.missing\"]"))
                .hasStackTraceContaining("public.missing");
    }

    @Test
    void aFailedCheckFailsTheJobWithItsFix() throws Exception {
        database = new Database(Database.Server.POSTGRES);
        database.execute("CREATE TABLE t (id int PRIMARY KEY)");
        submit("job.mode = STREAMING, job.retry.times = 0", "table-names = [\"public.t\"]");
        assertThat(job.waitForJobCompleteV2().getError()).contains("REPLICA IDENTITY FULL");
    }

    private String file(String env, String source) throws Exception {
        String text = """
                env { %s, checkpoint.interval = 300, job.retry.interval.seconds = 0 }
                source {
                  Gauss-CDC {
                    base-url = "jdbc:postgresql://%s:%d/%s"
                    username = "%s"
                    password = "%s"
                    slot.name = "%4$s"
                    %s
                  }
                }
                sink { Replica {} }
                """.formatted(
                        env, database.host, database.port, database.name, database.user, database.password, source);
        return Files.writeString(folder.resolve("job.conf"), text).toString();
    }

    private void submit(String env, String source) throws Exception {
        job = client.createExecutionContext(file(env, source), new JobConfig(), config)
                .execute();
    }

    /** Stops the job. */
    private void savepoint() {
        client.getJobClient().savePointJob(job.getJobId());
        assertThat(job.waitForJobCompleteV2().getStatus()).isEqualTo(JobStatus.SAVEPOINT_DONE);
        ReplicaSink.clear();
    }

    private void restore(String env, String source) throws Exception {
        job = client.restoreExecutionContext(file(env, source), new JobConfig(), config, job.getJobId())
                .execute();
    }

    /** One checkpoint ends before the next begins. */
    private static void passAndCheckpoint(int rows) {
        long written = ReplicaSink.WRITTEN.get();
        Await.that(rows + " rows pass").until(() -> ReplicaSink.WRITTEN.get() >= written + rows);
        awaitCheckpoint();
        awaitCheckpoint();
    }

    private static void awaitCheckpoint() {
        long last = ReplicaSink.LAST_CHECKPOINT.get();
        Await.that("a checkpoint begins").until(() -> ReplicaSink.LAST_CHECKPOINT.get() != last);
    }

    private static void awaitFailure() {
        Await.that("the job restarts").until(() -> ReplicaSink.MUST_FAIL.get() == null && ReplicaSink.hasRestarted);
    }
}
