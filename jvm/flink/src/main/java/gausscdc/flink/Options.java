package gausscdc.flink;

import static org.apache.flink.configuration.ConfigOptions.key;

import gausscdc.Job;
import gausscdc.Layout;
import java.net.URLEncoder;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.regex.Pattern;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.factories.FactoryUtil;
import org.slf4j.LoggerFactory;

/** The options of Flink CDC's Postgres connector, and what the core calls them. */
final class Options {
    private static final String DEBEZIUM_PREFIX = "debezium.";
    private static final String SNAPSHOT_MODE = "debezium.snapshot.mode";

    private static final ConfigOption<String> HOSTNAME = text("hostname");
    private static final ConfigOption<Integer> PORT = key("port").intType().defaultValue(5432);
    private static final ConfigOption<String> USERNAME = text("username");
    private static final ConfigOption<String> DATABASE = text("database-name");
    private static final ConfigOption<String> SCHEMA = text("schema-name");
    private static final ConfigOption<String> TABLE = text("table-name");
    private static final ConfigOption<String> SLOT = text("slot.name");
    private static final ConfigOption<String> STARTUP =
            key("scan.startup.mode").stringType().defaultValue("initial");
    private static final ConfigOption<String> CHANGELOG =
            key("changelog-mode").stringType().defaultValue("all");
    private static final ConfigOption<Boolean> APPEND_ONLY =
            key("scan.read-changelog-as-append-only.enabled").booleanType().defaultValue(false);
    private static final ConfigOption<Boolean> REPLAYS =
            key("scan.incremental.snapshot.backfill.skip").booleanType().defaultValue(false);
    private static final ConfigOption<Integer> DELAY =
            key("scan.lsn-commit.checkpoints-num-delay").intType().defaultValue(3);

    private static final Map<String, String> STARTUP_MODES = Map.of(
            "initial", "initial",
            "latest-offset", "latest",
            "committed-offset", "committed-offset",
            "snapshot", "snapshot-only");
    private static final Map<String, Boolean> CHANGELOG_MODES = Map.of("all", false, "upsert", true);

    /** Those that the core takes as they are. */
    private static final List<String> ALIKE = List.of(
            "username",
            "password",
            "password-file",
            "slot.name",
            "decoding.plugin.name",
            "replication.port",
            "replication.unrelated-origins",
            "chunk-key.even-distribution.factor.lower-bound",
            "chunk-key.even-distribution.factor.upper-bound");

    private static final Map<ConfigOption<Integer>, String> COUNTS = Map.of(
            key("scan.incremental.snapshot.chunk.size").intType().noDefaultValue(), "snapshot.split.size",
            key("scan.snapshot.fetch.size").intType().noDefaultValue(), "snapshot.fetch.size");
    private static final Map<ConfigOption<Duration>, String> DURATIONS = Map.of(
            key("connect.timeout").durationType().noDefaultValue(), "connect.timeout.ms",
            key("heartbeat.interval.ms").durationType().noDefaultValue(), "heartbeat.interval.ms");

    /** None of these decides which rows are delivered. Each has why it is not needed. */
    private static final Map<String, String> WITHOUT_EFFECT = Map.of(
            "scan.newly-added-table.enabled", "a table that matches is always read",
            "connection.pool.size", "each subtask has its own connection",
            "scan.incremental.snapshot.enabled", "the snapshot is always read in chunks",
            "scan.incremental.snapshot.chunk.key-column", "a table is split on its key, or else by pages",
            "scan.incremental.snapshot.unbounded-chunk-first.enabled", "no chunk is held in memory",
            "scan.incremental.close-idle-reader.enabled", "an idle reader holds no connection",
            "scan.include-partitioned-tables.enabled", "a partitioned table is always read under its own name",
            "chunk-meta.group.size", "the state does not grow with the chunks",
            "connect.pool.size", "each subtask has its own connection",
            "connect.max-retries", "Flink's restart strategy decides");

    private static final Pattern PLAIN_NAME = Pattern.compile("[^\\\\.+*?()|\\[\\]{}^]*[^\\\\.+*?()|\\[\\]{}^$]");
    private static final Pattern SPECIAL = Pattern.compile("[\\\\.+*?()|\\[\\]{}^$]");

    private final Map<String, String> given;
    private final Configuration typed;

