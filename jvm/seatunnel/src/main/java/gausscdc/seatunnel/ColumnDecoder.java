package gausscdc.seatunnel;

import gausscdc.Frame;
import gausscdc.SourceColumn;
import java.lang.reflect.Array;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.util.function.Function;
import org.apache.seatunnel.api.table.type.ArrayType;
import org.apache.seatunnel.api.table.type.BasicType;
import org.apache.seatunnel.api.table.type.DecimalType;
import org.apache.seatunnel.api.table.type.LocalTimeType;
import org.apache.seatunnel.api.table.type.PrimitiveByteArrayType;
import org.apache.seatunnel.api.table.type.SeaTunnelDataType;

/** A column's type in the core's terms and in SeaTunnel's, and how its values are read. */
final class ColumnDecoder {
    final String coreType;
    final SeaTunnelDataType<?> type;
    private final Function<Frame, Object> reader;

    private ColumnDecoder(String coreType, SeaTunnelDataType<?> type, Function<Frame, Object> reader) {
        this.coreType = coreType;
        this.type = type;
        this.reader = reader;
    }

    Object decode(Frame frame) {
        return frame.isNull() ? null : reader.apply(frame);
    }

    /** SeaTunnel has no type for an instant, so a {@code timestamptz} becomes the local time in {@code zone}. */
    static ColumnDecoder of(SourceColumn column, ZoneId zone) {
        String type = column.type;
        switch (type) {
            case "DECIMAL":
                return new ColumnDecoder(type, new DecimalType(column.precision, column.scale), Frame::readDecimal);
            case "BYTES":
                return new ColumnDecoder(type, PrimitiveByteArrayType.INSTANCE, Frame::readBytes);
            case "DATE":
                return new ColumnDecoder(
                        type, LocalTimeType.LOCAL_DATE_TYPE, frame -> LocalDate.ofEpochDay(frame.readInt()));
            case "TIME":
                return new ColumnDecoder(
                        type, LocalTimeType.LOCAL_TIME_TYPE, frame -> LocalTime.ofNanoOfDay(frame.readLong() * 1000));
            case "TIMESTAMP":
                return timestamp(type, ZoneOffset.UTC);
            case "TIMESTAMP_LTZ":
                return timestamp(type, zone);
            case "ARRAY<BOOLEAN>":
                return array(ArrayType.BOOLEAN_ARRAY_TYPE, "BOOLEAN");
            case "ARRAY<INT>":
                return array(ArrayType.INT_ARRAY_TYPE, "INT");
            case "ARRAY<BIGINT>":
                return array(ArrayType.LONG_ARRAY_TYPE, "BIGINT");
            case "ARRAY<FLOAT>":
                return array(ArrayType.FLOAT_ARRAY_TYPE, "FLOAT");
            case "ARRAY<DOUBLE>":
                return array(ArrayType.DOUBLE_ARRAY_TYPE, "DOUBLE");
            default:
                return type.startsWith("ARRAY") ? array(ArrayType.STRING_ARRAY_TYPE, "STRING") : basic(type);
        }
    }

    private static ColumnDecoder basic(String type) {
        switch (type) {
            case "BOOLEAN":
                return new ColumnDecoder(type, BasicType.BOOLEAN_TYPE, Frame::readBoolean);
            case "INT":
                return new ColumnDecoder(type, BasicType.INT_TYPE, Frame::readInt);
            case "BIGINT":
                return new ColumnDecoder(type, BasicType.LONG_TYPE, Frame::readLong);
            case "FLOAT":
                return new ColumnDecoder(type, BasicType.FLOAT_TYPE, Frame::readFloat);
            case "DOUBLE":
                return new ColumnDecoder(type, BasicType.DOUBLE_TYPE, Frame::readDouble);
            default:
                return new ColumnDecoder("STRING", BasicType.STRING_TYPE, Frame::readString);
        }
    }

    private static ColumnDecoder timestamp(String type, ZoneId zone) {
        return new ColumnDecoder(type, LocalTimeType.LOCAL_DATE_TIME_TYPE, frame -> {
            Instant instant = Instant.ofEpochMilli(frame.readLong()).plusNanos(frame.readInt());
            return LocalDateTime.ofInstant(instant, zone);
        });
    }

    private static ColumnDecoder array(ArrayType<?, ?> type, String elementType) {
        ColumnDecoder element = basic(elementType);
        return new ColumnDecoder("ARRAY<" + elementType + ">", type, frame -> {
            Object[] elements = (Object[]) Array.newInstance(element.type.getTypeClass(), frame.readInt());
            for (int index = 0; index < elements.length; index++) {
                elements[index] = element.decode(frame);
            }
            return elements;
        });
    }
}
