package gausscdc;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;

/** Keeps changing tables of the columns (id int, v text), all over their keys. */
public final class Writers implements AutoCloseable {
    private final CompletableFuture<Void> work;
    private volatile boolean isStopped;

    public Writers(Database database, List<String> tables, int rows) {
        work = CompletableFuture.runAsync(() -> write(database, tables, rows), task -> new Thread(task).start());
    }

    /** Makes a table with the even ids up to twice {@code rows}. */
    public static void fill(Database database, String table, String key, int rows) {
        database.createTable(table, "id int " + key + ", v text");
        database.execute("INSERT INTO %s SELECT 2 * n, 'first' FROM generate_series(1, %d) n".formatted(table, rows));
        database.execute("ANALYZE " + table);
    }

    private void write(Database database, List<String> tables, int rows) {
        Random random = new Random(1);
        List<String> statements = List.of(
                "UPDATE %1$s SET v = 'v%4$d' WHERE id BETWEEN %2$d AND %2$d + 3",
                "DELETE FROM %1$s WHERE id = %2$d",
                "INSERT INTO %1$s SELECT %2$d, 'new' WHERE NOT EXISTS (SELECT 1 FROM %1$s WHERE id = %2$d)",
                "UPDATE %1$s SET id = %3$d WHERE id = %2$d AND NOT EXISTS (SELECT 1 FROM %1$s WHERE id = %3$d)");
        try (Connection connection = database.connect()) {
            for (int round = 0; !isStopped; round++) {
                String table = tables.get(random.nextInt(tables.size()));
                String statement = statements.get(random.nextInt(statements.size()));
                Database.execute(
                        connection,
                        statement.formatted(table, random.nextInt(2 * rows), random.nextInt(2 * rows), round));
                LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(20));
            }
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    @Override
    public void close() {
        isStopped = true;
        work.join();
    }
}
