package gausscdc.flink;

import org.apache.flink.api.connector.source.SourceEvent;

/** What readers tell the enumerator. */
final class Events {
    private Events() {}

    /** The reader has started, with these states from a checkpoint. */
    static final class Started implements SourceEvent {
        private static final long serialVersionUID = 1L;

        final String[] states;

        Started(String[] states) {
            this.states = states;
        }
    }

    /** The reader has emitted all of a chunk. */
    static final class Finished implements SourceEvent {
        private static final long serialVersionUID = 1L;

        final long chunk;

        Finished(long chunk) {
            this.chunk = chunk;
        }
    }
}
