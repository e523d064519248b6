package gausscdc.seatunnel;

import gausscdc.Frame;
import gausscdc.Job;
import gausscdc.Reader;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.seatunnel.api.source.Boundedness;
import org.apache.seatunnel.api.source.Collector;
import org.apache.seatunnel.api.source.SourceReader;
import org.apache.seatunnel.api.table.type.SeaTunnelRow;

/**
 * Runs a {@link Reader} in one of Zeta's tasks.
 *
 * <p>A split may overtake a checkpoint's barrier on its way here. The enumerator's part of that checkpoint does not
 * know the split, so it waits until the barrier has passed.
 */
final class GaussCdcReader implements SourceReader<SeaTunnelRow, Split> {
    /** Zeta sleeps for 100 ms after a poll without rows, so a poll waits for some. */
    private static final int PATIENCE_MILLIS = 100;

    private final Context context;
    private final List<RowDecoder> tables;
    private final Reader reader;
    /** Other threads fill these two. The reader itself is used only under the checkpoint lock. */
    private final Queue<Split> waiting = new ConcurrentLinkedQueue<>();

    private final Queue<Long> completed = new ConcurrentLinkedQueue<>();
    private final Semaphore news = new Semaphore(0);
    private CompletableFuture<Void> arrival = CompletableFuture.completedFuture(null);
    private long lastCheckpoint;
    private long rows;
    private volatile boolean isReleased;

    GaussCdcReader(Context context, Job job, List<RowDecoder> tables) {
        this.context = context;
        this.tables = tables;
        this.reader = new Reader(
                job, 0, chunk -> context.sendSourceEventToEnumerator(new GaussCdcEnumerator.Finished(chunk)));
    }

    @Override
    public void open() {}

    @Override
    public void addSplits(List<Split> splits) {
        waiting.addAll(splits);
        news.release();
    }

    @Override
    public void handleNoMoreSplits() {
        isReleased = true;
    }

    @Override
    public void pollNext(Collector<SeaTunnelRow> output) throws InterruptedException {
        for (long before = rows; rows == before; ) {
            if (isReleased && context.getBoundedness() == Boundedness.BOUNDED) {
                context.signalNoMoreElement();
                return;
            } else if (!poll(output) && !awaitNews()) {
                return;
            }
        }
    }

    private boolean poll(Collector<SeaTunnelRow> output) throws InterruptedException {
        synchronized (output.getCheckpointLock()) {
            takeSplits();
            while (!completed.isEmpty()) {
                reader.checkpointCompleted(completed.remove());
            }
            return reader.poll(frame -> emit(frame, output));
        }
    }

    private boolean awaitNews() throws InterruptedException {
        if (arrival.isDone()) {
            arrival = reader.arrival();
            CompletableFuture<Void> unused = arrival.thenRun(news::release);
        }
        return news.tryAcquire(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
    }

    private void takeSplits() {
        while (!waiting.isEmpty() && waiting.peek().checkpoint <= lastCheckpoint) {
            reader.add(waiting.remove().textOrFail());
        }
    }

    private void emit(Frame frame, Collector<SeaTunnelRow> output) {
        for (; frame.nextRow(); rows++) {
            output.collect(tables.get(frame.layout()).decode(frame));
        }
    }

    @Override
    public List<Split> snapshotState(long checkpoint) {
        takeSplits();
        lastCheckpoint = checkpoint;
        news.release();
        return reader.checkpoint(checkpoint)
                .map(text -> Collections.singletonList(new Split(0, text)))
                .orElse(Collections.emptyList());
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
        completed.add(checkpoint);
    }

    @Override
    public void close() {
        reader.close();
    }
}
