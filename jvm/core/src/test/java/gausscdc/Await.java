package gausscdc;

import java.time.Duration;
import java.util.concurrent.Callable;
import org.awaitility.Awaitility;
import org.awaitility.core.ConditionFactory;

/** Waits for conditions, long enough for a busy machine. */
public final class Await {
    private Await() {}

    public static ConditionFactory that(String what) {
        long patience = Long.parseLong(System.getenv().getOrDefault("GAUSS_CDC_TEST_PATIENCE", "180"));
        return Awaitility.await(what)
                .dontCatchUncaughtExceptions()
                .pollInSameThread()
                .pollDelay(Duration.ZERO)
                .pollInterval(Duration.ofMillis(50))
                .atMost(Duration.ofSeconds(patience));
    }

    /** Tries until there is no exception. */
    public static <T> T success(String what, Callable<T> attempt) {
        return that(what).ignoreExceptions().until(attempt, result -> true);
    }
}
