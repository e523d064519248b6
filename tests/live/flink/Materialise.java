import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Iterator;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/**
 * Usage: Materialise SCRIPT TABLE...
 *
 * <p>Runs a Flink SQL script, and writes the rows that each table ends up with to TABLE.copy, as
 * PostgreSQL's COPY reads them. A table is read as soon as it is created, under the settings made so far.
 */
public final class Materialise {
    private Materialise() {}

    public static void main(String[] arguments) throws Exception {
        TableEnvironment flink = TableEnvironment.create(EnvironmentSettings.inStreamingMode());
        flink.getConfig().set("parallelism.default", "1").set("rest.bind-address", "127.0.0.1");
        List<String> tables = Arrays.asList(arguments).subList(1, arguments.length);
        for (String statement : Files.readString(Path.of(arguments[0])).strip().split(";")) {
            // SET belongs to Flink's SQL client.
            Matcher setting = Pattern.compile("SET '(.*)' = '(.*)'").matcher(statement.strip());
            if (setting.matches()) {
                flink.getConfig().set(setting.group(1), setting.group(2));
                continue;
            }
            flink.executeSql(statement);
            String table = statement.strip().split(" ")[2];
            if (tables.contains(table)) {
                List<String> rows = fold(flink.executeSql("SELECT * FROM " + table).collect());
                Files.write(Path.of(table + ".copy"), rows, StandardCharsets.UTF_8);
            }
        }
    }

    /** Counts rows in and out, so the order in which Flink reads the files does not matter. */
    private static List<String> fold(Iterator<Row> changelog) {
        Map<String, Integer> counts = new HashMap<>();
        changelog.forEachRemaining(row -> {
            boolean adds = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
            counts.merge(line(row), adds ? 1 : -1, Integer::sum);
        });
        List<String> rows = new ArrayList<>();
        counts.forEach((line, count) -> {
            if (count < 0) {
                throw new IllegalStateException("retracted, but never added: " + line);
            }
            for (int copy = 0; copy < count; copy++) {
                rows.add(line);
            }
        });
        return rows;
    }

    private static String line(Row row) {
        List<String> fields = new ArrayList<>();
        for (int index = 0; index < row.getArity(); index++) {
            Object value = row.getField(index);
            fields.add(value == null ? "\\N" : escape(literal(value)));
        }
        return String.join("\t", fields);
    }

    private static String literal(Object value) {
        if (value instanceof byte[] bytes) {
            return "\\x" + HexFormat.of().formatHex(bytes);
        }
        if (value instanceof Object[] items) {
            return Arrays.stream(items).map(String::valueOf).collect(Collectors.joining(",", "{", "}"));
        }
        return value.toString();
    }

    private static String escape(String text) {
        return text.replace("\\", "\\\\").replace("\t", "\\t").replace("\n", "\\n").replace("\r", "\\r");
    }
}