    Options(Map<String, String> given) {
        this.given = given;
        this.typed = Configuration.fromMap(given);
        Set<ConfigOption<?>> optional = optional();
        FactoryUtil.validateFactoryOptions(required(), optional, typed);
        Set<String> known = new HashSet<>(Set.of(FactoryUtil.CONNECTOR.key(), FactoryUtil.PROPERTY_VERSION.key()));
        required().forEach(option -> known.add(option.key()));
        optional.forEach(option -> known.add(option.key()));
        given.keySet().stream().filter(name -> name.startsWith(DEBEZIUM_PREFIX)).forEach(known::add);
        FactoryUtil.validateUnconsumedKeys(GaussCdcTableFactory.IDENTIFIER, given.keySet(), known);
        if (confirmationDelay() < 0) {
            throw new ValidationException(DELAY.key() + " must be 0 or more");
        } else if (!given.getOrDefault(SNAPSHOT_MODE, "initial").equalsIgnoreCase("initial")) {
            // Flink CDC heeds it in only one of its two modes, so there is no telling what was meant.
            throw new ValidationException(SNAPSHOT_MODE + " is not supported. Use " + STARTUP.key()
                    + ": latest-offset or committed-offset for changes alone, and snapshot for rows alone");
        }
    }

    static Set<ConfigOption<?>> required() {
        return Set.of(HOSTNAME, USERNAME, DATABASE, SCHEMA, TABLE, SLOT);
    }

    static Set<ConfigOption<?>> optional() {
        Set<ConfigOption<?>> options = new HashSet<>(
                Set.of(PORT, STARTUP, CHANGELOG, APPEND_ONLY, REPLAYS, DELAY, FactoryUtil.SOURCE_PARALLELISM));
        options.addAll(COUNTS.keySet());
        options.addAll(DURATIONS.keySet());
        ALIKE.forEach(name -> options.add(text(name)));
        WITHOUT_EFFECT.keySet().forEach(name -> options.add(text(name)));
        options.removeAll(required());
        return options;
    }

    boolean isBounded() {
        return choose(STARTUP, STARTUP_MODES).equals("snapshot-only");
    }

    boolean isUpsert() {
        return choose(CHANGELOG, CHANGELOG_MODES);
    }

    boolean isAppendOnly() {
        return typed.get(APPEND_ONLY);
    }

    boolean isExact() {
        return !typed.get(REPLAYS);
    }

    int confirmationDelay() {
        return typed.get(DELAY);
    }

    /** Null for the job's. */
    Integer parallelism() {
        return typed.get(FactoryUtil.SOURCE_PARALLELISM);
    }

    Job job(Layout layout) {
        Map<String, String> core = new TreeMap<>();
        given.forEach((name, value) -> {
            if (ALIKE.contains(name) || name.startsWith(DEBEZIUM_PREFIX)) {
                core.put(name, value);
            } else if (WITHOUT_EFFECT.containsKey(name)) {
                LoggerFactory.getLogger(Options.class).warn("{} has no effect: {}", name, WITHOUT_EFFECT.get(name));
            }
        });
        COUNTS.forEach((option, name) -> typed.getOptional(option).ifPresent(it -> core.put(name, it.toString())));
        DURATIONS.forEach((option, name) ->
                typed.getOptional(option).ifPresent(it -> core.put(name, Long.toString(it.toMillis()))));
        core.put("startup.mode", choose(STARTUP, STARTUP_MODES));
        core.put("require-replica-identity-full", Boolean.toString(!isUpsert()));
        chooseTables(core);
        return new Job(url(), core, List.of(layout));
    }

    /** A plain name must exist, which a pattern need not. */
    private void chooseTables(Map<String, String> core) {
        String schema = typed.get(SCHEMA);
        String table = typed.get(TABLE);
        if (PLAIN_NAME.matcher(schema).matches() && PLAIN_NAME.matcher(table).matches()) {
            String name = identifier(schema) + "." + identifier(table);
            core.put("table-names", "[\"" + name.replace("\"", "\\\"") + "\"]");
        } else {
            if (!isExact()) {
                LoggerFactory.getLogger(Options.class)
                        .warn(
                                "{} does not cover a table that joins later. If the job fails while it reads one, a sink"
                                        + " that does not roll back may keep rows of it that were deleted",
                                REPLAYS.key());
            }
            String database = SPECIAL.matcher(typed.get(DATABASE)).replaceAll("\\\\$0");
            core.put("table-pattern", database + "\\.(?:" + schema + ")\\.(?:" + table + ")");
        }
    }

    private static String identifier(String name) {
        return '"' + name.replace("\"", "\"\"") + '"';
    }

    private String url() {
        return "postgresql:///?host=" + encode(typed.get(HOSTNAME)) + "&port=" + typed.get(PORT) + "&dbname="
                + encode(typed.get(DATABASE));
    }

    private static String encode(String text) {
        return URLEncoder.encode(text, StandardCharsets.UTF_8).replace("+", "%20");
    }

    private <T> T choose(ConfigOption<String> option, Map<String, T> choices) {
        String value = typed.get(option);
        return choices.entrySet().stream()
                .filter(choice -> choice.getKey().equalsIgnoreCase(value))
                .findAny()
                .orElseThrow(() -> new ValidationException(
                        option.key() + " is " + value + ", and must be one of " + new TreeMap<>(choices).keySet()))
                .getValue();
    }

    private static ConfigOption<String> text(String name) {
        return key(name).stringType().noDefaultValue();
    }
}
