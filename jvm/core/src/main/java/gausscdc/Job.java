package gausscdc;

import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** What to capture, in the core's options, and the columns that the engine wants. It holds the password. */
public final class Job implements Serializable {
    private static final long serialVersionUID = 1L;

    final String[] options;
    final String[][] layouts;

    /** A {@link Frame} names a layout by its place in this list. */
    public Job(String url, Map<String, String> options, List<Layout> layouts) {
        List<String> flat = new ArrayList<>();
        flat.add(url);
        options.forEach((name, value) -> {
            flat.add(name);
            flat.add(value);
        });
        this.options = flat.toArray(new String[0]);
        this.layouts = layouts.stream().map(Layout::flatten).toArray(String[][]::new);
    }

    /** Asks the server for the columns of the job's tables, table by table. */
    public List<SourceColumn> describe() {
        try (Session session = new Session()) {
            return SourceColumn.parse(Native.describe(session.handle, options));
        }
    }
}
