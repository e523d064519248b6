import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.Reader;
import java.io.UncheckedIOException;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Properties;

/**
 * Runs Debezium's embedded engine until it has delivered a number of events.
 *
 * <pre>java -cp 'JARS/*' RunDebezium.java PROPERTIES EVENTS [OUTPUT]</pre>
 *
 * <p>Each event, tombstones included, becomes one line of OUTPUT: topic, key and value, with tabs
 * between them. Without OUTPUT the events are only counted. The count is the last line of stdout.
 */
public final class RunDebezium {
    private final long wanted;
    private final Writer output;
    private long delivered;

    private RunDebezium(long wanted, Writer output) {
        this.wanted = wanted;
        this.output = output;
    }

    /** Exits with 0 once the events have come, 1 if the engine stops first, and 2 on bad usage. */
    public static void main(String[] arguments) throws IOException {
        if (arguments.length < 2 || arguments.length > 3) {
            System.err.println("usage: RunDebezium PROPERTIES EVENTS [OUTPUT]");
            System.exit(2);
        }
        Properties properties = new Properties();
        try (Reader reader = Files.newBufferedReader(Path.of(arguments[0]))) {
            properties.load(reader);
        }
        Writer output = arguments.length == 3 ? Files.newBufferedWriter(Path.of(arguments[2])) : null;
        RunDebezium runner = new RunDebezium(Long.parseLong(arguments[1]), output);
        DebeziumEngine.create(Json.class)
                .using(properties)
                .using(RunDebezium::stopped)
                .notifying(runner::deliver)
                .build()
                .run();
    }

    private static void stopped(boolean success, String message, Throwable cause) {
        System.err.println("Debezium stopped early: " + message);
        if (cause != null) {
            cause.printStackTrace();
        }
        Runtime.getRuntime().halt(1);
    }

    private void deliver(
            List<ChangeEvent<String, String>> events,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
            throws InterruptedException {
        try {
            for (ChangeEvent<String, String> event : events) {
                if (output != null) {
                    output.write(event.destination() + '\t' + event.key() + '\t' + event.value() + '\n');
                }
                committer.markProcessed(event);
            }
            committer.markBatchFinished();
            delivered += events.size();
            if (output != null) {
                output.flush();
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
        if (delivered >= wanted) {
            System.out.println(delivered);
            // An orderly shutdown takes seconds, which a benchmark would charge to Debezium.
            Runtime.getRuntime().halt(0);
        }
    }
}
