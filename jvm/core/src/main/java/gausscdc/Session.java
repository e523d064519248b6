package gausscdc;

import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.LongConsumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** One native enumerator or reader, with the threads that wait on it. Closing it ends every wait. */
final class Session implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger("gausscdc");

    final long handle;
    final ExecutorService waiters = Executors.newCachedThreadPool(work -> {
        Thread thread = new Thread(work, "gauss-cdc-waiter");
        thread.setDaemon(true);
        return thread;
    });

    Session() {
        Native.load();
        handle = Native.open();
        waiters.execute(this::relayLog);
    }

    /** A session that {@code start} has given its role. */
    static Session started(LongConsumer start) {
        Session session = new Session();
        try {
            start.accept(session.handle);
            return session;
        } catch (RuntimeException error) {
            session.close();
            throw error;
        }
    }

    private void relayLog() {
        for (String line = Native.nextLog(handle); line != null; line = Native.nextLog(handle)) {
            String text = line.substring(line.indexOf(' ') + 1);
            if (line.startsWith("INFO")) {
                LOG.info("{}", text);
            } else {
                LOG.warn("{}", text);
            }
        }
    }

    @Override
    public void close() {
        // First, so that a waiter can tell why its wait has ended.
        waiters.shutdown();
        Native.close(handle);
    }
}
