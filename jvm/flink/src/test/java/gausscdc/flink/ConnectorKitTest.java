package gausscdc.flink;

import gausscdc.Database;
import java.net.URL;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.testframe.environment.MiniClusterTestEnvironment;
import org.apache.flink.connector.testframe.external.ExternalContextFactory;
import org.apache.flink.connector.testframe.external.ExternalSystemSplitDataWriter;
import org.apache.flink.connector.testframe.external.source.DataStreamSourceExternalContext;
import org.apache.flink.connector.testframe.external.source.TestingSourceSettings;
import org.apache.flink.connector.testframe.junit.annotations.TestContext;
import org.apache.flink.connector.testframe.junit.annotations.TestEnv;
import org.apache.flink.connector.testframe.junit.annotations.TestSemantics;
import org.apache.flink.connector.testframe.testsuites.SourceTestSuiteBase;
import org.apache.flink.core.execution.CheckpointingMode;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.RowType;

/** Flink's own suite for sources. Each of its splits is a table. */
class ConnectorKitTest extends SourceTestSuiteBase<RowData> {
    private static final RowType COLUMNS = RowType.of(new LogicalType[] {new BigIntType()}, new String[] {"v"});

    @TestEnv
    MiniClusterTestEnvironment flink = new MiniClusterTestEnvironment();

    @TestSemantics
    CheckpointingMode[] semantics = {CheckpointingMode.EXACTLY_ONCE};

    @TestContext
    ExternalContextFactory<Tables> postgres = test -> new Tables(Database.Server.POSTGRES);

    @TestContext
    ExternalContextFactory<Tables> openGauss = test -> new Tables(Database.Server.OPENGAUSS);

    static final class Tables implements DataStreamSourceExternalContext<RowData> {
        private final Database.Server server;
        private Database database;
        private int count;

        Tables(Database.Server server) {
            this.server = server;
        }

        @Override
        public String toString() {
            return server.name();
        }

        private Database database() {
            database = database == null ? new Database(server) : database;
            return database;
        }

        @Override
        public Source<RowData, ?, ?> createSource(TestingSourceSettings settings) {
            Map<String, String> options = Cluster.options(database(), "t\\d+");
            options.put("scan.startup.mode", settings.getBoundedness() == Boundedness.BOUNDED ? "snapshot" : "initial");
            Configuration checkpoints =
                    new Configuration().set(CheckpointingOptions.CHECKPOINTING_INTERVAL, Duration.ofMillis(50));
            return GaussCdcSource.of(options, COLUMNS, List.of(), checkpoints);
        }

        @Override
        public ExternalSystemSplitDataWriter<RowData> createSourceSplitDataWriter(TestingSourceSettings settings) {
            String table = "t" + count++;
            database().createTable(table, "id serial PRIMARY KEY, v bigint");
            return new ExternalSystemSplitDataWriter<>() {
                @Override
                public void writeRecords(List<RowData> rows) {
                    String values =
                            rows.stream().map(row -> "(" + row.getLong(0) + ")").collect(Collectors.joining(","));
                    database.execute("INSERT INTO " + table + " (v) VALUES " + values);
                }

                @Override
                public void close() {}
            };
        }

        /** In the form that they are collected in, so that they compare equal. */
        @Override
        public List<RowData> generateTestData(TestingSourceSettings settings, int split, long seed) {
            RowDataSerializer serializer = new RowDataSerializer(COLUMNS);
            return IntStream.range(0, 100)
                    .<RowData>mapToObj(row -> serializer
                            .toBinaryRow(GenericRowData.of(seed + split * 100L + row))
                            .copy())
                    .toList();
        }

        @Override
        public TypeInformation<RowData> getProducedType() {
            return InternalTypeInfo.of(COLUMNS);
        }

        @Override
        public List<URL> getConnectorJarPaths() {
            return List.of();
        }

        @Override
        public void close() throws Exception {
            if (database != null) {
                database.close();
            }
        }
    }
}
