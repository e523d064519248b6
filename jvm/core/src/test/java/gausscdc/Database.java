package gausscdc;

import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.ThreadLocalRandom;

/** A throwaway database on a real server. Its slot has the same name. */
public final class Database implements AutoCloseable {
    /** Each is named by its variable, such as GAUSS_CDC_TEST_POSTGRES_URL. */
    public enum Server {
        POSTGRES,
        OPENGAUSS
    }

    public final String name =
            "jvm_" + Long.toUnsignedString(ThreadLocalRandom.current().nextLong(), 36);
    public final String host;
    public final int port;
    public final String user;
    public final String password;
    private final boolean isOpenGauss;
    private final String adminDatabase;
    private final Connection connection;

    /** Skips the test if there is no such server. */
    public Database(Server server) {
        String variable = "GAUSS_CDC_TEST_" + server + "_URL";
        String text = System.getenv().getOrDefault(variable, "");
        assumeTrue(!text.isEmpty(), variable + " is not set");
        URI url = URI.create(text);
        String[] login = url.getUserInfo().split(":", 2);
        host = url.getHost();
        port = url.getPort();
        user = login[0];
        password = login[1];
        isOpenGauss = server == Server.OPENGAUSS;
        adminDatabase = url.getPath().substring(1);
        administer("CREATE DATABASE " + name + " TEMPLATE template0 ENCODING 'UTF8'"
                + (isOpenGauss ? " DBCOMPATIBILITY 'PG'" : ""));
        connection = connect(name);
    }

    public Connection connect() {
        return connect(name);
    }

    private Connection connect(String database) {
        String url = "jdbc:%s://%s:%d/%s".formatted(isOpenGauss ? "opengauss" : "postgresql", host, port, database);
        try {
            return DriverManager.getConnection(url, user, password);
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    /** A table in the schema public that logs old rows whole. */
    public void createTable(String table, String columns) {
        execute("CREATE TABLE %s (%s); ALTER TABLE %1$s REPLICA IDENTITY FULL".formatted(table, columns));
    }

    public void execute(String sql) {
        execute(connection, sql);
    }

    public static void execute(Connection connection, String sql) {
        try (Statement statement = connection.createStatement()) {
            statement.execute(sql);
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    /** Each row's values, with bars between them. */
    public List<String> query(String sql) {
        try (Statement statement = connection.createStatement();
                ResultSet result = statement.executeQuery(sql)) {
            List<String> rows = new ArrayList<>();
            while (result.next()) {
                StringJoiner row = new StringJoiner("|");
                for (int column = 1; column <= result.getMetaData().getColumnCount(); column++) {
                    row.add(result.getString(column));
                }
                rows.add(row.toString());
            }
            return rows;
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    public long walEnd() {
        return position(isOpenGauss ? "SELECT pg_current_xlog_location()" : "SELECT pg_current_wal_lsn()");
    }

    /** How far the slot is confirmed. */
    public long confirmed() {
        return position("SELECT " + (isOpenGauss ? "confirmed_flush" : "confirmed_flush_lsn") + ofSlot());
    }

    public boolean isStreaming() {
        return !query("SELECT 1" + ofSlot() + " AND active").isEmpty();
    }

    private String ofSlot() {
        return " FROM pg_replication_slots WHERE slot_name = '" + name + "'";
    }

    private long position(String sql) {
        String[] halves = query(sql).get(0).split("/", 2);
        return Long.parseLong(halves[0], 16) << 32 | Long.parseLong(halves[1], 16);
    }

    private void administer(String sql) {
        try (Connection admin = connect(adminDatabase)) {
            execute(admin, sql);
        } catch (SQLException error) {
            throw new IllegalStateException(error);
        }
    }

    /** Fails if a job has left a connection behind. */
    @Override
    public void close() throws SQLException {
        Await.success("the slot is dropped", () -> query("SELECT pg_drop_replication_slot(slot_name)" + ofSlot()));
        connection.close();
        administer("DROP DATABASE " + name);
    }
}
