package gausscdc;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;

/** A column as the server has it. */
public final class SourceColumn implements Serializable {
    private static final long serialVersionUID = 1L;

    public final String database;
    public final String schema;
    public final String table;
    public final String name;
    /** As in {@link Layout#add}. */
    public final String type;
    /** Of a decimal, as is the scale. */
    public final int precision;

    public final int scale;
    public final boolean isNullable;
    /** Counted from 0, or -1. */
    public final int placeInKey;

    private SourceColumn(Iterator<String> fields) {
        database = fields.next();
        schema = fields.next();
        table = fields.next();
        name = fields.next();
        type = fields.next();
        precision = Integer.parseInt(fields.next());
        scale = Integer.parseInt(fields.next());
        isNullable = Boolean.parseBoolean(fields.next());
        placeInKey = Integer.parseInt(fields.next());
    }

    static List<SourceColumn> parse(String[] flat) {
        List<SourceColumn> columns = new ArrayList<>();
        for (Iterator<String> fields = Arrays.asList(flat).iterator(); fields.hasNext(); ) {
            columns.add(new SourceColumn(fields));
        }
        return columns;
    }
}
