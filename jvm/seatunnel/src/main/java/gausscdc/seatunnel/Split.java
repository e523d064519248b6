package gausscdc.seatunnel;

import gausscdc.GaussCdcException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import org.apache.seatunnel.api.serialization.Serializer;
import org.apache.seatunnel.api.source.SourceSplit;

/** A chunk, the stream, or a state, in the core's text. That has a version and a checksum of its own. */
public final class Split implements SourceSplit {
    private static final long serialVersionUID = 1L;

    private static final String FAILURE = "failure ";

    /** The last checkpoint that the enumerator took before it gave this out, or 0. */
    final long checkpoint;

    final String text;

    Split(long checkpoint, String text) {
        this.checkpoint = checkpoint;
        this.text = text;
    }

    /** An enumerator can fail its job at once only through a reader. This is never stored. */
    static Split failure(Throwable error) {
        return new Split(0, FAILURE + error.getMessage());
    }

    String textOrFail() {
        if (text.startsWith(FAILURE)) {
            throw new GaussCdcException(text.substring(FAILURE.length()));
        }
        return text;
    }

    @Override
    public String splitId() {
        return GaussCdcSource.NAME;
    }

    static final class Bytes implements Serializer<Split> {
        private static final byte VERSION = 1;
        private static final int HEADER = Byte.BYTES + Long.BYTES;

        @Override
        public byte[] serialize(Split split) {
            byte[] text = split.text.getBytes(StandardCharsets.UTF_8);
            return ByteBuffer.allocate(HEADER + text.length)
                    .put(VERSION)
                    .putLong(split.checkpoint)
                    .put(text)
                    .array();
        }

        @Override
        public Split deserialize(byte[] bytes) throws IOException {
            if (bytes.length < HEADER || bytes[0] != VERSION) {
                throw new IOException("the state is of another connector, or of a later release of gauss-cdc");
            }
            String text = new String(bytes, HEADER, bytes.length - HEADER, StandardCharsets.UTF_8);
            return new Split(ByteBuffer.wrap(bytes).getLong(Byte.BYTES), text);
        }
    }
}
