package gausscdc.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.HexFormat;
import org.junit.jupiter.api.Test;

/** The bytes round the core's text, which has a fixture of its own. */
class SplitTest {
    @Test
    void version1OpensAndALaterOneIsRefused() throws Exception {
        byte[] stored = HexFormat.of().parseHex("e8a1a8");
        assertThat(new Split.Serializer().deserialize(1, stored).text).isEqualTo("表");
        assertThat(new EnumeratorState.Serializer().deserialize(1, new byte[0]).isDone())
                .isTrue();
        assertThatThrownBy(() -> new Split.Serializer().deserialize(2, stored)).hasMessageContaining("later release");
    }
}
