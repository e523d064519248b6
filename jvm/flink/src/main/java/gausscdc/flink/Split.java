package gausscdc.flink;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.connector.source.SourceSplit;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** A chunk, the stream, or a reader's state, in the core's text. That has a version and a checksum of its own. */
public final class Split implements SourceSplit {
    /** A reader emits its splits one after another, so to Flink's watermarks and metrics they are one. */
    static final String ID = "gauss-cdc";

    final String text;

    Split(String text) {
        this.text = text;
    }

    @Override
    public String splitId() {
        return ID;
    }

    static final class Serializer implements SimpleVersionedSerializer<Split> {
        static final int VERSION = 1;

        @Override
        public int getVersion() {
            return VERSION;
        }

        @Override
        public byte[] serialize(Split split) {
            return split.text.getBytes(StandardCharsets.UTF_8);
        }

        @Override
        public Split deserialize(int version, byte[] bytes) throws IOException {
            return new Split(text(version, bytes));
        }

        static String text(int version, byte[] bytes) throws IOException {
            if (version != VERSION) {
                throw new IOException("the state has version " + version + ", from a later release of gauss-cdc");
            }
            return new String(bytes, StandardCharsets.UTF_8);
        }
    }
}
