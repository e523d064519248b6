package gausscdc.flink;

import gausscdc.Database;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.RestOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.testutils.MiniClusterResource;
import org.apache.flink.runtime.testutils.MiniClusterResourceConfiguration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.util.TestStreamEnvironment;

/** The MiniCluster that the tests share. It ends with the JVM. */
final class Cluster {
    static final MiniCluster SHARED = start();

    private Cluster() {}

    private static MiniCluster start() {
        MiniClusterResource resource = new MiniClusterResource(new MiniClusterResourceConfiguration.Builder()
                .setConfiguration(new Configuration().set(RestOptions.BIND_ADDRESS, "127.0.0.1"))
                .setNumberSlotsPerTaskManager(4)
                .withHaLeadershipControl()
                .build());
        try {
            resource.before();
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
        return resource.getMiniCluster();
    }

    /** Frequent checkpoints, and quick restarts. */
    static Configuration configuration() {
        return new Configuration()
                .set(CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofMillis(200))
                .set(RestartStrategyOptions.RESTART_STRATEGY, "fixed-delay")
                .set(RestartStrategyOptions.RESTART_STRATEGY_FIXED_DELAY_ATTEMPTS, 100)
                .set(RestartStrategyOptions.RESTART_STRATEGY_FIXED_DELAY_DELAY, Duration.ofMillis(100));
    }

    static StreamExecutionEnvironment environment(Configuration configuration, int parallelism) {
        return new TestStreamEnvironment(SHARED, configuration, parallelism, List.of(), List.of());
    }

    /** Returns once the job has ended, in whatever way. */
    static void cancel(JobClient job) {
        job.cancel().exceptionally(alreadyEnded -> null).join();
        job.getJobExecutionResult().exceptionally(cancelled -> null).join();
    }

    static Map<String, String> options(Database database, String table) {
        return new HashMap<>(Map.of(
                "connector", "gauss-cdc",
                "hostname", database.host,
                "port", Integer.toString(database.port),
                "username", database.user,
                "password", database.password,
                "database-name", database.name,
                "schema-name", "public",
                "table-name", table,
                "slot.name", database.name));
    }
}
