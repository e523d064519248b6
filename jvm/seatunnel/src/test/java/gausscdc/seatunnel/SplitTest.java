package gausscdc.seatunnel;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.HexFormat;
import org.junit.jupiter.api.Test;

/** The bytes round the core's text, which has a fixture of its own. */
class SplitTest {
    private final Split.Bytes serializer = new Split.Bytes();

    @Test
    void version1OpensAndALaterOneIsRefused() throws Exception {
        byte[] stored = HexFormat.of().parseHex("01" + "0000000000000007" + "e8a1a8");
        Split split = serializer.deserialize(stored);
        assertThat(split.checkpoint).isEqualTo(7);
        assertThat(split.text).isEqualTo("表");
        assertThat(serializer.serialize(split)).isEqualTo(stored);
        stored[0] = 2;
        assertThatThrownBy(() -> serializer.deserialize(stored)).hasMessageContaining("later release");
    }
}
