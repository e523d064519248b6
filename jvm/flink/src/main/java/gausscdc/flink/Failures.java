package gausscdc.flink;

import gausscdc.GaussCdcException;
import org.apache.flink.runtime.execution.SuppressRestartsException;

/** Gives the core's advice in this connector's options, and tells Flink which failures are worth a restart. */
final class Failures {
    private Failures() {}

    /** Only an outage is. Any other would come again, and a wrong password would lock an account on openGauss. */
    static RuntimeException forFlink(GaussCdcException error) {
        String message = error.getMessage()
                .replace("require-replica-identity-full = false", "changelog-mode = upsert")
                .replaceAll(",? or set slot\\.standby = true to wait for it", "")
                .replaceAll("(?<![.\\w])publication\\.(?=name|autocreate)", "debezium.$0");
        GaussCdcException advised = new GaussCdcException(message, error.isRetryable());
        return error.isRetryable() ? advised : new SuppressRestartsException(advised);
    }

    static void run(Runnable work) {
        try {
            work.run();
        } catch (GaussCdcException error) {
            throw forFlink(error);
        }
    }
}
