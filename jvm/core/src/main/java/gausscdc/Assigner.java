package gausscdc;

import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/**
 * Gives the core's splits to an engine's readers: the chunks to whichever has room, and then the stream to the
 * first. Calls must come one at a time, as must the work given to {@link Engine#execute}.
 */
public final class Assigner implements AutoCloseable {
    private static final int STREAMER = 0;

    /** The engine's side of an enumerator. */
    public interface Engine {
        /** Runs this between two other calls of the assigner. If it throws, the job fails. */
        void execute(Runnable work);

        void assign(int reader, String split);

        /** Tells a reader that it gets no more splits. */
        void release(int reader);
    }

    /** What keeps a change from overtaking the snapshot's row. */
    public enum Ordering {
        /** The stream starts after a checkpoint, whose barriers have pushed every row through the job. */
        BY_CHECKPOINT,
        /** One reader reads everything. */
        BY_ONE_READER,
        /** The same, in a job that has no checkpoints to wait for. */
        WITHOUT_CHECKPOINTS
    }

    private enum Kind {
        CHECKPOINT,
        CHUNK,
        STREAM,
        END
    }

    private final Engine engine;
    private final Session session;
    /** How many more chunks each reader may be given, or -1 until it is ready. */
    private final int[] room;

    private final int workers;
    private final boolean hasCheckpoints;
    /** What the core wants next; null while it is being asked. */
    private Kind kind;
    /** The text of the chunk or the stream. */
    private String split;
    /** Whether rows of other readers than the streamer may still be on their way. */
    private boolean hasRowsInFlight;
    /** The first checkpoint since the core asked for one, or since the last row. */
    private long awaitedCheckpoint = Long.MAX_VALUE;

    private boolean isDone;

    /**
     * Goes on from the states of one checkpoint: the assigner's, and every reader's.
     *
     * @param isExact false to serve sinks that do not roll back, at the price of repeats. That needs checkpoints
     */
    public Assigner(Job job, List<String> states, int readers, Ordering ordering, boolean isExact, Engine engine) {
        String[] texts = states.toArray(new String[0]);
        this.session = Session.started(handle -> Native.enumerate(handle, job.options, job.layouts, texts, isExact));
        this.engine = engine;
        this.workers = ordering == Ordering.BY_CHECKPOINT ? readers : 1;
        this.hasCheckpoints = ordering != Ordering.WITHOUT_CHECKPOINTS;
        this.room = new int[readers];
        Arrays.fill(room, -1);
        fetch();
    }

    /** The reader has started. */
    public void ready(int reader) {
        room[reader] = reader < workers ? Native.window() : 0;
        if (isDone || reader >= workers) {
            engine.release(reader);
        }
        dispatch();
    }

    /** The reader has emitted all of this chunk. */
    public void finished(int reader, long chunk) {
        Native.finish(session.handle, chunk);
        room[reader]++;
        dispatch();
    }

    /** Whether every split is given out. From then on the readers have all the state. */
    public boolean isDone() {
        return isDone;
    }

    /** What the checkpoint must store. Empty if it must not be taken, since a table without a key is partly read. */
    public Optional<String> checkpoint(long id) {
        if (kind == Kind.CHECKPOINT || kind == Kind.STREAM) {
            awaitedCheckpoint = Math.min(awaitedCheckpoint, id);
        }
        return Optional.ofNullable(Native.enumeratorState(session.handle));
    }

    public void checkpointCompleted(long id) {
        if (id < awaitedCheckpoint) {
            return;
        }
        awaitedCheckpoint = Long.MAX_VALUE;
        hasRowsInFlight = false;
        if (kind == Kind.CHECKPOINT) {
            fetch();
        } else {
            dispatch();
        }
    }

    private void fetch() {
        kind = null;
        session.waiters.execute(() -> {
            try {
                String[] found = Native.nextSplit(session.handle);
                unlessClosed(() -> take(found));
            } catch (RuntimeException | Error error) {
                unlessClosed(() -> {
                    throw error;
                });
            }
        });
    }

    private void unlessClosed(Runnable work) {
        if (!session.waiters.isShutdown()) {
            engine.execute(() -> {
                if (!session.waiters.isShutdown()) {
                    work.run();
                }
            });
        }
    }

    private void take(String[] found) {
        kind = Kind.valueOf(found[0]);
        split = found[1];
        dispatch();
    }

    private void dispatch() {
        if (kind == Kind.CHUNK) {
            int reader = roomiest();
            if (room[reader] > 0) {
                room[reader]--;
                hasRowsInFlight |= reader != STREAMER;
                engine.assign(reader, split);
                fetch();
            }
        } else if (kind == Kind.STREAM && !hasRowsInFlight && room[STREAMER] >= 0) {
            engine.assign(STREAMER, split);
            end(STREAMER + 1);
        } else if (kind == Kind.CHECKPOINT && !hasCheckpoints) {
            fetch();
        } else if (kind == Kind.END) {
            end(0);
        }
    }

    private int roomiest() {
        int best = 0;
        for (int reader = 1; reader < workers; reader++) {
            best = room[reader] > room[best] ? reader : best;
        }
        return best;
    }

    private void end(int firstIdle) {
        kind = null;
        isDone = true;
        for (int reader = firstIdle; reader < workers; reader++) {
            if (room[reader] >= 0) {
                engine.release(reader);
            }
        }
        close();
    }

    @Override
    public void close() {
        session.close();
    }
}
