package gausscdc.seatunnel;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Collectors;
import org.apache.seatunnel.api.configuration.util.OptionRule;
import org.apache.seatunnel.api.serialization.Serializer;
import org.apache.seatunnel.api.sink.SeaTunnelSink;
import org.apache.seatunnel.api.sink.SinkWriter;
import org.apache.seatunnel.api.table.connector.TableSink;
import org.apache.seatunnel.api.table.factory.TableSinkFactory;
import org.apache.seatunnel.api.table.factory.TableSinkFactoryContext;
import org.apache.seatunnel.api.table.type.RowKind;
import org.apache.seatunnel.api.table.type.SeaTunnelRow;
import org.apache.seatunnel.common.utils.SerializationUtils;

/** The sink {@code Replica}. Each writer counts rows in and out in Zeta's state, so that it rolls back with the job. */
public final class ReplicaSink implements TableSinkFactory<SeaTunnelRow, Map<String, Integer>, Void, Void> {
    static final AtomicLong WRITTEN = new AtomicLong();
    /** The table whose next row fails its task. */
    static final AtomicReference<String> MUST_FAIL = new AtomicReference<>();

    static final AtomicLong LAST_CHECKPOINT = new AtomicLong();
    static final List<String> VIOLATIONS = Collections.synchronizedList(new ArrayList<>());
    /** By table and subtask. */
    private static final Map<String, Map<String, Integer>> COUNTS = new HashMap<>();

    /** Since the last failure. */
    static volatile boolean hasRestarted;

    /** SeaTunnel finds this as a service. */
    public ReplicaSink() {}

    static synchronized void clear() {
        COUNTS.clear();
    }

    static synchronized List<String> rows() {
        Map<String, Integer> total = new HashMap<>();
        COUNTS.values().forEach(counts -> counts.forEach((row, count) -> total.merge(row, count, Integer::sum)));
        return total.entrySet().stream()
                .flatMap(row -> Collections.nCopies(Math.max(0, row.getValue()), row.getKey()).stream())
                .sorted()
                .toList();
    }

    private static synchronized void restore(String writer, List<Map<String, Integer>> states) {
        Map<String, Integer> counts = new HashMap<>();
        states.forEach(state -> state.forEach((row, count) -> counts.merge(row, count, Integer::sum)));
        COUNTS.put(writer, counts);
        hasRestarted = true;
    }

    private static synchronized void failIfAsked(String table) {
        if (MUST_FAIL.get() != null && table.endsWith(MUST_FAIL.get())) {
            hasRestarted = false;
            MUST_FAIL.set(null);
            throw new IllegalStateException("the test fails this task");
        }
    }

    private static synchronized Map<String, Integer> state(String writer) {
        return new HashMap<>(COUNTS.get(writer));
    }

    private static synchronized void apply(String writer, String row, boolean adds) {
        COUNTS.get(writer).merge(row, adds ? 1 : -1, Integer::sum);
        if (COUNTS.values().stream().mapToInt(it -> it.getOrDefault(row, 0)).sum() < 0) {
            VIOLATIONS.add("retracted a row that it does not hold: " + row);
        }
    }

    @Override
    public String factoryIdentifier() {
        return "Replica";
    }

    @Override
    public OptionRule optionRule() {
        return OptionRule.builder().build();
    }

    @Override
    public TableSink<SeaTunnelRow, Map<String, Integer>, Void, Void> createSink(TableSinkFactoryContext context) {
        return () -> new Sink(context.getCatalogTable().getTablePath().toString());
    }

    private record Sink(String table) implements SeaTunnelSink<SeaTunnelRow, Map<String, Integer>, Void, Void> {
        @Override
        public String getPluginName() {
            return "Replica";
        }

        @Override
        public Writer createWriter(SinkWriter.Context context) {
            return restoreWriter(context, List.of());
        }

        @Override
        public Writer restoreWriter(SinkWriter.Context context, List<Map<String, Integer>> states) {
            Writer writer = new Writer(table + context.getIndexOfSubtask());
            restore(writer.name, states);
            return writer;
        }

        @Override
        public Optional<Serializer<Map<String, Integer>>> getWriterStateSerializer() {
            return Optional.of(new Counts());
        }
    }

    private record Counts() implements Serializer<Map<String, Integer>> {
        @Override
        public byte[] serialize(Map<String, Integer> counts) {
            return SerializationUtils.serialize(new HashMap<>(counts));
        }

        @Override
        public Map<String, Integer> deserialize(byte[] bytes) {
            return SerializationUtils.<HashMap<String, Integer>>deserialize(bytes);
        }
    }

    private record Writer(String name) implements SinkWriter<SeaTunnelRow, Void, Map<String, Integer>> {
        @Override
        public void write(SeaTunnelRow row) {
            failIfAsked(row.getTableId());
            WRITTEN.incrementAndGet();
            String text = Arrays.stream(row.getFields())
                    .map(value -> Arrays.deepToString(new Object[] {value}))
                    .map(value -> value.substring(1, value.length() - 1))
                    .collect(Collectors.joining("|"));
            apply(name, text, row.getRowKind() == RowKind.INSERT || row.getRowKind() == RowKind.UPDATE_AFTER);
        }

        @Override
        public List<Map<String, Integer>> snapshotState(long checkpoint) {
            LAST_CHECKPOINT.set(checkpoint);
            return List.of(state(name));
        }

        @Override
        public Optional<Void> prepareCommit() {
            return Optional.empty();
        }

        @Override
        public void abortPrepare() {}

        @Override
        public void close() {}
    }
}
