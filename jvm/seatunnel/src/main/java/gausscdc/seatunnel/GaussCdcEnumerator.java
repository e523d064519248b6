package gausscdc.seatunnel;

import gausscdc.Assigner;
import gausscdc.Job;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.apache.seatunnel.api.source.SourceEvent;
import org.apache.seatunnel.api.source.SourceSplitEnumerator;
import org.slf4j.LoggerFactory;

/**
 * Runs an {@link Assigner} on a thread of its own, since Zeta cannot stop a job for a savepoint
 * while {@link #run} lasts. Its state is the core's, one a line.
 *
 * <p>Zeta restarts a pipeline as a whole, and gives the readers' states to the enumerator before it runs.
 */
final class GaussCdcEnumerator implements SourceSplitEnumerator<Split, Split>, Assigner.Engine {
    /** The state after a snapshot that no stream follows. */
    private static final String ENDED = "ended";

    private static final int RETRY_MILLIS = 50;

    /** A reader has emitted all of a chunk. */
    static final class Finished implements SourceEvent {
        private static final long serialVersionUID = 1L;

        final long chunk;

        Finished(long chunk) {
            this.chunk = chunk;
        }
    }

    private final Context<Split> context;
    private final Job job;
    private final boolean isExact;
    private final boolean isBounded;
    /** Drops what comes after its end. */
    private final ExecutorService thread = new ThreadPoolExecutor(
            1,
            1,
            0,
            TimeUnit.SECONDS,
            new LinkedBlockingQueue<>(),
            work -> new Thread(work, "gauss-cdc-enumerator"),
            new ThreadPoolExecutor.DiscardPolicy());

    private final List<String> states = new ArrayList<>();
    private Assigner assigner;
    private long lastCheckpoint;
    /** Why there can be no more checkpoints. */
    private Throwable end;

    GaussCdcEnumerator(Context<Split> context, Job job, boolean isExact, boolean isBounded, String state) {
        this.context = context;
        this.job = job;
        this.isExact = isExact;
        this.isBounded = isBounded;
        Arrays.stream(state.split("\n", -1)).filter(line -> !line.isEmpty()).forEach(states::add);
    }

    @Override
    public synchronized void addSplitsBack(List<Split> splits, int reader) {
        splits.forEach(split -> states.add(split.text));
    }

    @Override
    public synchronized void run() {
        if (states.contains(ENDED)) {
            context.registeredReaders().forEach(this::release);
            return;
        }
        assigner =
                new Assigner(job, states, context.currentParallelism(), Assigner.Ordering.BY_CHECKPOINT, isExact, this);
        context.registeredReaders().forEach(assigner::ready);
    }

    private synchronized void step(Runnable next) {
        try {
            if (end == null) {
                next.run();
            }
        } catch (RuntimeException | Error error) {
            end = error;
            LoggerFactory.getLogger(GaussCdcEnumerator.class).error("The enumerator has failed", error);
            context.assignSplit(0, Split.failure(error));
        } finally {
            notifyAll();
        }
    }

    @Override
    public void handleSourceEvent(int reader, SourceEvent event) {
        execute(() -> assigner.finished(reader, ((Finished) event).chunk));
    }

    /** Zeta cannot decline a checkpoint, so this waits out a table that cannot resume. */
    @Override
    public synchronized Split snapshotState(long checkpoint) throws InterruptedException {
        Optional<String> state = state(checkpoint);
        while (!state.isPresent()) {
            wait(RETRY_MILLIS);
            state = state(checkpoint);
        }
        lastCheckpoint = checkpoint;
        return new Split(0, state.get());
    }

    private Optional<String> state(long checkpoint) {
        if (end != null) {
            throw new IllegalStateException(end.getMessage(), end);
        } else if (assigner == null) {
            return Optional.of(String.join("\n", states));
        }
        return assigner.isDone() ? Optional.of(isBounded ? ENDED : "") : assigner.checkpoint(checkpoint);
    }

    @Override
    public synchronized void notifyCheckpointComplete(long checkpoint) {
        if (assigner != null && !assigner.isDone()) {
            execute(() -> assigner.checkpointCompleted(checkpoint));
        }
    }

    @Override
    public void execute(Runnable next) {
        thread.execute(() -> step(next));
    }

    @Override
    public void assign(int reader, String split) {
        context.assignSplit(reader, new Split(lastCheckpoint, split));
    }

    @Override
    public void release(int reader) {
        context.signalNoMoreSplits(reader);
    }

    @Override
    public int currentUnassignedSplitSize() {
        return 0;
    }

    @Override
    public void open() {}

    /** All have registered by the time that the enumerator runs. */
    @Override
    public void registerReader(int reader) {}

    @Override
    public void handleSplitRequest(int reader) {}

    @Override
    public synchronized void close() {
        end = new IllegalStateException("the enumerator was closed");
        if (assigner != null) {
            assigner.close();
        }
        thread.shutdown();
    }
}
