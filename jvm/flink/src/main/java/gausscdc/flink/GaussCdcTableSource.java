package gausscdc.flink;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.connector.ChangelogMode;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.connector.source.ScanTableSource;
import org.apache.flink.table.connector.source.SourceProvider;
import org.apache.flink.table.connector.source.abilities.SupportsReadingMetadata;
import org.apache.flink.table.types.DataType;
import org.apache.flink.table.types.logical.RowType;

/** A {@link GaussCdcSource} as a table. */
final class GaussCdcTableSource implements ScanTableSource, SupportsReadingMetadata {
    private final Options options;
    private final RowType columns;
    private final List<String> key;
    private final ReadableConfig flink;
    private List<Metadata> metadata = List.of();

    GaussCdcTableSource(Options options, RowType columns, List<String> key, ReadableConfig flink) {
        this.options = options;
        this.columns = columns;
        this.key = key;
        this.flink = flink;
    }

    @Override
    public ChangelogMode getChangelogMode() {
        if (options.isBounded() || options.isAppendOnly()) {
            return ChangelogMode.insertOnly();
        } else if (options.isUpsert() && !options.isExact()) {
            throw new ValidationException("scan.incremental.snapshot.backfill.skip needs changelog-mode = all, since"
                    + " Flink drops the replayed deletes of an upsert changelog");
        }
        return options.isUpsert() ? ChangelogMode.upsert() : ChangelogMode.all();
    }

    @Override
    public ScanRuntimeProvider getScanRuntimeProvider(ScanContext context) {
        return SourceProvider.of(new GaussCdcSource(options, columns, key, metadata, flink), options.parallelism());
    }

    @Override
    public Map<String, DataType> listReadableMetadata() {
        Map<String, DataType> all = new LinkedHashMap<>();
        for (Metadata column : Metadata.values()) {
            all.put(column.key(), column.type);
        }
        return all;
    }

    @Override
    public void applyReadableMetadata(List<String> keys, DataType producedType) {
        metadata = keys.stream().map(Metadata::of).collect(Collectors.toList());
    }

    /** Or two queries that use different metadata would be two sources, and fight over the slot. */
    @Override
    public boolean supportsMetadataProjection() {
        return false;
    }

    @Override
    public DynamicTableSource copy() {
        GaussCdcTableSource copy = new GaussCdcTableSource(options, columns, key, flink);
        copy.metadata = metadata;
        return copy;
    }

    @Override
    public String asSummaryString() {
        return GaussCdcTableFactory.IDENTIFIER;
    }
}
