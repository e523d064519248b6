package gausscdc;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

/** Whatever Java does to the native library, it gets an exception. None of these connects. */
class NativeTest {
    private static Reader reader(Map<String, String> options) {
        return new Reader(new Job("postgres://u:secret@127.0.0.1/d", options, List.of()), 0, chunk -> {});
    }

    @Test
    void aBadOptionIsNotRetriedAndShowsNoPassword() {
        assertThatThrownBy(() -> reader(Map.of("table-names", "s.t", "slot.name", "Not Valid")))
                .matches(error -> !((GaussCdcException) error).isRetryable())
                .hasMessageContaining("slot.name")
                .hasMessageNotContaining("secret");
        assertThatThrownBy(() -> reader(Map.of("table-names", "s.t", "debezium.slot.drop.on.stop", "true")))
                .hasMessageContaining("a savepoint needs the slot");
    }

    @Test
    void damagedStateIsRefused() {
        try (Reader reader = reader(Map.of("table-names", "s.t"))) {
            for (String state : List.of("", "\0😀", "gauss-cdc-receipts 1 00000000 []")) {
                assertThatThrownBy(() -> reader.add(state)).hasMessageContaining("damaged");
            }
            assertThatThrownBy(() -> reader.add(null)).isInstanceOf(GaussCdcException.class);
        }
    }

    @Test
    void closingEndsAWaitAndEveryLaterCall() {
        Reader reader = reader(Map.of("table-names", "s.t"));
        CompletableFuture<Void> arrival = reader.arrival();
        reader.close();
        reader.close();
        arrival.join();
        assertThatThrownBy(() -> reader.poll(frame -> {})).hasMessageContaining("closed");
        assertThatThrownBy(() -> reader.checkpoint(1)).hasMessageContaining("the reader has failed");
    }
}
