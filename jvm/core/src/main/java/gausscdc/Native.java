package gausscdc;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** The Rust core, which travels in the jar. Every method may throw {@link GaussCdcException}. */
final class Native {
    private static boolean isLoaded;

    private Native() {}

    /** Each class loader gets a copy of its own, since a JVM loads one file into only one of them. */
    static synchronized void load() {
        if (isLoaded) {
            return;
        }
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String name = System.mapLibraryName("gauss_cdc_jni");
        try (InputStream library = Native.class.getResourceAsStream("native/" + platform + "/" + name)) {
            if (library == null) {
                throw new GaussCdcException(
                        "this jar has no native library for " + platform + ". Run ./dev package on such a machine");
            }
            Path folder = Files.createTempDirectory("gauss-cdc-");
            Path file = folder.resolve(name);
            try {
                Files.copy(library, file);
                System.load(file.toAbsolutePath().toString());
            } finally {
                Files.deleteIfExists(file);
                Files.delete(folder);
            }
        } catch (IOException | UnsatisfiedLinkError cause) {
            throw new GaussCdcException(
                    "cannot load the native library: " + cause + ". The folder java.io.tmpdir must be writable and"
                            + " allow programs, and the C library no older than where the jar was built",
                    cause);
        }
        isLoaded = true;
    }

    static native int window();

    static native long open();

    static native void close(long session);

    static native String nextLog(long session);

    static native String[] describe(long session, String[] options);

    static native void enumerate(long session, String[] options, String[][] layouts, String[] states, boolean isExact);

    static native String[] nextSplit(long session);

    static native void finish(long session, long chunk);

    static native String enumeratorState(long session);

    static native void read(long session, String[] options, String[][] layouts);

    static native boolean addSplit(long session, String text);

    static native byte[] nextFrame(long session, int patienceMillis);

    static native void awaitFrame(long session);

    static native String readerState(long session);

    static native long position(long session);

    static native void confirm(long session, long position);

    static native long lagBytes(long session);
}
