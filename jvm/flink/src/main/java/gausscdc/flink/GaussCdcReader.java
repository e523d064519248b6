package gausscdc.flink;

import gausscdc.Frame;
import gausscdc.GaussCdcException;
import gausscdc.Job;
import gausscdc.Reader;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.SourceOutput;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.groups.SourceReaderMetricGroup;
import org.apache.flink.table.data.RowData;

/** Runs a {@link Reader} on Flink's task thread. The core reads only a few batches ahead of it. */
final class GaussCdcReader implements SourceReader<RowData, Split> {
    private final SourceReaderContext context;
    private final Reader reader;
    private final RowDecoder rows;
    private final boolean isBounded;
    private final Counter recordsIn;
    private final Counter bytesIn;
    /** The states from a checkpoint, until the reader has started. */
    private List<String> restored = new ArrayList<>();

    private CompletableFuture<Void> arrival = CompletableFuture.completedFuture(null);
    private boolean isReleased;
    private volatile long fetchLag = -1;

    GaussCdcReader(SourceReaderContext context, Job job, int confirmationDelay, RowDecoder rows, boolean isBounded) {
        this.context = context;
        this.rows = rows;
        this.isBounded = isBounded;
        this.reader = new Reader(
                job, confirmationDelay, chunk -> context.sendSourceEventToCoordinator(new Events.Finished(chunk)));
        SourceReaderMetricGroup metrics = context.metricGroup();
        recordsIn = metrics.getIOMetricGroup().getNumRecordsInCounter();
        bytesIn = metrics.getIOMetricGroup().getNumBytesInCounter();
        metrics.setPendingBytesGauge(reader::lagBytes);
        metrics.gauge("currentFetchEventTimeLag", () -> fetchLag);
    }

    @Override
    public void start() {
        context.sendSourceEventToCoordinator(new Events.Started(restored.toArray(new String[0])));
        restored = null;
    }

    @Override
    public void addSplits(List<Split> splits) {
        for (Split split : splits) {
            Failures.run(() -> reader.add(split.text));
            if (restored != null && !reader.hasStream()) {
                restored.add(split.text);
            }
        }
    }

    /** By now the enumerator has heard of the end of every chunk. */
    @Override
    public void notifyNoMoreSplits() {
        isReleased = !reader.hasStream();
        if (isReleased) {
            arrival.complete(null);
        }
    }

    @Override
    public InputStatus pollNext(ReaderOutput<RowData> output) throws InterruptedException {
        SourceOutput<RowData> rowOutput = output.createOutputForSplit(Split.ID);
        if (isReleased && isBounded) {
            return InputStatus.END_OF_INPUT;
        } else if (isReleased) {
            // Or it would hold back the job's watermarks for ever.
            rowOutput.markIdle();
            output.markIdle();
            arrival = new CompletableFuture<>();
            return InputStatus.NOTHING_AVAILABLE;
        }
        try {
            if (reader.poll(frame -> emit(frame, rowOutput))) {
                return InputStatus.MORE_AVAILABLE;
            }
        } catch (GaussCdcException error) {
            throw Failures.forFlink(error);
        }
        if (arrival.isDone()) {
            arrival = reader.arrival();
        }
        return InputStatus.NOTHING_AVAILABLE;
    }

    private void emit(Frame frame, SourceOutput<RowData> output) {
        long fetched = System.currentTimeMillis();
        long count = 0;
        for (; frame.nextRow(); count++) {
            if (frame.commitTime() == 0) {
                output.collect(rows.decode(frame));
            } else {
                output.collect(rows.decode(frame), frame.commitTime());
            }
        }
        if (count > 0) {
            recordsIn.inc(count);
            bytesIn.inc(frame.size());
            fetchLag = frame.commitTime() == 0 ? -1 : fetched - frame.commitTime();
        }
    }

    /** To align watermarks, Flink pauses the whole reader as well, which is enough for its one split. */
    @Override
    public void pauseOrResumeSplits(Collection<String> paused, Collection<String> resumed) {}

    @Override
    public CompletableFuture<Void> isAvailable() {
        return arrival;
    }

    @Override
    public List<Split> snapshotState(long checkpoint) {
        return reader.checkpoint(checkpoint)
                .map(text -> List.of(new Split(text)))
                .orElse(List.of());
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
        reader.checkpointCompleted(checkpoint);
    }

    @Override
    public void notifyCheckpointAborted(long checkpoint) {
        reader.checkpointAborted(checkpoint);
    }

    @Override
    public void close() {
        reader.close();
    }
}
