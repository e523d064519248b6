package gausscdc.seatunnel;

import gausscdc.GaussCdcException;
import gausscdc.Job;
import gausscdc.Layout;
import gausscdc.SourceColumn;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.seatunnel.api.common.JobContext;
import org.apache.seatunnel.api.serialization.Serializer;
import org.apache.seatunnel.api.source.Boundedness;
import org.apache.seatunnel.api.source.SeaTunnelSource;
import org.apache.seatunnel.api.source.SourceReader;
import org.apache.seatunnel.api.source.SourceSplitEnumerator;
import org.apache.seatunnel.api.source.SupportParallelism;
import org.apache.seatunnel.api.table.catalog.CatalogTable;
import org.apache.seatunnel.api.table.type.SeaTunnelRow;
import org.apache.seatunnel.common.constants.JobMode;

/**
 * The changelog of some openGauss or PostgreSQL tables, for Zeta.
 *
 * <p>The Rust core's module {@code engine} has the argument for why it is exact.
 */
public final class GaussCdcSource implements SeaTunnelSource<SeaTunnelRow, Split, Split>, SupportParallelism {
    static final String NAME = "Gauss-CDC";

    private static final long serialVersionUID = 1L;

    private final ArrayList<SourceColumn> columns;
    private final ZoneId zone;
    private final boolean isExact;
    private final boolean isBounded;
    private final Job job;

    /** Asks the server for the tables. */
    GaussCdcSource(Options options) {
        this.columns = new ArrayList<>(options.job(Collections.emptyList()).describe());
        if (columns.isEmpty()) {
            throw new GaussCdcException("no table matches the job's options");
        }
        this.zone = options.zone();
        this.isExact = options.isExact();
        this.isBounded = options.isBounded();
        List<Layout> layouts =
                tables().stream().map(table -> table.layout(options.isUpsert())).collect(Collectors.toList());
        this.job = options.job(layouts);
    }

    private List<RowDecoder> tables() {
        return columns.stream()
                .collect(Collectors.groupingBy(
                        column -> Arrays.asList(column.schema, column.table), LinkedHashMap::new, Collectors.toList()))
                .values()
                .stream()
                .map(table -> new RowDecoder(table, zone))
                .collect(Collectors.toList());
    }

    @Override
    public String getPluginName() {
        return NAME;
    }

    @Override
    public void setJobContext(JobContext context) {
        if (context.getJobMode() == JobMode.BATCH && !isBounded) {
            throw new GaussCdcException(NAME + " needs job.mode = STREAMING, or else startup.mode = snapshot-only");
        }
    }

    @Override
    public Boundedness getBoundedness() {
        return isBounded ? Boundedness.BOUNDED : Boundedness.UNBOUNDED;
    }

    @Override
    public List<CatalogTable> getProducedCatalogTables() {
        return tables().stream().map(RowDecoder::catalogTable).collect(Collectors.toList());
    }

    @Override
    public SourceReader<SeaTunnelRow, Split> createReader(SourceReader.Context context) {
        return new GaussCdcReader(context, job, tables());
    }

    @Override
    public SourceSplitEnumerator<Split, Split> createEnumerator(SourceSplitEnumerator.Context<Split> context) {
        return restoreEnumerator(context, new Split(0, ""));
    }

    @Override
    public SourceSplitEnumerator<Split, Split> restoreEnumerator(
            SourceSplitEnumerator.Context<Split> context, Split state) {
        // The plugin also loads on Flink and Spark, through a layer whose checkpoints give other promises.
        if (!context.getClass().getName().startsWith("org.apache.seatunnel.engine.")) {
            throw new GaussCdcException(NAME + " runs only on Zeta. On Flink, use the connector gauss-cdc");
        }
        return new GaussCdcEnumerator(context, job, isExact, isBounded, state.text);
    }

    @Override
    public Serializer<Split> getSplitSerializer() {
        return new Split.Bytes();
    }

    @Override
    public Serializer<Split> getEnumeratorStateSerializer() {
        return new Split.Bytes();
    }
}
