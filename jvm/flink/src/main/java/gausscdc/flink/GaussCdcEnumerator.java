package gausscdc.flink;

import gausscdc.Assigner;
import gausscdc.Job;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.flink.api.connector.source.SourceEvent;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.util.FlinkRuntimeException;

/**
 * Runs an {@link Assigner} on Flink's coordinator thread.
 *
 * <p>Flink holds back a split that is assigned after the enumerator's part of a checkpoint until the reader has taken
 * its own. That is the order which the core's argument needs.
 */
final class GaussCdcEnumerator implements SplitEnumerator<Split, EnumeratorState>, Assigner.Engine {
    private final SplitEnumeratorContext<Split> context;
    private final Job job;
    private final Assigner.Ordering ordering;
    private final boolean isExact;
    private final boolean isBounded;
    /** Null for a new job. */
    private final EnumeratorState restored;

    private final List<String> states = new ArrayList<>();
    private final Set<Integer> started = new HashSet<>();
    /** Null until every restored reader has reported, and for good if the restored state is done. */
    private volatile Assigner assigner;

    private boolean hasLostRows;

    GaussCdcEnumerator(
            SplitEnumeratorContext<Split> context,
            Job job,
            Assigner.Ordering ordering,
            boolean isExact,
            boolean isBounded,
            EnumeratorState restored) {
        this.context = context;
        this.job = job;
        this.ordering = ordering;
        this.isExact = isExact;
        this.isBounded = isBounded;
        this.restored = restored;
    }

    @Override
    public void start() {
        if (restored == null) {
            Failures.run(this::startAssigner);
        } else {
            states.add(restored.text);
        }
    }

    private void startAssigner() {
        assigner = new Assigner(job, states, context.currentParallelism(), ordering, isExact, this);
        started.forEach(assigner::ready);
    }

    private boolean isDone() {
        return assigner == null ? restored != null && restored.isDone() : assigner.isDone();
    }

    @Override
    public void handleSourceEvent(int reader, SourceEvent event) {
        if (hasLostRows) {
            return;
        } else if (event instanceof Events.Finished) {
            assigner.finished(reader, ((Events.Finished) event).chunk);
        } else if (isDone()) {
            release(reader);
        } else if (assigner != null) {
            assigner.ready(reader);
        } else {
            Collections.addAll(states, ((Events.Started) event).states);
            started.add(reader);
            if (started.size() == context.currentParallelism()) {
                Failures.run(this::startAssigner);
            }
        }
    }

    /**
     * Flink calls this whenever it rolls a reader back, even with no splits. The coordinator has counted rows of that
     * reader which are now lost, so it must roll back too, and only a failure of the whole job does that.
     */
    @Override
    public void addSplitsBack(List<Split> splits, int reader) {
        if (!isDone() || !splits.isEmpty() || isBounded) {
            hasLostRows = true;
            throw new FlinkRuntimeException(
                    "a reader was restarted during the snapshot, so the whole job goes back to its last checkpoint");
        }
    }

    /** Flink aborts the checkpoint if this throws, and does not count that as a failure. */
    @Override
    public EnumeratorState snapshotState(long checkpoint) {
        if (hasLostRows) {
            throw new FlinkRuntimeException("the job is about to restart");
        } else if (isDone()) {
            return EnumeratorState.DONE;
        } else if (assigner == null) {
            return restored;
        }
        return new EnumeratorState(assigner.checkpoint(checkpoint)
                .orElseThrow(() -> new FlinkRuntimeException(
                        "gauss-cdc is in the middle of a table that cannot resume, such as one without a key."
                                + " Checkpoints and savepoints succeed again once that is read")));
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
        if (assigner != null && !hasLostRows) {
            assigner.checkpointCompleted(checkpoint);
        }
    }

    @Override
    public void execute(Runnable work) {
        context.runInCoordinatorThread(() -> {
            if (!hasLostRows) {
                Failures.run(work);
            }
        });
    }

    @Override
    public void assign(int reader, String split) {
        context.assignSplit(new Split(split), reader);
    }

    @Override
    public void release(int reader) {
        context.signalNoMoreSplits(reader);
    }

    /** A reader says for itself when it has started. */
    @Override
    public void addReader(int reader) {}

    @Override
    public void handleSplitRequest(int reader, String host) {}

    @Override
    public void close() {
        if (assigner != null) {
            assigner.close();
        }
    }
}
