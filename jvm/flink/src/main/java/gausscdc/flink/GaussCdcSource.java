package gausscdc.flink;

import gausscdc.Assigner.Ordering;
import gausscdc.GaussCdcException;
import gausscdc.Job;
import gausscdc.Layout;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.api.java.typeutils.ResultTypeQueryable;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * The changelog of some openGauss or PostgreSQL tables: their rows, and then every change.
 *
 * <p>The Rust core's module {@code engine} has the argument for why it is exact.
 */
public final class GaussCdcSource implements Source<RowData, Split, EnumeratorState>, ResultTypeQueryable<RowData> {
    private static final long serialVersionUID = 1L;
    private static final Logger LOG = LoggerFactory.getLogger(GaussCdcSource.class);

    private final Job job;
    private final RowType columns;
    private final ArrayList<Metadata> metadata;
    private final Ordering ordering;
    private final boolean isExact;
    private final boolean isBounded;
    private final boolean isAppendOnly;
    private final int confirmationDelay;

    /**
     * A source for the DataStream API.
     *
     * @param options those of the SQL connector
     * @param columns the columns to read, by name
     * @param key the columns of the tables' key, which only {@code changelog-mode = upsert} needs
     * @param flink the job's configuration, once its checkpoints are set up
     */
    public static GaussCdcSource of(
            Map<String, String> options, RowType columns, List<String> key, ReadableConfig flink) {
        return new GaussCdcSource(new Options(options), columns, key, List.of(), flink);
    }

    GaussCdcSource(Options options, RowType columns, List<String> key, List<Metadata> metadata, ReadableConfig flink) {
        this.job = options.job(layout(options, columns, key));
        this.columns = columns;
        this.metadata = new ArrayList<>(metadata);
        this.isBounded = options.isBounded();
        this.isAppendOnly = options.isAppendOnly();
        this.confirmationDelay = options.confirmationDelay();
        this.ordering = isBounded ? Ordering.BY_CHECKPOINT : ordering(flink);
        this.isExact = options.isExact();
    }

    private static Layout layout(Options options, RowType columns, List<String> key) {
        if (options.isUpsert() && (key.isEmpty() || !columns.getFieldNames().containsAll(key))) {
            throw new ValidationException("changelog-mode = upsert needs a PRIMARY KEY of the table's own columns");
        }
        Layout layout = Layout.ofEveryTable();
        for (RowType.RowField field : columns.getFields()) {
            Layout.Role role = field.getType().isNullable() ? Layout.Role.NULLABLE : Layout.Role.NOT_NULL;
            boolean isKey = options.isUpsert() && key.contains(field.getName());
            if (options.isUpsert() && options.isAppendOnly() && !isKey && role == Layout.Role.NOT_NULL) {
                throw new ValidationException("column " + field.getName() + " cannot be NOT NULL, since an upsert"
                        + " changelog's deletes have only their keys. Or set changelog-mode = all");
            }
            String type = ColumnDecoder.of(field.getName(), field.getType()).type;
            layout.add(field.getName(), type, isKey ? Layout.Role.KEY : role);
        }
        return layout;
    }

    private static boolean hasCheckpoints(ReadableConfig flink) {
        Duration interval =
                flink.getOptional(CheckpointingOptions.CHECKPOINTING_INTERVAL).orElse(Duration.ZERO);
        return interval.compareTo(Duration.ZERO) > 0;
    }

    private static Ordering ordering(ReadableConfig flink) {
        if (!hasCheckpoints(flink)) {
            LOG.warn("Checkpoints are off, so the slot is never confirmed and keeps all WAL, and one subtask reads the"
                    + " snapshot. Set execution.checkpointing.interval");
            return Ordering.WITHOUT_CHECKPOINTS;
        } else if (flink.get(CheckpointingOptions.ENABLE_UNALIGNED)) {
            LOG.warn("One subtask reads the snapshot, since an unaligned checkpoint would not keep a change from"
                    + " overtaking the rows of another");
            return Ordering.BY_ONE_READER;
        }
        return Ordering.BY_CHECKPOINT;
    }

    @Override
    public Boundedness getBoundedness() {
        return isBounded ? Boundedness.BOUNDED : Boundedness.CONTINUOUS_UNBOUNDED;
    }

    @Override
    public SourceReader<RowData, Split> createReader(SourceReaderContext context) {
        RowDecoder rows = new RowDecoder(columns, metadata, isAppendOnly);
        try {
            return new GaussCdcReader(context, job, confirmationDelay, rows, isBounded);
        } catch (GaussCdcException error) {
            throw Failures.forFlink(error);
        }
    }

    @Override
    public SplitEnumerator<Split, EnumeratorState> createEnumerator(SplitEnumeratorContext<Split> context) {
        return restoreEnumerator(context, null);
    }

    @Override
    public SplitEnumerator<Split, EnumeratorState> restoreEnumerator(
            SplitEnumeratorContext<Split> context, EnumeratorState state) {
        return new GaussCdcEnumerator(context, job, ordering, isExact, isBounded, state);
    }

    @Override
    public SimpleVersionedSerializer<Split> getSplitSerializer() {
        return new Split.Serializer();
    }

    @Override
    public SimpleVersionedSerializer<EnumeratorState> getEnumeratorCheckpointSerializer() {
        return new EnumeratorState.Serializer();
    }

    @Override
    public TypeInformation<RowData> getProducedType() {
        List<RowType.RowField> fields = new ArrayList<>(columns.getFields());
        metadata.forEach(it -> fields.add(new RowType.RowField("$" + it.key(), it.type.getLogicalType())));
        return InternalTypeInfo.of(new RowType(false, fields));
    }
}
