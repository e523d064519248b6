package gausscdc.flink;

import gausscdc.Await;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.table.data.RowData;
import org.apache.flink.types.RowKind;

/**
 * Sits in the source's task, and lets a test choose where faults strike. Rows beyond the test's allowance only
 * trickle through, so that checkpoints still do.
 */
final class Valve extends RichMapFunction<RowData, String> {
    private static final long serialVersionUID = 1L;

    static final Set<Integer> SUBTASKS = ConcurrentHashMap.newKeySet();
    /** What a sink would hold that writes by key at once, and never rolls back. */
    static final Map<Integer, String> WRITTEN = new ConcurrentHashMap<>();

    private static final AtomicLong ALLOWANCE = new AtomicLong();
    private static final AtomicBoolean MUST_FAIL = new AtomicBoolean();

    static void shut() {
        ALLOWANCE.set(0);
        SUBTASKS.clear();
        WRITTEN.clear();
    }

    static void openWide() {
        ALLOWANCE.set(Long.MAX_VALUE);
    }

    static void pass(int rows) {
        ALLOWANCE.set(rows);
        Await.that(rows + " rows pass").until(() -> ALLOWANCE.get() <= 0);
    }

    static void failTask() {
        int starts = Replica.starts();
        MUST_FAIL.set(true);
        Await.that("the job restarts").until(() -> !MUST_FAIL.get() && Replica.starts() > starts);
    }

    @Override
    public String map(RowData row) throws InterruptedException {
        if (MUST_FAIL.getAndSet(false)) {
            throw new IllegalStateException("the test fails this task");
        } else if (ALLOWANCE.decrementAndGet() < 0) {
            Thread.sleep(50);
        }
        SUBTASKS.add(getRuntimeContext().getTaskInfo().getIndexOfThisSubtask());
        boolean adds = row.getRowKind() == RowKind.INSERT || row.getRowKind() == RowKind.UPDATE_AFTER;
        String text = row.getInt(0) + "|" + row.getString(1);
        WRITTEN.compute(row.getInt(0), (id, old) -> adds ? text : null);
        return (adds ? "+" : "-") + text;
    }
}
