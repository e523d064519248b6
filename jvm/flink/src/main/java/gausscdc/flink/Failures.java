package gausscdc.flink;

import gausscdc.GaussCdcException;
import org.apache.flink.runtime.execution.SuppressRestartsException;

/** Tells Flink which failures are worth a restart. */
final class Failures {
    private Failures() {}

    /** Only an outage is. Any other would come again, and a wrong password would lock an account on openGauss. */
    static RuntimeException forFlink(GaussCdcException error) {
        return error.isRetryable() ? error : new SuppressRestartsException(error);
    }

    static void run(Runnable work) {
        try {
            work.run();
        } catch (GaussCdcException error) {
            throw forFlink(error);
        }
    }
}
