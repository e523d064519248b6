package gausscdc.flink;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import org.apache.flink.core.io.SimpleVersionedSerializer;

/** How far the snapshot has got, in the core's text. It is empty once every split is given out. */
public final class EnumeratorState {
    static final EnumeratorState DONE = new EnumeratorState("");

    final String text;

    EnumeratorState(String text) {
        this.text = text;
    }

    boolean isDone() {
        return text.isEmpty();
    }

    static final class Serializer implements SimpleVersionedSerializer<EnumeratorState> {
        @Override
        public int getVersion() {
            return Split.Serializer.VERSION;
        }

        @Override
        public byte[] serialize(EnumeratorState state) {
            return state.text.getBytes(StandardCharsets.UTF_8);
        }

        @Override
        public EnumeratorState deserialize(int version, byte[] bytes) throws IOException {
            return new EnumeratorState(Split.Serializer.text(version, bytes));
        }
    }
}
