package gausscdc.flink;

import java.util.List;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.catalog.UniqueConstraint;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.types.logical.RowType;

/** {@code 'connector' = 'gauss-cdc'}. */
public final class GaussCdcTableFactory implements DynamicTableSourceFactory {
    static final String IDENTIFIER = "gauss-cdc";

    /** Flink finds this as a service. */
    public GaussCdcTableFactory() {}

    @Override
    public String factoryIdentifier() {
        return IDENTIFIER;
    }

    @Override
    public Set<ConfigOption<?>> requiredOptions() {
        return Options.required();
    }

    @Override
    public Set<ConfigOption<?>> optionalOptions() {
        return Options.optional();
    }

    @Override
    public DynamicTableSource createDynamicTableSource(Context context) {
        List<String> key = context.getCatalogTable()
                .getResolvedSchema()
                .getPrimaryKey()
                .map(UniqueConstraint::getColumns)
                .orElse(List.of());
        return new GaussCdcTableSource(
                new Options(context.getCatalogTable().getOptions()),
                (RowType) context.getPhysicalRowDataType().getLogicalType(),
                key,
                context.getConfiguration());
    }
}
