package gausscdc;

/** A failure of the source, with a message that names the cause and the fix. */
public final class GaussCdcException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final boolean isRetryable;

    /** A failure that lasts until someone acts. */
    public GaussCdcException(String message) {
        this(message, false);
    }

    /** The native library calls this too. */
    public GaussCdcException(String message, boolean isRetryable) {
        super(message);
        this.isRetryable = isRetryable;
    }

    GaussCdcException(String message, Throwable cause) {
        super(message, cause);
        this.isRetryable = false;
    }

    /** Whether this is an outage, so that a restart may succeed. */
    public boolean isRetryable() {
        return isRetryable;
    }
}
