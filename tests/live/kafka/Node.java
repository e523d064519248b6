import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/**
 * Usage: Node PROPERTIES ADDRESS
 *
 * <p>Runs a stock broker until its input closes, and does what librdkafka's Rust client cannot. A line of input is
 * "user NAME PASSWORD" or "allow USER OPERATION RESOURCE_TYPE NAME". It prints "ready" after the start, and once each
 * line is in force.
 */
public final class Node {
    private Node() {}

    public static void main(String[] arguments) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        BlockingQueue<String> commands = new LinkedBlockingQueue<>();
        new Thread(() -> {
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).lines().forEach(commands::add);
            Runtime.getRuntime().halt(0);
        }).start();

        if (!Files.exists(Path.of("data"))) {
            String[] format = {"format", "--config", arguments[0], "--cluster-id=" + Uuid.randomUuid()};
            kafka.tools.StorageTool.execute(format, System.err);
        }
        new Thread(() -> kafka.Kafka.main(new String[] {arguments[0]})).start();
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[1], "default.api.timeout.ms", 180_000))) {
            admin.describeCluster().nodes().get();
            // The groups' coordinator starts with the first question about one, and refuses until it is ready.
            admin.listConsumerGroupOffsets("no-such-group").partitionsToOffsetAndMetadata().get();
            while (true) {
                System.out.println("ready");
                obey(admin, commands.take().split(" "));
            }
        }
    }

    /** The controller answers a change before the broker has heard of it, so each is read back. */
    private static void obey(Admin admin, String[] words) throws Exception {
        String user = words[1];
        if (words[0].equals("user")) {
            for (ScramMechanism mechanism : List.of(ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512)) {
                ScramCredentialInfo login = new ScramCredentialInfo(mechanism, 4096);
                admin.alterUserScramCredentials(List.of(new UserScramCredentialUpsertion(user, login, words[2])))
                        .all().get();
            }
            // The broker applies its metadata in order, so the logins are in force once this later ACL is.
            allow(admin, user, AclOperation.DESCRIBE, ResourceType.TOPIC, "no-such-topic");
        } else {
            AclOperation operation = AclOperation.valueOf(constant(words[2]));
            allow(admin, user, operation, ResourceType.valueOf(constant(words[3])), words[4]);
        }
    }

    /** TransactionalId gives TRANSACTIONAL_ID. */
    private static String constant(String name) {
        return name.replaceAll("(?<=.)(?=[A-Z])", "_").toUpperCase(Locale.ROOT);
    }

    private static void allow(Admin admin, String user, AclOperation operation, ResourceType type, String name)
            throws Exception {
        AclBinding acl = new AclBinding(
                new ResourcePattern(type, name, PatternType.LITERAL),
                new AccessControlEntry("User:" + user, "*", operation, AclPermissionType.ALLOW));
        admin.createAcls(List.of(acl)).all().get();
        while (admin.describeAcls(acl.toFilter()).values().get().isEmpty()) {
            Thread.sleep(10);
        }
    }
}
