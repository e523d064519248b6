package gausscdc.flink;

import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.api.common.state.ListState;
import org.apache.flink.api.common.state.ListStateDescriptor;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;

/**
 * Replays a changelog strictly, in Flink's state, so that it rolls back with the job. It takes {@code +} or {@code -}
 * and a row. One job at a time may have it, in one subtask.
 */
final class Replica implements MapFunction<String, String>, CheckpointedFunction, CheckpointListener {
    private static final long serialVersionUID = 1L;

    private static final Map<String, Integer> ROWS = new HashMap<>();
    private static final List<String> VIOLATIONS = new ArrayList<>();
    private static int starts;
    private static int checkpoints;

    private transient ListState<String> state;

    static synchronized void reset() {
        ROWS.clear();
        VIOLATIONS.clear();
    }

    static synchronized List<String> rows() {
        List<String> rows = new ArrayList<>();
        ROWS.forEach((row, count) -> rows.addAll(Collections.nCopies(count, row)));
        rows.sort(null);
        return rows;
    }

    static synchronized List<String> violations() {
        return List.copyOf(VIOLATIONS);
    }

    static synchronized int starts() {
        return starts;
    }

    static synchronized int checkpoints() {
        return checkpoints;
    }

    @Override
    public String map(String change) {
        apply(change.charAt(0) == '+', change.substring(1));
        return change;
    }

    private static synchronized void apply(boolean adds, String row) {
        if (adds) {
            ROWS.merge(row, 1, Integer::sum);
        } else if (ROWS.containsKey(row)) {
            ROWS.computeIfPresent(row, (same, count) -> count == 1 ? null : count - 1);
        } else {
            VIOLATIONS.add("retracted a row that it does not hold: " + row);
        }
    }

    @Override
    public void snapshotState(FunctionSnapshotContext context) throws Exception {
        state.update(rows());
    }

    @Override
    public void initializeState(FunctionInitializationContext context) throws Exception {
        state = context.getOperatorStateStore().getListState(new ListStateDescriptor<>("rows", String.class));
        restore(state.get());
    }

    private static synchronized void restore(Iterable<String> rows) {
        ROWS.clear();
        rows.forEach(row -> apply(true, row));
        starts++;
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
        countCheckpoint();
    }

    private static synchronized void countCheckpoint() {
        checkpoints++;
    }
}
