package gausscdc.seatunnel;

import gausscdc.GaussCdcException;
import gausscdc.Job;
import gausscdc.Layout;
import java.time.ZoneId;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.seatunnel.api.configuration.ReadonlyConfig;
import org.slf4j.LoggerFactory;

/** A source's block of a job file. The core takes the options of {@code Opengauss-CDC} as they are, and checks them. */
final class Options {
    private static final List<String> ZETAS_OWN =
            Arrays.asList("plugin_name", "plugin_output", "result_table_name", "parallelism");
    private static final List<String> WITHOUT_EFFECT = Arrays.asList("connect.max-retries", "connection.pool.size");

    private final Map<String, String> options;
    private final String url;

    Options(ReadonlyConfig config) {
        Map<String, Object> flat = new LinkedHashMap<>();
        flatten("", config.getSourceMap(), flat);
        options = new LinkedHashMap<>(ReadonlyConfig.fromMap(flat).toMap());
        options.keySet().removeAll(ZETAS_OWN);
        for (String name : WITHOUT_EFFECT) {
            if (options.remove(name) != null) {
                LoggerFactory.getLogger(Options.class)
                        .warn("{} has no effect: job.retry.times and parallelism decide", name);
            }
        }
        url = options.remove(options.containsKey("url") ? "url" : "base-url");
        if (url == null) {
            throw new GaussCdcException(GaussCdcSource.NAME + " needs `base-url`");
        } else if (!is("format", "default") && options.containsKey("format")) {
            throw new GaussCdcException(GaussCdcSource.NAME + " has only the `format` DEFAULT. For Debezium's"
                    + " messages, run the job with the gauss-cdc program");
        }
        options.remove("format");
        options.putIfAbsent("slot.name", "seatunnel");
    }

    private static void flatten(String prefix, Map<?, ?> block, Map<String, Object> flat) {
        block.forEach((name, value) -> {
            if (value instanceof Map) {
                flatten(prefix + name + ".", (Map<?, ?>) value, flat);
            } else if (value != null) {
                flat.put(prefix + name, value);
            }
        });
    }

    Job job(List<Layout> layouts) {
        return new Job(url, options, layouts);
    }

    boolean isBounded() {
        return is("startup.mode", "snapshot-only");
    }

    boolean isUpsert() {
        return is("require-replica-identity-full", "false");
    }

    boolean isExact() {
        return is("exactly_once", "true");
    }

    ZoneId zone() {
        return ZoneId.of(options.getOrDefault("server-time-zone", "UTC"));
    }

    /** Compares as the core does. */
    private boolean is(String name, String value) {
        return value.equalsIgnoreCase(options.getOrDefault(name, "").trim().replace('_', '-'));
    }
}
