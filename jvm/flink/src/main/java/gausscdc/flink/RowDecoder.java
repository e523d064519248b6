package gausscdc.flink;

import gausscdc.Frame;
import java.util.List;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;

/** Makes Flink's rows: the declared columns, and then the metadata. */
final class RowDecoder {
    private final ColumnDecoder[] columns;
    private final Metadata[] metadata;
    private final boolean isAppendOnly;

    RowDecoder(RowType type, List<Metadata> metadata, boolean isAppendOnly) {
        this.columns = type.getFields().stream()
                .map(field -> ColumnDecoder.of(field.getName(), field.getType()))
                .toArray(ColumnDecoder[]::new);
        this.metadata = metadata.toArray(new Metadata[0]);
        this.isAppendOnly = isAppendOnly;
    }

    RowData decode(Frame frame) {
        RowKind kind = isAppendOnly ? RowKind.INSERT : RowKind.fromByteValue(frame.kind());
        GenericRowData row = new GenericRowData(kind, columns.length + metadata.length);
        for (int index = 0; index < columns.length; index++) {
            row.setField(index, columns[index].decode(frame));
        }
        for (int index = 0; index < metadata.length; index++) {
            row.setField(columns.length + index, metadata[index].value.apply(frame));
        }
        return row;
    }
}
