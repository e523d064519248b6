//! Wires a source to its sinks, with checkpoints, retries and read limits.
