package gausscdc.seatunnel;

import gausscdc.Frame;
import gausscdc.Layout;
import gausscdc.SourceColumn;
import java.time.ZoneId;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.seatunnel.api.table.catalog.CatalogTable;
import org.apache.seatunnel.api.table.catalog.PhysicalColumn;
import org.apache.seatunnel.api.table.catalog.PrimaryKey;
import org.apache.seatunnel.api.table.catalog.TableIdentifier;
import org.apache.seatunnel.api.table.catalog.TableSchema;
import org.apache.seatunnel.api.table.type.RowKind;
import org.apache.seatunnel.api.table.type.SeaTunnelRow;

/** One table, as it was when the job was submitted: its description for either side, and its rows. */
final class RowDecoder {
    /** Sinks choose their mapping of types by this. */
    private static final String CATALOG = "Postgres";
    /** The scale of a time. Without it, a sink would make a column of whole seconds. */
    private static final Integer MICROS = 6;

    private final List<SourceColumn> columns;
    private final ColumnDecoder[] decoders;
    private final TableIdentifier name;
    private final String tableId;

    RowDecoder(List<SourceColumn> columns, ZoneId zone) {
        SourceColumn first = columns.get(0);
        this.columns = columns;
        this.decoders = columns.stream().map(it -> ColumnDecoder.of(it, zone)).toArray(ColumnDecoder[]::new);
        this.name = TableIdentifier.of(CATALOG, first.database, first.schema, first.table);
        this.tableId = name.toTablePath().toString();
    }

    CatalogTable catalogTable() {
        TableSchema.Builder schema = TableSchema.builder();
        for (int index = 0; index < decoders.length; index++) {
            SourceColumn column = columns.get(index);
            boolean isDecimal = column.precision > 0;
            Long length = isDecimal ? Long.valueOf(column.precision) : null;
            Integer scale = isDecimal ? Integer.valueOf(column.scale) : column.type.startsWith("TIME") ? MICROS : null;
            schema.column(
                    PhysicalColumn.of(column.name, decoders[index].type, length, scale, column.isNullable, null, null));
        }
        List<String> key = columns.stream()
                .filter(column -> column.placeInKey >= 0)
                .sorted(Comparator.comparingInt(column -> column.placeInKey))
                .map(column -> column.name)
                .collect(Collectors.toList());
        if (!key.isEmpty()) {
            schema.primaryKey(PrimaryKey.of(name.getTableName() + "_pkey", key));
        }
        return CatalogTable.of(name, schema.build(), new HashMap<>(), new ArrayList<>(), "", CATALOG);
    }

    Layout layout(boolean isUpsert) {
        Layout layout = Layout.of(name.getDatabaseName(), name.getSchemaName(), name.getTableName());
        for (int index = 0; index < decoders.length; index++) {
            SourceColumn column = columns.get(index);
            boolean isKey = isUpsert && column.placeInKey >= 0;
            layout.add(column.name, decoders[index].coreType, isKey ? Layout.Role.KEY : Layout.Role.NULLABLE);
        }
        return layout;
    }

    SeaTunnelRow decode(Frame frame) {
        Object[] fields = new Object[decoders.length];
        for (int index = 0; index < fields.length; index++) {
            fields[index] = decoders[index].decode(frame);
        }
        SeaTunnelRow row = new SeaTunnelRow(fields);
        row.setRowKind(RowKind.fromByteValue(frame.kind()));
        row.setTableId(tableId);
        return row;
    }
}
