package gausscdc;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** The columns that the engine wants of a table, in the order in which a {@link Frame} has their values. */
public final class Layout {
    /** What the engine assumes of a column. */
    public enum Role {
        NULLABLE,
        NOT_NULL,
        /** Makes the changelog one of upserts: an update has no old row, and a delete may have only the key. */
        KEY
    }

    private final List<String> flat = new ArrayList<>();

    private Layout(String table) {
        flat.add(table);
    }

    public static Layout ofEveryTable() {
        return new Layout("");
    }

    public static Layout of(String database, String schema, String table) {
        return new Layout(database + "." + schema + "." + table);
    }

    /** The type is one of Flink SQL's without its bounds, such as {@code DECIMAL} or {@code ARRAY<STRING>}. */
    public void add(String column, String type, Role role) {
        Collections.addAll(flat, column, type, role.name());
    }

    String[] flatten() {
        return flat.toArray(new String[0]);
    }
}
