package gausscdc;

import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;

/**
 * A cursor over a batch of rows. After {@link #nextRow}, read each value of the row's {@link Layout}: first
 * {@link #isNull}, and unless it is, the method for its type. An array is its length, and then such values.
 */
public final class Frame {
    private static final byte TABLE = 4;
    private static final int DECIMAL_AS_TEXT = -1;

    /** Makes an engine's own string or bytes of part of an array, which never changes. */
    public interface Slicer<T> {
        T slice(byte[] bytes, int offset, int length);
    }

    final boolean isLoose;
    final long finishedChunk;
    private final ByteBuffer bytes;

    private int layout;
    private String database;
    private String schema;
    private String table;
    private byte kind;
    private long commitTime;

    Frame(byte[] frame) {
        bytes = ByteBuffer.wrap(frame).order(ByteOrder.LITTLE_ENDIAN);
        isLoose = readBoolean();
        finishedChunk = readLong();
    }

    public boolean nextRow() {
        while (bytes.hasRemaining()) {
            kind = readByte();
            if (kind != TABLE) {
                commitTime = readLong();
                return true;
            }
            layout = readInt();
            database = readString();
            schema = readString();
            table = readString();
        }
        return false;
    }

    public int size() {
        return bytes.capacity();
    }

    /** 0 to 3 for an insert, the old and the new row of an update, and a delete. */
    public byte kind() {
        return kind;
    }

    /** In milliseconds since the epoch, or 0 for a row of a snapshot. */
    public long commitTime() {
        return commitTime;
    }

    public int layout() {
        return layout;
    }

    public String database() {
        return database;
    }

    public String schema() {
        return schema;
    }

    public String table() {
        return table;
    }

    public boolean isNull() {
        return !readBoolean();
    }

    public boolean readBoolean() {
        return bytes.get() != 0;
    }

    public byte readByte() {
        return bytes.get();
    }

    public short readShort() {
        return bytes.getShort();
    }

    /** Also a date in days since the epoch, and the length of an array. */
    public int readInt() {
        return bytes.getInt();
    }

    /** Also a time in microseconds. A timestamp is milliseconds since the epoch, and then an int of nanoseconds. */
    public long readLong() {
        return bytes.getLong();
    }

    public float readFloat() {
        return bytes.getFloat();
    }

    public double readDouble() {
        return bytes.getDouble();
    }

    public BigDecimal readDecimal() {
        int scale = readByte();
        return scale == DECIMAL_AS_TEXT ? new BigDecimal(readString()) : BigDecimal.valueOf(readLong(), scale);
    }

    public String readString() {
        return read((text, offset, length) -> new String(text, offset, length, StandardCharsets.UTF_8));
    }

    public byte[] readBytes() {
        byte[] value = new byte[readInt()];
        bytes.get(value);
        return value;
    }

    /** Bytes, or a string in UTF-8. */
    public <T> T read(Slicer<T> slicer) {
        int length = readInt();
        int offset = bytes.position();
        bytes.position(offset + length);
        return slicer.slice(bytes.array(), offset, length);
    }
}
