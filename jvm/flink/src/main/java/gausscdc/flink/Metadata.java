package gausscdc.flink;

import gausscdc.Frame;
import java.util.Locale;
import java.util.function.Function;
import org.apache.flink.table.api.DataTypes;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.DataType;
import org.apache.flink.types.RowKind;

/** The metadata columns, as Flink CDC has them. */
@SuppressWarnings("ImmutableEnumChecker") // Flink does not mark its types as immutable.
enum Metadata {
    TABLE_NAME(DataTypes.STRING(), frame -> StringData.fromString(frame.table())),
    SCHEMA_NAME(DataTypes.STRING(), frame -> StringData.fromString(frame.schema())),
    DATABASE_NAME(DataTypes.STRING(), frame -> StringData.fromString(frame.database())),
    OP_TS(DataTypes.TIMESTAMP_LTZ(3), frame -> TimestampData.fromEpochMillis(frame.commitTime())),
    ROW_KIND(
            DataTypes.STRING(),
            frame -> StringData.fromString(RowKind.fromByteValue(frame.kind()).shortString()));

    final DataType type;
    final Function<Frame, Object> value;

    Metadata(DataType type, Function<Frame, Object> value) {
        this.type = type.notNull();
        this.value = value;
    }

    static Metadata of(String key) {
        return valueOf(key.toUpperCase(Locale.ROOT));
    }

    String key() {
        return name().toLowerCase(Locale.ROOT);
    }
}
