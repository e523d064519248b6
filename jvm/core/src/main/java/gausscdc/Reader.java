package gausscdc;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.NavigableMap;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.LongConsumer;

/** One of an engine's readers. The engine may checkpoint between any two calls. */
public final class Reader implements AutoCloseable {
    /** How soon a wait notices an interrupt. */
    private static final int PATIENCE_MILLIS = 100;

    private final Session session;
    private final int confirmationDelay;
    private final LongConsumer onFinished;
    /** By checkpoint, for those that may yet complete. */
    private final NavigableMap<Long, Long> pendingPositions = new TreeMap<>();

    private final Deque<Long> completePositions = new ArrayDeque<>();
    private boolean hasStream;
    /** A poll has failed, so the core may count rows that were never emitted. */
    private boolean isTorn;

    /**
     * @param confirmationDelay how many complete checkpoints the slot stays behind the latest
     * @param onFinished gets the number of each chunk that is emitted, for {@link Assigner#finished}
     */
    public Reader(Job job, int confirmationDelay, LongConsumer onFinished) {
        this.session = Session.started(handle -> Native.read(handle, job.options, job.layouts));
        this.confirmationDelay = confirmationDelay;
        this.onFinished = onFinished;
    }

    /** Takes a split, or a reader's state from a checkpoint. */
    public void add(String split) {
        hasStream = Native.addSplit(session.handle, split);
    }

    public boolean hasStream() {
        return hasStream;
    }

    /** Emits some rows, up to a place where a checkpoint may fall. Returns false if none had arrived. */
    public boolean poll(Consumer<Frame> emit) throws InterruptedException {
        requireWhole();
        isTorn = true;
        boolean found = emitStep(emit);
        isTorn = false;
        return found;
    }

    private void requireWhole() {
        if (isTorn) {
            throw new GaussCdcException("the reader has failed", true);
        }
    }

    private boolean emitStep(Consumer<Frame> emit) throws InterruptedException {
        byte[] bytes = Native.nextFrame(session.handle, 0);
        if (bytes == null) {
            return false;
        }
        Frame frame = new Frame(bytes);
        emit.accept(frame);
        while (frame.isLoose) {
            frame = awaitFrame();
            emit.accept(frame);
        }
        if (frame.finishedChunk >= 0) {
            onFinished.accept(frame.finishedChunk);
        }
        return true;
    }

    private Frame awaitFrame() throws InterruptedException {
        while (!Thread.interrupted()) {
            byte[] bytes = Native.nextFrame(session.handle, PATIENCE_MILLIS);
            if (bytes != null) {
                return new Frame(bytes);
            }
        }
        throw new InterruptedException();
    }

    /**
     * After a {@link #poll} in vain, completes when another is worth while. Ask again only once it has. It never
     * fails, for Flink would end the JVM: the next poll has the error.
     */
    public CompletableFuture<Void> arrival() {
        return CompletableFuture.runAsync(() -> Native.awaitFrame(session.handle), session.waiters)
                .exceptionally(closed -> null);
    }

    /** What the checkpoint must store for this reader. */
    public Optional<String> checkpoint(long id) {
        requireWhole();
        if (hasStream) {
            pendingPositions.put(id, Native.position(session.handle));
        }
        return Optional.ofNullable(Native.readerState(session.handle));
    }

    /** Only this lets the slot forget changes. */
    public void checkpointCompleted(long id) {
        Long position = pendingPositions.get(id);
        pendingPositions.headMap(id, true).clear();
        if (position != null) {
            completePositions.addLast(position);
        }
        if (completePositions.size() > confirmationDelay) {
            Native.confirm(session.handle, completePositions.removeFirst());
        }
    }

    public void checkpointAborted(long id) {
        pendingPositions.remove(id);
    }

    /** The WAL that the stream has yet to read. Any thread may ask. */
    public long lagBytes() {
        return Native.lagBytes(session.handle);
    }

    @Override
    public void close() {
        session.close();
    }
}
