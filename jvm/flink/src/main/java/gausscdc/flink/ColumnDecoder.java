package gausscdc.flink;

import gausscdc.Frame;
import gausscdc.GaussCdcException;
import java.math.BigDecimal;
import java.util.function.Function;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.types.logical.ArrayType;
import org.apache.flink.table.types.logical.DecimalType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.utils.LogicalTypeChecks;

/** One of Flink's types: what the core calls it, and how its values are read. */
final class ColumnDecoder {
    private static final int NANOS_IN_MILLI = 1_000_000;

    final String type;
    private final Function<Frame, Object> reader;

    private ColumnDecoder(String type, Function<Frame, Object> reader) {
        this.type = type;
        this.reader = reader;
    }

    Object decode(Frame frame) {
        return frame.isNull() ? null : reader.apply(frame);
    }

    static ColumnDecoder of(String column, LogicalType type) {
        switch (type.getTypeRoot()) {
            case BOOLEAN:
                return new ColumnDecoder("BOOLEAN", Frame::readBoolean);
            case TINYINT:
                return new ColumnDecoder("TINYINT", Frame::readByte);
            case SMALLINT:
                return new ColumnDecoder("SMALLINT", Frame::readShort);
            case INTEGER:
                return new ColumnDecoder("INT", Frame::readInt);
            case BIGINT:
                return new ColumnDecoder("BIGINT", Frame::readLong);
            case FLOAT:
                return new ColumnDecoder("FLOAT", Frame::readFloat);
            case DOUBLE:
                return new ColumnDecoder("DOUBLE", Frame::readDouble);
            case DECIMAL:
                return new ColumnDecoder("DECIMAL", frame -> decimal(frame, column, (DecimalType) type));
            case CHAR:
            case VARCHAR:
                return new ColumnDecoder("STRING", frame -> frame.read(StringData::fromBytes));
            case BINARY:
            case VARBINARY:
                return new ColumnDecoder("BYTES", Frame::readBytes);
            case DATE:
                return new ColumnDecoder("DATE", Frame::readInt);
            case TIME_WITHOUT_TIME_ZONE:
                return new ColumnDecoder("TIME", frame -> (int) (frame.readLong() / 1000));
            case TIMESTAMP_WITHOUT_TIME_ZONE:
                return new ColumnDecoder("TIMESTAMP", timestamp(type));
            case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
                return new ColumnDecoder("TIMESTAMP_LTZ", timestamp(type));
            case ARRAY:
                return array(column, ((ArrayType) type).getElementType());
            default:
                throw new ValidationException(
                        "gauss-cdc cannot read column " + column + " as " + type + ". Declare it as STRING");
        }
    }

    /** Rounds to the declared scale, as a cast does. */
    private static DecimalData decimal(Frame frame, String column, DecimalType type) {
        BigDecimal value = frame.readDecimal();
        DecimalData decimal = DecimalData.fromBigDecimal(value, type.getPrecision(), type.getScale());
        if (decimal == null) {
            throw new GaussCdcException(String.format(
                    "column %s of %s.%s holds %.64s, which does not fit %s. Declare a wider type, such as STRING",
                    column, frame.schema(), frame.table(), value, type));
        }
        return decimal;
    }

    /** Cuts to the declared precision. Flink's serialisers assume that. */
    private static Function<Frame, Object> timestamp(LogicalType type) {
        long unit = (long) Math.pow(10, 9 - LogicalTypeChecks.getPrecision(type));
        long millisUnit = Math.max(1, unit / NANOS_IN_MILLI);
        return frame -> {
            long millis = frame.readLong();
            int nanos = frame.readInt();
            return TimestampData.fromEpochMillis(
                    millis - Math.floorMod(millis, millisUnit), (int) (nanos - nanos % unit));
        };
    }

    private static ColumnDecoder array(String column, LogicalType elementType) {
        ColumnDecoder element = of(column, elementType);
        return new ColumnDecoder("ARRAY<" + element.type + ">", frame -> {
            Object[] elements = new Object[frame.readInt()];
            for (int index = 0; index < elements.length; index++) {
                elements[index] = element.decode(frame);
                if (elements[index] == null && !elementType.isNullable()) {
                    throw new GaussCdcException("column " + column + " has a NULL among elements that are declared"
                            + " NOT NULL. Declare them without");
                }
            }
            return new GenericArrayData(elements);
        });
    }
}
